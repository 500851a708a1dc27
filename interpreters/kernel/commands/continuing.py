"""The run's own scope: its start, its close, and `ContinueAsNew`."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from ....codecs.crossings import decode_arguments, encode, encode_arguments
from ....codecs.faults import Fault, to_fault
from ....dsl import Activity, Cancelled, CodecError, ContinueAsNew, Locked, Unanswered, UsageError
from ...determinism import guarded
from ..effects import Barrier, Close, Continue, Settings
from ..events import Message
from ..mailbox import Letter
from ..scope import Bug, Scope, Sealed, Steps
from ..spelling import show, spell_call
from ..unwinding import await_children
from .activities import UNREAD, Invocation
from .branches import returned

if TYPE_CHECKING:
    from ..run import Run

# How many senders' keys go on to the next run, and how many bytes of the replies that they got.
_KEYS = 1_000
_REPLY_BYTES = 200_000


class Continuing(BaseException):
    """Ends the program's generator, running its `finally` blocks, on the way to the next run."""

    def __init__(self, payloads: tuple[bytes, ...], undos: str | None) -> None:
        self.payloads, self.undos = payloads, undos


class Carried(msgspec.Struct, omit_defaults=True):
    """What one run hands to the next. It is stored, as MessagePack, so fields may only be added."""

    messages: list[tuple[str, tuple[bytes, ...]]] = []
    states: dict[str, bytes] = {}
    keys: list[tuple[str, bytes | Fault | None]] = []
    undos: list[tuple[str, tuple[bytes, ...], Settings]] = []


def seal_continue(run: Run, command: ContinueAsNew) -> tuple[tuple[bytes, ...], int]:
    return encode_arguments(run.codec, run.definition.signature, command.args), 0


def continue_as_new(run: Run, scope: Scope, command: ContinueAsNew) -> Steps[NoReturn]:
    if scope is not run.root:
        raise UsageError("ContinueAsNew works only in the run's own scope, not in a Call or branch")
    payloads = scope.sealed(command)
    run.operations.require_fit(sum(map(len, payloads)), "the arguments of ContinueAsNew")
    _undos_to_carry(scope, command.undos)
    yield from ()
    raise Continuing(payloads, command.undos)


def main(run: Run, scope: Scope, args: Sequence[bytes], carried: bytes | None) -> Steps[Any]:
    """The body of the run's own scope. What it answers is the effect that closes the run."""
    scope.on_done = functools.partial(_close, run)
    if carried is not None:
        _inherit(run, scope, msgspec.msgpack.decode(carried, type=Carried))
    return _programs(run, scope, args, carried is not None)


def _programs(run: Run, scope: Scope, args: Sequence[bytes], continued: bool) -> Steps[Any]:
    definition = run.definition
    name, returns = definition.name, definition.signature.returns
    while True:
        values = _input(run, args, continued)
        if run.recorder:
            run.note(scope, spell_call(name, values))
        try:
            value = returned((yield guarded(definition.fn, *values)))
            break
        except Continuing as continuing:
            args, continued = continuing.payloads, True
            if effect := (yield from _hand_over(run, scope, continuing)):
                return effect, None
    try:
        data = encode(run.codec, value, returns, f"result of {name}")
    except CodecError as error:
        raise Bug(error) from None
    run.operations.require_fit(len(data), f"the result of {name}")
    return Close(data), value


def _input(run: Run, args: Sequence[bytes], continued: bool) -> list[Any]:
    try:
        return decode_arguments(run.codec, run.definition.signature, args)
    except CodecError as error:
        # Input that this workflow once accepted, or gave itself, calls for a fixed deploy.
        if run.decide("input", lambda: None if continued else "refused", "refused"):
            raise
        raise Bug(error) from None


def _hand_over(run: Run, scope: Scope, continuing: Continuing) -> Steps[Continue | None]:
    """Wind the program down. Answers the effect, or `None` to restart it within this run."""
    scope.closing = True
    if scope.children:
        yield from await_children(run, scope)
    if run.early:
        # A cancel may have come in the same task as the message that led here.
        yield from run.operations.perform(scope, Barrier())
    if scope.pending or scope.doom:
        raise Cancelled
    for task in scope.keepers:
        run.mailbox.put_back(task)
    undos = _undos_to_carry(scope, continuing.undos)
    if continuing.undos == "commit":
        run.ledger.take(scope)
    mailbox = run.mailbox
    mailbox.abandon_requests()
    messages = [(message.name, message.args) for message in mailbox.unread()]
    carried = msgspec.msgpack.encode(Carried(messages, mailbox.states, _recent_keys(run), undos))
    if not run.operations.exceeds(len(carried) + sum(map(len, continuing.payloads))):
        return Continue(continuing.payloads, carried)
    scope.closing = False
    mailbox.queries.clear()
    mailbox.checks.clear()
    return None


def _undos_to_carry(
    scope: Scope, choice: str | None
) -> list[tuple[str, tuple[bytes, ...], Settings]]:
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
        invocation: Invocation = undo.seals[id(command)].value
        carried.append((invocation.name, invocation.args, invocation.as_undo))
    return carried


def _recent_keys(run: Run) -> list[tuple[str, bytes | Fault | None]]:
    kept: list[tuple[str, bytes | Fault | None]] = []
    room = _REPLY_BYTES
    for key, reply in reversed(run.mailbox.keys.items()):
        if len(kept) == _KEYS:
            break
        if isinstance(reply, Letter):
            continue  # Never received, so the next run must take it.
        room -= len(msgspec.msgpack.encode(reply))
        forgotten = reply is not None and room < 0
        kept.append(
            (key, to_fault(run.codec, Unanswered(key.split(":")[1], True)) if forgotten else reply)
        )
    return kept[::-1]


def _inherit(run: Run, scope: Scope, carried: Carried) -> None:
    run.mailbox.states = carried.states
    run.mailbox.keys = dict(carried.keys)
    for name, args in carried.messages:
        run.mailbox.accept(Message(name, args))
    for name, args, settings in carried.undos:
        command = Activity.named(name, returns=None)
        text = (
            spell_call("Activity", [name, *map(msgspec.json.decode, args)]) if run.recorder else ""
        )
        sealed = Sealed(
            Invocation(name, args, settings, settings, UNREAD), sum(map(len, args)), text
        )
        run.ledger.register(scope, command, {id(command): sealed})


def _close(run: Run, scope: Scope) -> None:
    error = scope.error
    effect, value = (Close(to_fault(run.codec, error)), None) if error else scope.value
    continuing = isinstance(effect, Continue)
    run.mailbox.abandon_requests()
    run.mailbox.turn_away(continuing)
    if not continuing:
        for name, count in collections.Counter(each.name for each in run.mailbox.unread()).items():
            run.warn(scope, f"{count} unread message{'s' * (count > 1)} on {name}")
        if run.recorder:
            run.note(scope, f"raise {show(error)}" if error else f"return {show(value)}")
    run.notify(effect)
    run.close()
