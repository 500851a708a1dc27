"""`Signal`, `Poll`, `Receive`, `Reply`, `Serve`, `Publish` and `Expose`."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from .... import dsl
from ....codecs.crossings import encode
from ....codecs.failures import FailureData, decode_failure, encode_failure
from ....dsl import Cancelled, CodecError, Command, Failure, Request, Unanswered, Update, UsageError
from ....dsl.misuse import check_returned
from ...determinism import guarded
from ...introspection.formatting import format_value
from ...protocol.effects import Answer
from ...protocol.events import Outcome
from ...protocol.outcomes import Bug
from ..scope import Routine, Scope
from ..waiters import Waiters
from .branches import await_child

if TYPE_CHECKING:
    from ..run import Run


def signal(run: Run, scope: Scope, command: dsl.Signal[Any]) -> Routine[Any]:
    return (yield from run.mailbox.wait(scope, command.channel))


def poll(run: Run, scope: Scope, command: dsl.Poll[Any]) -> list[Any]:
    values = []
    while buffered := run.mailbox.peek(command.channel):
        values.append(run.mailbox.take(scope, buffered))
    return values


def _require_listed(run: Run, update: Update[Any, Any]) -> None:
    if update.name not in run.definition.updates:
        raise UsageError(f"update {update.name} would never arrive; add it to @workflow(updates=)")


def receive(run: Run, scope: Scope, command: dsl.Receive[Any, Any]) -> Routine[Any]:
    _require_listed(run, command.update)
    return (yield from run.mailbox.wait(scope, command.update))


def encode_reply(run: Run, command: dsl.Reply) -> tuple[Outcome, int]:
    update = command.request.update
    if isinstance(command.value, Failure):
        return encode_failure(run.codec, command.value), 0
    return encode(run.codec, command.value, update.reply, f"reply to {update.name}"), 0


def reply(run: Run, scope: Scope, command: dsl.Reply) -> Routine[None]:
    yield from _answer(run, scope, command.request, scope.encoded_for(command))


def _answer(run: Run, scope: Scope, request: Request[Any, Any], outcome: Outcome) -> Routine[None]:
    buffered = run.mailbox.requests.pop(request, None)
    if buffered is None:
        raise UsageError(f"this request of {request.update.name} has been answered already")
    refusal = yield run.operations.perform(scope, Answer(buffered.callers[0], outcome))
    if isinstance(refusal, FailureData):
        run.mailbox.requests[request] = buffered
        raise decode_failure(run.codec, refusal)
    run.mailbox.answer(buffered, outcome, skip=1)


def serve(run: Run, scope: Scope, command: dsl.Serve) -> Routine[None]:
    _require_listed(run, command.update)
    active, count, vacancy = 0, 0, Waiters(run)

    def done(_: Scope) -> None:
        nonlocal active
        active -= 1
        vacancy.wake_one()

    while True:
        while command.limit is not None and active >= command.limit:
            yield vacancy.wait(scope)
        request = yield from run.mailbox.wait(scope, command.update)
        active, count = active + 1, count + 1
        branch = run.fork(scope, "handler", f"{command.update.name}[{count}]")
        branch.frames.append(_handle_request(run, branch, command, request))
        branch.on_done = done
        branch.unconsumed_messages, scope.unconsumed_messages = scope.unconsumed_messages, []


def _handle_request(
    run: Run, scope: Scope, command: dsl.Serve, request: Request[Any, Any]
) -> Routine[None]:
    """Run the handler in a scope inside this one, so that its undos come before the answer."""
    name = command.update.name

    def handle() -> Routine[tuple[Any, bytes]]:
        run.mailbox.consume(scope)
        run.note(scope, f"request {format_value(request.value)}")
        run.tasks.state_changed = True
        value = guarded(command.handler, request.value)
        if inspect.isgenerator(value) or isinstance(value, Command):
            value = yield iter(value)
        if isinstance(value, Failure):
            raise value
        try:
            outcome = encode(
                run.codec, check_returned(value), command.update.reply, f"reply to {name}"
            )
        except CodecError as error:
            raise Bug(error) from None
        run.admission.require_fit(len(outcome), f"the reply to {name}")
        run.mailbox.served += 1
        return value, outcome

    handler = run.fork(scope, "call", "", handle())
    yield from await_child(run, scope, handler)
    if scope.unconsumed_messages:
        raise Cancelled  # The handler never began, so the request goes back.
    run.undos.take(handler)
    error = Unanswered(name, True) if isinstance(handler.error, Cancelled) else handler.error
    value, outcome = (error, encode_failure(run.codec, error)) if error else handler.value
    run.note(scope, f"reply {format_value(value)}")
    yield from _answer(run, scope, request, outcome)


def encode_publish(run: Run, command: dsl.Publish) -> tuple[bytes, int]:
    state = command.state
    return encode(run.codec, command.value, state.type, f"state {state.name}"), 0


def publish(run: Run, scope: Scope, command: dsl.Publish) -> None:
    run.queries.states[command.state.name] = scope.encoded_for(command)


def expose(run: Run, scope: Scope, command: dsl.Expose) -> None:
    subject = command.subject
    if isinstance(subject, Update):
        _require_listed(run, subject)
        run.queries.update_checks[subject.name] = command.fn
    else:
        run.queries.handlers[subject.name] = subject, command.fn
