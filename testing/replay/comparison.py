"""The one comparison of what a run did with what the code does now."""

from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from ...dsl import CodecError
from ...interpreters.introspection.formatting import printable
from ...interpreters.introspection.frames import Place, defined_at
from ...interpreters.kernel import Run
from ...interpreters.transcript import Recorder
from ..simulation.steps import LoggedStep, brief
from .arguments import changes
from .effect_log import EffectLog
from .renames import renames

type Cause = Literal["step", "arguments", "renamed", "decode", "bug", "workflow", "unreadable"]


@attrs.frozen
class Difference:
    """One way in which the code no longer fits a run.

    `kind` is `"step"` (another command), `"arguments"` (the same command with other values),
    `"renamed"` (a stored field is ignored while another takes its default), `"decode"` (a stored
    value no longer fits its type), `"bug"` (the code raises), `"workflow"` (its name has gone) or
    `"unreadable"` (the file or its payloads cannot be read).
    """

    kind: Cause
    problem: str
    recorded: str | None = None
    now: str | None = None
    place: Place | None = None

    @property
    def stops_the_run(self) -> bool:
        """Whether a worker would be unable to go on, as opposed to going on with other values."""
        return self.kind not in ("arguments", "renamed")

    def __str__(self) -> str:
        place = self.place and f"{self.place} in {self.place.function}"
        rows = ("recorded:", self.recorded), ("now:", self.now), ("at:", place)
        lines = [self.problem, *(f"  {label:<9} {text}" for label, text in rows if text)]
        return "\n".join(map(printable, lines))


def compare(
    run: Run,
    recorded: Sequence[LoggedStep],
    yielded: Sequence[LoggedStep],
    last_completed: int,
    *,
    timed: bool,
) -> list[Difference]:
    """Renamed fields, changed arguments, and then the first step that differs or the code's bug.

    What the code does after the task `last_completed` is new work. If `timed`, a step must also
    not be taken before the task that recorded it.
    """
    found = _renamed_in_reads(run)
    for index, (old, new) in enumerate(zip(recorded, yielded, strict=False)):
        if timed and new.task < old.task:
            waited = f"nothing until a later event, then {old.step}"
            return [*found, _other_step(run, _name(index, old), waited, new)]
        if old.step != new.step:
            if not old.step.matches(new.step):
                return [*found, _other_step(run, _name(index, old), str(old.step), new)]
            found += _other_values(run, _name(index, old), old, new)
    index = min(len(recorded), len(yielded))
    if index < len(yielded) and yielded[index].task <= last_completed:
        new = yielded[index]
        found.append(_other_step(run, _name(index, new), "nothing; the run waited", new))
    elif run.bug is not None:
        found.append(_bug(run, run.bug))
    elif index < len(recorded):
        old = recorded[index]
        problem = f"{_name(index, old)} differs"
        found.append(Difference("step", problem, str(old.step), *last_command(run)))
    return found


def last_command(run: Run) -> tuple[str, Place]:
    """What the code last yielded, in words, and where."""
    for line in reversed(run.observer.lines if isinstance(run.observer, Recorder) else ()):
        if line.place:
            return f"nothing more, after {line.text}", line.place
    return "nothing more", defined_at(run.definition.fn)


def _renamed_in_reads(run: Run) -> list[Difference]:
    """The renamed fields of the inputs, results, messages and failures that the run was given."""
    reads = run.observer.reads if isinstance(run.observer, EffectLog) else ()
    codec, found = run.codec.watched(None), dict[tuple[str, Place], Difference]()
    for read in reads:
        for problem in renames(codec, read.data, read.kind):
            place = read.place or defined_at(run.definition.fn)
            difference = Difference("renamed", problem, brief(read.data), place=place)
            found.setdefault((problem, place), difference)
    return list(found.values())


def _name(index: int, taken: LoggedStep) -> str:
    return f"step {index + 1}" + f" (event {taken.event})" * bool(taken.event)


def _other_step(run: Run, name: str, recorded: str, new: LoggedStep) -> Difference:
    return Difference("step", f"{name} differs", recorded, str(new.step), _place(run, new))


def _other_values(run: Run, name: str, old: LoggedStep, new: LoggedStep) -> Iterator[Difference]:
    for kind, problem in changes(run, old.step, new):
        yield Difference(kind, f"{name}: {problem}", str(old.step), str(new.step), _place(run, new))


def _bug(run: Run, bug: BaseException) -> Difference:
    if isinstance(bug, CodecError):
        return Difference("decode", f"a value no longer decodes: {bug}", place=run.bug_place)
    return Difference("bug", f"the code raises {type(bug).__name__}: {bug}", place=run.bug_place)


def _place(run: Run, taken: LoggedStep) -> Place:
    return (taken.line and taken.line.place) or defined_at(run.definition.fn)
