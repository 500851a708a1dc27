"""Letting another branch of a `Race` or `Timeout` win, by making the others slow.

Nothing is invented and no timer fires early: a branch wins only if it can do so by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..dsl import Command
from ..interpreters.kernel import Branch, Run, spec_of

# A rival that can never win must not hold things up for ever beside a timer that ticks.
_MOST_TURNS = 1_000


def _races(scope: Branch) -> bool:
    return scope.kind in ("race", "timeout") and scope.running and not scope.cancelled


def branches_around(scope: Branch | None) -> list[Branch]:
    """The branches of undecided races that a scope is in, innermost first."""
    found = []
    while scope is not None and (parent := scope.parent) is not None:
        if (
            (waits := parent.waits_for) is not None
            and spec_of(waits).shape == "race"
            and _races(scope)
        ):
            found.append(scope)
        scope = parent
    return found


def branches_beside(run: Run) -> list[Branch]:
    """The racing branches that wait for work outside themselves, which any step may be part of."""
    waiting = (
        s
        for s in run.branches()
        if s.waits_for is not None and spec_of(s.waits_for).awaits == "branch"
    )
    return [branch for scope in waiting for branch in branches_around(scope)]


def field(branch: Branch) -> list[Branch]:
    """A racing branch and its rivals."""
    return [each for each in branch.parent.children if _races(each)] if branch.parent else []


def awaited_message(command: Command[object] | None) -> str | None:
    """The name of the channel or update that a command waits for."""
    spec = None if command is None else spec_of(command)
    return getattr(command, str(spec.subject)).name if spec and spec.awaits == "message" else None


class Delay:
    """Keeps work back until a race is decided, or until nothing else can happen."""

    def __init__(self, run: Run, race: Iterable[Branch] = (), winner: Branch | None = None) -> None:
        self.run, self.race = run, list(race)
        self.slow = {branch for branch in self.race if branch is not winner}
        self.kept: list[Callable[[], None]] = []
        self._turns = 0

    def over(self) -> bool:
        """Whether to let the work go. It is asked after each turn of any run."""
        self._turns += 1
        return self.run.closed or self._turns > _MOST_TURNS or not all(map(_races, self.race))
