"""The part of a map that runs in the user's run, where the types of items and results are known."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import msgspec
from msgspec import Raw

from ...codecs.crossings import convert
from ...codecs.failures import decode_cause
from ...codecs.raw import RawJson
from ...dsl import Command, Compensate, Info, NewId, Program, Sleep
from ...dsl.maps import Map, Pages, ReducedReport, Report
from ..determinism import guarded
from ..protocol.activities import result_of
from ..protocol.map_batches import Span
from ..protocol.outcomes import decode_result
from ..protocol.progress import Reading
from . import calls, results
from .calls import Environment, GetEnvironment
from .forms import CHUNK_BYTES, COORDINATOR, Job, Plan, Segment, Source, Tally
from .planning import activity_callee, argument_of, plan_of, signature_of
from .records import undo_run
from .spans import count_in

_BUILT_IN_QUEUE = ".yieldwork"


def run_map(command: Map[Any]) -> Program[Any]:
    """Give the items to coordinators, one after another, and answer the report."""
    environment, info = (yield from GetEnvironment()), (yield from Info())
    id = f"map-{(yield from NewId())}"
    plan = plan_of(command, id, info, environment.versioning)
    # A run with no history is interpreted, and its queue's workers may have only activities.
    queue = None if info.history_events else info.task_queue + _BUILT_IN_QUEUE
    reading, whole = _begin_reading(environment, command), Tally()
    try:
        jobs = enumerate(_jobs(command, plan, environment, info.task_queue))
        while found := guarded(next, jobs, None):  # The items may be the user's generator.
            count, job = found
            job.tolerate -= len(whole.failures)
            job.tally.pace = whole.pace
            if plan.reduce:  # The value so far goes along, as the result of all earlier items.
                values, whole.segments = results.values_in(whole), []
                job.tally.segments = [Segment(0, job.fresh[0].first, values)] if values else []
            run_id = f"{id}/{count}" if count else id
            reading.running = [run_id]
            _add(whole, (yield from _coordinate(job, run_id, queue)))
            reading.done, reading.failed, reading.running = whole.done, len(whole.failures), []
            results.require_room(environment, plan, whole)
            if len(whole.failures) > command.tolerate:
                break
        else:
            reading.total = reading.done + reading.failed
    finally:
        reading.over = True
    report = _report(command, environment, whole)
    if len(whole.failures) > command.tolerate:
        failed = results.map_failed(environment.codec, plan, whole)
        vars(failed)["_report"] = report
        raise failed from report.failures[0].failure
    return report


def _begin_reading(environment: Environment, command: Map[Any]) -> Reading:
    """Maps that overlap are counted together. One that starts alone starts the count again."""
    if all(read().over for read in environment.readings):
        environment.readings.clear()
    reading = Reading(total=len(command.items) if isinstance(command.items, Sized) else None)
    environment.readings.append(lambda: reading)
    return reading


def _jobs(command: Map[Any], plan: Plan, environment: Environment, queue: str) -> Iterator[Job]:
    items, signature = command.items, signature_of(command)
    kind = argument_of(signature)
    if isinstance(items, Pages):
        yield Job(plan, command.tolerate, source=Source(activity_callee(items.fetch, queue)))
    elif isinstance(items, range) and items and kind is int and _is_small(items):
        span = items.start, items.stop, items.step
        yield Job(plan, command.tolerate, source=Source(span=span))
    else:
        encoders, index = [environment.codec.encoder(kind)], 0
        encoded = (convert(signature, encoders, (item,))[0] for item in items)
        for chunk, following in itertools.pairwise(itertools.chain(_chunks(encoded), [[]])):
            fresh, index = [Span(index, chunk)] if chunk else [], index + len(chunk)
            yield Job(plan, command.tolerate, fresh, index, last=not following)


def _is_small(span: range) -> bool:
    return max(abs(span.start), abs(span.stop), abs(span.step)) < 2**62


def _chunks(items: Iterable[bytes]) -> Iterator[list[Raw]]:
    """Lists that each fit in a payload. There is always one, which may be empty."""
    chunk: list[Raw] = []
    room = CHUNK_BYTES
    for item in items:
        if len(item) >= room and chunk:
            yield chunk
            chunk, room = [], CHUNK_BYTES
        chunk.append(Raw(item))
        room -= len(item) + 1
    yield chunk


def _coordinate(job: Job, id: str, queue: str | None) -> Program[Tally]:
    """Run one coordinator. If it fails or is cancelled, it has undone its own work."""
    label = "pages" if job.source.fetch else "a range" if job.source.span else ""
    argument = calls.encoded(job, label or calls.plural(count_in(job.fresh), "item"))
    step = calls.child(COORDINATOR, job.plan, argument, id, queue)
    undo = functools.partial(_undo, job.plan, id, queue)
    data = yield from (Compensate(step, undo=undo) if job.plan.undo else step)
    return msgspec.json.decode(data, type=Tally)


def _undo(plan: Plan, id: str, queue: str | None, data: RawJson) -> Command[object]:
    undo = undo_run(plan, id, msgspec.json.decode(data, type=Tally), queue)
    return Sleep(0) if undo is None else undo


def _add(whole: Tally, tally: Tally) -> None:
    whole.done, whole.pace = whole.done + tally.done, tally.pace
    whole.failures += tally.failures
    whole.segments += tally.segments


def _report(
    command: Map[Any], environment: Environment, whole: Tally
) -> Report[Any, Any] | ReducedReport[Any, Any]:
    codec, signature = environment.codec, signature_of(command)
    read_item, read = codec.decoder(argument_of(signature)), codec.decoder(signature.returns)
    failures = [
        results.failed_item(
            decode_result(read_item, bytes(each.item), f"item of {signature.name}"),
            decode_cause(codec, each.failure),
        )
        for each in whole.failures
    ]
    crossing = result_of(signature.name)
    values = [decode_result(read, bytes(each), crossing) for each in results.values_in(whole)]
    if command.reduce:
        return ReducedReport(whole.done, failures, values[0] if values else None)
    return Report(whole.done, failures, values)
