"""The run's own scope: its start, its close, and `ContinueAsNew`."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from ....codecs.crossings import decode_arguments, encode, encode_arguments
from ....codecs.faults import to_fault
from ....dsl import (
    Activity,
    Cancelled,
    CodecError,
    ContinueAsNew,
    Failure,
    LimitExceeded,
    Locked,
    Unanswered,
    UsageError,
)
from ...determinism import guarded
from ..carried import Carried, Key, Owed, Unread
from ..effects import Barrier, Close, Continue, RunActivity
from ..events import Message, Outcome
from ..frames import Place
from ..mailbox import Letter
from ..scope import Bug, Scope, Sealed, Steps, address
from ..slips import returned
from ..spelling import show, spell_call
from ..unwinding import await_children
from .activities import Invocation

if TYPE_CHECKING:
    from ..run import Run

# How many senders' keys go on to the next run, and how many bytes of them and of their replies.
_KEYS = 1_000
_KEY_BYTES = _REPLY_BYTES = 200_000
# After this many restarts in a row that did nothing, the program is taken to be spinning.
_IDLE_RESTARTS = 100


class Continuing(BaseException):
    """Ends the program's generator, running its `finally` blocks, on the way to the next run."""

    def __init__(
        self, command: ContinueAsNew, payloads: tuple[bytes, ...], served: int, place: Place | None
    ) -> None:
        self.command, self.payloads, self.served, self.place = command, payloads, served, place


def seal_continue(run: Run, command: ContinueAsNew) -> tuple[tuple[bytes, ...], int]:
    if command.late:
        return (), 0
    return encode_arguments(run.codec, run.definition.signature, command.args), 0


def continue_as_new(run: Run, scope: Scope, command: ContinueAsNew) -> Steps[NoReturn]:
    if scope is not run.root:
        raise UsageError("ContinueAsNew works only in the run's own scope, not in a Call or branch")
    payloads = scope.sealed(command)
    run.operations.require_fit(sum(map(len, payloads)), "the arguments of ContinueAsNew")
    _undos_to_carry(scope, command.undos)
    yield from ()
    raise Continuing(command, payloads, run.mailbox.served, run.place(scope))


def main(run: Run, scope: Scope, args: Sequence[bytes], carried: bytes | None) -> Steps[Any]:
    """The body of the run's own scope. What it answers is the effect that closes the run."""
    scope.on_done = functools.partial(_close, run)
    if carried is not None:
        _inherit(run, scope, msgspec.msgpack.decode(carried, type=Carried))
    return _programs(run, scope, args, carried is not None)


def _programs(run: Run, scope: Scope, args: Sequence[bytes], continued: bool) -> Steps[Any]:
    definition = run.definition
    name, returns = definition.name, definition.signature.returns
    idle, progress = 0, None
    while True:
        values = _input(run, args, continued)
        if run.recorder:
            run.note(scope, spell_call(name, values))
        try:
            program = guarded(definition.fn, *values)
            del values  # The program alone decides how long its arguments stay in memory.
            value = returned((yield program))
            break
        except Continuing as continuing:
            effect = yield from _hand_over(run, scope, continuing)
        if not run.operations.exceeds(effect.size()):
            return effect, None
        args, continued = effect.args, True
        earlier, progress = progress, _restart(run, scope)
        idle = idle + 1 if progress == earlier else 0
        if idle == _IDLE_RESTARTS:
            problem = "unread messages, state and undos are too large for ContinueAsNew to carry"
            raise Bug(LimitExceeded(f"{problem}, and the program does nothing that shrinks them"))
    if run.mailbox.requests and scope.children:
        # Handlers that are still at work may yet change what is being returned.
        scope.closing = True
        yield from await_children(run, scope)
    try:
        data = encode(run.codec, value, returns, f"result of {name}")
    except CodecError as error:
        raise Bug(error) from None
    run.operations.require_fit(len(data), f"the result of {name}")
    return Close(data), value


def _input(run: Run, args: Sequence[bytes], continued: bool) -> Sequence[Any]:
    try:
        return decode_arguments(run.codec, run.definition.signature, args)
    except CodecError as error:
        # Input that this workflow once accepted, or gave itself, calls for a fixed deploy.
        if run.decide("input", lambda: None if continued else "refused", "refused"):
            raise
        raise Bug(error) from None


def _hand_over(run: Run, scope: Scope, continuing: Continuing) -> Steps[Continue]:
    """Wind the program down, and gather what the next run needs."""
    scope.closing = True
    if scope.children:
        yield from await_children(run, scope)
    if run.early:
        # A cancel may have come in the same task as the message that led here.
        run.operations.start(Barrier(), None, lambda _: run.resume(scope))
        yield run.park(scope)
    if scope.pending or scope.doom:
        raise Cancelled
    keepers, scope.keepers = scope.keepers, []
    for task in keepers:
        run.mailbox.put_back(task)
    payloads = _final_arguments(run, continuing)
    undos = _undos_to_carry(scope, continuing.command.undos)
    if continuing.command.undos == "commit":
        run.ledger.take(scope)
    mailbox = run.mailbox
    mailbox.abandon_requests()
    messages = [Unread(message.name, message.args) for message in mailbox.unread()]
    carried = Carried(messages, mailbox.states, _recent_keys(run), undos)
    return Continue(payloads, msgspec.msgpack.encode(carried))


