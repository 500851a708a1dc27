"""Letting another branch of a `Race` or `Timeout` win, by making the others slow.

Nothing is invented and no timer fires early: a branch wins only if it can do so by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ...dsl import Command
from ...interpreters.kernel import Branch, Run, spec_of

# A rival that can never win must not hold things up for ever beside a timer that ticks.
_MOST_TURNS = 1_000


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


class Delay:
    """Keeps work back until a race is decided, or until nothing else can happen."""

    def __init__(self, run: Run, race: Iterable[Branch] = (), winner: Branch | None = None) -> None:
        self.run, self.race = run, list(race)
        self.slow = {branch for branch in self.race if branch is not winner}
        self.held: list[Callable[[], None]] = []
        self._turns = 0

    def over(self) -> bool:
        """Whether to let the work go. It is asked after each turn of any run."""
        self._turns += 1
        return self.run.closed or self._turns > _MOST_TURNS or not all(map(_is_racing, self.race))
