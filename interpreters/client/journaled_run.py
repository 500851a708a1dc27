"""A local run that keeps a journal of all it is given, and can be brought back from one."""

import functools
import random
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context
from datetime import UTC, datetime
from typing import Any, NamedTuple

import attrs
import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.failures import FailureData
from ...dsl import RunInfo
from ...dsl.failures import Continued
from ...dsl.workflows import WorkflowDefinition, workflow_definition
from ..kernel import Run, UndoRecorder
from ..local.run import LocalRun, OnOutcome, Stop
from ..protocol import effects, interpreted
from ..protocol.effects import Effect, RunEffect, StartRun
from ..protocol.events import NOTHING, CancelRequested, Done, Event, Message, Outcome
from ..protocol.interpreted import Attempted, Began, Ended, Entry, Received, Turn
from ..protocol.journal import JournalError
from ..protocol.limits import Limits
from ..protocol.outcomes import failed_with
from ..sdk.journals import StoredJournal
from ..transcript import Transcript
from .recorded_signals import SignalRecorder

# The lines of a transcript that are kept from before the program last continued as new. They hold
# its arguments, so fewer are kept of large ones.
_EARLIER_LINES, _EARLIER_BYTES = 1_000, 200_000
# How many earlier runs keep their stream items for readers.
_RUNS_WITH_ITEMS = 100


class Issued(NamedTuple):
    """An effect that is yet to be performed, with the context of its yield and its turn's time."""

    context: Context | None
    number: int
    effect: Effect
    time: datetime


@attrs.frozen(eq=False)
class Forwarded:
    """What takes the answer to a message that came through the holder."""

    run: JournaledRun
    message: Received

    def __call__(self, outcome: Outcome) -> None:
        if self.message.update and self.message.id:
            self.run.reply(self.message, outcome)


