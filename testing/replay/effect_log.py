"""The observer of a run that is being replayed. It ties each effect to a line of the code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...dsl import Command
from ...interpreters.kernel import Branch, spec_of
from ...interpreters.protocol.effects import Close, Continue, Effect
from ...interpreters.transcript import Line, Recorder


class LoggedEffect(NamedTuple):
    """An effect or a patch marker's name, with its workflow task and the line that asked for it."""

    number: int
    effect: Effect | str
    task: int
    line: Line | None


class EffectLog(Recorder):
    """Keeps what the code does now, in the order in which a history would have it."""

    #: The latest workflow task that the code has been given.
    task = 0

    def __init__(self) -> None:
        super().__init__()
        self.effects: list[LoggedEffect] = []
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

    def turn_ended(self, effects: Sequence[tuple[int, Effect]]) -> None:
        for number, effect in effects:
            line = self._last() if isinstance(effect, Close | Continue) else self._lines.get(number)
            self.effects.append(LoggedEffect(number, effect, self.task, line))

    def marker_used(self, name: str) -> None:
        """The kernel has asked for a patch marker that was recorded."""
        self.effects.append(LoggedEffect(0, name, self.task, self._last()))

    def _last(self) -> Line | None:
        return next((line for line in reversed(self.lines) if line.place), None)
