"""The one dynamic workflow class, in which the kernel runs every workflow.

It awaits nothing but `wait_condition`, its callbacks only enqueue, and it cancels only after that
wait has returned. In any other arrangement the SDK can drop a result that meets a cancel.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any, NoReturn

from temporalio import exceptions, workflow
from temporalio.common import RawValue, VersioningBehavior

from ...codecs import Codec
from ...codecs.failures import CANCELLED, FailureData
from ...dsl import Program, RunInfo
from ...dsl.workflows import WorkflowDefinition
from ..kernel import Run, Suspended
from ..protocol.effects import Close, Continue
from ..protocol.events import CancelRequested, Message, Outcome
from ..sdk import wire
from ..sdk.errors import to_error
from . import collector
from .deployment import EXTERN, Deployment
from .performer import Performer

_VERSIONING = {
    None: workflow.DynamicWorkflowConfig(),
    "pinned": workflow.DynamicWorkflowConfig(versioning_behavior=VersioningBehavior.PINNED),
    "auto_upgrade": workflow.DynamicWorkflowConfig(
        versioning_behavior=VersioningBehavior.AUTO_UPGRADE
    ),
}


class WorkflowBug(Exception):
    """Fails the workflow task and not the run, which a fixed deploy can then resume."""


class _SdkDriver:
    """The kernel's questions, put to the SDK."""

    now = staticmethod(workflow.now)
    random = staticmethod(workflow.random)
    replaying = staticmethod(workflow.unsafe.is_replaying)
    patched = staticmethod(workflow.patched)
    deprecate_patch = staticmethod(workflow.deprecate_patch)

    def __init__(self, info: workflow.Info) -> None:
        self._info = info

    def history(self) -> tuple[int, int]:
        return self._info.get_current_history_length(), self._info.get_current_history_size()

    def info(self) -> RunInfo:
        info = self._info
        return RunInfo(
            info.workflow_id,
            info.run_id,
            info.workflow_type,
            info.task_queue,
            info.workflow_start_time,
            info.attempt,
            info.parent.workflow_id if info.parent else None,
            *self.history(),
            should_continue=info.is_continue_as_new_suggested(),
        )


@workflow.defn(dynamic=True, sandboxed=False)
class Host:
    """Runs whichever of the deployment's workflows the run names."""

    @workflow.init
    def __init__(self, values: Sequence[RawValue]) -> None:
        info = workflow.info()
        self._deployment: Deployment = workflow.extern_functions()[EXTERN]()
        deployment = self._deployment
        try:
            definition, codec = self.load(deployment.find(info.workflow_type), deployment.codec)
        except Exception as error:  # The SDK cannot evict a run whose constructor has raised.
            definition, codec = _raising(info.workflow_type, error), deployment.codec
        args, carried = wire.split(values)
        driver: Any = _SdkDriver(info)
        self.kernel = Run(
            definition,
            args,
            driver,
            codec=codec,
            limits=deployment.limits,
            carryover=carried,
            observer=deployment.observer and deployment.observer(info.run_id),
        )
        self._performer = Performer(self.kernel, info)

    def load(
        self, definition: WorkflowDefinition, codec: Codec
    ) -> tuple[WorkflowDefinition, Codec]:
        """The workflow and the codec for this run: here, the ones that every run shares."""
        return definition, codec

    @workflow.dynamic_config
    def config(self) -> workflow.DynamicWorkflowConfig:
        return _VERSIONING[
            self.kernel.definition.versioning if self._deployment.versioned else None
        ]

    @workflow.run
    async def run(self, values: Sequence[RawValue]) -> RawValue:
        kernel, performer = self.kernel, self._performer
        self._deployment.live.add(kernel)
        try:
            while True:
                try:
                    await workflow.wait_condition(performer.busy)
                except asyncio.CancelledError:
                    # An eviction comes this way too, and then the next wait raises.
                    if workflow.cancellation_reason() is not None:
                        kernel.push(CancelRequested())
                    continue
                collector.hold(self)
                for number, effect in performer.collect() + kernel.advance():
                    if type(effect) is Close:
                        return self._give(effect.outcome)
                    if type(effect) is Continue:
                        carried = [] if effect.carried is None else [wire.marked(effect.carried)]
                        workflow.continue_as_new(args=wire.raws(effect.args) + carried)
                    if performer.perform(number, effect):
                        await asyncio.sleep(0)
                collector.release(self)
        except Suspended:
            self._suspend()
        finally:
            collector.release(self)
            self._deployment.live.discard(kernel)
            kernel.close()

    @workflow.signal(dynamic=True)
    def signal(self, name: str, values: Sequence[RawValue]) -> None:
        args, key = wire.split(values)
        self.kernel.push(Message(name, args, key if key is None else key.decode(errors="replace")))

    @workflow.update(dynamic=True, unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def update(self, name: str, values: Sequence[RawValue]) -> RawValue:
        caller: asyncio.Future[Outcome] = asyncio.Future()
        self.kernel.push(Message(name, wire.split(values)[0], _update_key(name), caller))
        return self._give(await caller)

    @update.validator
    def validate(self, name: str, values: Sequence[RawValue]) -> None:
        if refusal := self.kernel.queries.validate_update(
            name, wire.split(values)[0], _update_key(name)
        ):
            self._give(refusal)

    @workflow.query(dynamic=True)
    def query(self, name: str, values: Sequence[RawValue]) -> RawValue:
        outcome = self.kernel.queries.answer(name, wire.split(values)[0])
        if isinstance(outcome, FailureData):
            raise exceptions.ApplicationError(outcome.message, type=outcome.type)
        return wire.raw(outcome)

    def _give(self, outcome: Outcome) -> RawValue:
        if isinstance(outcome, bytes):
            return wire.raw(outcome)
        if outcome == CANCELLED and workflow.cancellation_reason() is not None:
            raise exceptions.CancelledError from None
        raise to_error(outcome, private=self._deployment.private) from None

    def _suspend(self) -> NoReturn:
        bug, private = self.kernel.bug, self._deployment.private
        assert bug is not None
        kind, place = type(bug).__name__, f"at {self.kernel.bug_place}"
        text = f"{kind}: {bug}" + f" {place}" * (str(self.kernel.bug_place) not in str(bug))
        cause = to_error(FailureData(kind, text[:4_000]), private=private)
        raise WorkflowBug(f"{kind} {place}" if private else text[:4_000]) from cause.with_traceback(
            bug.__traceback__
        )


def _raising(name: str, error: Exception) -> WorkflowDefinition:
    """Stands for a workflow that could not be loaded, and leaves its run stuck with the reason."""

    def absent(*args: Any) -> Program[None]:
        yield from ()
        raise error

    return WorkflowDefinition(absent, name, None, None, {}, (), None)


def _update_key(name: str) -> str | None:
    current = workflow.current_update_info()
    return wire.update_key(current.id, name) if current else None
