"""How a scope closes: it waits for its losers and tasks, and then keeps its work or undoes it."""

from collections.abc import Callable, Iterable
from contextvars import Context
from typing import TYPE_CHECKING, Any

import msgspec

from ...dsl import Cancelled, Command, Compensate, Nexus, UndoFailed
from ...dsl.command import walk
from ...dsl.failures import merge
from ..introspection.formatting import format_value, name_of
from ..introspection.frames import Place
from ..protocol.limits import Limits
from .contexts import branch_context
from .encoding import EncodedParts
from .scope import GENTLE, HARD, Inherited, Routine, Scope

if TYPE_CHECKING:
    from .run import Run
    from .steps import CompensatedStep
    from .table import CommandSpec

#: How many seconds a failing scope waits for a cancelled branch that has no cleanup.
LOSER_WAIT = 30.0
UNMADE = "an undo that could not be made"


class Undo(msgspec.Struct):
    """A registered undo. One that could not be made holds the error as its `command`."""

    number: int
    command: Command[Any] | BaseException
    encoded: EncodedParts
    size: int
    origin: Place | None
    #: The context in which it was registered. One that an earlier run handed over has none.
    context: Context | None
    #: See `UndoRegistry.clock`.
    time: float = 0


class OpenStep(msgspec.Struct):
    """A `Compensate` whose step is under way, and how many undos were registered before it."""

    command: Compensate[Any]
    encoded: EncodedParts
    context: Context
    after: int
    #: The program came to it only after the run was terminated.
    late: bool


class UndoRegistry:
    """Numbers the run's undos, and counts those still owed, for which history must keep room."""

    #: Set by an inline program, whose undos are registered some time after their steps ended.
    clock: Callable[[Scope], float] | None = None
    #: Set by a playback that gives the program outcomes which the terminated run never saw.
    terminated = False

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.registered = self.owed = self.owed_bytes = 0
        #: What a termination would leave: undos by number, and steps. None is from inside an undo.
        self.unfinished: dict[int, Undo] = {}
        self.open_steps: dict[CompensatedStep, OpenStep] = {}

    def register(
        self,
        scope: Scope,
        command: Command[Any] | BaseException,
        encoded: EncodedParts,
        origin: Place | None = None,
        context: Context | None = None,
    ) -> None:
        """Add an undo to a scope."""
        size = sum([self._limits.stored(each.size) for each in encoded.values()])
        self.registered += 1
        self.owed += 1
        self.owed_bytes += size
        scope.undos.append(undo := Undo(self.registered, command, encoded, size, origin, context))
        if self.clock:
            undo.time = self.clock(scope)
        if not scope.inherited.in_undo:
            self.unfinished[undo.number] = undo

    def take(self, scope: Scope) -> list[Undo]:
        """Remove a scope's undos, and return them newest first."""
        undos, scope.undos = scope.undos, []
        self.owed -= len(undos)
        for undo in undos:
            self.owed_bytes -= undo.size
            if not self.is_late(scope):  # A commit that never happened keeps no work.
                self.unfinished.pop(undo.number, None)
        return sorted(undos, key=lambda undo: (-undo.time, -undo.number))

    def is_late(self, scope: Scope) -> bool:
        """Whether a scope is further on than it got, in the run or an inline program's host."""
        return self.terminated and not ((inline := scope.inherited.inline) and inline.ahead)


def specs_in(run: Run, scope: Scope) -> list[CommandSpec]:
    """The table's rows for the command that a branch runs, and for those inside it."""
    parts = () if scope.command is None else walk(scope.command)
    return [spec for part in parts if (spec := run.table[type(part)])]


def has_no_cleanup(run: Run, scope: Scope) -> bool:
    """Whether a branch only waits for operations, so that it can have no undo and no `finally`."""
    return scope.command is not None and all(s.cleanup != "here" for s in specs_in(run, scope))


def close_scope(run: Run, scope: Scope) -> Routine[None]:
    """What a scope does after its body, unless that has simply returned and left nothing behind."""
    if scope.children:
        yield from await_children(run, scope)
    if forced := scope.forced_error:
        # A loser's failed undo happened after whatever the body raised.
        later = isinstance(forced, UndoFailed) and not isinstance(scope.error, Cancelled)
        scope.error = merge(scope.error, forced) if later else merge(forced, scope.error)
    for task in scope.joins.finished_tasks if scope.joins else ():
        release_messages(run, task)
    if scope.discarded:
        release_messages(run, scope)
        if scope.error is None and scope.undos:
            scope.error = Cancelled()
    if scope.error is not None:
        put_back_messages(run, scope)
        if scope.undos and scope.kind != "all":  # `All` runs them once every branch has settled.
            scope.error = yield from run_undos(run, scope, run.undos.take(scope), scope.error)


def release_messages(run: Run, scope: Scope) -> None:
    """Put back the messages in a result that is no longer wanted, and make it `Cancelled`."""
    if scope.joins:
        scope.joins.released = True
    if _cancel_result(scope):
        put_back_messages(run, scope)


def _cancel_result(scope: Scope) -> bool:
    if scope.joins and scope.joins.unconsumed:
        return False  # A `Join` has passed the result on, so program code may yet receive it.
    if any(not isinstance(e, Scope) or e.unconsumed_messages for e in scope.unconsumed_messages):
        scope.error = scope.error or Cancelled()
        return True
    return False


