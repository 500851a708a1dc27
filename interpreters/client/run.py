"""The client interpreter: the kernel in this process, with its work done through a client.

Each turn is written to the journal before any of its effects is performed. One `ClientRun` lasts
for as long as this process is the run's owner.
"""

import asyncio
import functools
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from ...codecs.failures import CANCELLED, encode_failure
from ...dsl import ServerUnavailable
from ...dsl.workflows import WorkflowDefinition
from ..kernel import Run
from ..local.run import OPERATIONS, OnOutcome, Stop
from ..protocol import effects, interpreted
from ..protocol.carryover import recent_keys
from ..protocol.effects import Effect, RunEffect, StartRun
from ..protocol.events import NOTHING, Message, Outcome
from ..protocol.interpreted import FORWARD, Entry, Lease, Received, Turn
from ..protocol.progress import PROGRESS
from ..protocol.status import SURVEY
from ..protocol.streams import ReadStream
from ..sdk import remote, wire
from ..sdk.checkpoints import Displaced
from ..sdk.describe import state_of
from ..sdk.errors import with_retries
from ..sdk.journals import StoredJournal
from .journal_writer import JournalWriter
from .journaled_run import Forwarded, Issued, JournaledRun
from .owner_operations import OwnerOperations

if TYPE_CHECKING:
    from .client import Client
    from .own_activities import OwnActivities

_LOG = logging.getLogger("yieldwork")
# The context of whoever started the run or sent a message. The program does not see its variables,
# but the client's interceptors do, as a trace needs.
_CALLER: ContextVar[Context] = ContextVar("yieldwork.caller")
_ACKNOWLEDGED = effects.SendMessage, effects.CancelRun
_CHANGES = *_ACKNOWLEDGED, effects.AskUpdate
#: The requests that the owner answers itself, when they come from its own client.
FOR_THE_OWNER = *_CHANGES, effects.ReadValue, effects.GetStatus, ReadStream
_AT_A_CLOSE = effects.Close, effects.WriteLog, effects.Abort, effects.SetProperties
# What an undo adds to the holder's history if the run is abandoned.
_EVENTS_EACH = 7


