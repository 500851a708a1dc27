"""Letting another branch of a `Race` or `Timeout` win, by making the others slow.

Nothing is invented and no timer fires early: a branch wins only if it can do so by itself.
"""

from collections.abc import Iterable

from ...dsl import Command
from ...interpreters.kernel import Branch, Run, spec_of
from .delays import Delay


def _is_racing(branch: Branch) -> bool:
    return branch.kind in ("race", "timeout") and branch.running and not branch.cancelled


def enclosing_racers(branch: Branch | None) -> list[Branch]:
    """The branches of undecided races that `branch` is in, innermost first."""
    found = []
    while branch is not None and (parent := branch.parent) is not None:
        waits = parent.waits_for
        if waits is not None and spec_of(waits).shape == "race" and _is_racing(branch):
            found.append(branch)
        branch = parent
    return found


def dependent_racers(run: Run) -> list[Branch]:
    """The racing branches that wait in `Join` or `Until`, and so may depend on any step."""
    return [
        racer
        for branch in run.branches()
        if branch.waits_for is not None and spec_of(branch.waits_for).awaits == "branch"
        for racer in enclosing_racers(branch)
    ]


def race_of(branch: Branch) -> list[Branch]:
    """A racing branch and its rivals."""
    return [each for each in branch.parent.children if _is_racing(each)] if branch.parent else []


def awaited_message(command: Command[object] | None) -> str | None:
    """The name of the channel or update that a command waits for."""
    spec = None if command is None else spec_of(command)
    return getattr(command, str(spec.subject)).name if spec and spec.awaits == "message" else None


class RaceDelay(Delay):
    """Keeps the work of all racers but one back until the race is decided."""

    def __init__(self, run: Run, race: Iterable[Branch] = (), winner: Branch | None = None) -> None:
        super().__init__(run)
        self.race = list(race)
        self.slow = {branch for branch in self.race if branch is not winner}

    def over(self) -> bool:
        return super().over() or not all(map(_is_racing, self.race))
