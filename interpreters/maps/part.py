"""The run that tries some of a map's items once each, and answers what became of them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import sys
from collections import deque
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ...codecs.crossings import decode
from ...codecs.failures import FailureData, decode_cause, encode_failure
from ...codecs.raw import RawJson, raw_json
from ...dsl import (
    ActivityFailed,
    Call,
    Cancelled,
    Command,
    Commit,
    Compensate,
    Failure,
    Info,
    Log,
    Program,
    Shield,
    Sleep,
    Spawn,
    Until,
    UsageError,
)
from ...dsl.failures import failure_class
from ...dsl.workflows import workflow_definition
from ..protocol.activities import is_not_runnable, result_of
from ..protocol.batches import (
    BATCH,
    SLICE_SECONDS,
    BatchOutcome,
    MapCalls,
    MapOutcomes,
    MapRules,
    ResumedCall,
)
from ..protocol.effects import Retries
from ..protocol.limits import no_room
from ..protocol.progress import Reading
from . import calls, results, sizes
from .calls import Environment, GetEnvironment
from .forms import Failed, Part, Tally, Waiting, size_of
from .planning import argument_of

# A batch whose worker has been silent for so long is given to another, which reads its checkpoint.
_HEARTBEAT_SECONDS = 10
_UNTIL_ANSWERED = Retries(None, 0.1, 2, 10)
# Under `rate=`, a batch is sent up to so long before its turn, and waits for that on its worker.
_AHEAD_SECONDS = 1
# An item that no worker can read is offered again after so long.
_DEPLOY_SECONDS = 10
# Only so many of a part's failures keep their stack and their cause.
_FULL_FAILURES = 3
_INTERRUPTED = FailureData("Interrupted", "it was stopped, or its result was lost", retryable=True)


def run_part(data: RawJson) -> Program[RawJson]:
    """The workflow of a part. It answers a tally even if it is cancelled."""
    environment = yield from GetEnvironment()
    given = msgspec.json.decode(data, type=Part)
    part, plan = _Part(given, environment), given.plan
    environment.readings.append(part.reading)
    with contextlib.suppress(Cancelled):
        yield Call(part.dispatch)
    tally = part.tally()
    try:
        if plan.reduce:
            yield Shield(Call(functools.partial(results.reduce_each, plan.reduce, tally.segments)))
        if environment.exceeds(len(answer := calls.encoded(tally))):
            failures = len(msgspec.json.encode(tally.failures))
            raise results.too_large(plan, size_of(results.values_in(tally)), failures)
    except Failure as failure:
        error = encode_failure(environment.codec, failure)
        return calls.encoded(Tally(tally.done, to_undo=tally.to_undo, error=error))
    return answer


class _Part:
    """Keeps its share of the limit in flight, and notes each item's outcome."""

    def __init__(self, given: Part, environment: Environment) -> None:
        self._given, self._plan, self._codec = given, given.plan, environment.codec
        self._step, self._free = given.plan.step, given.limit
        self._tally = Tally(pace=given.pace)
        self._earlier = {each.call.number: each for each in given.waiting}
        self._queue = deque(each.call for each in given.waiting)
        self._queue += [
            ResumedCall(n, 1, (each,)) for n, each in enumerate(given.items, given.index)
        ]
        #: By index, the items that have ended, each with its result if that is to be kept.
        self._ended: dict[int, Raw | None] = {}

    def reading(self) -> Reading:
        return Reading(self._tally.done, len(self._tally.failures))

    def tally(self) -> Tally:
        """What has been done. The items that were not begun go back to the coordinator."""
        self._tally.waiting += [self._earlier.get(c.number) or Waiting(c) for c in self._queue]
        self._tally.segments = results.segments_of(self._ended)
        return self._tally

    def _stopped(self) -> bool:
        return len(self._tally.failures) > self._given.tolerate and not self._plan.undoing

    def dispatch(self) -> Program[None]:
        plan, pace, limit = self._plan, self._tally.pace, self._given.limit
        while True:
            yield Until(lambda: self._stopped() or self._free >= (1 if self._queue else limit))
            if self._stopped() or not self._queue:
                return  # That cancels the batches that are running, and waits for them.
            if (yield from Info()).should_continue:
                yield Until(lambda: self._stopped() or self._free == limit)
                return
            now = yield from calls.now()
            delay = max(pace.next_at - now, 0)
            if delay > (0.001 if self._step.is_workflow else _AHEAD_SECONDS):
                yield Sleep(delay - (not self._step.is_workflow) * _AHEAD_SECONDS / 2)
                continue
            width, size = sizes.next_batch(plan, pace, limit, self._free, len(self._queue))
            batch = self._take(width, size)
            if plan.rate:
                pace.next_at = now + delay + len(batch) / plan.rate
            self._free -= width
            yield Spawn(Call(functools.partial(self._run, batch, width, now, delay)))

    def _take(self, width: int, size: int) -> list[ResumedCall]:
        """A crash costs an attempt of each call that its batch may have begun.

        So a call on its last attempt goes only in a batch whose calls all begin at once.
        """
        retry, queue = self._step.settings.retry, self._queue
        if size > width and retry and retry.attempts and (self._earlier or retry.attempts == 1):
            safe = itertools.takewhile(lambda call: call.attempt != retry.attempts, queue)
            size = max(len([*itertools.islice(safe, size)]), width)
        return [queue.popleft() for _ in range(size)]

    def _run(self, batch: list[ResumedCall], width: int, now: float, delay: float) -> Program[None]:
        def in_doubt() -> Program[None]:
            yield from ()
            for call in batch:
                self._list_for_undo(call)

        step = (
            self._run_of(batch[0]) if self._step.is_workflow else self._batch(batch, width, delay)
        )
        try:
            if self._plan.undo:  # `Compensate` knows whether a step that failed may have begun.
                data = yield from Compensate(step, undo=Sleep(0), if_unknown=Call(in_doubt))
                yield Commit()
            else:
                data = yield from step
        except Failure as failure:
            for call in batch:
                self._fail(call, encode_failure(self._codec, failure))
        else:
            outcomes = [BatchOutcome(Raw(data))] if self._step.is_workflow else self._measure(data)
            yield from self._note(batch, outcomes, now + delay)
        finally:
            self._free += width

    def _run_of(self, call: ResumedCall) -> Command[RawJson]:
        item, id = raw_json(bytes(call.args[0]), f"item {call.number}"), None
        if self._step.declared_in:
            module, name = self._step.declared_in
            try:
                fn = functools.reduce(getattr, name.split("."), sys.modules[module])
            except (KeyError, AttributeError):
                raise UsageError(f"this worker needs {module}.{name} for its id=") from None
            definition = workflow_definition(fn)
            value = decode(self._codec, bytes(item), argument_of(definition.signature), "an item")
            id = definition.id_for([value])
        return calls.call_workflow(self._step, item, id or f"{self._plan.id}/item-{call.number}")

    def _batch(self, batch: list[ResumedCall], width: int, delay: float) -> Command[RawJson]:
        plan, own = self._plan, self._step.settings
        timeout, gap = own.timeout or 0, 1 / plan.rate if plan.rate else 0
        tolerate = None if plan.undoing else self._given.tolerate - len(self._tally.failures)
        rules = MapRules(
            plan.id, plan.owner, timeout, width, delay, gap, tolerate, bool(own.heartbeat)
        )
        settings = replace(
            own,
            timeout=delay + SLICE_SECONDS + timeout + _HEARTBEAT_SECONDS,
            total_timeout=None,
            queue_timeout=own.queue_timeout or own.total_timeout,
            heartbeat=own.heartbeat or _HEARTBEAT_SECONDS,
            retry=_UNTIL_ANSWERED,
        )
        label = f"{calls.plural(len(batch), 'item')} from item {batch[0].number}"
        argument = calls.encoded(MapCalls(rules, batch), label)
        return calls.call_activity(self._step.name + BATCH, settings, argument)

    def _measure(self, data: bytes) -> list[BatchOutcome]:
        answer, pace = msgspec.json.decode(data, type=MapOutcomes), self._tally.pace
        if answer.ran:
            seconds = answer.seconds / answer.ran
            pace.seconds = seconds if pace.seconds is None else (pace.seconds + seconds) / 2
            pace.size = max(len(data) // answer.ran, pace.size // 2)
        return answer.outcomes

    def _note(
        self, batch: list[ResumedCall], outcomes: list[BatchOutcome], sent: float
    ) -> Program[None]:
        plan, tally, ended, now = self._plan, self._tally, self._ended, (yield from calls.now())
        unread = None
        for call, outcome in zip(batch, outcomes, strict=True):
            if result := outcome.result:
                tally.done += 1
                ended[call.number] = None if plan.undoing else result
                if plan.undo:
                    self._list_for_undo(call)
            elif outcome.crowded_out:
                refusal = no_room(f"the {result_of(self._step.name)}")
                self._list_for_undo(call)
                self._fail(call, encode_failure(self._codec, refusal))
            elif outcome.failure and is_not_runnable(outcome.failure):
                unread = outcome.failure
                self._give_back(call, now + _DEPLOY_SECONDS)
            elif outcome.failure or outcome.again:
                self._retry_or_fail(call, outcome, sent, now)
            else:
                self._queue.append(call)
        if unread:
            text = "%s waits for a worker that can run it: %s"
            yield Log(text, self._step.name, unread.message, level=logging.WARNING)

    def _state_of(self, call: ResumedCall) -> Waiting:
        return self._earlier.setdefault(call.number, Waiting(call))

    def _list_for_undo(self, call: ResumedCall) -> None:
        earlier = self._earlier.get(call.number)
        if self._plan.undo and not (earlier and earlier.listed):
            self._tally.to_undo.append(call.args[0])

    def _give_back(self, call: ResumedCall, due: float) -> None:
        state = self._state_of(call)
        state.due = due
        self._tally.waiting.append(state)

    def _retry_or_fail(
        self, call: ResumedCall, outcome: BatchOutcome, sent: float, now: float
    ) -> None:
        failure, settings = outcome.failure or _INTERRUPTED, self._step.settings
        if not failure.retryable:
            kind: Any = failure_class(failure.type, failure.module)
            if kind and not kind.conclusive:
                self._list_for_undo(call)
            return self._fail(call, failure)
        self._list_for_undo(call)
        state = self._state_of(call)
        state.listed, state.since = True, state.since or sent
        wait = settings.retry and settings.retry.wait_after(call.attempt, failure.type)
        total = settings.total_timeout
        if wait and not (total and now + wait - state.since >= total):
            call.attempt, call.heartbeat = call.attempt + 1, outcome.heartbeat
            return self._give_back(call, now + wait)
        failed = ActivityFailed(self._step.name, failure.type, failure.message)
        if len(self._tally.failures) < _FULL_FAILURES:
            failed.stack, failed.__cause__ = failure.stack, decode_cause(self._codec, failure)
        self._fail(call, encode_failure(self._codec, failed))

    def _fail(self, call: ResumedCall, failure: FailureData) -> None:
        self._ended[call.number] = None
        self._tally.failures.append(Failed(call.number, call.args[0], failure))
