"""The observer of a run that is being replayed. It ties each effect to a line of the code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...dsl import Command
from ...interpreters.introspection.frames import Place
from ...interpreters.kernel import Branch, spec_of
from ...interpreters.protocol.effects import Close, Continue, Effect
from ...interpreters.transcript import Line, Recorder


class LoggedEffect(NamedTuple):
    """An effect or a patch marker's name, with its workflow task and the line that asked for it."""

    number: int
    effect: Effect | str
    task: int
    line: Line | None


class LoggedRead(NamedTuple):
    """A stored value that the run decoded as a `kind`, with the line that was given it, if any."""

    data: bytes
    kind: Any
    place: Place | None = None


class EffectLog(Recorder):
    """Keeps what the code does now, in the order in which a history would have it."""

    #: The latest workflow task that the code has been given.
    task = 0

    def __init__(self) -> None:
        super().__init__()
        self.effects: list[LoggedEffect] = []
        self.reads: list[LoggedRead] = []
        self._placed = 0
        self._lines: dict[int, Line | None] = {}
        self._commands: dict[Branch | None, Line] = {}

    def command_started(self, branch: Branch, command: Command[Any], text: str) -> None:
        super().command_started(branch, command, text)
        self._place_reads(None)
        if spec_of(command).shown:
            self._commands[branch] = self.lines[-1]

    def command_returned(self, branch: Branch, command: Command[Any], value: Any) -> None:
        super().command_returned(branch, command, value)
        self._place_reads(branch)

    def command_raised(self, branch: Branch, command: Command[Any], error: BaseException) -> None:
        super().command_raised(branch, command, error)
        self._place_reads(branch)

    def value_decoded(self, data: bytes, kind: Any) -> None:
        """The run has read a stored value."""
        self.reads.append(LoggedRead(data, kind))

    def next_run(self) -> None:
        """Forget all but the transcript, which goes on through continue-as-new."""
        self.effects, self.reads, self._placed = [], [], 0

    def operation_issued(self, number: int, effect: Effect, branch: Branch | None) -> None:
        # The timer of a `Timeout` has a branch to itself, but no line.
        if branch is not None:
            self._lines[number] = self._commands.get(branch) or self._commands.get(branch.parent)

    def turn_ended(self, effects: Sequence[tuple[int, Effect]]) -> None:
        for number, effect in effects:
            if isinstance(effect, Close) and isinstance(effect.outcome, bytes):
                line = self._last("main")  # A handler or a task may have yielded since.
            elif isinstance(effect, Close | Continue):
                line = self._last()
            else:
                line = self._lines.get(number)
            self.effects.append(LoggedEffect(number, effect, self.task, line))

    def marker_used(self, name: str) -> None:
        """The kernel has asked for a patch marker that was recorded."""
        self.effects.append(LoggedEffect(0, name, self.task, self._last()))

    def _last(self, branch: str | None = None) -> Line | None:
        placed = (line for line in reversed(self.lines) if line.place)
        return next((line for line in placed if branch in (None, line.branch)), None)

    def _place_reads(self, branch: Branch | None) -> None:
        """A value is decoded just before its command answers. The run's input has no command."""
        if branch is not None:
            unplaced = self.reads[self._placed :]
            self.reads[self._placed :] = [each._replace(place=branch.place()) for each in unplaced]
        self._placed = len(self.reads)
