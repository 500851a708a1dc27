"""Trying some of a map's items once each, and answering what became of them."""

import functools
import itertools
import logging
import math
import sys

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ...codecs.crossings import decode
from ...codecs.failures import FailureData, decode_cause, encode_failure
from ...codecs.raw import RawJson, raw_json
from ...dsl import (
    ActivityFailed,
    AlreadyStarted,
    Call,
    Cancelled,
    Command,
    Commit,
    Compensate,
    Failure,
    Info,
    Log,
    Program,
    RunCancelled,
    Shield,
    Sleep,
    Spawn,
    Until,
    UsageError,
)
from ...dsl.failures import PACKAGE_PREFIX, failure_class
from ...dsl.workflows import workflow_definition
from ..protocol.activities import is_not_runnable, result_of
from ..protocol.batches import BATCH, BatchOutcome
from ..protocol.effects import Retries
from ..protocol.limits import no_room
from ..protocol.map_batches import SLICE_SECONDS, MapCalls, MapOutcomes, MapRules, Span
from ..protocol.options import UNDO_MARK
from ..protocol.progress import Reading
from ..protocol.status import error_text
from . import calls, results, sizes, spans
from .calls import Environment, GetEnvironment
from .forms import Failed, Part, Segment, Tally, size_of
from .planning import argument_of

_UNTIL_ANSWERED = Retries(None, 0.1, 2, 10)
# Under `rate=`, a batch is sent up to so long before its turn, and waits for that on its worker.
_AHEAD_SECONDS = 1
# An item that no worker can read is offered again after so long.
_DEPLOY_SECONDS = 10
# Only so many of a part's failures keep their stack and their cause.
_FULL_FAILURES = 3
# What the result of a batch takes beside its outcomes.
_ANSWER_BYTES = 50
_INTERRUPTED = FailureData("Interrupted", "it was stopped, or its result was lost", retryable=True)


def run_part(data: RawJson) -> Program[RawJson]:
    """The workflow of a part that has a run of its own. It reduces its results before it ends."""
    environment = yield from GetEnvironment()
    given = msgspec.json.decode(data, type=Part)
    part, plan = RunningPart(given, environment), given.plan
    environment.readings.append(part.reading)
    tally = yield from part.run()
    try:
        if plan.reduce:
            yield Shield(calls.call(results.reduce_but_first, plan.reduce, tally.segments))
        if environment.exceeds(len(answer := calls.encoded(tally))):
            failures = len(msgspec.json.encode(tally.failures))
            raise results.too_large(plan, size_of(results.values_in(tally)), failures)
    except Failure as failure:
        error = encode_failure(environment.codec, failure)
        return calls.encoded(Tally(tally.done, to_undo=tally.to_undo, error=error))
    finally:  # A closed run waits for the garbage collector, which these lists do not hasten.
        tally.segments, tally.to_undo, tally.waiting = [], [], []
    return answer


def _leaves_in_doubt(failure: Failure, id: str) -> bool:
    """Whether the workflow step with this id may have taken effect before it failed."""
    if isinstance(failure, AlreadyStarted) and failure.id == id:
        return False  # Its start was refused, and the run that has the id is someone else's.
    return not failure.conclusive or type(failure).__module__.startswith(PACKAGE_PREFIX)


