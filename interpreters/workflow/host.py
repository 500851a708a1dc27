"""The one dynamic workflow class, in which the kernel runs every workflow.

It awaits nothing but `wait_condition`, its callbacks only enqueue, and it cancels only after that
wait has returned. In any other arrangement the SDK can drop a result that meets a cancel.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import attrs
from temporalio import exceptions, workflow
from temporalio.client import WorkflowHistory
from temporalio.common import RawValue, VersioningBehavior

from ...codecs import Codec
from ...codecs.failures import CANCELLED, FailureData
from ...codecs.payloads import from_payload
from ...dsl import Program, RunInfo, UsageError
from ...dsl.workflows import WorkflowDefinition
from ..kernel import Observer, Run, Suspended
from ..protocol.effects import Close, Properties
from ..protocol.events import CancelRequested, Message, Origin, Outcome
from ..protocol.limits import Limits
from ..protocol.registration import find_workflow
from ..sdk import wire
from ..sdk.errors import failure_of, to_error
from . import gc_pause
from .executor import EffectExecutor

#: The name of the extern function that returns the worker's `WorkerState`.
EXTERN = "yieldwork"


@attrs.frozen(eq=False)
class WorkerState:
    """One worker's or replayer's workflows, and the runs that it has in memory."""

    workflows: Mapping[str, WorkflowDefinition]
    codec: Codec
    limits: Limits
    #: Whether the client has a payload codec, so that no value may go in a failure's message.
    private: bool
    #: Gives the observer for a run id, if runs are observed.
    observer: Callable[[str], Observer] | None
    #: Whether the worker is versioned. If not, a task that names a versioning behaviour fails.
    versioned: bool
    live: set[Run] = attrs.field(factory=set)
    #: For a replayer: by run id, the histories that it has been given and still holds.
    replayed: WeakValueDictionary[str, WorkflowHistory] = attrs.field(factory=WeakValueDictionary)

    def find(self, name: str) -> WorkflowDefinition:
        """The workflow of this name."""
        if (found := find_workflow(self.workflows, name)) is None:
            known = ", ".join(sorted(self.workflows))
            raise UsageError(f"this worker has no workflow {name}; it has: {known}")
        return found

    def task_queue_of(self, info: workflow.Info) -> str:
        """A run's task queue. The SDK's replayer names one of its own, which no history has."""
        if (history := self.replayed.get(info.run_id)) is None:
            return info.task_queue
        return history.events[0].workflow_execution_started_event_attributes.task_queue.name

    def close(self) -> None:
        """End every generator still suspended. A worker that shuts down evicts nothing."""
        while self.live:
            self.live.pop().close()


class WorkflowBug(Exception):
    """Fails the workflow task and not the run, which a fixed deploy can then resume."""


class _SdkDriver:
    """The kernel's `Driver`: time, randomness, patches and facts about the run, from the SDK."""

    now = staticmethod(workflow.now)
    random = staticmethod(workflow.random)
    replaying = staticmethod(workflow.unsafe.is_replaying)
    patched = staticmethod(workflow.patched)
    deprecate_patch = staticmethod(workflow.deprecate_patch)

    reports_unstarted = False

    def __init__(self, info: workflow.Info, task_queue: str) -> None:
        self._info, self._task_queue = info, task_queue

    def properties(self) -> Properties:
        return wire.properties_of(self._info.typed_search_attributes, self._info.raw_memo)

    def origin(self) -> Origin:
        info, failure = self._info, workflow.get_last_failure()
        result = workflow.get_last_completion_result(RawValue)
        return Origin(
            info.continued_run_id,
            info.cron_schedule,
            tuple(sorted((name, from_payload(each)) for name, each in info.headers.items())),
            None if result is None else wire.data_of(result),
            None if failure is None else failure_of(failure),
        )

    def history(self) -> tuple[int, int]:
        return self._info.get_current_history_length(), self._info.get_current_history_size()

    def info(self) -> RunInfo:
        info = self._info
        return RunInfo(
            info.workflow_id,
            info.run_id,
            info.workflow_type,
            self._task_queue,
            info.workflow_start_time,
            info.attempt,
            info.parent.workflow_id if info.parent else None,
            *self.history(),
            should_continue=info.is_continue_as_new_suggested(),
        )


