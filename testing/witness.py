"""A recorder that follows one run as it is replayed."""

from __future__ import annotations

from ..interpreters.kernel.effects import Abort, Close, Continue, Effect
from ..interpreters.kernel.transcript import Line, Recorder
from .steps import StepLog


class Witness(Recorder):
    """Keeps the steps that the code takes now, each with the line that asked for it."""

    def __init__(self) -> None:
        super().__init__()
        self.log = StepLog()
        #: The task in which each operation was aborted.
        self.aborted: dict[int, int] = {}
        self._lines: dict[int, Line | None] = {}

    def issued(self, number: int, effect: Effect, line: Line | None) -> None:
        self._lines[number] = line

    def performed(self, number: int, effect: Effect, task: int) -> None:
        """The kernel has given its driver an effect."""
        if isinstance(effect, Abort):
            self.aborted.setdefault(number, task)
        closes = isinstance(effect, Close | Continue)
        self.log.add(number, effect, task, self._last() if closes else self._lines.get(number))

    def claimed(self, name: str, task: int) -> None:
        """The kernel has asked for a mark that was recorded."""
        self.log.mark(name, task, self._last())

    def _last(self) -> Line | None:
        return next((line for line in reversed(self.lines) if line.place), None)
