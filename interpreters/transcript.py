"""The command stream of a run, as text for people and snapshots."""

import itertools
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from ..codecs.raw import RawJson
from ..dsl import Command
from ..dsl.signatures import Signature
from .introspection.formatting import format_command, format_duration, format_value, printable
from .introspection.frames import Place
from .kernel import Branch, Observer, Run, spec_of

# How many of the lines that led to a branch are worth showing.
_PLACES = 100
_BRANCH_LENGTH = 120
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Line(NamedTuple):
    """One line. `command` is set where it was yielded; `untimed` is `text` less any time in it."""

    seconds: float
    branch: str
    text: str
    place: Place | None = None
    command: Command[Any] | None = None
    untimed: str | None = None

    def __str__(self) -> str:
        return f"{format_duration(self.seconds):>7}  {self.branch:<8} {self.text}"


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
        text = "\n".join(f"{line.branch:<8} {line.untimed or line.text}" for line in self.lines)
        return _UUID.sub(lambda found: names.get(found[0], found[0]), text)


def followed_by(first: Transcript, second: Transcript, later: float) -> Transcript:
    """Two transcripts as one, where the second began so many seconds after the first."""
    lines = (line._replace(seconds=line.seconds + later) for line in second.lines)
    return Transcript((*first.lines, *lines), (*first._generated, *second._generated))


def _join(outer: str, label: str) -> str:
    if not label or outer == "main":
        return printable(label) or outer
    name = f"{outer}.{printable(label)}"
    return name if len(name) <= _BRANCH_LENGTH else "..." + name[-_BRANCH_LENGTH:].partition(".")[2]


class Recorder(Observer):
    """Keeps the transcript of a run and of those that continue it."""

    #: How many of the oldest lines are no longer kept.
    dropped = 0

    def __init__(self) -> None:
        self.lines: list[Line] = []
        #: What the run has called: by kind and name, the function or declaration and its signature.
        self.callees: dict[tuple[str, str], tuple[Any, Signature]] = {}
        self._generated: list[str] = []
        self._names: dict[Branch, str] = {}
        self._started: datetime | None = None
        self._now: datetime | None = None
        self._seconds = 0.0

    def transcript(self) -> Transcript:
        """The lines so far."""
        return Transcript(tuple(self.lines), tuple(self._generated))

    def keep_last(self, count: int) -> None:
        """Drop the oldest lines, once there are twice as many as are to be kept."""
        if len(self.lines) > 2 * count:
            self.dropped += len(self.lines) - count
            del self.lines[:-count], self._generated[:-count]

    def add(self, branch: Branch, text: str, *details: Any) -> None:
        """Add a line. `details` are its later fields."""
        name = self._names.get(branch) or _name(branch, self._names)
        self.lines.append(Line(self._seconds, name, printable(text), *details))

    def turn_started(self, run: Run) -> None:
        if (now := run.driver.now()) is not self._now:
            self._started, self._now = self._started or now, now
            self._seconds = (now - self._started).total_seconds()

    def command_started(self, branch: Branch, command: Command[Any], text: str) -> None:
        if spec_of(command).shown:
            untimed = "Sleep(until=<time>)" if getattr(command, "until", None) else None
            self.add(branch, text, branch.place(), command, untimed)

    def command_cancelled(self, branch: Branch, command: Command[Any], text: str) -> None:
        Recorder.command_started(self, branch, command, text)
        self.add(branch, "-> raised Cancelled()")

    def command_returned(self, branch: Branch, command: Command[Any], value: Any) -> None:
        match spec_of(command).result:
            case "value":
                self.add(branch, f"-> {format_value(value)}")
            case "winner":
                self.add(branch, f"-> race[{value[0]}] won")
            case "done":
                self.add(branch, "-> done")
            case "type":
                self.add(branch, f"-> {type(value).__name__}(...)")
            case "time":
                self.add(branch, f"-> {format_value(value)}", None, None, "-> <time>")

    def command_raised(self, branch: Branch, command: Command[Any], error: BaseException) -> None:
        if spec_of(command).result != "nothing":
            self.add(branch, f"-> raised {format_value(error)}")

    def undo_registered(self, branch: Branch, command: Command[Any], text: str) -> None:
        self.add(branch, f"Compensate(undo={text})", branch.place(), command)

    def branch_done(self, branch: Branch) -> None:
        self._names.pop(branch, None)

    def callee_used(self, kind: str, target: Any, signature: Signature) -> None:
        if signature.returns is not RawJson:  # Otherwise it only stands for the real function.
            self.callees[kind, signature.name] = target, signature

    def id_generated(self, id: str) -> None:
        self._generated.append(id)

    def note(self, branch: Branch, text: str) -> None:
        self.add(branch, text)


def _name(branch: Branch, known: dict[Branch, str]) -> str:
    """The path of labels from the run's own scope, such as `race[0].all[2]`. `known` is a cache."""
    unnamed = []
    outer: Branch | None = branch
    while outer is not None and outer not in known:
        unnamed.append(outer)
        outer = outer.parent
    name = "main" if outer is None else known[outer]
    for each in reversed(unnamed):
        name = known[each] = _join(name, each.label)
    return name


def waiting(run: Run) -> list[tuple[str, str, list[Place]]]:
    """Each branch that waits for something outside: its name, its command, and its lines."""
    names: dict[Branch, str] = {}
    return [
        (
            _name(each, names),
            format_command(command),
            [*itertools.islice(each.places(), _PLACES)][::-1],
        )
        for each in run.branches()
        if each.running and (command := each.waits_for) is not None and not spec_of(command).nests
    ]


def describe_waits(run: Run) -> str:
    """Where each branch waits, in the form of a traceback."""
    return "\n".join(
        f"{branch} waits for {printable(command)}"
        + "".join(f'\n  File "{at.file}", line {at.line}, in {at.function}' for at in places)
        for branch, command, places in waiting(run)
    )
