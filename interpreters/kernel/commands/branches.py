"""`Call`, `Race`, `Timeout` and `All`: commands that wait for scopes of their own."""

import functools
import inspect
import logging
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .... import dsl
from ....dsl import Cancelled, Command, TimedOut, UndoFailed, UsageError
from ....dsl.command import walk
from ....dsl.failures import merge
from ....dsl.misuse import check_returned
from ....dsl.options import seconds
from ....dsl.signatures import cannot_return
from ...determinism import guarded
from ...introspection.formatting import format_duration
from ...protocol.effects import WriteLog
from ..encoding import text_of
from ..mailbox import finish_signals
from ..observer import ScopeKind
from ..scope import HARD, Routine, Scope
from ..unwinding import (
    await_detached_losers,
    await_scopes,
    discard,
    put_back_messages,
    report_loser,
    run_undos,
    specs_in,
)
from .activities import wait_on_timer
from .batches import Batcher
from .history import wins_at_once
from .messages import require_listed

if TYPE_CHECKING:
    from ..run import Run


def await_child(run: Run, scope: Scope, child: Scope) -> Routine[None]:
    """Wait until a scope is done, passing a cancel on to it."""

    def done(_: Scope) -> None:
        scope.take_messages(child)
        run.resume(scope)

    child.on_done = done
    yield run.park(scope, lambda: run.cancel(child, scope.cancel_level))


def call(run: Run, scope: Scope, command: dsl.Call[Any]) -> Routine[Any]:
    return (yield from in_own_scope(run, scope, command, lambda _: enter(command)))


def in_own_scope(
    run: Run, scope: Scope, command: dsl.Call[Any], body: Callable[[Scope], Routine[Any]]
) -> Routine[Any]:
    """Run a sub-program. `body` is given the scope that it is to run in."""
    # As the whole of a branch it needs no second scope, and `All` can hold back its undos.
    if scope.command is command and scope.program is None:
        return (yield from body(scope))
    child = run.fork(scope, "call", "")
    child.frames.append(body(child))
    yield from await_child(run, scope, child)
    scope.adopt(child)
    return child.result()


def enter(command: dsl.Call[Any]) -> Routine[Any]:
    """Make the generator of a sub-program, and run it in the present scope."""
    # An activity given here by mistake must not get to take effect inside the workflow.
    plain = cannot_return(command.program, Generator)
    program = None if plain else guarded(command.program, *command.args)
    if not inspect.isgenerator(program):
        if inspect.iscoroutine(program):
            program.close()
        name = getattr(command.program, "__name__", "its function")
        raise UsageError(
            f"Call takes a generator function; for {name}, write Activity({name}, ...)"
        )
    return check_returned((yield program))


def race(run: Run, scope: Scope, command: dsl.Race[Any]) -> Routine[tuple[int, Any]]:
    commands = command.commands
    labels = [f"race[{index}]" for index in range(len(commands))]
    if buffered := _take_buffered(run, scope, "race", commands, labels):
        return buffered
    branches = [run.fork(scope, "race", *each) for each in zip(labels, commands, strict=True)]
    winner = yield from _first_to_settle(run, scope, branches)
    return branches.index(winner), winner.result()


def timeout(run: Run, scope: Scope, command: dsl.Timeout[Any]) -> Routine[Any]:
    if buffered := _take_buffered(run, scope, "timeout", [command.command], ["timeout"]):
        return buffered[1]
    wait = seconds(command.duration)

    def count_down() -> Routine[None]:
        yield from wait_on_timer(run, clock, wait, f"Timeout {format_duration(wait)}")

    # The timer comes second, so that a result and the deadline in one batch favour the result.
    branch = run.fork(scope, "timeout", "timeout", command.command)
    clock = run.fork(scope, "timeout", "timeout", count_down())
    try:
        winner = yield from _first_to_settle(run, scope, [branch, clock], awaited=branch)
    except Cancelled:
        report_loser(run, branch)
        raise
    if winner is branch:
        return branch.result()
    error = clock.error or TimedOut(wait)
    if not branch.done and not any(spec.cleanup for spec in specs_in(run, branch)):
        branch.on_done = functools.partial(report_loser, run)
        raise error
    yield from await_scopes(run, scope, [branch])
    if isinstance(branch.error, UndoFailed):
        raise merge(error, branch.error) or error
    report_loser(run, branch)
    raise error


def _take_buffered(
    run: Run, scope: Scope, kind: ScopeKind, commands: Sequence[Command[Any]], labels: list[str]
) -> tuple[int, Any] | None:
    """Take the earliest buffered message that a branch asks for, so that no branch need start."""
    found = []
    for index, each in enumerate(commands):
        spec = run.table[type(each)]
        if spec and spec.awaits == "message" and not run.admission.history_full:
            buffered = run.mailbox.peek(getattr(each, str(spec.subject)))
            if buffered:
                found.append((buffered.number, index, buffered))
    if not found or wins_at_once(run, commands):
        return None
    for each in commands:
        _ask_without_waiting(run, scope, each)
    _, index, buffered = min(found)
    value = run.mailbox.take(scope, buffered)
    if run.observer:
        branch, command = Scope(scope, kind, labels[index], caller=scope), commands[index]
        run.observer.command_started(branch, command, text_of(command, {}))
        run.observer.command_returned(branch, command, value)
        run.observer.branch_done(branch)
    return index, value


