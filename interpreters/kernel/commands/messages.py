"""`Signal`, `Poll`, `Receive`, `Reply`, `Publish` and `Expose`."""

from typing import TYPE_CHECKING, Any

from .... import dsl
from ....codecs.crossings import encode
from ....codecs.failures import FailureData, decode_failure
from ....dsl import Dynamic, Failure, Request, Update, UsageError
from ...protocol.effects import Answer
from ...protocol.events import Outcome
from ...protocol.outcomes import encode_program_failure
from ..buffered import Declaration
from ..mailbox import finish_signals
from ..scope import Routine, Scope

if TYPE_CHECKING:
    from ..run import Run


def signal(run: Run, scope: Scope, command: dsl.Signal[Any]) -> Routine[Any]:
    require_listed(run, command.channel)
    return (yield from run.mailbox.wait(scope, command.channel))


def poll(run: Run, scope: Scope, command: dsl.Poll[Any]) -> list[Any]:
    require_listed(run, command.channel)
    finish_signals(scope, command.channel)
    values = []
    while buffered := run.mailbox.peek(command.channel):
        values.append(run.mailbox.take(scope, buffered))
    return values


def require_listed(run: Run, declared: Declaration) -> None:
    name, definition = declared.name, run.definition
    if isinstance(declared, Update):
        if name not in definition.updates:
            raise UsageError(f"update {name} would never arrive; add it to @workflow(updates=)")
    elif (definition.signals or declared.type is Dynamic) and name not in definition.signals:
        raise UsageError(f"channel {name} is not listed; add it to @workflow(signals=)")


def receive(run: Run, scope: Scope, command: dsl.Receive[Any, Any]) -> Routine[Any]:
    require_listed(run, command.update)
    return (yield from run.mailbox.wait(scope, command.update))


def encode_reply(run: Run, command: dsl.Reply) -> tuple[Outcome, int]:
    update = command.request.update
    if isinstance(command.value, Failure):
        return encode_program_failure(run.codec, command.value), 0
    return encode(run.codec, command.value, update.reply, f"reply to {update.name}"), 0


def reply(run: Run, scope: Scope, command: dsl.Reply) -> Routine[None]:
    outcome = scope.encoded_for(command)
    run.mailbox.replied += isinstance(outcome, bytes) and scope is not run.root
    yield from send_reply(run, scope, command.request, outcome)


def send_reply(
    run: Run, scope: Scope, request: Request[Any, Any], outcome: Outcome
) -> Routine[None]:
    buffered = run.mailbox.requests.pop(request, None)
    if buffered is None:
        raise UsageError(f"this request of {request.update.name} has been answered already")
    refusal = yield run.operations.perform(scope, Answer(buffered.callers[0], outcome))
    if isinstance(refusal, FailureData):
        run.mailbox.requests[request] = buffered
        raise decode_failure(run.codec, refusal)
    run.mailbox.answer(buffered, outcome, skip=1)


def encode_publish(run: Run, command: dsl.Publish) -> tuple[bytes, int]:
    state = command.state
    return encode(run.codec, command.value, state.type, f"state {state.name}"), 0


def publish(run: Run, scope: Scope, command: dsl.Publish) -> None:
    run.queries.states[command.state.name] = scope.encoded_for(command)


def expose(run: Run, scope: Scope, command: dsl.Expose) -> None:
    subject = command.subject
    if isinstance(subject, Update):
        require_listed(run, subject)
        run.queries.update_checks[subject.name] = command.fn
    else:
        run.queries.handlers[subject.name] = subject, command.fn
