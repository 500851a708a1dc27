"""`ContinueAsNew`, and what one run hands to the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import msgspec
from msgspec.structs import replace

from ....codecs.crossings import encode_arguments
from ....dsl import Activity, Cancelled, ContinueAsNew, Failure, Locked, UsageError
from ....dsl.annotations import without_alias
from ....dsl.variables import BINDINGS
from ....dsl.workflows import WorkflowDefinition, workflow_definition
from ...determinism import guarded
from ...introspection.formatting import format_call
from ...protocol import options
from ...protocol.bindings import encode_bound
from ...protocol.carryover import CarriedSignal, CarriedUndo, Carryover, MessageKey, recent_keys
from ...protocol.effects import Barrier, Continue, RunActivity
from ...protocol.events import Message
from ...protocol.messages import call_of
from ...protocol.outcomes import Bug
from ..buffered import BufferedMessage
from ..encoding import Encoded, identity
from ..scope import Routine, Scope
from ..streams import encode_carryover
from ..unwinding import Undo, await_children
from .activities import EncodedActivity, with_bound

if TYPE_CHECKING:
    from ..run import Run


#: The name of the next run's workflow if it is another, and that run's arguments.
type _NextInput = tuple[str | None, tuple[bytes, ...]]


class Continuing(BaseException):
    """Ends the program's generator, running its `finally` blocks, on the way to the next run."""

    def __init__(self, run: Run, scope: Scope, command: ContinueAsNew) -> None:
        self.command, self.place = command, scope.place()
        self.served, self.replied = run.mailbox.served, run.mailbox.replied
        self.name, self.payloads = scope.encoded_for(command)
        # As they are at the yield, before the program has left its `with` blocks.
        self.context, self.bound = scope.context.copy(), encode_bound(run.codec)


def encode_args(run: Run, command: ContinueAsNew) -> tuple[_NextInput, int]:
    _next_workflow(run, command)
    return (None, ()) if command.late else _encode_input(run, command, command.args), 0


def _next_workflow(run: Run, command: ContinueAsNew) -> WorkflowDefinition:
    if command.workflow is None:
        return run.definition
    own, other = run.definition, workflow_definition(command.workflow)
    if without_alias(other.signature.returns) != without_alias(own.signature.returns):
        raise UsageError(
            f"{own.name} cannot continue as {other.name}: its callers expect a result of type "
            f"{own.signature.returns!r}, not {other.signature.returns!r}"
        )
    return other


def _encode_input(run: Run, command: ContinueAsNew, args: Sequence[object]) -> _NextInput:
    definition = _next_workflow(run, command)
    signature, values = call_of(definition, args)
    payloads = encode_arguments(run.codec, signature, values)
    if definition is run.definition and not definition.dynamic:
        return None, payloads
    if run.observer:
        run.observer.callee_used("workflow", definition.fn, signature)
    return None if signature.name == run.driver.info().workflow else signature.name, payloads


def request(run: Run, scope: Scope, command: ContinueAsNew) -> Routine[NoReturn]:
    if scope is not run.root:
        raise UsageError("ContinueAsNew works only in the run's own scope, not in a Call or branch")
    _, payloads = scope.encoded_for(command)
    run.admission.require_fit(sum(map(len, payloads)), "the arguments of ContinueAsNew")
    if payloads and run.mailbox.waiting_handlers and run.new_rule("stale"):
        raise UsageError(
            f"{scope.place()}: ContinueAsNew takes its arguments now, but a Serve whose handler "
            "waits is running, and the next run might lose its work; "
            "write ContinueAsNew(lambda: (state,)) to take them afterwards"
        )
    _undos_to_carry(run, scope, command.undos)
    yield from ()
    raise Continuing(run, scope, command)


def prepare_next_run(run: Run, scope: Scope, continuing: Continuing) -> Routine[Continue]:
    """Wind the program down, and gather what the next run needs."""
    scope.state = "draining"
    if scope.children:
        yield from await_children(run, scope)
    run.admission.when_task_has_room(lambda: run.resume(scope))
    yield run.park(scope)
    if run.message_turn:
        # A cancel may have come in the same task as the message that led here.
        run.operations.start(Barrier(), None, lambda _: run.resume(scope))
        yield run.park(scope)
    if scope.cancel_pending or scope.forced_error:
        raise Cancelled
    while scope.joins and scope.joins.finished_tasks:
        run.mailbox.put_back(scope.joins.finished_tasks.pop(0))
    name, payloads = _final_arguments(run, continuing)
    command, declared = continuing.command, _next_workflow(run, continuing.command).task_queue
    changes = options.settings(command.options)
    if name and declared and not changes.task_queue:
        changes = replace(changes, task_queue=declared)
    undos = _undos_to_carry(run, scope, command.undos)
    if changes.task_queue:
        undos = [_on_queue(each, run.driver.info().task_queue) for each in undos]
    if continuing.command.undos == "commit":
        run.undos.take(scope)
    mailbox = run.mailbox
    mailbox.abandon_requests()
    messages = list(map(CarriedSignal.of, mailbox.unread()))
    # An update that was never received has no outcome, and the next run must accept its key.
    keys = [
        (key, seen) for key, seen in mailbox.keys.items() if not isinstance(seen, BufferedMessage)
    ]
    carryover = Carryover(
        messages,
        run.queries.states,
        recent_keys(run.codec, keys),
        undos,
        run.lifetime.next_policy(changes),
        first_args=run.lifetime.first_args(),
        note=run.status.for_next_run(),
        bound=continuing.bound,
        zone=run.lifetime.carryover.zone,
        inline=_next_workflow(run, command).inline,
    )
    carried, upgrade = (
        encode_carryover(run, carryover, payloads),
        command.options.get("upgrade", False),
    )
    return Continue(payloads, carried, continuing.context, name, changes, upgrade)


