"""The run's own scope: from its input to the effect that closes the run."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ...codecs.crossings import decode_arguments, encode
from ...codecs.failures import FailureData, encode_failure
from ...dsl import Cancelled, CodecError, Failure, LimitExceeded, RunTimedOut, UndoFailed
from ...dsl.misuse import check_returned
from ..determinism import guarded
from ..introspection.formatting import format_call, format_value
from ..protocol.actions import UNDO_PREFIX
from ..protocol.activities import failure_size
from ..protocol.effects import Barrier, Close, Continue, ReserveRoom
from ..protocol.messages import decode_dynamic
from ..protocol.outcomes import Bug, encode_program_failure
from .commands.continue_as_new import (
    Continuing,
    apply_carryover,
    prepare_next_run,
    restart_in_place,
)
from .commands.inline import inline_workflow, runs_whole_inline
from .scope import Routine, Scope
from .undo_run import settle_debts
from .unwinding import await_children

if TYPE_CHECKING:
    from .run import Run

# After this many restarts in a row that did nothing, the program is taken to be spinning.
_IDLE_RESTARTS = 100
_TOO_MUCH_TO_CARRY = "unread messages, state and undos are too large for ContinueAsNew to carry"
_NO_ROOM = "its parent's history has no room for it; store the data elsewhere and pass a reference"


def start_root(run: Run, args: Sequence[bytes], foreign: bool) -> Scope:
    """Queue the run's own scope. `foreign` says that yieldwork did not encode the input."""
    scope = run.fork(None, "root", "main")
    scope.frames.append(_run_program(run, scope, args, foreign))
    scope.on_done = functools.partial(_end, run)
    apply_carryover(run, scope, run.lifetime.carryover)
    return scope


def _run_program(run: Run, scope: Scope, args: Sequence[bytes], foreign: bool) -> Routine[Any]:
    """Answers the effect that closes the run, and the program's result."""
    definition = run.definition
    name = definition.name
    idle, progress = 0, None
    if run.driver.info().workflow.startswith(UNDO_PREFIX):
        return (yield from settle_debts(run, scope, args))
    run.status.begin()
    if run.lifetime.policy:
        yield from run.lifetime.begin(scope)
    inline = run.durable and runs_whole_inline(run)
    while True:
        values, issued = _decode_input(run, args, foreign), run.operations.issued
        if run.observer:
            run.note(scope, format_call(name, values))
        try:
            program = guarded(definition.fn, *values)
            del values  # The program alone decides how long its arguments stay in memory.
            if inline:
                value = check_returned((yield from inline_workflow(run, scope, args, program)))
            else:
                value = check_returned((yield program))
            break
        except Continuing as continuing:
            # Judged before winding down, which may wait on a timer of its own.
            waited = run.operations.issued > issued
            effect = yield from prepare_next_run(run, scope, continuing)
        if not run.admission.exceeds(effect):
            return effect, None
        if effect.name:  # This program cannot stand in for that one until there is less to carry.
            raise Bug(LimitExceeded(f"{_TOO_MUCH_TO_CARRY} to {effect.name}; read some first"))
        args, foreign, inline = effect.args, False, False
        earlier, progress = progress, (yield from restart_in_place(run, scope, effect))
        idle = idle + 1 if progress == earlier and not waited else 0
        if idle == _IDLE_RESTARTS:
            problem = f"{_TOO_MUCH_TO_CARRY}, and the program does nothing that shrinks them"
            raise Bug(LimitExceeded(problem))
    # Handlers that are still at work may yet change what is being returned.
    if run.mailbox.requests or run.mailbox.signals_in_service:
        yield from _drain(run, scope)
    data = _encode_result(run, value)
    if parent := _parent_to_ask(run, "result", len(data)):
        if scope.children:
            yield from _drain(run, scope)
            data = _encode_result(run, value)
        _ask_for_room(run, parent, len(data), lambda fits: run.resume(scope, fits))
        if not (yield run.park(scope)):
            raise LimitExceeded(f"the result of {name}: {_NO_ROOM}")
    return Close(data), value


def _drain(run: Run, scope: Scope) -> Routine[None]:
    if scope.children:
        scope.state = "draining"
        yield from await_children(run, scope)


def _encode_result(run: Run, value: object) -> bytes:
    crossing = f"result of {run.definition.name}"
    try:
        data = encode(run.codec, value, run.definition.signature.returns, crossing)
    except CodecError as error:
        raise Bug(error) from None
    run.admission.require_fit(len(data), f"the {crossing}")
    return data


