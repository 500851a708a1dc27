"""Letting another branch of a `Race` or `Timeout` win, by making the others slow.

Nothing is invented and no timer fires early: a branch wins only if it can do so by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..dsl import Command, Join, Race, Receive, Signal, Timeout, Until
from ..interpreters.kernel.run import Run
from ..interpreters.kernel.scope import Scope

# A rival that can never win must not hold things up for ever beside a timer that ticks.
_MOST_TURNS = 1_000


def _races(scope: Scope) -> bool:
    undecided = not (scope.cancelled or scope.closing or scope.done)
    return undecided and scope.label.startswith(("race[", "timeout"))


def branches_around(scope: Scope | None) -> list[Scope]:
    """The branches of undecided races that a scope is in, innermost first."""
    found = []
    while scope is not None and (parent := scope.parent) is not None:
        if isinstance(parent.waits_for, Race | Timeout) and _races(scope):
            found.append(scope)
        scope = parent
    return found


def branches_beside(run: Run) -> list[Scope]:
    """The racing branches that wait for work outside themselves, which any step may be part of."""
    waiting = (scope for scope in run.scopes if isinstance(scope.waits_for, Join | Until))
    return [branch for scope in waiting for branch in branches_around(scope)]


def field(branch: Scope) -> list[Scope]:
    """A racing branch and its rivals."""
    return [each for each in branch.parent.children if _races(each)] if branch.parent else []


def awaited_message(command: Command[object] | None) -> str | None:
    """The name of the channel or update that a command waits for."""
    if isinstance(command, Signal):
        return command.channel.name
    return command.update.name if isinstance(command, Receive) else None


class Delay:
    """Keeps work back until a race is decided, or until nothing else can happen."""

    def __init__(self, run: Run, race: Iterable[Scope] = (), winner: Scope | None = None) -> None:
        self.run, self.race = run, list(race)
        self.slow = {branch for branch in self.race if branch is not winner}
        self.kept: list[Callable[[], None]] = []
        self._turns = 0

    def over(self) -> bool:
        """Whether to let the work go. It is asked after each turn of any run."""
        self._turns += 1
        return self.run.closed or self._turns > _MOST_TURNS or not all(map(_races, self.race))
