"""How a scope ends: it waits for its losers and tasks, and then keeps its work or undoes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ...dsl import Activity, Cancelled, Command, Compensate, UndoFailed
from ...dsl.control import Call, Locked, Shield, Spawn
from ...dsl.messages import Ask, Reply, Serve
from ...dsl.runs import Child, Nexus, Start
from .effects import StartTimer
from .frames import Place
from .scope import GENTLE, HARD, Scope, Seals, Steps, Undo, merge

if TYPE_CHECKING:
    from .run import Run

#: How long a scope waits for a cancelled command that has nothing to unwind.
PATIENCE = 30.0
_UNWINDS = (Call, Compensate, Locked, Reply, Serve, Shield, Spawn)


class Ledger:
    """Numbers the run's undos, and counts those still owed, for which history must keep room."""

    def __init__(self) -> None:
        self.registered = self.owed = self.owed_bytes = 0

    def register(
        self,
        scope: Scope,
        command: Command[Any] | BaseException,
        seals: Seals,
        origin: Place | None = None,
    ) -> None:
        """Add an undo to a scope."""
        self.registered += 1
        undo = Undo(
            self.registered, command, seals, sum(each.size for each in seals.values()), origin
        )
        self.owed += 1
        self.owed_bytes += undo.size
        scope.undos.append(undo)

    def take(self, scope: Scope) -> list[Undo]:
        """Remove a scope's undos, and return them newest first."""
        undos, scope.undos = scope.undos, []
        self.owed -= len(undos)
        self.owed_bytes -= sum(undo.size for undo in undos)
        return sorted(undos, key=lambda undo: -undo.number)


def within(command: Command[Any]) -> list[Command[Any]]:
    """A command and all those written inside it, in order."""
    found, stack = [], [command]
    while stack:
        command = stack.pop()
        found.append(command)
        if parts := command.parts:
            stack += parts[::-1]
    return found


def holds(scope: Scope, *kinds: type) -> bool:
    """Whether the command that a branch runs has one of `kinds` in it."""
    command = scope.command
    return command is None or any(isinstance(part, kinds) for part in within(command))


def bare(scope: Scope) -> bool:
    """Whether a branch only waits for operations, and so has nothing to unwind."""
    return not holds(scope, *_UNWINDS)


def wind_up(run: Run, scope: Scope) -> Steps[None]:
    """What a scope does after its body, unless that has simply returned and left nothing behind."""
    if scope.children:
        yield from await_children(run, scope)
    if scope.doom:
        # A failed undo of a loser is news that comes after whatever the body raised.
        late = isinstance(scope.doom, UndoFailed) and not isinstance(scope.error, Cancelled)
        scope.error = merge(scope.error, scope.doom) if late else merge(scope.doom, scope.error)
    for task in scope.keepers:
        release(run, task)
    if scope.discarded:
        release(run, scope)
        if scope.error is None and scope.undos:
            scope.error = Cancelled()
    if scope.error is not None:
        put_back(run, scope)
        if scope.undos and not scope.holds_undos:
            scope.error = yield from unwind(run, scope, run.ledger.take(scope), scope.error)


def release(run: Run, scope: Scope) -> None:
    """Put back the messages in a result that is no longer wanted, which then is no result."""
    scope.unwanted = True
    if _spoil(scope):
        put_back(run, scope)


def _spoil(scope: Scope) -> bool:
    # A result that a `Join` has passed on may yet be seen, so its messages stay until that is over.
    spoiled = not scope.lent and any(not isinstance(e, Scope) or e.unseen for e in scope.unseen)
    if spoiled:
        scope.error = scope.error or Cancelled()
    return spoiled


def put_back(run: Run, scope: Scope) -> None:
    """Give up a result unseen: its messages, and its hold on those of the tasks that it joined."""
    spoiled = [scope]
    for each in spoiled:
        for task in each.unseen:
            if isinstance(task, Scope):
                task.lent -= 1
                if task.unwanted and _spoil(task):
                    spoiled.append(task)
        run.mailbox.put_back(each)


