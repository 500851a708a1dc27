"""Requests to other runs: `Send`, `Ask`, `Read`, `Status`, `Cancel`, `Terminate` and `Nexus`."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .... import dsl
from ....codecs.crossings import encode
from ....codecs.failures import FailureData
from ....dsl import (
    Cancelled,
    NexusFailed,
    RunCancelled,
    RunStatus,
    Unanswered,
    UndoFailed,
    UsageError,
)
from ....dsl.signatures import Signature
from ...protocol import options, requests
from ...protocol.effects import (
    AskUpdate,
    CallNexus,
    CancelRun,
    GetStatus,
    ReadValue,
    ReserveRoom,
    RunEffect,
    SendMessage,
    TerminateRun,
)
from ...protocol.events import Message, Outcome
from ...protocol.limits import can_be_large, no_room_for_signal
from ...protocol.outcomes import decode_or_raise, failed_with
from ...protocol.requests import RunRequest
from ..scope import Routine, Scope
from ..steps import set_verdict

if TYPE_CHECKING:
    from ..run import Run


def perform_request[T](
    run: Run, scope: Scope, request: RunRequest[T], grace: float | None = None
) -> Routine[T]:
    """Carry out a request, with each of its effects as an operation of this scope."""

    def perform(effect: RunEffect) -> Routine[Outcome]:
        outcome: Outcome = yield run.operations.perform(scope, effect, grace)
        return outcome

    return requests.delegate(request, perform)


def with_key(run: Run, effect: Any) -> Any:
    """Give a message a key, so it applies once though the activity that carries it is retried."""
    if effect.key is not None:
        return effect
    effect = replace(effect, key=new_key(run))
    return replace(effect, generated_key=True) if isinstance(effect, AskUpdate) else effect


def new_key(run: Run) -> str:
    run.children.keys_made += 1
    return f"{run.driver.info().run_id}.{run.children.keys_made}"


def encode_send(run: Run, command: dsl.Send) -> tuple[SendMessage, int]:
    effect = requests.signal_effect(run.codec, command)
    return effect, effect.size()


def send(run: Run, scope: Scope, command: dsl.Send) -> Routine[None]:
    effect = scope.encoded_for(command)
    if effect.id == run.driver.info().id:  # Temporal refuses a run's signal to itself.
        message = Message(effect.name, effect.args, effect.key, bound=effect.bound)
        return run.mailbox.accept(message, own=True)
    if not run.children.sends_large:
        run.children.sends_large = run.admission.is_large_signal(effect.size())
    # Once is enough to record: from then on the run asks before each signal.
    if run.children.sends_large:
        room = yield run.operations.perform(scope, ReserveRoom(effect.id, effect.size()))
        if not decode_or_raise(run.codec, room, bool, "room for a signal"):
            raise no_room_for_signal(effect)
    yield from perform_request(run, scope, requests.send_signal(run.codec, effect))


def encode_ask(run: Run, command: dsl.Ask[Any]) -> tuple[AskUpdate, int]:
    effect = requests.update_effect(run.codec, command)
    return effect, effect.size()


def ask(run: Run, scope: Scope, command: dsl.Ask[Any]) -> Routine[Any]:
    effect = with_key(run, scope.encoded_for(command))
    outcome = yield from perform_request(run, scope, requests.deliver_update(effect), command.grace)
    try:
        return requests.decode_reply(run.codec, effect, outcome, command.update.reply)
    except Unanswered as unanswered:
        if not unanswered.received and failed_with(outcome, Unanswered):
            set_verdict(scope, "none")
        raise


def encode_read(run: Run, command: dsl.Read[Any]) -> tuple[ReadValue, int]:
    effect = requests.query_effect(run.codec, command)
    return effect, effect.size()


def read(run: Run, scope: Scope, command: dsl.Read[Any]) -> Routine[Any]:
    reading = requests.send_query(run.codec, scope.encoded_for(command), command)
    return (yield from perform_request(run, scope, reading))


def status(run: Run, scope: Scope, command: dsl.Status) -> Routine[RunStatus]:
    request = requests.describe_run(run.codec, GetStatus(command.run))
    return (yield from perform_request(run, scope, request)).status()


def cancel(run: Run, scope: Scope, id: str) -> Routine[None]:
    if id == run.driver.info().id:  # Temporal would ignore it.
        raise UsageError("a run cannot cancel itself; raise a Failure to undo its work")
    yield from perform_request(run, scope, requests.stop_run(run.codec, CancelRun(id)))


def terminate(run: Run, scope: Scope, command: dsl.Terminate) -> Routine[None]:
    yield from perform_request(run, scope, requests.stop_run(run.codec, TerminateRun(command.run)))


def encode_nexus(run: Run, command: dsl.Nexus[Any]) -> tuple[CallNexus, int]:
    operation = command.operation
    data = encode(run.codec, command.input, operation.input, f"input of {operation.name}")
    settings = options.settings(command.options)
    effect = CallNexus(
        command.endpoint,
        operation.service,
        operation.name,
        (data,),
        settings,
        can_be_large(operation.output),
        tuple(command.options.get("headers", {}).items()),
    )
    if run.observer:
        name = f"{operation.service}/{operation.name}"
        signature = Signature(name, (("input", operation.input),), 1, None, operation.output)
        run.observer.callee_used("operation", operation, signature)
    return effect, len(data)


def nexus(run: Run, scope: Scope, command: dsl.Nexus[Any]) -> Routine[Any]:
    effect, operation = scope.encoded_for(command), command.operation
    try:
        outcome = yield run.operations.perform(scope, effect, effect.settings.grace)
    except Cancelled:
        if effect.settings.grace is None:  # The wait lasted until the callee had unwound.
            set_verdict(scope, "none")
        raise
    if not failed_with(outcome, NexusFailed, UndoFailed):
        set_verdict(scope, "unwound")
    if isinstance(outcome, FailureData) and outcome.is_a(Cancelled):
        raise RunCancelled(f"{operation.service}/{operation.name}")
    return decode_or_raise(run.codec, outcome, operation.output, f"result of {operation.name}")
