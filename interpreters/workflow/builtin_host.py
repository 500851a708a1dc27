"""The workflow classes of the task queue on which every worker serves the library's built-ins."""

import asyncio
from collections.abc import Sequence

import msgspec
from temporalio import workflow
from temporalio.common import RawValue

from ...codecs.failures import FailureData
from ...dsl import Program, Unanswered, Until
from ...dsl import workflow as program
from ...dsl.workflows import workflow_definition
from ..protocol.actions import UNDO_PREFIX
from ..protocol.effects import RunActivity
from ..protocol.events import CancelRequested, Message, Outcome
from ..protocol.interpreted import ACTIVITY_RELAY, TERMS_MEMO, to_undo
from ..sdk import wire
from ..sdk.errors import builtin_failure, failure_of
from .holder import Holder
from .host import EXTERN, Host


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

    @workflow.run
    async def run(self, values: Sequence[RawValue]) -> RawValue:
        if holder := self._holder:
            await holder.hold()
            if holder.outcome is not None:
                await asyncio.sleep(0)  # Updates that have their replies return first.
                return self._return_or_raise(holder.outcome)
            await holder.cancel_self("no process resumed it within abandon_after=")
            for each in holder.give_up_updates():
                assert isinstance(each.caller, asyncio.Future)
                each.caller.set_result(builtin_failure(Unanswered(each.name, True)))
            carried = to_undo(holder.reader.owed.values(), holder.unread())
            self.begin(workflow_definition(abandoned), self._worker.codec, (), carried)
            self.kernel.push(CancelRequested(holder.cancel or ""))
            self._holder = None
        return await super().run(values)

    def receive(self, message: Message) -> None:
        return self._holder.accept(message) if self._holder else super().receive(message)

    def refuse(self, update: Message) -> FailureData | None:
        return None if self._holder else super().refuse(update)

    def answer(self, query: Message) -> Outcome:
        return self._holder.answer(query) if self._holder else super().answer(query)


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
        cancelled = stopping = False
        while not handle.done():
            try:
                await workflow.wait_condition(lambda: handle.done() or cancelled != stopping)  # noqa: B023
            except asyncio.CancelledError:
                cancelled = workflow.cancellation_reason() is not None
                continue  # Cancelling the activity now could drop a result that has just come.
            stopping = cancelled
            handle.cancel()
        error = asyncio.CancelledError() if handle.cancelled() else handle.exception()
        if error is None:
            return wire.raw(b"[%b,null]" % wire.data_of(handle.result()))
        return wire.raw(msgspec.json.encode((None, failure_of(error))))
