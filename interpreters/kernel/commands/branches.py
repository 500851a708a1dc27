"""`Call`, `Race`, `Timeout` and `All`: commands that wait for scopes of their own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from ....dsl import (
    All,
    Call,
    Cancelled,
    Child,
    Command,
    Nexus,
    Race,
    Receive,
    Signal,
    TimedOut,
    Timeout,
    UndoFailed,
    UsageError,
)
from ....dsl.options import seconds
from ....dsl.signatures import cannot_return
from ...determinism import guarded
from ..scope import HARD, Scope, Steps, merge
from ..slips import returned
from ..spelling import span
from ..unwinding import await_scopes, await_strays, bare, bury, discard, holds, put_back, unwind
from .activities import pause
from .batches import Batcher

if TYPE_CHECKING:
    from ..run import Run


def await_child(run: Run, scope: Scope, child: Scope) -> Steps[None]:
    """Wait until a scope is done, passing a cancel on to it."""

    def done(_: Scope) -> None:
        scope.take_messages(child)
        run.resume(scope)

    child.on_done = done
    yield run.park(scope, lambda: run.cancel(child, scope.cancelled))


def call(run: Run, scope: Scope, command: Call[Any]) -> Steps[Any]:
    # As the whole of a branch it needs no second scope, and `All` can hold back its undos.
    if scope.command is command and scope.program is None:
        return (yield from _enter(command))
    child = run.fork(scope, "", _enter(command))
    yield from await_child(run, scope, child)
    scope.adopt(child)
    return child.result()


def _enter(command: Call[Any]) -> Steps[Any]:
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
    return returned((yield program))


def race(run: Run, scope: Scope, command: Race[Any]) -> Steps[tuple[int, Any]]:
    commands = command.commands
    labels = [f"race[{index}]" for index in range(len(commands))]
    if buffered := _buffered(run, scope, commands, labels):
        return buffered
    branches = [run.fork(scope, label, each) for label, each in zip(labels, commands, strict=True)]
    winner = yield from _first(run, scope, branches)
    return branches.index(winner), winner.result()


def timeout(run: Run, scope: Scope, command: Timeout[Any]) -> Steps[Any]:
    if buffered := _buffered(run, scope, [command.command], ["timeout"]):
        return buffered[1]
    wait = seconds(command.duration)

    def count_down() -> Steps[None]:
        yield from pause(run, clock, wait, f"Timeout {span(wait)}")

    # The timer comes second, so that a result and the deadline in one batch favour the result.
    branch = run.fork(scope, "timeout", command.command)
    clock = run.fork(scope, "timeout", count_down())
    clock.line = scope.line
    try:
        winner = yield from _first(run, scope, [branch, clock], awaited=branch)
    except Cancelled:
        bury(run, branch)
        raise
    if winner is branch:
        return branch.result()
    error = clock.error or TimedOut(wait)
    if not branch.done and bare(branch) and not holds(branch, Child, Nexus):
        branch.on_done = functools.partial(bury, run)
        raise error
    yield from await_scopes(run, scope, [branch])
    if isinstance(branch.error, UndoFailed):
        raise merge(error, branch.error) or error
    bury(run, branch)
    raise error


def _buffered(
    run: Run, scope: Scope, commands: Sequence[Command[Any]], labels: Sequence[str]
) -> tuple[int, Any] | None:
    """Take the earliest buffered message that a branch asks for, so that no branch need start."""
    found = []
    for index, each in enumerate(commands):
        if isinstance(each, Signal | Receive) and not run.operations.full:
            letter = run.mailbox.peek(each.channel if isinstance(each, Signal) else each.update)
            if letter:
                found.append((letter.number, index, letter))
    if not found:
        return None
    _, index, letter = min(found)
    value = run.mailbox.take(scope, letter)
    if run.recorder:
        run.recorder.instant(run, scope, labels[index], commands[index], value)
    return index, value


def _first(
    run: Run, scope: Scope, branches: list[Scope], awaited: Scope | None = None
) -> Steps[Scope]:
    """Wait for the first branch to settle, and leave the others to unwind as losers.

    If the `awaited` branch does not win, the caller accounts for it.
    """
    winner: Scope | None = None
    left = len(branches)
    asked = False

    def ended(branch: Scope) -> None:
        nonlocal winner
        stopped = isinstance(branch.error, Cancelled) and branch.doom is None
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
            bury(run, branch)
        if winner is None and not left:
            run.resume(scope, error=Cancelled())

    def stop() -> None:
        nonlocal asked
        asked = True
        for branch in branches:
            run.cancel(branch, scope.cancelled)

    for branch in branches:
        branch.on_end, branch.on_done = ended, done
    yield run.park(scope, stop)
    assert winner is not None
    scope.adopt(winner)
    return winner


def all_of(run: Run, scope: Scope, command: All[Any]) -> Steps[tuple[Any, ...]]:
    if not command.commands:
        return ()
    gathering = _Gathering(run, scope, command)
    yield run.park(scope, gathering.stop)
    held, error = gathering.held, gathering.error
    if error is None:
        scope.adopt(held)
        return tuple(gathering.results)
    if held.undos:
        yield from await_strays(run, scope, gathering.strays)
    raise (yield from unwind(run, scope, run.ledger.take(held), error))


class _Gathering:
    """The branches of one `All`, and the work that they have done so far."""

    def __init__(self, run: Run, scope: Scope, command: All[Any]) -> None:
        self._run, self._scope, self._commands = run, scope, command.commands
        self._batcher = Batcher(run, command.batch) if command.batch else scope.batcher
        self._running: dict[Scope, int] = {}
        self._started = 0
        self._stopped = False
        self._first: Scope | None = None
        self.results: list[Any] = [None] * len(command.commands)
        self.held = Scope(None, "")
        self.strays: list[Scope] = []
        self.error: BaseException | None = None
        for _ in range(min(command.limit or len(self.results), len(self.results))):
            self._start_next()

    def stop(self) -> None:
        """Pass on a cancel. If every branch succeeds anyway, so does the whole."""
        if self.error is None and (self._started < len(self.results) or self.held.unseen):
            self.error = Cancelled()
        self._halt(self._scope.cancelled)

    def _halt(self, level: int) -> None:
        if self.error is not None or self._first is not None:
            put_back(self._run, self.held)
        if not self._stopped:
            self._stopped = True
            for branch in self._running:
                self._run.cancel(branch, level)

    def _start_next(self) -> None:
        index, self._started = self._started, self._started + 1
        branch = self._run.fork(self._scope, f"all[{index}]", self._commands[index])
        branch.holds_undos, branch.batcher = True, self._batcher
        branch.on_end, branch.on_done = self._ended, self._done
        self._running[branch] = index

    def _ended(self, branch: Scope) -> None:
        if self.error is None and self._first is None and (branch.error or branch.doom):
            self._first = branch
            self._halt(HARD)

    def _done(self, branch: Scope) -> None:
        self.results[self._running.pop(branch)] = branch.value
        if branch.undos or branch.unseen or branch.children:
            self.held.adopt(branch)
            self.strays += branch.children
        if branch.error is not None:
            errors = (
                (branch.error, self.error) if branch is self._first else (self.error, branch.error)
            )
            self.error = merge(*errors)
        if self.error is not None or self._first is not None:
            self._halt(HARD)
        elif self._started < len(self.results):
            self._start_next()
        if not self._running:
            self._scope.take_messages(self.held)
            self._run.resume(self._scope)
