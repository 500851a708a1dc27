"""The loop that steps a run's scopes: each a stack of generators, from its start to its end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...dsl import Cancelled, Command, Failure
from ..determinism import guarded
from . import frames
from .scope import PARKED, Scope
from .slips import not_a_command
from .spelling import show
from .table import TABLE
from .unwinding import wind_up

if TYPE_CHECKING:
    from .run import Run

#: What a scope is first resumed with.
BEGIN: Any = object()


def drain(run: Run) -> None:
    """Step scopes until none can go on."""
    ready = run.ready
    while not run.closed:
        if ready:
            scope, value, error = ready.popleft()
            _step(run, scope, value, error)
        elif run.idle:
            idle, run.idle = run.idle, []
            for scope in idle:
                run.resume(scope)
        elif not (
            (run.conditions.waiting and run.conditions.wake(run))
            or (run.mailbox.matched and run.mailbox.deliver())
        ):
            return


def _step(run: Run, scope: Scope, value: Any, error: BaseException | None) -> None:
    """Run one scope until it parks or ends."""
    stack = scope.frames
    if value is BEGIN:
        value = None
        if scope.pending:
            stack.clear()
            error = Cancelled()
        elif scope.command is not None:
            try:
                value = _dispatch(run, scope, scope.command, False)
            except BaseException as raised:
                error = run.fail(scope, raised)
    while stack:
        frame = stack[-1]
        user = frame is scope.program
        try:
            if not user:
                yielded = frame.send(value) if error is None else frame.throw(error)
            else:
                if scope.unseen:
                    run.mailbox.seen(scope)
                if error is None:
                    yielded = guarded(frame.send, value)
                else:
                    if isinstance(error, Cancelled):
                        scope.pending = False
                    yielded = guarded(frame.throw, error)
        except StopIteration as stop:
            stack.pop()
            value, error = stop.value, None
            continue
        except BaseException as raised:
            if user:
                frames.close(frame)  # The guard raises past a generator that swallowed it.
            stack.pop()
            value, error = None, run.fail(scope, raised)
            continue
        finally:
            if user:
                run.conditions.stale = True
        value = error = None
        if yielded is PARKED:
            return
        try:
            if user or isinstance(yielded, Command):
                value = _dispatch(run, scope, yielded, user)
            else:
                scope.program = yielded
                stack.append(yielded)
        except BaseException as raised:
            error = run.fail(scope, raised)
    if scope.ended or _end(run, scope, value, error):
        _finish(run, scope)


def _dispatch(run: Run, scope: Scope, command: Any, user: bool) -> Any:
    """Answer a command, or push the generator that will."""
    rule = TABLE.get(type(command))
    if rule is None:
        raise not_a_command(command)
    if user:
        try:
            scope.seals = run.seal(command)
        except Failure as error:
            run.note(scope, f"{type(command).__name__}(...) raised {show(error)}")
            raise
        for raising in frames.escaping(scope.program) if run.durable else ():
            # Suspend before the cleanup enters history, where a fix could not take it back.
            run.fail(scope, raising)
    recorder = run.recorder
    if recorder:
        recorder.command(run, scope, command)
    if rule.waits and scope.pending and not run.protected(scope):
        run.note(scope, "-> raised Cancelled()")
        raise Cancelled
    if not rule.steps:
        value = rule.carry_out(run, scope, command)
        if recorder and value is not None:
            recorder.outcome(run, scope, command, value)
        return value
    scope.waits_for = command
    steps = rule.carry_out(run, scope, command)
    scope.frames.append(recorder.follow(run, scope, command, steps) if recorder else steps)
    return None


def _end(run: Run, scope: Scope, value: Any, error: BaseException | None) -> bool:
    """Note how a scope's body ended. Unless that leaves nothing to do, begin to wind it up."""
    if error is None:
        scope.value = value
    else:
        scope.error = error
    scope.ended = scope.closing = True
    if scope.on_end:
        scope.on_end(scope)
    kept = scope.error is None and scope.doom is None and not scope.discarded
    if kept and not scope.children and not scope.keepers:
        return True
    scope.frames.append(wind_up(run, scope))
    _step(run, scope, None, None)
    return False


def _finish(run: Run, scope: Scope) -> None:
    scope.done = True
    scope.program = None
    scope.seals = {}
    run.scopes.pop(scope, None)
    parent = scope.parent
    if parent:
        del parent.children[scope]
        for stray in scope.children:  # Bare losers, for which a later failure still waits.
            stray.parent = parent
            parent.children[stray] = None
    on_done, scope.on_done, scope.on_end = scope.on_done, None, None
    if on_done:
        on_done(scope)
    if parent and parent.on_child:
        parent.on_child(scope)
