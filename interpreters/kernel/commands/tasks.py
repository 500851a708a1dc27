"""`Spawn`, `Join`, `Cancel`, `Until`, `Shield` and `Locked`: branches side by side."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ....dsl import (
    Cancel,
    Cancelled,
    Join,
    Locked,
    Shield,
    Spawn,
    Started,
    Task,
    TaskCancelled,
    UndoFailed,
    Until,
    UsageError,
)
from ...determinism import guarded
from ..scope import Scope, Steps
from ..unwinding import bury, discard, release
from . import runs
from .branches import await_child
from .queues import Waiters

if TYPE_CHECKING:
    from ..run import Run


class Tasks:
    """How many tasks a run has spawned, and the locks that its branches hold."""

    def __init__(self) -> None:
        self.spawned = 0
        self.locks: dict[object, Holder] = {}


class _Task(Task[Any]):
    __slots__ = ("joiners", "scope")

    def __init__(self, run: Run, scope: Scope) -> None:
        self.scope = scope
        self.joiners = Waiters(run)

    def __repr__(self) -> str:
        return self.scope.label


def spawn(run: Run, scope: Scope, command: Spawn[Any]) -> Steps[Task[Any]]:
    run.tasks.spawned += 1
    task = _Task(run, run.fork(scope, f"task[{run.tasks.spawned}]", command.command))
    task.scope.on_done = functools.partial(_task_done, run, task)
    task.scope.origin = run.place(scope)
    run.resume(scope)  # Behind the task, which so gets to its first wait first.
    yield run.park(scope)
    return task


def _task_done(run: Run, task: _Task, branch: Scope) -> None:
    owner, error = branch.parent, branch.error
    failed = error is not None and not isinstance(error, Cancelled)
    if owner is None:
        pass  # Its owner gave up waiting for it.
    elif error is None and not (branch.discarded and owner.closing):
        owner.undos += branch.undos
        branch.undos = []
        if branch.unseen:
            owner.keepers.append(branch)
    elif branch.excused and not (task.joiners and isinstance(error, UndoFailed)):
        bury(run, branch)
    elif error is not None and failed and not task.joiners:
        run.doom(owner, error)
    task.joiners.wake_all()


def join(run: Run, scope: Scope, command: Join[Any]) -> Steps[Any]:
    target = command.target
    if isinstance(target, Started):
        return (yield from runs.join(run, scope, target))
    assert isinstance(target, _Task)
    branch = target.scope
    if not branch.done:
        yield from target.joiners.wait(scope)
    if isinstance(branch.error, Cancelled):
        raise TaskCancelled
    if branch.unseen:
        scope.unseen.append(branch)
        branch.lent += 1
    return branch.result()


def cancel(run: Run, scope: Scope, command: Cancel) -> Steps[None]:
    target = command.target
    if isinstance(target, str):
        if run.cancel_due(scope):
            raise Cancelled
        return (yield from runs.cancel(run, scope, target))
    assert isinstance(target, _Task)
    if target.scope.done:
        release(run, target.scope)
    else:
        discard(run, target.scope)


class Conditions:
    """The predicates that scopes wait for, oldest first."""

    def __init__(self) -> None:
        self.waiting: OrderedDict[Scope, Callable[[], object]] = OrderedDict()
        #: Whether program code has run since they were all found false.
        self.stale = False

    def wake(self, run: Run) -> bool:
        """Resume the oldest scope whose predicate holds now, and say whether there was one."""
        if not self.stale:
            return False
        scope, error = next(iter(self.waiting)), None

        def any_holds() -> bool:  # Under one guard, since setting it costs more than a predicate.
            nonlocal scope
            for waiter, predicate in self.waiting.items():
                scope = waiter
                if predicate():
                    return True
            return False

        try:
            self.stale = guarded(any_holds)
        except BaseException as raised:
            error = raised
        if self.stale:
            del self.waiting[scope]
            run.resume(scope, error=error)
        return self.stale


def until(run: Run, scope: Scope, command: Until) -> Steps[None]:
    def leave() -> None:
        del run.conditions.waiting[scope]
        run.resume(scope, error=Cancelled())

    run.conditions.waiting[scope] = command.predicate
    run.conditions.stale = True
    yield run.park(scope, leave)


def shield(run: Run, scope: Scope, command: Shield[Any]) -> Steps[Any]:
    scope.shields += 1
    try:
        return (yield command.command)
    finally:
        scope.shields -= 1


class Holder:
    """Who has a lock, and who is next."""

    def __init__(self, run: Run) -> None:
        self.inside: Scope | None = None
        self.queue = Waiters(run)


def locked(run: Run, scope: Scope, command: Locked[Any]) -> Steps[Any]:
    lock = command.lock
    holder = run.tasks.locks.get(lock)
    if holder is None:
        holder = run.tasks.locks[lock] = Holder(run)
    else:
        outer: Scope | None = scope
        while outer is not None:
            if outer is holder.inside:
                raise UsageError("Locked inside Locked with the same lock would wait for ever")
            outer = outer.parent
        yield from holder.queue.wait(scope)
    inside = holder.inside = run.fork(scope, "", command.command)
    try:
        yield from await_child(run, scope, inside)
    finally:
        if not holder.queue.wake_one():
            del run.tasks.locks[lock]
    for undo in inside.undos:  # Those that are left take the lock again.
        if not isinstance(undo.command, BaseException):
            undo.command = Locked(lock, undo.command)
    scope.adopt(inside)
    return inside.result()
