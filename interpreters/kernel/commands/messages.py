"""`Signal`, `Poll`, `Receive`, `Reply`, `Serve`, `Publish` and `Expose`."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from ....codecs.crossings import encode
from ....codecs.faults import Fault, from_fault, to_fault
from ....dsl import (
    Cancelled,
    CodecError,
    Command,
    Expose,
    Failure,
    Poll,
    Publish,
    Receive,
    Reply,
    Request,
    Serve,
    Signal,
    Unanswered,
    Update,
    UsageError,
)
from ...determinism import guarded
from ..effects import Answer
from ..events import Outcome
from ..scope import Bug, Scope, Steps
from ..slips import returned
from ..spelling import show
from .branches import await_child
from .queues import Waiters

if TYPE_CHECKING:
    from ..run import Run


def signal(run: Run, scope: Scope, command: Signal[Any]) -> Steps[Any]:
    return (yield from run.mailbox.wait(scope, command.channel))


def poll(run: Run, scope: Scope, command: Poll[Any]) -> list[Any]:
    values = []
    while letter := run.mailbox.peek(command.channel):
        values.append(run.mailbox.take(scope, letter))
    return values


def _require_listed(run: Run, update: Update[Any, Any]) -> None:
    if update.name not in run.definition.updates:
        raise UsageError(f"update {update.name} would never arrive; add it to @workflow(updates=)")


def receive(run: Run, scope: Scope, command: Receive[Any, Any]) -> Steps[Any]:
    _require_listed(run, command.update)
    return (yield from run.mailbox.wait(scope, command.update))


def seal_reply(run: Run, command: Reply) -> tuple[Outcome, int]:
    update = command.request.update
    if isinstance(command.value, Failure):
        return to_fault(run.codec, command.value), 0
    return encode(run.codec, command.value, update.reply, f"reply to {update.name}"), 0


def reply(run: Run, scope: Scope, command: Reply) -> Steps[None]:
    yield from _answer(run, scope, command.request, scope.sealed(command))


def _answer(run: Run, scope: Scope, request: Request[Any, Any], outcome: Outcome) -> Steps[None]:
    letter = run.mailbox.requests.pop(request, None)
    if letter is None:
        raise UsageError(f"this request of {request.update.name} has been answered already")
    refusal = yield run.operations.perform(scope, Answer(letter.callers[0], outcome))
    if isinstance(refusal, Fault):
        run.mailbox.requests[request] = letter
        raise from_fault(run.codec, refusal)
    run.mailbox.settle(letter, outcome, told=1)


def serve(run: Run, scope: Scope, command: Serve) -> Steps[None]:
    _require_listed(run, command.update)
    active, count, vacancy = 0, 0, Waiters(run)

    def done(_: Scope) -> None:
        nonlocal active
        active -= 1
        vacancy.wake_one()

    while True:
        while command.limit is not None and active >= command.limit:
            yield from vacancy.wait(scope)
        request = yield from run.mailbox.wait(scope, command.update)
        active, count = active + 1, count + 1
        branch = run.fork(scope, f"{command.update.name}[{count}]")
        branch.frames.append(_attend(run, branch, command, request))
        branch.serving, branch.on_done = True, done
        branch.unseen, scope.unseen = scope.unseen, []


def _attend(run: Run, scope: Scope, command: Serve, request: Request[Any, Any]) -> Steps[None]:
    """Run the handler in a scope inside this one, so that its undos come before the answer."""
    name = command.update.name

    def handle() -> Steps[tuple[Any, bytes]]:
        run.mailbox.seen(scope)
        run.note(scope, f"request {show(request.value)}")
        run.conditions.stale = True
        value = guarded(command.handler, request.value)
        if inspect.isgenerator(value) or isinstance(value, Command):
            value = yield iter(value)
        if isinstance(value, Failure):
            raise value
        try:
            outcome = encode(run.codec, returned(value), command.update.reply, f"reply to {name}")
        except CodecError as error:
            raise Bug(error) from None
        run.operations.require_fit(len(outcome), f"the reply to {name}")
        run.mailbox.served += 1
        return value, outcome

    handler = run.fork(scope, "", handle())
    yield from await_child(run, scope, handler)
    if scope.unseen:
        raise Cancelled  # The handler never began, so the request goes back.
    run.ledger.take(handler)
    error = Unanswered(name, True) if isinstance(handler.error, Cancelled) else handler.error
    value, outcome = (error, to_fault(run.codec, error)) if error else handler.value
    run.note(scope, f"reply {show(value)}")
    yield from _answer(run, scope, request, outcome)


def seal_publish(run: Run, command: Publish) -> tuple[bytes, int]:
    state = command.state
    return encode(run.codec, command.value, state.type, f"state {state.name}"), 0


def publish(run: Run, scope: Scope, command: Publish) -> None:
    run.mailbox.states[command.state.name] = scope.sealed(command)


def expose(run: Run, scope: Scope, command: Expose) -> None:
    subject = command.subject
    if isinstance(subject, Update):
        _require_listed(run, subject)
        run.mailbox.checks[subject.name] = command.fn
    else:
        run.mailbox.queries[subject.name] = subject, command.fn
