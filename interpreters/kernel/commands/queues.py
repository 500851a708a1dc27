"""Scopes that wait in line for something inside the run."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from ....dsl import Cancelled
from ..scope import Scope, Steps

if TYPE_CHECKING:
    from ..run import Run


class Waiters:
    """A fair queue, which a cancelled scope leaves at once."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._scopes: OrderedDict[Scope, None] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._scopes)

    def wait(self, scope: Scope, *, cancellable: bool = True) -> Steps[None]:
        """Wait to be woken."""

        def leave() -> None:
            del self._scopes[scope]
            self._run.resume(scope, error=Cancelled())

        self._scopes[scope] = None
        yield self._run.park(scope, leave if cancellable else None)

    def wake(self, scope: Scope) -> None:
        """Resume one scope out of turn, if it still waits."""
        if scope in self._scopes:
            del self._scopes[scope]
            self._run.resume(scope)

    def wake_one(self) -> bool:
        """Resume the oldest, and say whether there was one."""
        if not self._scopes:
            return False
        self._run.resume(self._scopes.popitem(last=False)[0])
        return True

    def wake_all(self) -> None:
        """Resume them all, oldest first."""
        while self.wake_one():
            pass
