"""The workflow that holds an interpreted run's id, journal and messages. It runs no program.

It offers a lease to the run's owner, takes a segment of the journal when that ends, and offers the
next. To pass a message on, it cancels the lease, which the owner hears at its next heartbeat.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta

import msgspec
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from ...codecs.failures import CANCELLED, FailureData
from ...codecs.payloads import from_payload
from ...dsl import LimitExceeded, NotHandled
from ..protocol import interpreted, journal
from ..protocol.carryover import Carryover, MessageKey
from ..protocol.effects import Properties
from ..protocol.events import Message, Outcome
from ..protocol.interpreted import FORWARD, NO_OWNER, Entry, JournalReader, Lease, Received, Terms
from ..protocol.limits import Limits, history_full
from ..protocol.same_start import summarize
from ..protocol.status import (
    INSPECT,
    NOTE_MEMO,
    OWED_RULE,
    SURVEY,
    Inspect,
    Inspection,
    StatusNote,
    Survey,
    UnreadSignal,
    first_that_fit,
)
from ..protocol.streams import READ
from ..sdk import wire
from ..sdk.errors import builtin_failure, hosting_failure
from .executor import upsert
from .stopping import Work

_HEARTBEAT, _FOR_EVER = timedelta(seconds=journal.HEARTBEAT_SECONDS), timedelta(days=3_650)
_UNREAD_BYTES = 16_000
_NO_STREAM = "only the process that interprets this run has its streams"
_OWES_UNTOLD = "interpreted steps", "they were under way; undo() finds which to undo"


class _State(msgspec.Struct):
    """What one of a holder's runs hands to the next, beside the journal."""

    owner: str
    signals: list[Received]
    received: int