class JournaledRun(LocalRun):
    """By itself it only replays, and performs nothing. `ClientRun` goes on from there."""

    durable = False
    #: While a turn of the journal is being replayed, that turn.
    _replayed: Turn | None = None
    _replaying_journal = False
    _began: Began | None = None
    #: The message that is being received, if it came through the holder.
    _forwarded: Received | None = None

    def __init__(
        self, definition: WorkflowDefinition, start: StartRun, codec: Codec, limits: Limits
    ) -> None:
        super().__init__(definition, start, codec, limits)
        self._now, self._turn = datetime.now(UTC), Turn(time=datetime.now(UTC))
        #: What replay has left: the operations that had not ended, and what is known of them.
        self.unended: dict[int, Issued] = {}
        self.aborted: set[int] = set()
        self.attempted: dict[int, Attempted] = {}
        #: The holder's ids of the messages that the kernel has been given.
        self.seen: set[str] = set()
        #: The replies that replay has given to such updates. The holder may not have had them.
        self.replies: dict[str, Outcome] = {}

    def write(self, entry: Entry) -> None:
        """Add to the journal."""

    def receive_forwarded(self, message: Received) -> None:
        """Take a message that came through the holder, in the next turn."""

    def receive(self, effect: RunEffect, report: OnOutcome, from_run: bool = False) -> None:
        self._forwarded = report.message if isinstance(report, Forwarded) else None
        try:
            if not (self._forwarded and self._forwarded.id in self.seen):
                super().receive(effect, report, from_run)
        finally:
            self._forwarded = None

    def reply(self, update: Received, outcome: Outcome) -> None:
        """Answer an update that came through the holder. The server keeps that under its id."""
        if failed_with(outcome, Continued):
            return None if self._replaying_journal else self.receive_forwarded(update)
        if update is self._forwarded and isinstance(outcome, FailureData):
            # It is refused, unless this is the first reply. Its caller may use the key again.
            refused = self.run.mailbox.earlier_reply(update.name, update.key) is None
            outcome = replace(outcome, unstarted=outcome.unstarted or refused)
        entry = interpreted.Replied(id=update.id or "")
        entry.end(outcome)
        self.write(entry)
        if self._replaying_journal:
            self.replies[entry.id] = outcome

    def start_watched_by(self, effect: Effect) -> int | None:
        """If the effect waits for a child, the number of the operation that started that."""
        if isinstance(effect, effects.WatchRun) and effect.child:
            return next(iter(self._child_starts.get(effect.id, ())), None)
        return None

    def _report(self, run: Run, number: int, effect: Effect, outcome: Outcome) -> None:
        if run is self.run and isinstance(effect, StartRun | effects.WatchRun) and effect.child:
            starts = self._child_starts.pop(effect.id, [])
            if isinstance(effect, effects.WatchRun):
                del starts[:1]
            elif outcome == NOTHING:
                starts.append(number)
            if starts:
                self._child_starts[effect.id] = starts
        super()._report(run, number, effect, outcome)

    # The kernel's `Driver`, whose answers are the same on replay.

    def now(self) -> datetime:
        return self._now

    def random(self) -> random.Random:
        return self._random

    def history(self) -> tuple[int, int]:
        return 0, 0

    def info(self) -> RunInfo:
        return attrs.evolve(super().info(), should_continue=self._turn.advised)

    def replaying(self) -> bool:
        return self._replayed is not None

    def patched(self, name: str) -> bool:
        if name not in self._patches:
            self._patches[name] = self._replayed is None or name in self._replayed.markers
            if self._replayed is None:
                self._turn.markers.append(name)
        return self._patches[name]

    def deprecate_patch(self, name: str) -> None:
        pass

    def new_run_id(self) -> str:
        id = self._began.run_id if self._began else str(uuid.uuid4())
        self._random, self._patches = random.Random(id), dict[str, bool]()
        return id

    def later(self, seconds: float, action: Callable[[], None]) -> Stop:
        return lambda: None

    def launch(self, effect: Effect, report: OnOutcome) -> Stop:
        return lambda: None

    def wake(self) -> None:
        pass

    # Writing.

    def _next_run(
        self, args: tuple[bytes, ...], carried: bytes | None, delay: float | None
    ) -> None:
        del self.beginnings[:-1]
        self._streams.keep_last(_RUNS_WITH_ITEMS)
        self.recorder.keep_last(min(_EARLIER_LINES, 10 + _EARLIER_BYTES // sum(map(len, args), 1)))
        super()._next_run(args, carried, delay)
        queue, fn = self.start.settings.task_queue, self.definition.fn
        self.undo_recorder = UndoRecorder(self.run, f"{self.run_id[:8]}/", queue or "")
        self._signals = SignalRecorder(self.run)
        #: By id, the numbers of the starts of children that have not ended, oldest first.
        self._child_starts: dict[str, list[int]] = {}
        began, self._began = self._began, None
        if began:
            self.beginnings[-1] = self.beginnings[-1]._replace(origin=began.origin)
            return
        self.seen.clear()
        entry = Began(
            time=self._started,
            name=self.start.name,
            function=f"{fn.__module__}:{fn.__qualname__}",
            args=tuple(map(msgspec.Raw, args)),
            carried=carried,
            run_id=self.run_id,
            delay=delay,
            task_queue=queue,
            attempt=self.attempt,
            origin=self.origin(),
            properties=self._properties,
        )
        self.write(entry)

    def push(self, event: Event) -> None:
        if isinstance(event, Done):
            ended = Ended(number=event.number)
            ended.end(event.outcome)
            self.write(ended)
            event = Done(event.number, ended.outcome)
        elif isinstance(event, CancelRequested):
            self.write(interpreted.Cancel(reason=event.reason))
        else:
            self.write(self._received(event))
            if event.caller is None:
                self._signals.add(event)
        super().push(event)

    def _received(self, message: Message) -> Received:
        if forwarded := self._forwarded:
            message.foreign = forwarded.foreign
            message.id = forwarded.id if forwarded.update else None
            self.seen.add(forwarded.id or "")
            return forwarded
        args, update = tuple(map(msgspec.Raw, message.args)), message.caller is not None
        return Received(
            name=message.name, args=args, key=message.key, update=update, bound=message.bound
        )

    def take_turn(self, turn: Turn) -> list[Issued]:
        """Let the kernel handle the events that it has, and note in `turn` what it asks for."""
        run, issued = self.run, list[Issued]()
        self._turn, self._now = turn, turn.time
        run.admission.history_full |= turn.full
        for timer in (None, *turn.overdue):
            if timer is not None:
                self.unended.pop(timer, None)
                run.push(Done(timer, NOTHING))
            while run.busy():
                for number, effect in run.advance():
                    context = run.contexts.of_effect(number, effect)
                    issued.append(Issued(context, number, effect, turn.time))
        turn.steps = [_describe(each.effect) for each in issued if _is_a_step(each)]
        self._signals.record(turn, any(type(each.effect) is effects.Close for each in issued))
        return issued

    # Replaying.

    def replay(self, entries: Sequence[Entry], whole: bool = False) -> list[Issued]:
        """Run the program over its journal, from where it last began unless the `whole` is wanted.

        Answers the effects of the last turn, which may not have been performed.
        """
        starts = [at for at, each in enumerate(entries) if isinstance(each, Began)]
        last: list[Issued] = []
        self._replaying_journal = True
        for entry in entries[starts[0 if whole else -1] :]:
            if isinstance(entry, Began | Turn | Ended):
                self._apply(last)
                last = []
            match entry:
                case Began():
                    self._begin_again(entry)
                case Received():
                    self._receive_again(entry)
                case Ended() if issued := self.unended.pop(entry.number, None):
                    self._report(self.run, entry.number, issued.effect, entry.outcome)
                case interpreted.Cancel():
                    self._cancelled = True
                    self.run.push(CancelRequested(entry.reason))
                case Attempted():
                    self.attempted[entry.number] = entry
                case Turn():
                    last = self._turn_again(entry)
        self._replaying_journal = False
        return last

    def _begin_again(self, began: Began) -> None:
        if self.beginnings:
            self.run.close()
        if began.name != self.start.name:
            self.definition = _find_function(began.function)
        settings = replace(self.start.settings, task_queue=began.task_queue)
        self.start = replace(self.start, name=began.name, settings=settings)
        self._began, self._now, self.attempt = began, began.time, began.attempt
        self._origin, self._properties = began.origin, began.properties
        self.unended, self.aborted, self.attempted, self._children = {}, set(), {}, {}
        waited = (datetime.now(UTC) - began.time).total_seconds()
        delay = began.delay - waited if began.delay and began.delay > waited else None
        self._next_run(tuple(map(bytes, began.args)), began.carried, delay)

    def _receive_again(self, entry: Received) -> None:
        caller = object() if entry.update else None
        if caller:
            self._callers[caller] = entry.name, Forwarded(self, entry)
        self.seen.add(entry.id or "")
        given = entry.name, entry.payloads(), entry.key, caller, entry.foreign, entry.bound
        message = Message(*given, self.new_context(), entry.id if entry.update else None)
        if caller is None:
            self._signals.add(message)
        self.run.push(message)

    def _turn_again(self, recorded: Turn) -> list[Issued]:
        self._replayed, turn = recorded, replace(recorded)
        try:
            issued = self.take_turn(turn)
        finally:
            self._replayed = None
        if turn.steps != recorded.steps:
            raise JournalError(self._difference(recorded.steps, turn.steps))
        for _ in self.undo_recorder.changes():  # They are in the journal already.
            pass
        return issued

    def _apply(self, issued: list[Issued]) -> None:
        """Do to this object what performing these effects did, and nothing outside it."""
        for each in issued:
            match each.effect:
                case effects.Abort():
                    self.aborted.add(each.number)
                case effects.Answer():
                    self._callers.pop(each.effect.caller)[1](each.effect.outcome)
                case effects.SetProperties():
                    self._properties = self._properties.merged(each.effect.properties)
                case _ if not each.effect.notice:
                    self.unended[each.number] = each

    def _difference(self, recorded: list[str], yielded: list[str]) -> str:
        pairs: Iterator[Any] = zip([*recorded, "nothing"], [*yielded, "nothing"], strict=False)
        was, now = next(pair for pair in pairs if pair[0] != pair[1])
        if self.run.bug:
            now = f"a bug, {self.run.bug!r}"
        place = next((line.place for line in reversed(self.recorder.lines) if line.place), None)
        return (
            f"{self.start.id} does not replay with this code: its journal has {was} where the "
            f"code now has {now}{f' at {place}' if place else ''}; restore the code, or put the "
            "change behind Version. The run is left as it is"
        )


def transcript_of(
    definition: WorkflowDefinition, id: str, stored: StoredJournal, codec: Codec, limits: Limits
) -> Transcript:
    """What an interpreted run has done, as far as its holder's present run has its journal."""
    run = JournaledRun(
        definition, StartRun(id, definition.name, (), effects.Settings()), codec, limits
    )
    try:
        if any(isinstance(each, Began) for each in stored.entries):
            run.replay(stored.entries, whole=True)
        return run.recorder.transcript()
    finally:
        if run.beginnings:
            run.run.close()


def _is_a_step(issued: Issued) -> bool:
    ends = isinstance(issued.effect, effects.Close | effects.Continue)
    return ends or not issued.effect.notice


def _describe(effect: Effect) -> str:
    kind = _KINDS.get(type(effect), type(effect).__name__)
    return f"{kind} {name}" if (name := getattr(effect, "name", None)) else kind


_KINDS = {
    effects.RunActivity: "Activity",
    effects.StartTimer: "Sleep",
    effects.Close: "the end",
    effects.Continue: "ContinueAsNew",
}


def _find_function(name: str) -> WorkflowDefinition:
    module, _, path = name.partition(":")
    try:
        return workflow_definition(functools.reduce(getattr, path.split("."), sys.modules[module]))
    except KeyError, AttributeError:
        raise JournalError(f"the run has continued as {name}, which is not imported") from None