def _parent_to_ask(run: Run, key: str, size: int) -> str | None:
    """The run's parent, if the outcome that will enter its history is large enough to matter."""
    large = run.admission.limits.checks_result(size)
    asks = run.admission.decide(
        key, lambda: "room" if large and run.driver.info().parent else None, "room"
    )
    return run.driver.info().parent if asks else None


def _ask_for_room(run: Run, parent: str, size: int, then: Callable[[bool], None]) -> None:
    effect = ReserveRoom(parent, size, run.driver.info().id)
    run.operations.start(effect, None, lambda outcome: then(outcome != b"false"))


def _decode_input(run: Run, args: Sequence[bytes], foreign: bool) -> Sequence[Any]:
    try:
        if run.definition.dynamic:
            return [decode_dynamic(run.codec, run.driver.info().workflow, args)]
        return decode_arguments(run.codec, run.definition.signature, args)
    except CodecError as error:
        if run.admission.decide("input", lambda: "refused" if foreign else None, "refused"):
            raise
        # yieldwork encoded it, or this workflow once accepted it, so other code can read it.
        error.crossing = f"the run waits for a worker that can read its input; {error.crossing}"
        raise Bug(error) from None


def _end(run: Run, scope: Scope) -> None:
    """Close the run or retry it, now that its own scope is done."""
    error, lifetime = scope.error, run.lifetime
    if error is None:
        effect, value = scope.value
        text = f"return {format_value(value)}" if run.observer and type(effect) is Close else None
        if type(effect) is Continue:
            return _close(run, effect, text)
        return run.admission.when_task_has_room(lambda: _close(run, effect, text))
    cause = error.original if isinstance(error, UndoFailed) else error
    if lifetime.timed_out and isinstance(cause, Cancelled):
        timed_out = RunTimedOut(run.driver.info().id, undone=cause is error)
        if isinstance(error, UndoFailed):
            error.original = timed_out
        else:
            error = scope.error = timed_out
            run.status.note.timed_out = True
    encode_error = encode_failure if run.status.note.timed_out else encode_program_failure
    failure = encode_error(run.codec, error)
    if lifetime.retry_wait(failure) is not None and run.message_turn:
        # A cancel may have come in the same task as the message that led here.
        run.operations.start(Barrier(), None, lambda _: _retry_or_fail(run, error, failure))
    else:
        _retry_or_fail(run, error, failure)


def _retry_or_fail(run: Run, error: BaseException, failure: FailureData) -> None:
    lifetime, text = run.lifetime, f"raise {format_value(error)}" if run.observer else None
    if (wait := lifetime.retry_wait(failure)) is not None:
        effect = lifetime.retry(wait, failure)
        if not run.admission.exceeds(effect):
            run.status.note.timed_out = False
            return _close(run, effect, text)
    if run.status.note.timed_out and run.new_rule("timed_out"):
        run.status.set_timed_out()
    # A start from another SDK may have a retry policy on the server, which must not apply either.
    final = replace(failure, retryable=False) if lifetime.input_outdated else failure

    def close(fits: bool, problem: str = _NO_ROOM) -> None:
        refusal: Failure = LimitExceeded(f"the failure {failure.type}: {problem}")
        if isinstance(error, UndoFailed):  # The parent must still learn that work is left standing.
            refusal = UndoFailed([refusal], None)
        effect = Close(final if fits else encode_failure(run.codec, refusal))
        run.admission.when_task_has_room(lambda: _close(run, effect, text))

    if run.admission.exceeds(failure_size(failure)):
        close(False, "it is too large; store the data elsewhere and pass a reference")
    elif parent := _parent_to_ask(run, "failure", failure_size(failure)):
        _ask_for_room(run, parent, failure_size(failure), close)
    else:
        close(True)


def _close(run: Run, effect: Close | Continue, text: str | None) -> None:
    mailbox, continuing = run.mailbox, isinstance(effect, Continue)
    if mailbox.arrived:
        mailbox.abandon_requests()
        mailbox.refuse_waiting_updates(continuing)
        unread = [] if continuing else mailbox.unread()
        for name, count in collections.Counter(each.name for each in unread).items():
            run.warn(run.root, f"{count} unread message{'s' * (count > 1)} on {name}")
        run.status.add_unread(unread)
    run.status.close()
    if text:
        run.note(run.root, text)
    run.notify(effect)
    run.close()
