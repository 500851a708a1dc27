"""The workflow classes of the task queue on which every worker serves the library's built-ins."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

import msgspec
from temporalio import exceptions, workflow
from temporalio.common import RawValue

from ...codecs.failures import FailureData
from ...dsl import Program, Unanswered, Until
from ...dsl import workflow as program
from ...dsl.workflows import workflow_definition
from ..protocol.actions import UNDO_PREFIX
from ..protocol.effects import RunActivity
from ..protocol.events import CancelRequested, Outcome
from ..protocol.interpreted import ACTIVITY_RELAY, TERMS_MEMO, to_undo
from ..sdk import wire
from ..sdk.errors import builtin_failure, failure_of
from .holder import Holder
from .host import EXTERN, Host, message_of


@program(name="yieldwork.abandoned")
def abandoned() -> Program[None]:
    """Stands in for an interpreted run's program. It is handed the recorded undos, and a cancel."""
    yield Until(lambda: False)


@workflow.defn(dynamic=True, sandboxed=False)
class BuiltinHost(Host):
    """Runs a built-in program, or else holds an interpreted run until that is abandoned."""

    _holder: Holder | None = None

    @workflow.init
    def __init__(self, values: Sequence[RawValue]) -> None:
        info = workflow.info()
        self._worker = workflow.extern_functions()[EXTERN]()
        if TERMS_MEMO in info.raw_memo:
            self._holder = Holder(*wire.split_args(values), self._worker.limits)
        elif info.workflow_type.startswith(UNDO_PREFIX):
            self.begin(workflow_definition(abandoned), self._worker.codec, *wire.split_args(values))
        else:
            super().__init__(values)

    @workflow.dynamic_config
    def config(self) -> workflow.DynamicWorkflowConfig:
        return workflow.DynamicWorkflowConfig()

    @workflow.run
    async def run(self, values: Sequence[RawValue]) -> RawValue:
        if holder := self._holder:
            await holder.hold()
            if holder.outcome is not None:
                await asyncio.sleep(0)  # Updates that have their replies return first.
                return self._return_or_raise(holder.outcome)
            await holder.cancel_self()
            for each in holder.give_up_updates():
                assert isinstance(each.caller, asyncio.Future)
                each.caller.set_result(builtin_failure(Unanswered(each.name, True)))
            carried = to_undo(holder.reader.owed.values(), holder.inbox.values())
            self.begin(workflow_definition(abandoned), self._worker.codec, (), carried)
            self.kernel.push(CancelRequested(holder.cancel or ""))
            self._holder = None
        return await super().run(values)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, values: Sequence[RawValue]) -> None:
        if self._holder is None:
            return super().signal(name, values)
        self._holder.accept(message_of(name, values, None))

    @workflow.update(dynamic=True, unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def update(self, name: str, values: Sequence[RawValue]) -> RawValue:
        if self._holder is None:
            return await super().update(name, values)
        caller: asyncio.Future[Outcome] = asyncio.Future()
        self._holder.accept(message_of(name, values, caller))
        return self._return_or_raise(await caller)

    @update.validator
    def validate(self, name: str, values: Sequence[RawValue]) -> None:
        if self._holder is None:
            super().validate(name, values)

    @workflow.query(dynamic=True)
    def query(self, name: str, values: Sequence[RawValue]) -> RawValue:
        if self._holder is None:
            return super().query(name, values)
        outcome = self._holder.answer(message_of(name, values, None))
        if isinstance(outcome, FailureData):
            raise exceptions.ApplicationError(outcome.message, type=outcome.type)
        return wire.raw(outcome)


@workflow.defn(name=ACTIVITY_RELAY, sandboxed=False)
class ActivityRelay:
    """Runs one activity for an interpreted run, on a server that has no standalone activities."""

    @workflow.run
    async def run(self, request: RawValue) -> RawValue:
        effect = msgspec.json.decode(wire.data_of(request), type=RunActivity)
        waits = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
        handle = workflow.start_activity(
            effect.name,
            args=wire.activity_args(effect),
            activity_id=effect.settings.id,
            cancellation_type=waits,
            **wire.activity_options(effect.settings),
        )
        while not handle.done():
            try:
                await workflow.wait_condition(handle.done)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is not None:
                    handle.cancel()
        error = asyncio.CancelledError() if handle.cancelled() else handle.exception()
        if error is None:
            return wire.raw(b"[%b,null]" % wire.data_of(handle.result()))
        return wire.raw(msgspec.json.encode((None, failure_of(error))))
