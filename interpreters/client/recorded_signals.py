"""Telling the journal which signals a run has finished with, so that its holder knows the rest."""

from collections.abc import Callable

from ..kernel import Run
from ..protocol.events import Message
from ..protocol.interpreted import Turn


class SignalRecorder:
    """Numbers one run's signals as `JournalReader` does: those carried, then those received."""

    def __init__(self, run: Run) -> None:
        self._run, self._count, self._reported = run, 0, len(run.status.note.unread)
        #: By identity, the signals that are in the mailbox, each with its number.
        self._waiting: dict[int, tuple[Message, int]] = {}
        #: By number, those that have left it, each with whether it is still being handled.
        self._taken: dict[int, Callable[[], bool]] = {}
        for each in run.mailbox.unread():
            self.add(each)
        run.mailbox.on_taken = self._take

    def add(self, signal: Message) -> None:
        """Count a signal that the run is given."""
        self._waiting[id(signal)] = signal, self._count
        self._count += 1

    def _take(self, signal: Message, in_hand: Callable[[], bool]) -> None:
        if found := self._waiting.pop(id(signal), None):
            self._taken[found[1]] = in_hand

    def record(self, turn: Turn, closes: bool) -> None:
        """Note in a turn what it has changed."""
        turn.finished = [number for number, in_hand in self._taken.items() if not in_hand()]
        for number in turn.finished:
            del self._taken[number]
        # A run that closes reports its backlog last. The journal has those signals already.
        reported = self._run.status.note.unread
        end = len(reported) - (self._run.mailbox.backlog() if closes else 0)
        turn.unread, self._reported = reported[self._reported : end], end