def put_back_messages(run: Run, scope: Scope) -> None:
    """Return to the mailbox the messages in a result that program code will never receive.

    If the result came from joining a task that has been released since, that task's go back too.
    """
    scopes = [scope]
    for each in scopes:
        for task in each.unconsumed_messages:
            if isinstance(task, Scope) and task.joins:
                task.joins.unconsumed -= 1
                if task.joins.released and _cancel_result(task):
                    scopes.append(task)
        run.mailbox.put_back(each)


def discard(run: Run, scope: Scope, level: int = HARD) -> None:
    """Cancel a scope whose work is no longer wanted: it undoes even if it goes on to finish."""
    if not scope.discarded and scope.kind != "handler":
        scope.discarded_while = "failed" if scope.failing else "healthy"
    run.cancel(scope, level)


def report_loser(run: Run, loser: Scope) -> None:
    """Report how a discarded scope ended, since nothing waits for its result."""
    error = loser.error
    if isinstance(error, UndoFailed) and loser.parent:
        if isinstance(error.original, Cancelled):
            error.original = None
        loser.parent.forced_error = merge(loser.parent.forced_error, error)
    elif error is None:
        if has_no_cleanup(run, loser) and any(spec.has_effect for spec in specs_in(run, loser)):
            run.warn(loser, "a cancelled command succeeded all the same, and has no undo")
    elif not isinstance(error, Cancelled):
        run.warn(loser, f"a cancelled branch failed with {type(error).__name__}")


def await_children(run: Run, scope: Scope) -> Routine[None]:
    """Cancel a closing scope's tasks, and wait for them and for its losers."""
    gently = scope.cancel_level == GENTLE if scope.failing else scope.cancel_level != HARD
    for child in list(scope.children):
        discard(run, child, GENTLE if gently and not scope.forced_error else HARD)
    yield run.park_until_idle(scope)
    awaited = [
        child
        for child in scope.children
        if not (child.discarded_while == "healthy" and has_no_cleanup(run, child))
    ]
    yield from await_scopes(run, scope, awaited)
    if scope.failing or (scope.discarded and scope.undos):
        yield from await_detached_losers(run, scope, scope.children)
    elif scope.parent is None:
        # The server drops the cancel of a Nexus operation whose caller has closed.
        yield from await_detached_losers(run, scope, filter(_calls_nexus, scope.children))


def _calls_nexus(scope: Scope) -> bool:
    return scope.command is None or any(isinstance(part, Nexus) for part in walk(scope.command))


def await_scopes(run: Run, scope: Scope, children: Iterable[Scope]) -> Routine[None]:
    """Wait, whatever is cancelled, until these children are done."""
    left = {child for child in children if not child.done}

    def one_done(child: Scope) -> None:
        left.discard(child)
        if not left:
            _stop_waiting(run, scope)

    if left:
        scope.on_child_done = one_done
        yield run.park(scope)


def await_detached_losers(run: Run, scope: Scope, losers: Iterable[Scope]) -> Routine[None]:
    """Wait up to `LOSER_WAIT` for losers with no cleanup, and for any that they leave behind."""
    left = set()
    found = list(losers)
    for loser in found:
        if loser.done:
            found += loser.children
        elif loser.parent is scope:
            left.add(loser)
    if not left:
        return

    def one_done(child: Scope) -> None:
        if child in left:
            left.remove(child)
            left.update(child.children)
            if not left:
                run.operations.drop(timer)
                _stop_waiting(run, scope)

    summary = "waiting for cancelled work"
    timer = run.operations.start_timer(LOSER_WAIT, lambda: _stop_waiting(run, scope), summary)
    scope.on_child_done = one_done
    yield run.park(scope)
    for loser in left:  # The time has passed, and no later failure waits for them again.
        if not loser.done:
            del scope.children[loser]
            loser.parent = None


def _stop_waiting(run: Run, scope: Scope) -> None:
    scope.on_child_done = None
    run.resume(scope)


def run_undos(
    run: Run, scope: Scope, undos: list[Undo], error: BaseException
) -> Routine[BaseException]:
    """Run undos one at a time, beyond any cancel, and return the error to raise after them."""
    failures, unfinished = [], run.undos.unfinished
    if not scope.in_undo:
        unfinished.update((undo.number, undo) for undo in undos)
    for undo in undos:
        if run.undos.terminated:
            # For good. The undo run begins this undo, which must find its closure unchanged.
            yield run.park(scope)
        if isinstance(undo.command, BaseException):
            failures.append(undo.command)
            run.status.add_owed(UNMADE, format_value(undo.command))
        elif (failure := (yield from run_undo(run, scope, undo))) is not None:
            failures.append(failure)
            run.status.add_owed(name_of(undo.command), format_value(failure), undo)
        unfinished.pop(undo.number, None)
    return merge(error, UndoFailed(failures, None) if failures else None) or error


def run_undo(run: Run, scope: Scope, undo: Undo) -> Routine[BaseException | None]:
    """Run one undo in a scope of its own, and answer its error if it fails."""
    assert not isinstance(undo.command, BaseException)
    child = run.fork(scope, "undo", "undo", undo.command)
    child.encoded, child.origin = undo.encoded, undo.origin
    if undo.context is not None:
        child.context = branch_context(undo.context, undo.command)
    child.inherited = Inherited(scope.inherited.step, in_undo=True)
    child.on_done = lambda _: run.resume(scope)
    yield run.park(scope)
    run.undos.take(child)
    return child.error
