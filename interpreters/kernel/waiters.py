"""Scopes that wait in line for something inside the run."""

from collections import OrderedDict
from typing import TYPE_CHECKING, Any

from ...dsl import Cancelled
from .scope import Scope

if TYPE_CHECKING:
    from .run import Run


class Waiters(OrderedDict[Scope, Any]):
    """A fair queue of scopes, each with what it waits for. A cancelled scope leaves at once."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def wait(self, scope: Scope, subject: object = None, *, cancellable: bool = True) -> Any:
        """Yield the result of this to wait until the scope is woken."""
        self[scope] = subject
        leave = (lambda: self.wake(scope, error=Cancelled())) if cancellable else None
        return self._run.park(scope, leave)

    def wake(self, scope: Scope, value: Any = None, error: BaseException | None = None) -> None:
        """Resume one scope, if it still waits."""
        if scope in self:
            del self[scope]
            self._run.resume(scope, value, error)

    def wake_one(self) -> bool:
        """Resume the oldest, and say whether there was one."""
        if not self:
            return False
        self.wake(next(iter(self)))
        return True

    def wake_all(self) -> None:
        """Resume them all, oldest first."""
        while self.wake_one():
            pass
