"""Keeping the note that `status()` reads: what the run owes, left unread, or cannot read."""

import copy
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from ..protocol.actions import RERUN_MEMO, Author
from ..protocol.effects import Properties, SetProperties
from ..protocol.events import NOTHING, Message
from ..protocol.status import NOTE_MEMO, OWED_RULE, StatusNote, UnreadSignal, first_that_fit
from .failing import FailingSteps

if TYPE_CHECKING:
    from .run import Run
    from .unwinding import Undo

# The note must fit in the margin between `Limits.memo_bytes` and the server's limit.
_OWED, _FAILING, _TEXT_LENGTH, _UNREAD_BYTES = 50, 10, 200, 16_000
# How many bytes of unread signals go on to the next run. The rest stay in this run's history.
_CARRIED_BYTES = 100_000
# Each write adds to history, so after this many the rest wait for the run's close.
_WRITES = 20
#: The reason given for a step in doubt.
IN_DOUBT = "it may have taken effect, and its undo needs its result"


class Debt(msgspec.Struct, frozen=True):
    """Something that a run owes, with the undo that would settle it if there is one."""

    name: str
    reason: str
    undo: Undo | None = None

    @property
    def in_doubt(self) -> bool:
        return self.reason == IN_DOUBT

    def __str__(self) -> str:
        return f"{self.name} is left to be settled by hand, and then skipped: {self.reason}"


def summarize_debts(debts: Iterable[Debt]) -> list[tuple[str, str]]:
    """The names and reasons of as many as a note has room for."""
    first = itertools.islice(debts, _OWED + 1)
    owed = [(each.name[:_TEXT_LENGTH], each.reason[:_TEXT_LENGTH]) for each in first]
    return owed[:_OWED] + [("more", "see the run's transcript")] * (len(owed) > _OWED)


class StatusKeeper:
    """One run's note, which goes to its memo when it changes."""

    def __init__(self, run: Run, inherited: StatusNote | None) -> None:
        self._run, self._writes = run, 0
        self.note = inherited or StatusNote()
        #: What waits for a worker that can read or run it, by whatever stands for that work.
        self._blocked: dict[object, str] = {}
        self._changed = False
        self.failing = FailingSteps(run)
        self.debts = [Debt(*each) for each in self.note.owed]

    def begin(self) -> None:
        """Write what earlier runs have left, and tell the transcript if this is a rerun."""
        run = self._run
        rerun = run.observer and dict(run.driver.properties().memo).get(RERUN_MEMO)
        if rerun and run.lifetime.carryover.first_args is None:
            run.note(run.root, f"rerun {msgspec.json.decode(rerun, type=Author)}")
        if self.note.owed or self.note.unread:
            self._note_change()

    def add_owed(self, name: str, reason: str, undo: Undo | None = None) -> None:
        """Report an undo that has failed for good, or a step in doubt."""
        self.debts.append(Debt(name, reason, undo))
        self.note.owed = summarize_debts(self.debts)
        self._note_change()

    def set_owed(self, debts: Iterable[Debt], settled: int) -> None:
        """In an undo run, report what is left. If this one is terminated, the next starts there."""
        first = not self.note.settled
        self.note.owed, self.note.settled = summarize_debts(debts), f"{settled:x}"
        self._changed = True
        # A long list is written now and then, or it would fill the history.
        if first or len(self.note.owed) <= _OWED or settled.bit_count() % _OWED == 0:
            self._write()

    def write_failing(self) -> None:
        """At the end of a turn, report the steps that need attention. A search reads only this."""
        before, urgent = self.note.failing, self.failing.take_urgent(_FAILING)
        same = [(e.id, e.parked) for e in before] == [(e.id, e.parked) for e in urgent]
        if not (same or self._run.closed) and self._run.new_rule("attention"):
            self.note.failing, self._changed = urgent, True
            self._write()

    def add_unread(self, messages: Iterable[Message]) -> None:
        """Report signals that will never be handled to their end."""
        before = len(self.note.unread)
        for each in messages:
            args = tuple(data.decode(errors="replace") for data in each.args)
            self.note.unread.append(UnreadSignal(each.name, args))
        if len(self.note.unread) > before:
            self._note_change()

    def set_blocked(self, work: object, problem: str | None) -> None:
        """Report that `work` waits for a worker with other code, or with `None` that it is over."""
        was_blocked = bool(self._blocked)
        if problem is None:
            self._blocked.pop(work, None)
        else:
            self._blocked.setdefault(work, problem[: 5 * _TEXT_LENGTH])
        if was_blocked != bool(self._blocked):
            self._note_change()

    def set_timed_out(self) -> None:
        """Report that the run is closing because its timeout has passed."""
        self.note.timed_out = self._changed = True

    def close(self) -> None:
        """Write what has not been written."""
        self._changed |= bool(self._blocked or self.note.failing)
        self._blocked.clear()
        self.note.failing = []
        self._write()
        if self.note.owed:
            self._run.new_rule(OWED_RULE)

    def for_next_run(self) -> StatusNote | None:
        """What the next run's note begins with."""
        unread = first_that_fit(reversed(self.note.unread), _CARRIED_BYTES)[::-1]
        return StatusNote(owed=self.note.owed, unread=unread) if unread or self.note.owed else None

    def _note_change(self) -> None:
        self._changed = True
        if self._writes < _WRITES:
            self._write()

    def _write(self) -> None:
        if not (self._changed and self._run.new_rule("note")):
            return
        self._changed, self._writes = False, self._writes + 1
        note = copy.copy(self.note)
        note.error = next(iter(self._blocked.values()), None)
        note.unread, note.unread_count = (
            first_that_fit(note.unread, _UNREAD_BYTES),
            len(note.unread),
        )
        data = NOTHING if note == StatusNote() else msgspec.json.encode(note)
        self._run.notify(SetProperties(Properties(memo=((NOTE_MEMO, data),))))
