"""Keeping the note that `status()` reads: what the run owes, left unread, or cannot read."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from ..protocol.effects import Properties, SetProperties
from ..protocol.events import NOTHING, Message
from ..protocol.status import NOTE_MEMO, StatusNote, UnreadSignal, first_that_fit

if TYPE_CHECKING:
    from .run import Run

# The note must fit in the margin between `Limits.memo_bytes` and the server's limit.
_OWED, _TEXT_LENGTH, _UNREAD_BYTES = 50, 200, 16_000
# How many bytes of unread signals go on to the next run. The rest stay in this run's history.
_CARRIED_BYTES = 100_000
# Each write adds to history, so after this many the rest wait for the run's close.
_WRITES = 20


class StatusKeeper:
    """One run's note, which goes to its memo when it changes."""

    def __init__(self, run: Run, inherited: StatusNote | None) -> None:
        self._run, self._writes = run, 0
        self.note = inherited or StatusNote()
        #: What waits for a worker that can read or run it, by whatever stands for that work.
        self._blocked: dict[object, str] = {}
        self._changed = False

    def begin(self) -> None:
        """Write what earlier runs have left."""
        if self.note.owed or self.note.unread:
            self._note_change()

    def add_owed(self, name: str, reason: str) -> None:
        """Report an undo that has failed for good, or a step in doubt."""
        owed = self.note.owed
        if len(owed) < _OWED:
            owed.append((name[:_TEXT_LENGTH], reason[:_TEXT_LENGTH]))
        else:
            owed[_OWED:] = [("more", "see the run's transcript")]
        self._note_change()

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
        self._changed |= bool(self._blocked)
        self._blocked.clear()
        self._write()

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