def _final_arguments(run: Run, continuing: Continuing) -> tuple[bytes, ...]:
    """The next run's arguments, which must not be older than any reply that a caller has had."""
    late, where = continuing.command.late, f"{continuing.place}: ContinueAsNew"
    if late is None:
        if continuing.payloads and run.mailbox.served != continuing.served:
            raise UsageError(
                f"{where} took its arguments before Serve had finished a request, whose work the "
                "next run might lose; write ContinueAsNew(lambda: (state,)) to take them afterwards"
            )
        return continuing.payloads
    args = guarded(late)
    if type(args) is not tuple:
        raise UsageError(f"{where} needs a tuple of arguments from its function: lambda: (state,)")
    try:
        payloads = encode_arguments(run.codec, run.definition.signature, args)
        run.operations.require_fit(sum(map(len, payloads)), "the arguments of ContinueAsNew")
    except Failure as error:  # The program has ended, so it cannot catch this.
        raise Bug(error) from None
    return payloads


def _restart(run: Run, scope: Scope) -> object:
    """Ready this run for the program's next start. The answer changes if it waits or reads."""
    mailbox = run.mailbox
    scope.closing = False
    mailbox.queries.clear()
    mailbox.checks.clear()
    mailbox.overflow = mailbox.backlog()
    return mailbox.overflow, mailbox.arrived, run.operations.issued


def _undos_to_carry(scope: Scope, choice: str | None) -> list[Owed]:
    if scope.undos and choice is None:
        raise UsageError(
            'ContinueAsNew with undos pending: say undos="carry" to hand them to the next run, '
            'or undos="commit" to keep the work'
        )
    carried = []
    for undo in sorted(scope.undos, key=lambda each: each.number) if choice == "carry" else ():
        command = undo.command
        while isinstance(command, Locked):  # No branch of the next run shares this run's lock.
            command = command.command
        if not isinstance(command, Activity):
            raise UsageError(f"only Activity undos can be carried, not {type(command).__name__}")
        invocation: Invocation = undo.seals[address(command)].value
        carried.append(Owed(invocation.effect.name, invocation.effect.args, invocation.as_undo))
    return carried


def _recent_keys(run: Run) -> list[tuple[Key, Outcome | None]]:
    kept: list[tuple[Key, Outcome | None]] = []
    keys = replies = 0
    for key, reply in reversed(run.mailbox.keys.items()):
        if isinstance(reply, Letter):
            continue  # Never received, so the next run must take it.
        keys += len(msgspec.msgpack.encode(key))
        if len(kept) == _KEYS or keys > _KEY_BYTES:
            break
        size = len(msgspec.msgpack.encode(reply))
        if reply is not None and replies + size > _REPLY_BYTES:
            kept.append((key, to_fault(run.codec, Unanswered(key.name, True))))
        else:
            kept.append((key, reply))
            replies += size
    return kept[::-1]


def _inherit(run: Run, scope: Scope, carried: Carried) -> None:
    run.mailbox.states = carried.states
    run.mailbox.keys = dict(carried.keys)
    for message in carried.messages:
        run.mailbox.accept(Message(message.name, message.args))
    for name, args, settings in map(msgspec.structs.astuple, carried.undos):
        command = Activity.named(name, returns=None)
        text = (
            spell_call("Activity", [name, *map(msgspec.json.decode, args)]) if run.recorder else ""
        )
        effect = RunActivity(name, args, settings)
        sealed = Sealed(Invocation(effect, settings, None), effect.size(), text)
        run.ledger.register(scope, command, {address(command): sealed})


def _close(run: Run, scope: Scope) -> None:
    error = scope.error
    effect, value = (Close(to_fault(run.codec, error)), None) if error else scope.value
    continuing = isinstance(effect, Continue)
    if run.mailbox.arrived:
        _close_mailbox(run, scope, continuing)
    if run.recorder and not continuing:
        run.note(scope, f"raise {show(error)}" if error else f"return {show(value)}")
    run.notify(effect)
    run.close()


def _close_mailbox(run: Run, scope: Scope, continuing: bool) -> None:
    run.mailbox.abandon_requests()
    run.mailbox.turn_away(continuing)
    if not continuing:
        for name, count in collections.Counter(each.name for each in run.mailbox.unread()).items():
            run.warn(scope, f"{count} unread message{'s' * (count > 1)} on {name}")
