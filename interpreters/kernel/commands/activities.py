"""`Activity` and `Sleep`."""

from types import FunctionType
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ....codecs.crossings import convert
from ....codecs.failures import FailureData, decode_cause
from ....dsl import Activity, ActivityFailed, Cancelled, Sleep
from ....dsl.options import seconds
from ...introspection.formatting import format_duration
from ...protocol.activities import NOT_RUNNABLE, Callee, is_not_runnable, result_of
from ...protocol.bindings import encode_bound
from ...protocol.effects import RunActivity, Settings, StartTimer
from ...protocol.events import Outcome
from ...protocol.options import activity_settings, wait_for_deploy
from ...protocol.outcomes import decode_or_raise, decode_result
from ..failing import SKIPPED
from ..scope import Routine, Scope
from ..steps import set_verdict

if TYPE_CHECKING:
    from ..run import Run
    from .batches import Batcher


class EncodedActivity(msgspec.Struct):
    """An activity's effect, with the settings that it has instead if it runs as an undo."""

    effect: RunActivity
    as_undo: Settings
    #: None for an undo that an earlier run handed over, whose result is not read.
    callee: Callee | None


_DEFAULTS = activity_settings()


def encode_activity(run: Run, command: Activity[Any]) -> tuple[EncodedActivity, int]:
    fn = command.fn
    # Only a function is remembered: a method or a name is a new object at each call.
    key = (fn, len(command.args)) if type(fn) is FunctionType else None
    if (callee := run.operations.callees.get(key)) is None:
        callee = Callee(run.codec, command)
        run.operations.names.add(fn, command.options)
        if key:
            run.operations.callees[key] = callee
    signature = callee.signature
    args = convert(signature, callee.encoders, command.args)
    usual, as_undo = _DEFAULTS
    if callee.options or command.options:
        usual, as_undo = activity_settings(*{**callee.options, **command.options}.items())
    if run.observer:
        run.observer.callee_used("activity", fn, signature)
    effect = RunActivity(signature.name, args, usual)
    return EncodedActivity(effect, as_undo, callee), sum(map(len, args))


def with_bound(run: Run, encoded: EncodedActivity, effect: RunActivity) -> RunActivity:
    """An activity's effect with the `Context` values of the present context."""
    if (callee := encoded.callee) and callee.ours and (bound := encode_bound(run.codec)):
        return replace(effect, bound=bound)
    return effect


def activity(run: Run, scope: Scope, command: Activity[Any]) -> Routine[Any]:
    encoded: EncodedActivity = scope.encoded_for(command)
    effect = encoded.effect
    usual = effect.settings
    inherited = scope.inherited
    if inherited.in_undo:
        effect = replace(effect, settings=encoded.as_undo)
    effect = with_bound(run, encoded, effect)
    outcome: Outcome
    batcher = None if usual.local or usual.id else inherited.batcher
    failing = run.status.failing
    try:
        if batcher:
            outcome = yield from batcher.perform(scope, effect)
        elif inherited.inline:
            outcome = yield from inherited.inline.perform(scope, effect)
        else:
            outcome = yield run.operations.perform(scope, effect, usual.grace)
        if type(outcome) is FailureData or failing.entries:
            outcome = yield from _after_attempts(run, scope, effect, batcher, outcome)
    finally:
        if failing.entries and not run.closed:
            failing.end(scope)
    if outcome is SKIPPED:
        return None
    if isinstance(outcome, bytes):
        return (callee := encoded.callee) and decode_result(
            callee.decoder, outcome, callee.crossing
        )
    if outcome.retryable or outcome.is_a(Cancelled) or outcome.type == NOT_RUNNABLE:
        failed = ActivityFailed(effect.name, outcome.type, outcome.message, outcome.stack)
        raise failed from decode_cause(run.codec, outcome)
    return decode_or_raise(run.codec, outcome, None, result_of(effect.name))