def discard(run: Run, scope: Scope, level: int = HARD) -> None:
    """Cancel a scope whose work is no longer wanted: it undoes even if it goes on to finish."""
    if not scope.discarded and not scope.serving:
        scope.discarded = True
        scope.excused = scope.error is None and scope.doom is None
    run.cancel(scope, level)


def bury(run: Run, loser: Scope) -> None:
    """Account for a discarded scope that is done and that nobody waits for."""
    error = loser.error
    if isinstance(error, UndoFailed) and loser.parent:
        if isinstance(error.original, Cancelled):
            error.original = None
        loser.parent.doom = merge(loser.parent.doom, error)
    elif error is None:
        if bare(loser) and holds(loser, Activity, Ask, Child, Nexus, Start):
            run.warn(loser, "a cancelled command succeeded all the same, and has no undo")
    elif not isinstance(error, Cancelled):
        run.warn(loser, f"a cancelled branch failed with {type(error).__name__}")


def await_children(run: Run, scope: Scope) -> Steps[None]:
    """Cancel a closing scope's tasks, and wait for them and for its losers."""
    stopping = scope.error is not None or scope.doom is not None
    gently = scope.cancelled == GENTLE if stopping else scope.cancelled != HARD
    for child in list(scope.children):
        discard(run, child, GENTLE if gently and not scope.doom else HARD)
    yield run.park_until_idle(scope)
    unwinding = [child for child in scope.children if not (child.excused and bare(child))]
    yield from await_scopes(run, scope, unwinding)
    if scope.error is not None or scope.doom is not None or (scope.discarded and scope.undos):
        yield from await_strays(run, scope, scope.children)
    elif scope.parent is None:
        # The server drops the cancel of a Nexus operation whose caller has closed.
        yield from await_strays(run, scope, [c for c in scope.children if holds(c, Nexus)])


def await_scopes(run: Run, scope: Scope, children: Iterable[Scope]) -> Steps[None]:
    """Wait, whatever is cancelled, until these children are done."""
    left = {child for child in children if not child.done}

    def one_done(child: Scope) -> None:
        left.discard(child)
        if not left:
            _go_on(run, scope)

    if left:
        scope.on_child = one_done
        yield run.park(scope)


def await_strays(run: Run, scope: Scope, strays: Iterable[Scope]) -> Steps[None]:
    """Wait, for a while, for bare losers and for any that they leave behind in turn."""
    left = set()
    found = list(strays)
    for stray in found:
        if stray.done:
            found += stray.children
        elif stray.parent is scope:
            left.add(stray)
    if not left:
        return

    def one_done(child: Scope) -> None:
        if child in left:
            left.remove(child)
            left.update(child.children)
            if not left:
                run.operations.drop(timer)
                _go_on(run, scope)

    patience = StartTimer(PATIENCE, "waiting for cancelled work")
    timer = run.operations.start(patience, None, lambda _: _go_on(run, scope))
    scope.on_child = one_done
    yield run.park(scope)
    for stray in left:  # Given up on: no later failure waits for them again.
        if not stray.done:
            del scope.children[stray]
            stray.parent = None


def _go_on(run: Run, scope: Scope) -> None:
    scope.on_child = None
    run.resume(scope)


def unwind(run: Run, scope: Scope, undos: list[Undo], error: BaseException) -> Steps[BaseException]:
    """Run undos one at a time, beyond any cancel, and return the error to raise after them."""
    failures = []
    for undo in undos:
        if isinstance(undo.command, BaseException):
            failures.append(undo.command)
            continue
        child = run.fork(scope, "undo", undo.command)
        child.seals, child.undoing, child.batcher = undo.seals, True, None
        child.origin, child.on_done = undo.origin, lambda _: run.resume(scope)
        yield run.park(scope)
        run.ledger.take(child)
        if child.error is not None:
            failures.append(child.error)
    return merge(error, UndoFailed(failures, None) if failures else None) or error