def _on_queue(undo: CarriedUndo, task_queue: str) -> CarriedUndo:
    """An undo that stays with the workers that have it, although its run moves to others."""
    queue = undo.settings.task_queue or task_queue
    return replace(undo, settings=replace(undo.settings, task_queue=queue, local=False))


def _final_arguments(run: Run, continuing: Continuing) -> _NextInput:
    """The next run's arguments, which must not be older than any reply that a caller has had."""
    late, where = continuing.command.late, f"{continuing.place}: ContinueAsNew"
    if late is None:
        served = run.mailbox.served != continuing.served
        replied = run.mailbox.replied != continuing.replied
        if continuing.payloads and (served or (replied and run.new_rule("stale"))):
            who = "Serve had finished" if served else "a branch had replied to"
            raise UsageError(
                f"{where} took its arguments before {who} a request, whose work the "
                "next run might lose; write ContinueAsNew(lambda: (state,)) to take them afterwards"
            )
        return continuing.name, continuing.payloads
    args = continuing.context.run(guarded, late)
    if type(args) is not tuple:
        raise UsageError(f"{where} needs a tuple of arguments from its function: lambda: (state,)")
    try:
        name, payloads = _encode_input(run, continuing.command, args)
        run.admission.require_fit(sum(map(len, payloads)), "the arguments of ContinueAsNew")
    except Failure as error:  # The program has ended, so it cannot catch this.
        raise Bug(error) from None
    return name, payloads


def restart_in_place(run: Run, scope: Scope, effect: Continue) -> Routine[object]:
    """Ready this run for the program's next start. The answer changes if it reads messages."""
    mailbox = run.mailbox
    scope.state = "running"
    if effect.context is not None and BINDINGS in effect.context:
        BINDINGS.set(effect.context[BINDINGS])
    run.queries.handlers.clear()
    run.queries.update_checks.clear()
    yield from run.lifetime.restart(scope, effect.settings)
    mailbox.overflow = mailbox.backlog()
    return mailbox.overflow, mailbox.arrived


def _undos_to_carry(run: Run, scope: Scope, choice: str | None) -> list[CarriedUndo]:
    if scope.undos and choice is None:
        raise UsageError(
            'ContinueAsNew with undos pending: say undos="carry" to hand them to the next run, '
            'or undos="commit" to keep the work'
        )
    undos = sorted(scope.undos, key=lambda each: each.number) if choice == "carry" else ()
    return [carried_undo(run, each) for each in undos]


def carried_undo(run: Run, undo: Undo, task_queue: str | None = None) -> CarriedUndo:
    """An undo as data, for a run on `task_queue` if that is another. Only an activity can be."""
    command = undo.command
    while isinstance(command, Locked):  # No branch of the next run shares this run's lock.
        command = command.command
    if not isinstance(command, Activity):
        raise UsageError(f"only Activity undos can be carried, not {type(command).__name__}")
    invocation: EncodedActivity = undo.encoded[identity(command)].value
    effect = invocation.effect
    if undo.context is not None:
        effect = undo.context.copy().run(with_bound, run, invocation, effect)
    carried = CarriedUndo(effect.name, effect.args, invocation.as_undo, effect.bound)
    return carried if task_queue is None else _on_queue(carried, task_queue)


def apply_carryover(run: Run, scope: Scope, carryover: Carryover) -> None:
    run.queries.states = dict(carryover.states)
    run.mailbox.keys = dict(carryover.keys)
    for message in carryover.messages:
        if message.key is not None:  # The key was carried too, and this is no repeat.
            run.mailbox.keys.pop(MessageKey(False, message.name, message.key), None)
        run.mailbox.accept(
            Message(message.name, message.args, message.key, None, message.foreign, message.bound)
        )
    run.mailbox.signals = 0  # Those came with the input, and the server does not count them.
    for name, args, settings, bound in map(msgspec.structs.astuple, carryover.undos):
        command = Activity.named(name, returns=None)
        text = (
            format_call("Activity", [name, *map(msgspec.json.decode, args)]) if run.observer else ""
        )
        effect = RunActivity(name, args, settings, bound)
        sealed = Encoded(EncodedActivity(effect, settings, None), effect.size(), text)
        run.undos.register(scope, command, {identity(command): sealed})