class RunningPart:
    """Keeps its share of the limit in flight, and notes each item's outcome."""

    def __init__(self, given: Part, environment: Environment) -> None:
        self._given, self._plan, self._codec = given, given.plan, environment.codec
        self._step, self._free = given.plan.step, given.limit
        # A copy, since a coordinator undoes all that it gave to a part that fails.
        self._queue = given.spans.copy()
        self._tally = Tally(pace=given.pace)
        #: By the index of its first item, each batch that is running.
        self._running: dict[int, sizes.Running] = {}
        #: Their items. Unlike `_running`, this is not emptied when a replay is closed.
        self._sent: dict[int, list[Span]] = {}

    def to_undo(self) -> list[Raw]:
        """The items that would be done or in doubt if its run were terminated now."""
        return self._tally.to_undo + spans.unlisted(itertools.chain(*self._sent.values()))

    def reading(self) -> Reading:
        return Reading(self._tally.done, len(self._tally.failures))

    def run(self) -> Program[Tally]:
        """Answer what has been done, even if cancelled. Items that were not begun go back."""
        tally = self._tally
        try:
            yield Call(self.dispatch)
        except Cancelled:
            tally.error = encode_failure(self._codec, RunCancelled((yield from Info()).id))
        tally.waiting += self._queue
        tally.segments = results.merged(tally.segments)
        return tally

    def _stopped(self) -> bool:
        return len(self._tally.failures) > self._given.tolerate and not self._plan.undoing

    def dispatch(self) -> Program[None]:
        plan, pace, limit = self._plan, self._tally.pace, self._given.limit
        ahead = 0 if self._step.is_workflow else _AHEAD_SECONDS
        needed = 1

        def can_go_on() -> bool:
            return self._stopped() or self._free >= (needed if self._queue else limit)

        while True:
            yield Until(can_go_on)
            if self._stopped() or not self._queue:
                return  # That cancels the batches that are running, and waits for them.
            left = spans.count_in(self._queue)
            if (yield from Info()).should_continue or self._has_too_many(left):
                yield Until(lambda: self._stopped() or self._free == limit)
                return
            now = yield from calls.now()
            if (delay := max(pace.next_at - now, 0)) > ahead + 0.001:
                yield Sleep(delay - ahead / 2)
                continue
            elsewhere = sizes.unfinished(self._running.values(), pace, now)
            width, size = sizes.next_batch(plan, pace, limit, self._free, left, elsewhere)
            if (needed := width) > self._free:  # Narrower batches would each cost as much.
                continue
            needed = 1
            batch = spans.take(self._queue, self._safe_size(width, size))
            if plan.rate:
                pace.next_at = now + delay + spans.count_in(batch) / plan.rate
            self._free -= width
            self._running[batch[0].first] = sizes.Running(width, spans.count_in(batch), now + delay)
            yield Spawn(calls.call(self._run, batch, width, now, delay))

    def _has_too_many(self, left: int) -> bool:
        """Whether to give the rest back, for the coordinator to share out again."""
        alone = self._given.limit == self._plan.limit
        return not alone and sizes.has_too_many(self._tally.pace, self._given.limit, left)

    def _safe_size(self, width: int, size: int) -> int:
        """A lost worker costs an attempt of each call that its batch may have begun.

        So a call on its last attempt goes only in a batch whose calls all begin at once.
        """
        last = self._step.settings.retry and self._step.settings.retry.attempts
        safe = itertools.takewhile(lambda span: span.policy_attempt != last, self._queue[:size])
        return min(size, max(spans.count_in(safe), width))

    def _run(self, batch: list[Span], width: int, now: float, delay: float) -> Program[None]:
        of_runs, first, id, doubt = self._step.is_workflow, batch[0].first, "", False

        def in_doubt() -> Program[None]:
            nonlocal doubt
            yield from ()
            doubt = True

        self._sent[first] = batch
        try:
            if of_runs:
                id, step = self._run_of(batch[0])
            else:
                step = self._batch(batch, width, delay)
            # `Compensate` knows whether a batch that failed or was cancelled may have begun.
            if self._plan.undo and not of_runs:
                data = yield from Compensate(step, undo=Sleep(0), if_unknown=Call(in_doubt))
                yield Commit()
            else:
                data = yield from step
        except Cancelled:
            del self._sent[first]
            # A workflow has run its own undos, but may have left its work to the map's.
            if doubt or of_runs:
                self._list_for_undo(*batch)
            raise
        except Failure as failure:
            del self._sent[first]
            if doubt or (of_runs and _leaves_in_doubt(failure, id)):
                self._list_for_undo(*batch)
            for span in batch:
                self._fail(span, encode_failure(self._codec, failure))
        else:
            del self._sent[first]
            answer = MapOutcomes([Raw(data)]) if of_runs else self._measure(data)
            if unread := self._note(batch, answer, now + delay, (yield from calls.now())):
                text = "%s waits for a worker that can run it: %s"
                yield Log(text, self._step.name, unread.message, level=logging.WARNING)
        finally:
            self._free += width
            del self._running[first]

    def _run_of(self, span: Span) -> tuple[str, Command[RawJson]]:
        """The id of an item's run, and the command for it."""
        item, id = raw_json(bytes(span.items[0]), f"item {span.first}"), None
        if self._step.declared_in:
            module, name = self._step.declared_in
            try:
                fn = functools.reduce(getattr, name.split("."), sys.modules[module])
            except KeyError, AttributeError:
                raise UsageError(f"this worker needs {module}.{name} for its id=") from None
            definition = workflow_definition(fn)
            value = decode(self._codec, bytes(item), argument_of(definition.signature), "an item")
            id = definition.id_for([value])
        id = id or f"{self._plan.id}/item-{span.first}"
        return id, calls.call_workflow(self._step, item, id)

    def _batch(self, batch: list[Span], width: int, delay: float) -> Command[RawJson]:
        plan, own = self._plan, self._step.settings
        timeout, gap = own.timeout or 0, 1 / plan.rate if plan.rate else 0
        tolerate = None if plan.undoing else self._given.tolerate - len(self._tally.failures)
        rules = MapRules(
            plan.id, plan.owner, timeout, width, delay, gap, tolerate, bool(own.heartbeat)
        )
        settings = replace(
            own,
            timeout=math.ceil(delay + timeout) + SLICE_SECONDS + calls.HEARTBEAT_SECONDS,
            total_timeout=None,
            queue_timeout=own.queue_timeout or own.total_timeout,
            heartbeat=own.heartbeat or calls.HEARTBEAT_SECONDS,
            retry=replace(_UNTIL_ANSWERED, never=(UNDO_MARK,) * plan.undoing),
        )
        label = f"{calls.plural(spans.count_in(batch), 'item')} from item {batch[0].first}"
        argument = calls.encoded(MapCalls(rules, batch), label)
        return calls.call_activity(self._step.name + BATCH, settings, argument)

    def _measure(self, data: bytes) -> MapOutcomes:
        answer, pace = msgspec.json.decode(data, type=MapOutcomes), self._tally.pace
        if answer.seconds and (count := len(answer.results)):
            seconds = answer.seconds / count
            # One slow call, such as a worker's first, must not keep batches small for long.
            pace.seconds = math.sqrt(seconds * (pace.seconds or seconds))
            pace.size = max((len(data) - _ANSWER_BYTES) // count, pace.size // 2)
        return answer

    def _note(
        self, batch: list[Span], answer: MapOutcomes, sent: float, now: float
    ) -> FailureData | None:
        """Note the outcomes of a batch. Answers the reason if its worker could not read an item."""
        unread, place = None, 0
        for stop in [*sorted(answer.others), len(answer.results)]:
            for span in spans.take(batch, stop - place):
                start, place = place, place + len(span.items)
                self._end(span, [] if self._plan.undoing else answer.results[start:place])
                self._tally.done += len(span.items)
                self._list_for_undo(span)
            if outcome := answer.others.get(stop):
                [span], place = spans.take(batch, 1), place + 1
                if outcome.failure and is_not_runnable(outcome.failure):
                    unread = outcome.failure
                    self._give_back(replace(span, due=now + _DEPLOY_SECONDS))
                else:
                    self._retry_or_fail(replace(span, since=span.since or sent), outcome, now)
        self._queue[:0] = batch
        return unread

    def _list_for_undo(self, *listed: Span) -> None:
        if self._plan.undo:
            self._tally.to_undo += spans.unlisted(listed)

    def _give_back(self, span: Span) -> None:
        """Items that failed together stay one span, which keeps an outage's backlog small."""
        waiting = self._tally.waiting
        if waiting and not span.heartbeat:
            last = waiting[-1]
            if replace(last, first=last.first + len(last.items), items=span.items) == span:
                return last.items.extend(span.items)
        waiting.append(span)

    def _retry_or_fail(self, span: Span, outcome: BatchOutcome, now: float) -> None:
        failure, settings = outcome.failure or _INTERRUPTED, self._step.settings
        if outcome.crowded_out:
            failure = encode_failure(self._codec, no_room(f"the {result_of(self._step.name)}"))
        kind = None if failure.retryable else failure_class(failure.type, failure.module)
        if failure.retryable or (kind and not kind.conclusive):
            self._list_for_undo(span)
        if not failure.retryable:
            return self._fail(span, failure)
        wait = settings.retry and settings.retry.wait_after(span.policy_attempt, failure.type)
        if wait and now + wait - span.since < (settings.total_timeout or math.inf):
            span.attempt, span.heartbeat, span.due = span.attempt + 1, outcome.heartbeat, now + wait
            self._tally.last_error = error_text(failure)
            return self._give_back(span)
        failed = ActivityFailed(self._step.name, failure.type, failure.message)
        if len(self._tally.failures) < _FULL_FAILURES:
            failed.stack, failed.__cause__ = failure.stack, decode_cause(self._codec, failure)
        self._fail(span, encode_failure(self._codec, failed))

    def _fail(self, span: Span, failure: FailureData) -> None:
        self._end(span, [])
        for index, item in enumerate(span.items, span.first):
            self._tally.failures.append(Failed(index, item, failure))

    def _end(self, span: Span, values: list[Raw]) -> None:
        self._tally.segments.append(Segment(span.first, span.first + len(span.items), values))
