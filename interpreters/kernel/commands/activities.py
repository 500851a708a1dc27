"""`Activity` and `Sleep`."""

from __future__ import annotations

from types import FunctionType
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ....codecs.crossings import convert
from ....codecs.failures import FailureData
from ....dsl import Activity, ActivityFailed, Cancelled, Sleep
from ....dsl.options import seconds
from ...introspection.formatting import format_duration
from ...protocol.activities import Callee, result_of
from ...protocol.effects import RunActivity, Settings, StartTimer
from ...protocol.events import Outcome
from ...protocol.options import activity_settings
from ...protocol.outcomes import decode_or_raise, decode_result
from ..scope import Routine, Scope

if TYPE_CHECKING:
    from ..run import Run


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
    if (callee := run.callees.get(key)) is None:
        callee = Callee(run.codec, command)
        if key:
            run.callees[key] = callee
    signature = callee.signature
    args = convert(signature, callee.encoders, command.args)
    usual, as_undo = _DEFAULTS
    if callee.options or command.options:
        usual, as_undo = activity_settings(*{**callee.options, **command.options}.items())
    if run.observer:
        run.observer.callee_used("activity", fn, signature)
    effect = RunActivity(signature.name, args, usual)
    return EncodedActivity(effect, as_undo, callee), sum(map(len, args))


def activity(run: Run, scope: Scope, command: Activity[Any]) -> Routine[Any]:
    encoded: EncodedActivity = scope.encoded_for(command)
    effect = encoded.effect
    usual = effect.settings
    inherited = scope.inherited
    if inherited.in_undo:
        effect = replace(effect, settings=encoded.as_undo)
    outcome: Outcome
    if inherited.batcher and not usual.local and not usual.id:
        outcome = yield from inherited.batcher.perform(scope, effect)
    else:
        outcome = yield run.operations.perform(scope, effect, usual.grace)
    if isinstance(outcome, bytes):
        return (callee := encoded.callee) and decode_result(
            callee.decoder, outcome, callee.crossing
        )
    if outcome.retryable or outcome.is_a(Cancelled):
        raise ActivityFailed(effect.name, outcome.type, outcome.message, outcome.stack)
    return decode_or_raise(run.codec, outcome, None, result_of(effect.name))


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