def _after_attempts(
    run: Run, scope: Scope, effect: RunActivity, batcher: Batcher | None, outcome: Outcome
) -> Routine[Outcome]:
    """Wait for a worker or an operator if the step needs one, and answer its final outcome."""
    failing, settings = run.status.failing, effect.settings
    while True:
        asked = failing.has_request(scope)
        if not asked and isinstance(outcome, FailureData) and _is_not_runnable(run, outcome):
            outcome = yield from _wait_for_a_worker(run, scope, effect, outcome)
        if isinstance(outcome, FailureData) and _parks(run, scope, settings, outcome):
            attempts = settings.retry and settings.retry.attempts
            yield from failing.park(scope, effect.name, outcome, attempts or 1)
        if not failing.has_request(scope):
            return outcome
        if inline := scope.inherited.inline:
            inline.stopped = True  # Its journal has the outcome that the operator now replaces.
        if not isinstance(decided := failing.carry_out(scope, outcome), str):
            return decided
        # It keeps its id, which an attempt may have used to be idempotent.
        if batcher and decided.startswith("call-"):
            outcome = yield from batcher.perform(scope, effect, int(decided.removeprefix("call-")))
        else:
            again = replace(effect, settings=replace(settings, id=decided or settings.id))
            outcome = yield run.operations.perform(scope, again, settings.grace)


def _parks(run: Run, scope: Scope, settings: Settings, failure: FailureData) -> bool:
    retry = settings.retry
    if not (retry and retry.park and failure.retryable) or failure.type in retry.never:
        return False
    wanted = not (scope.cancel_due() or run.status.failing.has_request(scope))
    return wanted and run.new_rule("park")


def _is_not_runnable(run: Run, failure: FailureData) -> bool:
    # This is the SDK's own answer. Our workers leave it for a call with no payload to carry a mark.
    unknown = failure.type == "NotFoundError" and "is not registered" in failure.message
    return is_not_runnable(failure) or (unknown and run.new_rule("not_found"))


def _wait_for_a_worker(
    run: Run, scope: Scope, effect: RunActivity, refusal: FailureData
) -> Routine[Outcome]:
    """Offer an activity again, with the attempts that it has left, until some worker can run it."""
    settings, since, spent, tries = effect.settings, run.driver.now(), 0, 0
    outcome: Outcome = refusal
    waits = f"{effect.name} waits for a worker that can run it"
    run.warn(scope, waits)
    run.status.set_blocked(scope, f"{waits}: {refusal.message}")
    failing = run.status.failing
    try:
        while isinstance(outcome, FailureData) and _is_not_runnable(run, outcome):
            if failing.has_request(scope):
                break
            failing.note(scope, effect.name, outcome, 1)
            spent, tries = spent + outcome.earlier_attempts, tries + 1
            if spent and outcome.activity_id and not settings.id:
                # An attempt has seen this id, and may have used it to be idempotent.
                settings = replace(settings, id=outcome.activity_id)
            wait = wait_for_deploy(tries)
            waited = (run.driver.now() - since).total_seconds() + wait
            if settings.total_timeout and waited >= settings.total_timeout:
                break
            if run.admission.decide_overfull(f"w{run.operations.issued}"):
                break  # An undo is never refused, so it would otherwise fill the history.
            set_verdict(scope, "none")
            timer = StartTimer(wait, "waiting for a deploy", for_deploy="activity")
            decode_or_raise(run.codec, (yield run.operations.perform(scope, timer)), None, "")
            if failing.has_request(scope):
                break
            retry = settings.retry
            if retry and retry.attempts:
                retry = replace(retry, attempts=max(retry.attempts - spent, 1))
            again = replace(effect, settings=replace(settings, retry=retry))
            outcome = yield run.operations.perform(scope, again, settings.grace)
    finally:
        if not run.closed:
            run.status.set_blocked(scope, None)
    return outcome


def sleep(run: Run, scope: Scope, command: Sleep) -> Routine[None]:
    if command.until is not None:
        wait = seconds(command.until - run.driver.now(), "the wait of Sleep(until=)")
    else:
        wait = seconds(command.duration or 0)
    yield from wait_on_timer(run, scope, wait, command.summary or f"Sleep {format_duration(wait)}")


def wait_on_timer(run: Run, scope: Scope, wait: float, summary: str) -> Routine[None]:
    """Wait on a timer, unless there is nothing to wait."""
    if wait > 0:
        outcome = yield run.operations.perform(scope, StartTimer(wait, summary))
        if isinstance(outcome, FailureData):
            decode_or_raise(run.codec, outcome, None, summary)