@workflow.defn(dynamic=True, sandboxed=False)
class Host:
    """Runs the workflow that the run's workflow type names."""

    @workflow.init
    def __init__(self, values: Sequence[RawValue]) -> None:
        info = workflow.info()
        worker: WorkerState = workflow.extern_functions()[EXTERN]()
        self._worker = worker
        try:
            definition, codec = self.load(worker.find(info.workflow_type), worker.codec)
        except Exception as error:  # The SDK cannot evict a run whose constructor has raised.
            definition, codec = _failing_definition(info.workflow_type, error), worker.codec
        self.begin(definition, codec, *wire.split_args(values), wire.is_foreign(values))

    def begin(
        self,
        definition: WorkflowDefinition,
        codec: Codec,
        args: Sequence[bytes],
        carryover: bytes | None,
        foreign: bool = False,
    ) -> None:
        """Make the kernel."""
        info, worker = workflow.info(), self._worker
        driver: Any = _SdkDriver(info, worker.task_queue_of(info))
        self.kernel = Run(
            definition,
            args,
            driver,
            codec=codec,
            limits=worker.limits,
            carryover=carryover,
            foreign=foreign,
            observer=worker.observer and worker.observer(info.run_id),
        )
        self._executor = EffectExecutor(self.kernel, info)

    def load(
        self, definition: WorkflowDefinition, codec: Codec
    ) -> tuple[WorkflowDefinition, Codec]:
        """The workflow and the codec for this run: here, the ones that every run shares."""
        return definition, codec

    @workflow.dynamic_config
    def config(self) -> workflow.DynamicWorkflowConfig:
        declared = self.kernel.definition.versioning if self._worker.versioned else None
        behavior = VersioningBehavior[(declared or "unspecified").upper()]
        return workflow.DynamicWorkflowConfig(versioning_behavior=behavior)

    @workflow.run
    async def run(self, values: Sequence[RawValue]) -> RawValue:
        kernel, executor = self.kernel, self._executor
        self._worker.live.add(kernel)
        kernel.contexts.start_from(copy_context())  # Interceptors have set theirs only by now.
        try:
            while True:
                try:
                    await workflow.wait_condition(executor.busy)
                except asyncio.CancelledError:
                    # An eviction comes this way too, and then the next wait raises.
                    if (reason := workflow.cancellation_reason()) is not None:
                        kernel.push(CancelRequested(reason))
                    continue
                gc_pause.pause(self)
                for number, effect in executor.collect() + kernel.advance():
                    if type(effect) is Close:
                        return self._return_or_raise(effect.outcome)
                    context = kernel.contexts.of_effect(number, effect)
                    if context is None:
                        must_yield = executor.perform(number, effect)
                    else:
                        must_yield = context.run(executor.perform, number, effect)
                    if must_yield:
                        await asyncio.sleep(0)
                gc_pause.resume(self)
        except Suspended:
            self._suspend()
        finally:
            gc_pause.resume(self)
            self._worker.live.discard(kernel)
            kernel.close()

    @workflow.signal(dynamic=True)
    def signal(self, name: str, values: Sequence[RawValue]) -> None:
        self.receive(_message(name, values, None))

    @workflow.update(dynamic=True, unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def update(self, name: str, values: Sequence[RawValue]) -> RawValue:
        caller: asyncio.Future[Outcome] = asyncio.Future()
        self.receive(_message(name, values, caller))
        return self._return_or_raise(await caller)

    @update.validator
    def validate(self, name: str, values: Sequence[RawValue]) -> None:
        if refusal := self.refuse(_message(name, values, self)):
            self._return_or_raise(refusal)

    @workflow.query(dynamic=True)
    def query(self, name: str, values: Sequence[RawValue]) -> RawValue:
        outcome = self.answer(_message(name, values, None))
        if isinstance(outcome, FailureData):
            raise exceptions.ApplicationError(outcome.message, type=outcome.type)
        return wire.raw(outcome)

    def receive(self, message: Message) -> None:
        """Take a signal or an update."""
        self.kernel.push(message)

    def refuse(self, update: Message) -> FailureData | None:
        """The reason to keep an update out of history, if there is one."""
        return self.kernel.queries.validate_update(update)

    def answer(self, query: Message) -> Outcome:
        """Answer a query."""
        return self.kernel.queries.answer(query)

    def _return_or_raise(self, outcome: Outcome) -> RawValue:
        if isinstance(outcome, bytes):
            return wire.raw(outcome)
        if outcome == CANCELLED and workflow.cancellation_reason() is not None:
            raise exceptions.CancelledError from None
        raise to_error(outcome, private=self._worker.private) from None

    def _suspend(self) -> NoReturn:
        bug, private = self.kernel.bug, self._worker.private
        assert bug is not None
        kind, place = type(bug).__name__, f"at {self.kernel.bug_place}"
        text = f"{kind}: {bug}" + f" {place}" * (str(self.kernel.bug_place) not in str(bug))
        cause = to_error(FailureData(kind, text[:4_000]), private=private)
        if not private:  # A stack trace holds source lines, and no payload codec sees it.
            cause.__traceback__ = bug.__traceback__
        raise WorkflowBug(f"{kind} {place}" if private else text[:4_000]) from cause


def _failing_definition(name: str, error: Exception) -> WorkflowDefinition:
    """A stand-in for a workflow that could not be loaded. It leaves the run stuck with `error`."""

    def fail(*args: Any) -> Program[None]:
        yield from ()
        raise error

    return WorkflowDefinition(fail, name, None, None, {}, (), None)


def _message(name: str, values: Sequence[RawValue], caller: object) -> Message:
    """A signal or a query, or an update if it has a `caller`."""
    args, extra = wire.split_args(values)
    key = None if extra is None else extra.decode(errors="replace")
    update = None if caller is None else workflow.current_update_info()
    if key is None and update:
        key = wire.update_key(update.id, name)
    foreign, bound = wire.is_foreign(values), wire.bound_of(values)
    id = update.id if update else None
    return Message(name, args, key, caller, foreign, bound, copy_context(), id)
