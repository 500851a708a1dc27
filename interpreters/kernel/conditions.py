"""The scopes that wait in `Until`, and finding the one to wake.

The oldest whose predicate holds goes first, so after any change all before it are asked again. If
thousands wake one another newest first, that outlasts the SDK's deadlock detector. So a workflow
task that has made very many calls records a patch marker, and from there looks first at those just
before the last that it woke, until no predicate holds.
"""

import itertools

from ..determinism import guarded
from .scope import Scope
from .waiters import Waiters

# How many calls one task makes in the strict order, and how many waiters it takes to matter.
_STRICT_CALLS, _MANY_WAITERS = 200_000, 100
# If more than this many in a row hold, the oldest is looked for in the usual way.
_NEIGHBOURS = 16


class Conditions(Waiters):
    """Each scope has its predicate."""

    _task = _calls = _checks = 0
    #: Once the strict order is off: the waiters that are older than the last one woken.
    _older: list[Scope] | None = None
    _asked: Scope

    def wake_first_ready(self) -> bool:
        """Resume a scope whose predicate holds or raises, and say whether there was one."""
        if self._older is None and len(self) >= _MANY_WAITERS and self._has_taken_too_long():
            self._older = []
        found, error, self._asked = None, None, next(iter(self))
        try:  # Under one guard, since setting it costs more than a predicate.
            found = guarded(self._find)
        except BaseException as raised:
            found, error = self._asked, raised
        if found is None:
            self._older = None
            return False
        self.wake(found, error=error)
        return True

    def _has_taken_too_long(self) -> bool:
        run, self._checks = self._run, self._checks + 1
        if (task := run.driver.history()[0]) != self._task:
            self._task, self._calls = task, 0
        due = run.admission.replaying or self._calls > _STRICT_CALLS
        return due and run.patched(f"yw.u{self._checks}")

    def _find(self) -> Scope | None:
        if self._older and (found := self._neighbour(self._older)):
            return found
        for passed, (scope, predicate) in enumerate(self.items()):
            self._asked = scope
            if scope.context.run(predicate):
                self._calls += passed
                if self._older is not None:
                    self._older = list(itertools.islice(self, passed))
                return scope
        return None

    def _neighbour(self, older: list[Scope]) -> Scope | None:
        """The oldest of the few at the end of `older` whose predicates all hold."""
        while older and older[-1] not in self:
            older.pop()
        found = None
        for scope in reversed(older[-_NEIGHBOURS:]):
            if scope in self:
                self._asked = scope
                if not scope.context.run(self[scope]):
                    return found
                found = scope
        return None
