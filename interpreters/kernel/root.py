"""The run's own scope: from its input to the effect that closes the run."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ...codecs.crossings import decode_arguments, encode
from ...codecs.failures import encode_failure
from ...dsl import (
    CodecError,
    LimitExceeded,
)
from ...dsl.misuse import check_returned
from ..determinism import guarded
from ..introspection.formatting import format_call, format_value
from ..protocol.carryover import Carryover
from ..protocol.effects import Close, Continue
from ..protocol.outcomes import Bug
from .commands.continue_as_new import (
    Continuing,
    apply_carryover,
    prepare_next_run,
    restart_in_place,
)
from .scope import Routine, Scope
from .unwinding import await_children

if TYPE_CHECKING:
    from .run import Run

# After this many restarts in a row that did nothing, the program is taken to be spinning.
_IDLE_RESTARTS = 100


def start_root(run: Run, args: Sequence[bytes], carryover: bytes | None) -> Scope:
    """Queue the run's own scope."""
    scope = run.fork(None, "root", "main")
    scope.frames.append(_run_program(run, scope, args, carryover is not None))
    scope.on_done = functools.partial(_close, run)
    if carryover is not None:
        apply_carryover(run, scope, msgspec.msgpack.decode(carryover, type=Carryover))
    return scope


def _run_program(run: Run, scope: Scope, args: Sequence[bytes], continued: bool) -> Routine[Any]:
    """Answers the effect that closes the run, and the program's result."""
    definition = run.definition
    name, returns = definition.name, definition.signature.returns
    idle, progress = 0, None
    while True:
        values = _decode_input(run, args, continued)
        if run.observer:
            run.note(scope, format_call(name, values))
        try:
            program = guarded(definition.fn, *values)
            del values  # The program alone decides how long its arguments stay in memory.
            value = check_returned((yield program))
            break
        except Continuing as continuing:
            effect = yield from prepare_next_run(run, scope, continuing)
        if not run.admission.exceeds(effect.size()):
            return effect, None
        args, continued = effect.args, True
        earlier, progress = progress, restart_in_place(run, scope)
        idle = idle + 1 if progress == earlier else 0
        if idle == _IDLE_RESTARTS:
            problem = "unread messages, state and undos are too large for ContinueAsNew to carry"
            raise Bug(LimitExceeded(f"{problem}, and the program does nothing that shrinks them"))
    if run.mailbox.requests and scope.children:
        # Handlers that are still at work may yet change what is being returned.
        scope.state = "draining"
        yield from await_children(run, scope)
    try:
        data = encode(run.codec, value, returns, f"result of {name}")
    except CodecError as error:
        raise Bug(error) from None
    run.admission.require_fit(len(data), f"the result of {name}")
    return Close(data), value


def _decode_input(run: Run, args: Sequence[bytes], continued: bool) -> Sequence[Any]:
    try:
        return decode_arguments(run.codec, run.definition.signature, args)
    except CodecError as error:
        # Input that this workflow once accepted, or gave itself, calls for a fixed deploy.
        if run.admission.decide("input", lambda: None if continued else "refused", "refused"):
            raise
        raise Bug(error) from None


def _close(run: Run, scope: Scope) -> None:
    error = scope.error
    effect, value = (Close(encode_failure(run.codec, error)), None) if error else scope.value
    continuing = isinstance(effect, Continue)
    if run.mailbox.arrived:
        _close_mailbox(run, scope, continuing)
    if run.observer and not continuing:
        run.note(
            scope, f"raise {format_value(error)}" if error else f"return {format_value(value)}"
        )
    run.notify(effect)
    run.close()


def _close_mailbox(run: Run, scope: Scope, continuing: bool) -> None:
    run.mailbox.abandon_requests()
    run.mailbox.refuse_waiting_updates(continuing)
    if not continuing:
        for name, count in collections.Counter(each.name for each in run.mailbox.unread()).items():
            run.warn(scope, f"{count} unread message{'s' * (count > 1)} on {name}")
