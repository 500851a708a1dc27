"""The loop that steps a run's scopes: each a stack of generators, from its start to its end."""

from typing import TYPE_CHECKING, Any

from ...dsl import Cancelled, Command, Failure
from ...dsl.misuse import not_a_command
from ..determinism import guarded
from ..introspection import frames
from ..introspection.formatting import format_value
from .commands.continue_as_new import Continuing
from .encoding import text_of
from .observer import Observer
from .scope import PARKED, Routine, Scope
from .table import TABLE
from .unwinding import close_scope

if TYPE_CHECKING:
    from .run import Run

#: What a scope is first resumed with.
BEGIN = sentinel("BEGIN")


def drain(run: Run) -> None:
    """Step scopes until none can go on."""
    ready = run.ready
    while not run.closed:
        if ready:
            scope, value, error = ready.popleft()
            scope.context.run(_step, run, scope, value, error)
        elif run.idle:
            idle, run.idle = run.idle, []
            for scope in idle:
                run.resume(scope)
        elif not (
            (run.tasks.conditions and run.tasks.check_conditions())
            or (run.mailbox.matched and run.mailbox.deliver())
            or (run.mailbox.history_watch and run.mailbox.history_watch.wake_if_due())
        ):
            return


def _step(run: Run, scope: Scope, value: Any, error: BaseException | None) -> None:
    """Run one scope until it parks or ends."""
    stack = scope.frames
    if value is BEGIN:
        value = None
        if scope.cancel_pending:
            stack.clear()
            error = Cancelled()
        elif scope.command is not None:
            try:
                value = _dispatch(run, scope, scope.command, False)
            except BaseException as raised:
                error = run.classify(scope, raised)
    while stack:
        frame = stack[-1]
        user = frame is scope.program
        try:
            if not user:
                yielded = frame.send(value) if error is None else frame.throw(error)
            else:
                run.tasks.state_changed = True
                if scope.unconsumed_messages:
                    run.mailbox.consume(scope)
                if error is None:
                    yielded = guarded(frame.send, value)
                else:
                    if isinstance(error, Cancelled):
                        scope.cancel_pending = False
                    yielded = guarded(frame.throw, error)
        except StopIteration as stop:
            stack.pop()
            value, error = stop.value, None
            continue
        except BaseException as raised:
            if user:
                frames.close(frame)  # The guard raises past a generator that swallowed it.
            stack.pop()
            value, error = None, run.classify(scope, raised)
            continue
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
            error = run.classify(scope, raised)
    if scope.state == "closing" or _end_body(run, scope, value, error):
        _finish(run, scope)


def _dispatch(run: Run, scope: Scope, command: Any, user: bool) -> Any:
    """Answer a command, or push the generator that will."""
    spec = TABLE[type(command)]
    if spec is None:
        raise not_a_command(command)
    if user:
        try:
            scope.encoded = run.encode_args(command)
        except Failure as error:
            run.note(scope, f"{type(command).__name__}(...) raised {format_value(error)}")
            raise
        for raising in frames.uncaught_in_finally(scope.program) if run.durable else ():
            # Suspend before the cleanup enters history, where a fix could not take it back.
            run.classify(scope, raising)
    observer = run.observer
    text = text_of(command, scope.encoded) if observer and spec.shown else ""
    if inline := scope.inherited.inline:
        spec = inline.spec_for(command, spec)
    if scope.cancel_pending and spec.cancellable and not scope.protected():
        if observer:
            observer.command_cancelled(scope, command, text)
        raise Cancelled
    if observer:
        observer.command_started(scope, command, text)
    if spec.immediate:
        value = spec.run(run, scope, command)
        if observer and value is not None:
            observer.command_returned(scope, command, value)
        return value
    scope.waits_for = command
    routine = spec.run(run, scope, command)
    if (step := scope.inherited.step) and spec.changes_others:
        routine = step.follow(scope, routine)
    scope.frames.append(_observed(run, observer, scope, command, routine) if observer else routine)
    return None


def _observed(
    run: Run, observer: Observer, scope: Scope, command: Command[Any], routine: Routine[Any]
) -> Routine[Any]:
    try:
        value = yield from routine
    except run.expected as error:
        if not isinstance(error, Continuing):
            observer.command_raised(scope, command, error)
        raise
    observer.command_returned(scope, command, value)
    return value


def _end_body(run: Run, scope: Scope, value: Any, error: BaseException | None) -> bool:
    """Note how a scope's body ended, and say whether closing it takes nothing more."""
    if error is None:
        scope.value = value
    else:
        scope.error = error
    scope.state = "closing"
    if scope.on_end:
        scope.on_end(scope)
    kept = scope.error is None and scope.forced_error is None and not scope.discarded_while
    if kept and not scope.children and not scope.joins:
        return True
    scope.frames.append(close_scope(run, scope))
    _step(run, scope, None, None)
    return False


def _finish(run: Run, scope: Scope) -> None:
    scope.state, scope.program, scope.encoded = "done", None, {}
    run.scopes.pop(scope, None)
    parent = scope.parent
    if parent:
        del parent.children[scope]
        for loser in scope.children:  # They have no cleanup, but a later failure waits for them.
            loser.parent = parent
            parent.children[loser] = None
    on_done, scope.on_done, scope.on_end = scope.on_done, None, None
    if on_done:
        on_done(scope)
    if parent and parent.on_child_done:
        parent.on_child_done(scope)
    if run.observer:
        run.observer.branch_done(scope)
