"""The command stream of a run, as text for people and snapshots."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ...dsl import All, Call, Command, Compensate, Info, Locked, Now, Race, Shield, Timeout
from ...dsl.signatures import Signature
from .commands.continuing import Continuing
from .frames import Place
from .scope import Scope, Seals, Steps, address
from .spelling import printable, show, span, spell
from .unwinding import within

if TYPE_CHECKING:
    from .run import Run

_BRANCH_LENGTH = 120
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Line(NamedTuple):
    """One line. `command` is set where it was yielded; `steady` replaces text that time decides."""

    seconds: float
    branch: str
    text: str
    place: Place | None = None
    command: Command[Any] | None = None
    steady: str | None = None

    def __str__(self) -> str:
        return f"{span(self.seconds):>7}  {self.branch:<8} {self.text}"


class Transcript(str):
    """One line for each command and outcome, with its time and branch. It is a string."""

    lines: Sequence[Line]
    _generated: Sequence[str]

    def __new__(cls, lines: Sequence[Line], generated: Sequence[str] = ()) -> Self:
        self = super().__new__(cls, "\n".join(map(str, lines)))
        self.lines, self._generated = lines, generated
        return self

    @property
    def commands(self) -> list[Command[Any]]:
        """The commands that ran, in order, those inside others included."""
        return [line.command for line in self.lines if line.command is not None]

    def untimed(self) -> str:
        """The text less times and random ids, which is the same under every driver."""
        names = {id: f"<id {count}>" for count, id in enumerate(self._generated, 1)}
        text = "\n".join(f"{line.branch:<8} {line.steady or line.text}" for line in self.lines)
        return _UUID.sub(lambda found: names.get(found[0], found[0]), text)


class Recorder:
    """Keeps the transcript of a run and of those that continue it."""

    def __init__(self, listener: Callable[[Line], None] | None = None) -> None:
        self.lines: list[Line] = []
        self.generated: list[str] = []
        #: What the run has called: by kind and name, the function or declaration and its signature.
        self.callees: dict[tuple[str, str], tuple[Any, Signature]] = {}
        self._listener = listener
        self._started: datetime | None = None
        self._now: datetime | None = None
        self._seconds = 0.0

    def transcript(self) -> Transcript:
        """The lines so far."""
        return Transcript(tuple(self.lines), tuple(self.generated))

    def add(
        self,
        run: Run,
        scope: Scope,
        text: str,
        label: str = "",
        place: Place | None = None,
        command: Command[Any] | None = None,
        steady: str | None = None,
    ) -> Line:
        """Add a line for a scope, or for its branch `label`."""
        if (now := run.world.now()) is not self._now:
            self._now, self._started = now, self._started or now
            self._seconds = (now - self._started).total_seconds()
        branch = _join(branch_name(scope), label) if label or not scope.name else scope.name
        line = Line(self._seconds, branch, printable(text), place, command, steady)
        self.lines.append(line)
        if self._listener:
            self._listener(line)
        return line

    def command(self, run: Run, scope: Scope, command: Command[Any], label: str = "") -> None:
        """A command is about to run."""
        if isinstance(command, Compensate):  # Its step and its undo have the lines that matter.
            return
        place = run.place(scope)
        text = _text(command, scope.seals)
        steady = "Sleep(until=<time>)" if getattr(command, "until", None) else None
        scope.line = self.add(run, scope, text, label, place=place, command=command, steady=steady)

    def outcome(
        self, run: Run, scope: Scope, command: Command[Any], value: Any, label: str = ""
    ) -> None:
        """A command has answered. What a line inside it has shown is not shown again."""
        if isinstance(command, Race):
            self.add(run, scope, f"-> race[{value[0]}] won")
        elif isinstance(command, (All, Timeout, Locked)):
            self.add(run, scope, "-> done")
        elif isinstance(command, Info):
            self.add(run, scope, "-> RunInfo(...)")
        elif not isinstance(command, (Compensate, Shield)):
            steady = "-> <time>" if isinstance(command, Now) else None
            self.add(run, scope, f"-> {show(value)}", label, steady=steady)

    def instant(
        self, run: Run, scope: Scope, label: str, command: Command[Any], value: Any
    ) -> None:
        """A branch has answered without having to start."""
        self.command(run, scope, command, label)
        self.outcome(run, scope, command, value, label)

    def follow(
        self, run: Run, scope: Scope, command: Command[Any], steps: Steps[Any]
    ) -> Steps[Any]:
        """Run a command's steps, and note how they end."""
        try:
            value = yield from steps
        except run.expected as error:
            if not isinstance(command, (Compensate, Shield)) and not isinstance(error, Continuing):
                self.add(run, scope, f"-> raised {show(error)}")
            raise
        self.outcome(run, scope, command, value)
        return value

    def registered(
        self, run: Run, scope: Scope, command: Compensate[Any], undo: Command[Any], seals: Seals
    ) -> Place | None:
        """An undo has been registered."""
        place = run.place(scope)
        text = " ".join(_text(part, seals) for part in within(undo))
        self.add(run, scope, f"Compensate(undo={text})", place=place, command=command)
        return place

    def issued(self, number: int, line: Line | None) -> None:
        """An operation has gone to the driver. A transcript has no use for it; a subclass may."""


def _text(command: Command[Any], seals: Seals) -> str:
    sealed = seals.get(address(command))
    return sealed.text if sealed else spell(command)


def _join(outer: str, label: str) -> str:
    if not label or outer == "main":
        return printable(label) or outer
    name = f"{outer}.{printable(label)}"
    return name if len(name) <= _BRANCH_LENGTH else "..." + name[-_BRANCH_LENGTH:].partition(".")[2]


def branch_name(scope: Scope) -> str:
    """The path of labels from the run's own scope, such as `race[0].all[2]`."""
    unnamed = []
    outer: Scope | None = scope
    while outer is not None and outer.name is None:
        unnamed.append(outer)
        outer = outer.parent
    name = outer.name if outer and outer.name else "main"
    for each in reversed(unnamed):
        name = each.name = _join(name, each.label)
    return name


def waiting(run: Run) -> list[tuple[str, str, list[Place]]]:
    """Each branch that waits for something outside: its name, its command, and its lines."""
    found = []
    for scope in run.scopes:
        command = scope.waits_for
        if command is not None and not (
            command.parts or scope.closing or isinstance(command, Call)
        ):
            found.append((branch_name(scope), spell(command), run.places(scope)))
    return found


def describe_waits(run: Run) -> str:
    """Where each branch waits, in the form of a traceback."""
    return "\n".join(
        f"{branch} waits for {printable(command)}"
        + "".join(f'\n  File "{at.file}", line {at.line}, in {at.function}' for at in places)
        for branch, command, places in waiting(run)
    )
