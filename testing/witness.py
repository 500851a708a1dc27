"""A recorder that follows one run as it is replayed."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..dsl import Command
from ..interpreters.kernel import Branch, spec_of
from ..interpreters.protocol.effects import Close, Continue, Effect
from ..interpreters.transcript import Line, Recorder
from .steps import StepLog


class Deed(NamedTuple):
    """An effect or the name of a mark, with its workflow task and the line that asked for it."""

    number: int
    what: Effect | str
    task: int
    line: Line | None

    def add_to(self, log: StepLog) -> None:
        """Note its steps."""
        if isinstance(self.what, str):
            log.patched(self.what, self.task, self.line)
        else:
            log.add(self.number, self.what, self.task, self.line)


class Witness(Recorder):
    """Keeps what the code does now, in the order in which a history would have it."""

    def __init__(self) -> None:
        super().__init__()
        self.deeds: list[Deed] = []
        self._lines: dict[int, Line | None] = {}

        self._commands: dict[Branch | None, Line] = {}

    def command_started(self, branch: Branch, command: Command[Any], text: str) -> None:
        super().command_started(branch, command, text)
        if spec_of(command).shown:
            self._commands[branch] = self.lines[-1]

    def operation_issued(self, number: int, effect: Effect, branch: Branch | None) -> None:
        # The timer of a `Timeout` has a branch to itself, but no line.
        if branch is not None:
            self._lines[number] = self._commands.get(branch) or self._commands.get(branch.parent)

    def performed(self, number: int, effect: Effect, task: int) -> None:
        """The kernel has given its driver an effect."""
        closes = isinstance(effect, Close | Continue)
        line = self._last() if closes else self._lines.get(number)
        self.deeds.append(Deed(number, effect, task, line))

    def claimed(self, name: str, task: int) -> None:
        """The kernel has asked for a mark that was recorded."""
        self.deeds.append(Deed(0, name, task, self._last()))

    def _last(self) -> Line | None:
        return next((line for line in reversed(self.lines) if line.place), None)