def _ask_without_waiting(run: Run, scope: Scope, branch: Command[Any]) -> None:
    """For a branch that is not started, do what its `Signal` and `Receive` do before they wait."""
    for part in walk(branch):
        if (spec := run.table[type(part)]) and spec.awaits == "message":
            declaration = getattr(part, str(spec.subject))
            finish_signals(scope, declaration)
            try:
                require_listed(run, declaration)
            except UsageError:
                if run.new_rule("listed"):
                    raise


def _first_to_settle(
    run: Run, scope: Scope, branches: list[Scope], awaited: Scope | None = None
) -> Routine[Scope]:
    """Wait for the first branch to settle, and leave the others to unwind as losers.

    If the `awaited` branch does not win, the caller accounts for it.
    """
    winner: Scope | None = None
    left = len(branches)
    asked = False

    def ended(branch: Scope) -> None:
        nonlocal winner
        stopped = isinstance(branch.error, Cancelled) and branch.forced_error is None
        if winner is None and not (asked and stopped):
            winner = branch
            for other in branches:
                if other is not branch:
                    discard(run, other)

    def done(branch: Scope) -> None:
        nonlocal left
        left -= 1
        if branch is winner:
            scope.take_messages(branch)
            return run.resume(scope)
        if branch is not awaited:
            report_loser(run, branch)
        if winner is None and not left:
            run.resume(scope, error=Cancelled())

    def stop() -> None:
        nonlocal asked
        asked = True
        for branch in branches:
            run.cancel(branch, scope.cancel_level)

    for branch in branches:
        branch.on_end, branch.on_done = ended, done
    yield run.park(scope, stop)
    assert winner is not None
    scope.adopt(winner)
    return winner


def all_of(run: Run, scope: Scope, command: dsl.All[Any]) -> Routine[tuple[Any, ...]]:
    if not command.commands:
        return ()
    if (
        command.batch
        and command.limit
        and command.limit < min(command.batch, len(command.commands))
    ):
        _warn_of_small_batches(run, scope, command.batch, command.limit)
    branches = _AllBranches(run, scope, command)
    yield run.park(scope, branches.stop)
    held, error = branches.held, branches.error
    if error is None:
        scope.adopt(held)
        return tuple(branches.results)
    if held.undos:
        yield from await_detached_losers(run, scope, branches.detached_losers)
    raise (yield from run_undos(run, scope, run.undos.take(held), error))


def _warn_of_small_batches(run: Run, scope: Scope, batch: int, limit: int) -> None:
    """Only in the log: the program is correct, and snapshots of its transcript must still hold."""
    text = (
        f"{scope.place()}: All(batch={batch}, limit={limit}) makes batches of {limit}, because "
        f"limit= counts calls; for {limit} batches at a time, write limit={batch * limit}"
    )
    run.notify(WriteLog(logging.WARNING, text))


class _AllBranches:
    """The branches of one `All`, and the work that they have done so far."""

    def __init__(self, run: Run, scope: Scope, command: dsl.All[Any]) -> None:
        self._run, self._scope, self._commands = run, scope, command.commands
        self._inherited = scope.inherited
        if command.batch:
            self._inherited = replace(scope.inherited, batcher=Batcher(run, command.batch))
        self._running: dict[Scope, int] = {}
        self._started = 0
        self._stopped = False
        #: The branch that failed first.
        self._first: Scope | None = None
        self.results: list[Any] = [None] * len(command.commands)
        #: Keeps the undos and messages of finished branches until all have settled.
        self.held = Scope(None, "all")
        self.detached_losers: list[Scope] = []
        self.error: BaseException | None = None
        for _ in range(min(command.limit or len(self.results), len(self.results))):
            self._start_next()

    def stop(self) -> None:
        """Pass on a cancel. If every branch succeeds anyway, so does the whole."""
        if self.error is None and (
            self._started < len(self.results) or self.held.unconsumed_messages
        ):
            self.error = Cancelled()
        self._cancel_running(self._scope.cancel_level)

    def _cancel_running(self, level: int) -> None:
        if self.error is not None or self._first is not None:
            put_back_messages(self._run, self.held)
        if not self._stopped:
            self._stopped = True
            for branch in self._running:
                self._run.cancel(branch, level)

    def _start_next(self) -> None:
        index, self._started = self._started, self._started + 1
        branch = self._run.fork(self._scope, "all", f"all[{index}]", self._commands[index])
        branch.inherited = self._inherited
        branch.on_end, branch.on_done = self._ended, self._done
        self._running[branch] = index

    def _ended(self, branch: Scope) -> None:
        if self.error is None and self._first is None and branch.failing:
            self._first = branch
            self._cancel_running(HARD)

    def _done(self, branch: Scope) -> None:
        self.results[self._running.pop(branch)] = branch.value
        if branch.undos or branch.unconsumed_messages or branch.children:
            self.held.adopt(branch)
            self.detached_losers += branch.children
        if branch.error is not None:
            errors = (
                (branch.error, self.error) if branch is self._first else (self.error, branch.error)
            )
            self.error = merge(*errors)
        if self.error is not None or self._first is not None:
            self._cancel_running(HARD)
        elif self._started < len(self.results):
            self._start_next()
        if not self._running:
            self._scope.take_messages(self.held)
            self._run.resume(self._scope)
