"""`Spawn`, `Join`, `Cancel`, `Until`, `Shield` and `Locked`: branches side by side."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .... import dsl
from ....dsl import Cancelled, Locked, Started, Task, TaskCancelled, UndoFailed, UsageError
from ...protocol.progress import Reading
from ..conditions import Conditions
from ..scope import Routine, Scope
from ..unwinding import discard, release_messages, report_loser
from ..waiters import Waiters
from . import children, runs
from .branches import await_child

if TYPE_CHECKING:
    from ..run import Run


class Tasks:
    """What a run's branches share: a count of its tasks, its locks, and what `Until` waits for."""

    def __init__(self, run: Run) -> None:
        self.spawned = 0
        self.locks: dict[object, _HeldLock] = {}
        #: The scopes in `Until`, each with its predicate.
        self.conditions = Conditions(run)
        #: Whether program code has run since the predicates were all found false.
        self.state_changed = False
        #: For each of its maps, what says how far that has got.
        self.map_readings: list[Callable[[], Reading]] = []

    def check_conditions(self) -> bool:
        """Resume the oldest scope whose predicate holds now, and say whether there was one."""
        self.state_changed = self.state_changed and self.conditions.wake_first_ready()
        return self.state_changed


class Joins:
    """Keeps track of the messages in tasks' results, which any number of scopes may join."""

    def __init__(self) -> None:
        #: As an owner: its finished tasks whose results hold unconsumed messages.
        self.finished_tasks: list[Scope] = []
        #: As a task: how many joins have passed its result on, but not yet to program code.
        self.unconsumed = 0
        #: As a task: whether its messages go back to the mailbox once no such join is left.
        self.released = False


class _Task(Task[Any]):
    __slots__ = ("joiners", "scope")

    def __init__(self, run: Run, scope: Scope) -> None:
        self.scope = scope
        self.joiners = Waiters(run)

    def __repr__(self) -> str:
        return self.scope.label


def spawn(run: Run, scope: Scope, command: dsl.Spawn[Any]) -> Routine[Task[Any]]:
    run.tasks.spawned += 1
    task = _Task(run, run.fork(scope, "task", f"task[{run.tasks.spawned}]", command.command))
    task.scope.on_done = functools.partial(_task_done, run, task)
    task.scope.origin, task.scope.joins = scope.place(), Joins()
    task.scope.inherited = replace(task.scope.inherited, signals_in_hand={})
    run.resume(scope)  # Behind the task, which so gets to its first wait first.
    yield run.park(scope)
    return task


def _task_done(run: Run, task: _Task, branch: Scope) -> None:
    owner, error = branch.parent, branch.error
    failed = error is not None and not isinstance(error, Cancelled)
    if failed or (error is not None and owner and not owner.running):
        # It has failed, or the end of its owner has stopped it, perhaps in the middle of a message.
        for signals in (branch.inherited.signals_in_hand or {}).values():
            run.status.add_unread(signals)
    if owner is None:
        pass  # Its owner gave up waiting for it.
    elif error is None and not (branch.discarded and not owner.running):
        owner.undos += branch.undos
        branch.undos = []
        if branch.unconsumed_messages:
            owner.joins = owner.joins or Joins()
            owner.joins.finished_tasks.append(branch)
    elif branch.discarded_while == "healthy" and not (
        task.joiners and isinstance(error, UndoFailed)
    ):
        report_loser(run, branch)
    elif error is not None and failed and not task.joiners:
        run.fail_scope(owner, error)
    task.joiners.wake_all()


def join(run: Run, scope: Scope, command: dsl.Join[Any]) -> Routine[Any]:
    target = command.target
    if isinstance(target, Started):
        return (yield from children.join(run, scope, target))
    assert isinstance(target, _Task)
    branch = target.scope
    if not branch.done:
        yield target.joiners.wait(scope)
    if isinstance(branch.error, Cancelled):
        raise TaskCancelled
    if branch.unconsumed_messages and branch.joins:
        scope.unconsumed_messages.append(branch)
        branch.joins.unconsumed += 1
    return branch.result()


def cancel(run: Run, scope: Scope, command: dsl.Cancel) -> Routine[None]:
    target = command.target
    if isinstance(target, str):
        if scope.cancel_due():
            raise Cancelled
        return (yield from runs.cancel(run, scope, target))
    assert isinstance(target, _Task)
    if target.scope.done:
        release_messages(run, target.scope)
    else:
        discard(run, target.scope)


def until(run: Run, scope: Scope, command: dsl.Until) -> Routine[None]:
    run.tasks.state_changed = True
    yield run.tasks.conditions.wait(scope, command.predicate)


def shield(run: Run, scope: Scope, command: dsl.Shield[Any]) -> Routine[Any]:
    scope.shields += 1
    try:
        return (yield command.command)
    finally:
        scope.shields -= 1


class _HeldLock:
    """Who has a lock, and who is next."""

    def __init__(self, run: Run) -> None:
        self.inside: Scope | None = None
        self.queue = Waiters(run)


def locked(run: Run, scope: Scope, command: Locked[Any]) -> Routine[Any]:
    lock = command.lock
    held = run.tasks.locks.get(lock)
    if held is None:
        held = run.tasks.locks[lock] = _HeldLock(run)
    else:
        outer: Scope | None = scope
        while outer is not None:
            if outer is held.inside:
                raise UsageError("Locked inside Locked with the same lock would wait for ever")
            outer = outer.parent
        yield held.queue.wait(scope)
    inside = held.inside = run.fork(scope, "call", "", command.command)
    try:
        yield from await_child(run, scope, inside)
    finally:
        if not held.queue.wake_one():
            del run.tasks.locks[lock]
    for undo in inside.undos:  # Those that are left take the lock again.
        if not isinstance(undo.command, BaseException):
            undo.command = Locked(lock, undo.command)
    scope.adopt(inside)
    return inside.result()