class ClientRun(JournaledRun):
    """A run that this process owns."""

    #: Called when the event loop cancels its task, as it does when it is closing.
    on_interrupt: Callable[[], None]
    #: Once this is set, a cancel of its task ends the task, and leaves the run to another owner.
    given_up = False
    _writer: JournalWriter | None = None
    #: While it fetches the outcomes that came with no owner, timers that fire are `_overdue`.
    _catching_up = False

    def __init__(
        self,
        client: Client,
        definition: WorkflowDefinition,
        start: StartRun,
        own: OwnActivities | None,
        abandon_after: float,
    ) -> None:
        super().__init__(definition, start, client.codec, client.limits)
        self._client, self._loop = client, asyncio.get_running_loop()
        self.operations = OwnerOperations(self, client, own, abandon_after)
        self._woken = asyncio.Event()
        #: What waits for the next turn, and for its end. Each was made in a context of its own.
        self._requests: deque[Callable[[], None]] = deque()
        self._after_turn: deque[Callable[[], None]] = deque()
        self._answers: set[asyncio.Future[Outcome]] = set()
        self._unperformed: list[Issued] = []
        self._overdue: list[int] = []

    def take_over(self, writer: JournalWriter, stored: StoredJournal | None, owner: str) -> None:
        """Begin, or go on from a stored journal. Raises `JournalError`, having written nothing."""
        resumes = stored and any(isinstance(each, interpreted.Began) for each in stored.entries)
        if stored and resumes:
            self._unperformed = self.replay(stored.entries)
        self._writer, writer.on_news, writer.on_lease = writer, self.wake, self._take_lease
        if stored:
            self.write(interpreted.Owner(owner=owner))
            self.operations.resume(stored.owed)
        if not resumes:
            self.begin()
        self._take_lease(writer.taken.lease)

    def write(self, entry: Entry) -> None:
        if self._writer:
            self._writer.add(entry)
            self.wake()

    async def confirm(self, entry: Entry) -> None:
        """Write an entry, and return once it is durable, which shows that this is the owner."""
        self.write(entry)
        written = asyncio.Event()
        self._after_turn.append(written.set)
        await written.wait()

    def reset_properties(self, properties: effects.Properties) -> None:
        """The holder's last from one run to the next, so it is told what differs."""
        before = self._properties
        super().reset_properties(properties)
        attributes = _changes(before.attributes, properties.attributes)
        self.operations.upsert(
            effects.Properties(attributes, _changes(before.memo, properties.memo))
        )

    def new_context(self) -> Context:
        context = Context()
        context.run(_CALLER.set, copy_context())
        return context

    def later(self, seconds: float, action: Callable[[], None]) -> Stop:
        def fire() -> None:
            action()
            self.wake()

        return self._loop.call_later(seconds, fire).cancel

    def launch(self, effect: Effect, report: OnOutcome) -> Stop:
        """Only what the kernel has not issued comes this way: a child's stop, at the close."""
        return self.operations.launch(effect, report, None)

    def wake(self) -> None:
        self._woken.set()

    # The turns.

    async def run_to_end(self, begun: Callable[[], None]) -> None:
        """Take turns until the run's end is in the journal. Raises `Displaced`."""
        assert self._writer
        try:
            await self._resume_operations()
            while self.outcome is None:
                await self.despite_interrupts(self._woken.wait)
                await self._turn_and_perform()
                begun()
            await self._write_end()
        except Displaced:
            if self.outcome is not None or not await self._was_terminated():
                raise
            self.receive(effects.TerminateRun(self.start.id), lambda _: None)
            await self.despite_interrupts(self.operations.finish)
        finally:
            self._writer.release()
            if (
                self.outcome is None or self.given_up
            ):  # Another owner goes on with all that is pending.
                self.run.close()
                self.operations.leave()
                for each in self._answers:
                    _set_if_pending(each, self._failure(ServerUnavailable("the run has moved")))
            else:
                while self._requests or self._after_turn:
                    (self._requests or self._after_turn).popleft()()

    async def _was_terminated(self) -> bool:
        assert self._writer
        holder = self._client.sdk.get_workflow_handle(
            self.start.id, run_id=self._writer.taken.run_id
        )
        return bool(state_of(await with_retries(holder.describe)) == "terminated")

    async def despite_interrupts(self, work: Callable[[], Awaitable[object]]) -> None:
        """Repeat `work` if this task is cancelled, which cancels the run."""
        while True:
            try:
                await work()
                return
            except asyncio.CancelledError:
                if self.given_up:
                    raise
                self.on_interrupt()
                self.cancel()

    async def _resume_operations(self) -> None:
        """Attach to what an earlier owner had under way, or begin it again."""
        assert self._writer
        if self.unended or self._unperformed:
            await self.despite_interrupts(self._writer.flush)
        for each in self.unended.values():
            stopped = each.number in self.aborted
            if not (stopped and each.effect.read_only):
                self._perform(each, resumed=True)
            if stopped:
                self.perform(each.number, effects.Abort())
        self._record(self._unperformed)
        for each in self._unperformed:
            self._perform(each, resumed=True)
        resumed = *self.unended.values(), *self._unperformed
        self.unended, self._unperformed = {}, []
        if any(isinstance(each.effect, effects.StartTimer) for each in resumed):
            self._catching_up = True
            await self.despite_interrupts(self.operations.catch_up)
            self._catching_up = False
        self.wake()

    def _report(self, run: Run, number: int, effect: Effect, outcome: Outcome) -> None:
        if self._catching_up and isinstance(effect, effects.StartTimer):
            del self._stops[number]
            return self._overdue.append(number)
        return super()._report(run, number, effect, outcome)

    async def _turn_and_perform(self) -> None:
        assert self._writer
        while self._requests:
            self._requests.popleft()()
        after = len(self._after_turn)
        issued: list[Issued] = []
        try:
            if (self.run.busy() or self._overdue) and not self._start_delay:
                issued = self.take_turn(turn := self._next_turn())
                self._record(issued, turn)
        except Exception as error:  # Whoever waits for this run must still be answered.
            self.run.bug = error
            self._end("failed", encode_failure(self.codec, error))
        self._woken.clear()
        # A turn that only ends the run is written together with that end.
        ends = issued and all(isinstance(each.effect, _AT_A_CLOSE) for each in issued)
        if not (ends and self.run.closed and not after and not self._origin.cron):
            await self.despite_interrupts(self._writer.flush)
        for each in issued:
            self._perform(each)
        for _ in range(after):
            self._after_turn.popleft()()
        for _ in range(len(self._waiting)):
            self.receive(*self._waiting.popleft(), from_run=True)

    def _next_turn(self) -> Turn:
        assert self._writer
        limits, undos = self.limits, self.run.undos
        events, size = self._writer.history()
        too_long = events + undos.owed * _EVENTS_EACH > limits.history_events
        overdue, self._overdue = self._overdue, []
        return Turn(
            time=max(datetime.now(UTC), self._now),
            advised=self._writer.since_began > limits.plain_payload_bytes // 2,
            full=too_long or size + undos.owed_bytes > limits.history_bytes,
            overdue=overdue,
        )

    def has_room_for(self, size: int) -> bool:
        """Whether the holder's history can take an outcome."""
        used = self._writer.history()[1] if self._writer else 0
        return not self.limits.checks_result(size) or size <= self.limits.room_for_results(used)

    def _record(self, issued: list[Issued], turn: Turn | None = None) -> None:
        if turn:
            self.operations.record_owed(issued)
            self.write(turn)
        for each in issued:
            if isinstance(each.effect, effects.SetProperties):
                self.operations.upsert(each.effect.properties)

    def _perform(self, issued: Issued, resumed: bool = False) -> None:
        context, number, effect, time = issued
        if resumed and isinstance(effect, effects.StartTimer):
            waited = (datetime.now(UTC) - time).total_seconds()
            effect = msgspec.structs.replace(effect, seconds=effect.seconds - waited)
        if context is not None:
            at_yield, context = context, context[_CALLER].copy()
            for variable, value in at_yield.items():
                if variable is not _CALLER:
                    context.run(variable.set, value)
        if not isinstance(effect, OPERATIONS):
            return self.perform_in(context, number, effect)
        report = functools.partial(self._report, self.run, number, effect)
        self._stops[number] = (copy_context() if context is None else context).run(
            self.operations.launch, effect, report, issued, resumed
        )
        return None

    async def _write_end(self) -> None:
        assert self._writer and self.outcome is not None
        outcome, bug = self.outcome, self.run.unwound_bug()
        if self.state == "cancelled":  # This spares the holder asking, and records the reason.
            cancel = effects.CancelRun(self.start.id, self.run.lifetime.facts.cancel_reason or "")
            await self.despite_interrupts(lambda: remote.perform(self._client.sdk, "", cancel))
            outcome = CANCELLED
        while self._requests:
            self._requests.popleft()()
        self.operations.record_end()
        states = dict(self.run.queries.states)
        if PROGRESS.name in self.run.queries.handlers:
            answer = self.run.queries.answer(Message(PROGRESS.name, ()))
            states |= {PROGRESS.name: answer} if isinstance(answer, bytes) else {}
        for name, data in states.items():
            self.write(interpreted.Published(name=name, value=msgspec.Raw(data)))
        closed = interpreted.Closed(keys=recent_keys(self.codec, self.run.mailbox.taken_keys()))
        closed.end(outcome if bug is None else encode_failure(self.codec, bug))
        # Nobody would send the cancels of its children once the holder has closed.
        await self.despite_interrupts(self.operations.finish)
        self.write(closed)
        await self.despite_interrupts(self._writer.flush)

    # Requests.

    def cancel(self) -> None:
        """Ask the run to stop."""
        self._request(effects.CancelRun(self.start.id), lambda _: None)

    def displace(self) -> None:
        """Stop at once, since the server has closed the run."""
        if self._writer:
            self._writer.displaced = True
            self.wake()

    async def submit(self, effect: RunEffect, *, from_run: bool = False) -> Outcome:
        """Await an effect on this run. A message is acknowledged once it is in the journal."""
        if isinstance(effect, effects.ReadValue) and effect.name == SURVEY:
            await self.operations.refresh()
        if isinstance(effect, effects.AskUpdate) and effect.key is not None:
            # A keyed update is the same one whether or not it comes through the holder.
            effect = msgspec.structs.replace(effect, key=wire.key_digest(effect.key))
        answer: asyncio.Future[Outcome] = self._loop.create_future()
        self._answers.add(answer)
        answer.add_done_callback(self._answers.discard)
        self._request(effect, functools.partial(_set_if_pending, answer), from_run)
        return await answer

    def _request(self, effect: RunEffect, report: OnOutcome, from_run: bool = False) -> None:
        def acknowledge(outcome: Outcome) -> None:
            self._after_turn.append(lambda: report(outcome))

        if isinstance(effect, effects.ReadValue) and effect.name == SURVEY:
            report = functools.partial(self.operations.add_failing, report)
        acknowledged = isinstance(effect, _ACKNOWLEDGED) and self.outcome is None
        context = copy_context()

        def receive() -> None:
            context.run(self.receive, effect, acknowledge if acknowledged else report, from_run)

        if self.outcome is not None:
            return receive()
        # Between a turn and its effects, the kernel may have ended or have been replaced.
        (self._requests if isinstance(effect, _CHANGES) else self._after_turn).append(receive)
        return self.wake()

    def _take_lease(self, lease: Lease) -> None:
        for message in lease.messages:
            self.receive_forwarded(message)
        if lease.cancel is not None and not self._cancelled:
            self._request(effects.CancelRun(self.start.id, lease.cancel), lambda _: None)
        self.wake()

    def receive_forwarded(self, message: Received) -> None:
        self._requests.append(functools.partial(self._receive_forwarded, message))
        self.wake()

    def _receive_forwarded(self, message: Received) -> None:
        id, name, args = self.start.id, message.name, message.payloads()
        reply = Forwarded(self, message)
        if earlier := self.replies.pop(message.id or "", None):
            return reply(earlier)
        if message.update and name.startswith(FORWARD):
            asked = effects.ReadValue(id, name.removeprefix(FORWARD), args, message.bound)
            reading = self._loop.create_task(self.submit(asked))
            return reading.add_done_callback(lambda _: None if _.cancelled() else reply(_.result()))
        effect: RunEffect = effects.SendMessage(id, name, args, message.key, message.bound)
        if message.update:
            effect = effects.AskUpdate(id, name, args, message.key, bound=message.bound)
        self.receive(effect, reply)


def _changes(before: tuple[Any, ...], after: tuple[Any, ...]) -> tuple[Any, ...]:
    """The upsert that turns one set of fields into another. Each has its name first."""
    names = {each[0] for each in after}
    removed = ((*each[:-1], NOTHING) for each in before if each[0] not in names)
    return *removed, *(each for each in after if each not in before)


def _set_if_pending(answer: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not answer.done():
        answer.set_result(outcome)