class Holder:
    """All but the handlers of that workflow, which `BuiltinHost` has."""

    #: How the run has ended, once its owner has said.
    outcome: Outcome | None = None
    cancel: str | None = None
    #: When the run is abandoned, while it has no owner.
    _deadline: datetime | None = None

    def __init__(self, args: tuple[bytes, ...], carried: bytes | None, limits: Limits) -> None:
        self._info, self._limits = workflow.info(), limits
        terms = from_payload(self._info.raw_memo[interpreted.TERMS_MEMO])
        self._terms = msgspec.json.decode(terms, type=Terms)
        self._owner, self.reader = self._terms.owner, JournalReader()
        #: The messages that the owner has yet to write down or answer, and to be offered.
        self.inbox: dict[str, Received] = {}
        self._unoffered: deque[str] = deque()
        self._callers: dict[str, asyncio.Future[Outcome]] = {}
        self._received = self._forwarded = 0
        #: What the owner has left for requests that come after the close.
        self._states: dict[str, bytes] = {}
        self._keys: dict[MessageKey, Outcome | None] = {}
        #: The entries since the program last began, while they are few enough to carry.
        self._recent: list[bytes] | None = None
        self._recent_bytes = 0
        carryover = msgspec.msgpack.decode(carried, type=Carryover) if carried else Carryover()
        self._first_args, self._carried = carryover.first_args, journal.pack([])
        if carryover.journal is None:
            self._first_args = summarize(args)
            return
        self._carried, state = carryover.journal
        found = msgspec.json.decode(state, type=_State)
        self._owner, self._received = found.owner, found.received
        self.inbox = {each.id or "": each for each in found.signals}
        self._unoffered.extend(self.inbox)

    # Messages.

    def accept(self, message: Message) -> None:
        """Keep a signal, or an update with the future of its `caller`, for the owner."""
        self._received += 1
        id, caller = message.id or f"signal-{self._received}", message.caller
        self.inbox[id] = Received(
            name=message.name,
            args=tuple(map(msgspec.Raw, message.args)),
            key=message.key,
            update=caller is not None,
            foreign=message.foreign,
            bound=message.bound,
            id=id,
        )
        self._unoffered.append(id)
        if isinstance(caller, asyncio.Future):
            self._callers[id] = caller
            self._forwarded += message.name.startswith(FORWARD)
            if self._deadline:
                self._answer_queries()

    def answer(self, asked: Message) -> Outcome:
        """The answer to a query, or else word that only the owner has it."""
        name, owned = asked.name, self.outcome is None and self._deadline is None
        if name == SURVEY and asked.args:
            return msgspec.json.encode(Survey(owed=[_OWES_UNTOLD]))
        if name == READ:
            return builtin_failure(NotHandled(_NO_STREAM))
        # Each costs one of the run's updates, of which half are kept for the program's own.
        if owned and self._forwarded < self._limits.updates // 2:
            return FailureData(NotHandled.__name__, interpreted.ASK_THE_OWNER)
        if name == SURVEY:
            waits = "the process that interprets it" if owned else NO_OWNER
            return msgspec.json.encode(Survey([waits] if self.outcome is None else []))
        if name == INSPECT:
            return self._inspect(msgspec.json.decode(asked.args[0], type=Inspect))
        if owned:
            return builtin_failure(LimitExceeded("other processes have read this run too often"))
        if self.outcome is None:
            return builtin_failure(NotHandled(NO_OWNER))
        closed = NotHandled(f"{name} was not published, and the run's process has ended")
        return self._states.get(name) or builtin_failure(closed)

    def _inspect(self, asked: Inspect) -> bytes:
        key = MessageKey(asked.update, asked.name, asked.key or "")
        found = Inspection(key in self._keys, self._keys.get(key))
        if asked.unread_from is not None and self.outcome is not None:
            rest = self.unread()[asked.unread_from :]
            found.unread = first_that_fit(rest, self._terms.payload_bytes // 2) or rest[:1]
        return msgspec.json.encode(found)

    def unread(self) -> list[UnreadSignal]:
        """The signals that the program has not handled to their end."""
        return self.reader.unread() + self._late_signals()

    def _late_signals(self) -> list[UnreadSignal]:
        return [interpreted.as_unread(each) for each in self.inbox.values() if not each.update]

    def _answer_queries(self) -> None:
        """Answer the updates that need no owner: forwarded queries, and repeats after the close."""
        for id, each in list(self.inbox.items()):
            if each.update and each.name.startswith(FORWARD):
                asked = Message(each.name.removeprefix(FORWARD), each.payloads())
                self._reply(id, self.answer(asked))
            elif reply := self._keys.get(MessageKey(each.update, each.name, each.key or "")):
                self._reply(id, reply)

    def _reply(self, id: str, outcome: Outcome) -> None:
        self.inbox.pop(id, None)
        if caller := self._callers.pop(id, None):
            caller.set_result(outcome)

    def give_up_updates(self) -> list[Message]:
        """The updates that no owner will answer."""
        waiting = [self.inbox.pop(id) for id in self._callers]
        return [Message(m.name, m.payloads(), m.key, self._callers[m.id or ""]) for m in waiting]

    # Leases.

    async def hold(self) -> None:
        """Return once the run has an `outcome`, or has been abandoned."""
        # Not in the constructor, since the SDK cannot evict a run whose constructor has raised.
        for entry in self.reader.read(self._carried):
            self._keep(entry)
        while self.outcome is None:
            if self._deadline and self.cancel is not None:
                # A process that waits to resume it can undo more than workers can.
                self._deadline = min(self._deadline, workflow.now() + _HEARTBEAT / 2)
            if self._deadline and self._deadline <= workflow.now():
                return
            self._continue_if_due()
            result = await self._offer_lease()
            if isinstance(result, bytes):
                self._take(result)
            elif result.type == journal.LOST.type:
                if result.fields != "null":
                    self._take(result.fields.encode())
                if self._deadline and result.unstarted:
                    return
                self._lose_owner()
        if self.outcome == CANCELLED:
            await self.cancel_self()
        self._close()

    async def _offer_lease(self) -> Outcome:
        waits, queue = _HEARTBEAT, self._owner.partition("#")[0]
        history = self._info.get_current_history_length(), self._info.get_current_history_size()
        lease = Lease(history, self._owner, cancel=self.cancel, resumed=self._deadline is not None)
        if self._deadline:
            waits = self._deadline - workflow.now()
            queue = interpreted.resume_queue(self._info.workflow_id)
        else:
            lease.messages = self._next_messages()
        handle = workflow.start_activity(
            interpreted.LEASE,
            wire.raw(msgspec.json.encode(lease)),
            result_type=RawValue,
            task_queue=queue,
            start_to_close_timeout=_FOR_EVER,
            schedule_to_start_timeout=waits,
            heartbeat_timeout=_HEARTBEAT,
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )

        def has_news() -> bool:
            return self.cancel != lease.cancel or bool(self._unoffered and not lease.resumed)

        await self.wait(lambda: handle.done() or has_news())
        if not handle.done():
            handle.cancel()
            await self.wait(handle.done)
        error = asyncio.CancelledError() if handle.cancelled() else handle.exception()
        if error is None:
            return wire.data_of(handle.result())
        # A lease that was cancelled before it was taken has delivered nothing.
        self._unoffered.extendleft(each.id or "" for each in reversed(lease.messages))
        return hosting_failure(error)

    def _next_messages(self) -> list[Received]:
        found, room = list[Received](), self._terms.payload_bytes // 2
        if self._info.get_current_history_size() > self._terms.history_bytes:
            # Passing a signal on stores it twice more. These are reported as unread instead.
            for id in self._unoffered:
                if id in self._callers:
                    self._reply(id, builtin_failure(history_full()))
            self._unoffered.clear()
        while self._unoffered and room > 0:
            if each := self.inbox.get(self._unoffered[0]):
                room -= len(journal.encode_entry(each))
                if found and room < 0:
                    break
                found.append(each)
            self._unoffered.popleft()
        return found

    async def wait(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition. A cancel of the run is noted, and does not end the wait.

        It returns only from `wait_condition`, by when the SDK has delivered every result that came
        with the cancel. Cancelling a lease any sooner would drop its segment.
        """
        while True:
            try:
                return await workflow.wait_condition(condition)
            except asyncio.CancelledError:
                # An eviction comes this way too, and then the next wait raises.
                self.cancel = workflow.cancellation_reason()

    def _lose_owner(self) -> None:
        self._deadline = self._deadline or workflow.now() + timedelta(
            seconds=self._terms.abandon_after
        )
        self._unoffered = deque(self.inbox)
        self._answer_queries()

    def _take(self, segment: bytes) -> None:
        for entry in self.reader.read(segment):
            self._keep(entry)
            match entry:
                case interpreted.Owner():
                    self._owner, self._deadline = entry.owner, None
                case Received(update=False, id=str() as id):
                    self.inbox.pop(id, None)
                case interpreted.Replied():
                    self._reply(entry.id, entry.outcome)
                case interpreted.Upserted():
                    upsert(entry.properties)
                case interpreted.Published():
                    self._states[entry.name] = bytes(entry.value)
                case interpreted.Closed():
                    self.outcome, self._keys = entry.outcome, dict(entry.keys)

    def _keep(self, entry: Entry) -> None:
        if isinstance(entry, interpreted.Began):
            self._recent, self._recent_bytes = [], 0
        needed = not isinstance(entry, interpreted.Owes | interpreted.Settled | interpreted.Replied)
        if self._recent is not None and needed:
            self._recent.append(data := journal.encode_entry(entry))
            self._recent_bytes += len(data)
            if self._recent_bytes > self._terms.payload_bytes:
                self._recent = None

    def _continue_if_due(self) -> None:
        """Start afresh if the server advises that, and all that matters fits in one payload."""
        busy = self._callers or self._deadline or self.cancel is not None
        due = self._info.is_continue_as_new_suggested() and self.reader.between_entries
        if busy or not due or self._recent is None:
            return
        owed = map(journal.encode_entry, self.reader.owed.values())
        state = _State(self._owner, [*self.inbox.values()], self._received)
        kept = journal.pack([*owed, *self._recent]), msgspec.json.encode(state)
        if sum(map(len, kept)) < self._terms.payload_bytes * 0.9:
            carried = msgspec.msgpack.encode(Carryover(first_args=self._first_args, journal=kept))
            memo = {name: RawValue(each) for name, each in self._info.raw_memo.items()}
            workflow.continue_as_new(args=wire.args_with((), carried), memo=memo)

    def _close(self) -> None:
        """Report the signals that came too late for the owner, as it has those that it left."""
        self._answer_queries()
        stored = self._info.raw_memo.get(NOTE_MEMO)
        found = stored and msgspec.json.decode(from_payload(stored), type=StatusNote | None)
        note = found or StatusNote()
        if late := self._late_signals():
            if len(note.unread) == note.unread_count:  # Or else earlier ones have no room.
                note.unread = first_that_fit([*note.unread, *late], _UNREAD_BYTES)
            note.unread_count += len(late)
            upsert(Properties(memo=((NOTE_MEMO, msgspec.json.encode(note)),)))
        if note.owed:
            workflow.patched(f"yw.{OWED_RULE}")

    async def cancel_self(self, reason: str = "") -> None:
        """Have the server record a cancel, without which a run cannot close as cancelled."""
        if self.cancel is None:
            # The server lets no workflow cancel itself, so an activity asks it to.
            asked = workflow.start_activity(
                interpreted.STOP_WORK,
                wire.raw(msgspec.json.encode(Work(run=self._info.workflow_id, reason=reason))),
                start_to_close_timeout=_HEARTBEAT * 2,
            )
            await self.wait(asked.done)
