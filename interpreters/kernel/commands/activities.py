"""`Activity` and `Sleep`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ....codecs.crossings import encode_arguments
from ....codecs.faults import Fault
from ....dsl import Activity, ActivityFailed, Cancelled, Retry, Sleep, UsageError
from ....dsl.activities import activity_definition
from ....dsl.options import seconds
from ....dsl.signatures import Named
from ..effects import RunActivity, Settings, StartTimer
from ..events import Outcome
from ..exchanges import retries, settings, settle
from ..scope import Scope, Steps
from ..serving import result_of
from ..spelling import span

if TYPE_CHECKING:
    from ..run import Run

_TIMEOUT = 300.0
#: Stands for the result type of an undo that an earlier run handed over.
UNREAD: Any = object()


class Invocation(msgspec.Struct):
    """A sealed activity, with the settings that it has instead if it runs as an undo."""

    effect: RunActivity
    as_undo: Settings
    returns: Any


@functools.lru_cache(maxsize=1024)
def _settings(*options: tuple[str, Any]) -> tuple[Settings, Settings]:
    given = settings(dict(options))
    if given.local and (given.heartbeat or given.task_queue):
        raise UsageError("a local activity takes neither heartbeat= nor task_queue=")
    given = replace(given, timeout=given.timeout or given.total_timeout or _TIMEOUT)
    summary = f"undo: {given.summary}" if given.summary else "undo"
    return (
        replace(given, retry=given.retry or retries(Retry())),
        replace(given, retry=given.retry or retries(Retry(attempts=None)), summary=summary),
    )


_DEFAULTS = _settings()


def seal_activity(run: Run, command: Activity[Any]) -> tuple[Invocation, int]:
    options = command.options
    if isinstance(command.fn, Named):
        signature = command.fn.signature(command.args)
    else:
        definition = activity_definition(command.fn)
        signature = definition.signature
        if definition.options:
            options = {**definition.options, **options}
    args = encode_arguments(run.codec, signature, command.args)
    usual, as_undo = _settings(*options.items()) if options else _DEFAULTS
    if run.recorder:
        run.recorder.callees["activity", signature.name] = command.fn, signature
    effect = RunActivity(signature.name, args, usual)
    return Invocation(effect, as_undo, signature.returns), sum(map(len, args))


def activity(run: Run, scope: Scope, command: Activity[Any]) -> Steps[Any]:
    invocation: Invocation = scope.sealed(command)
    effect, returns = invocation.effect, invocation.returns
    name, usual = effect.name, effect.settings
    if scope.undoing:
        effect = replace(effect, settings=invocation.as_undo)
    outcome: Outcome
    if scope.batcher and not usual.local and not usual.id:
        outcome = yield from scope.batcher.perform(scope, effect)
    else:
        outcome = yield run.operations.perform(scope, effect, usual.grace)
    if isinstance(outcome, bytes):
        if returns is UNREAD:
            return None
    elif outcome.retryable or outcome.is_a(Cancelled):
        raise ActivityFailed(name, outcome.type, outcome.message, outcome.stack)
    return settle(run.codec, outcome, returns, result_of(name))


def sleep(run: Run, scope: Scope, command: Sleep) -> Steps[None]:
    if command.until is not None:
        wait = seconds(command.until - run.world.now(), "the wait of Sleep(until=)")
    else:
        wait = seconds(command.duration or 0)
    yield from pause(run, scope, wait, command.summary or f"Sleep {span(wait)}")


def pause(run: Run, scope: Scope, wait: float, summary: str) -> Steps[None]:
    """Wait on a timer, unless there is nothing to wait."""
    if wait > 0:
        outcome = yield run.operations.perform(scope, StartTimer(wait, summary))
        if isinstance(outcome, Fault):
            settle(run.codec, outcome, None, summary)
