"""Keeping results in order, reducing them, and reporting failures."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw

from ...codecs import Codec
from ...codecs.failures import decode_cause
from ...dsl import All, LimitExceeded, Program
from ...dsl.maps import FailedItem, MapFailed
from . import calls
from .calls import Environment
from .forms import CHUNK_BYTES, Callee, Plan, Segment, Tally, count_that_fit, size_of

# How many failures a `MapFailed` takes out of its run, and the largest item that it takes along.
_SHOWN, _SHOWN_ITEM_BYTES = 20, 1_000
# From this many calls of `reduce` at once, they are batched.
_REDUCE_BATCH = 16


def merged(segments: Iterable[Segment]) -> list[Segment]:
    """Segments in order, with those that touch joined."""
    joined: list[Segment] = []
    for each in sorted(segments, key=operator.attrgetter("start")):
        if joined and joined[-1].stop == each.start:
            joined[-1].stop = each.stop
            joined[-1].values += each.values
        else:
            joined.append(each)
    return joined


def values_in(tally: Tally) -> list[Raw]:
    """All values, in order."""
    return [*itertools.chain.from_iterable([each.values for each in tally.segments])]


def reduce_but_first(reduce: Callee, segments: list[Segment]) -> Program[None]:
    """Reduce each segment to one value, but keep the map's first value in a segment of its own.

    So `reduce` meets its own result even in a short list, and one that is not associative gives a
    wrong answer in a test, and not only at full size.
    """
    if segments and not segments[0].start and len(segments[0].values) > 1:
        _, stop, values = msgspec.structs.astuple(segments[0])
        segments[:1] = Segment(0, 1, values[:1]), Segment(1, stop, values[1:])
    yield from reduce_each(reduce, segments)


def reduce_each(reduce: Callee, segments: list[Segment], again: bool = False) -> Program[None]:
    """Reduce each segment to one value. With `again`, also one that has one value or none."""
    while crowded := [each for each in segments if len(each.values) > 1 or again]:
        groups = [(each, chunk) for each in crowded for chunk in _chunks(each.values)]
        commands = [
            calls.call_helper(reduce, calls.encoded(chunk, calls.plural(len(chunk), "value")))
            for _, chunk in groups
        ]
        batch = _REDUCE_BATCH if len(commands) >= _REDUCE_BATCH else None
        values = yield from All(*commands, batch=batch)
        for each in crowded:
            each.values = []
        for (each, _), value in zip(groups, values, strict=True):
            each.values.append(Raw(value))
        again = False


def _chunks(values: list[Raw]) -> list[list[Raw]]:
    chunks = []
    while True:
        count = max(count_that_fit(values), 2)
        chunks.append(values[:count])
        if not (values := values[count:]):
            return chunks


def require_room(environment: Environment, plan: Plan, tally: Tally) -> None:
    """Refuse results and failures that leave a coordinator's payload no room for its items."""
    values = 0 if plan.reduce else size_of(values_in(tally))
    failures = len(msgspec.json.encode(tally.failures))
    if environment.exceeds(values + failures + CHUNK_BYTES):
        raise too_large(plan, values, failures)


def too_large(plan: Plan, values: int, failures: int) -> LimitExceeded:
    """The refusal of so many bytes of values and of failures."""
    name = plan.step.name
    if failures > values:
        advice = "lower tolerate=, or have the step record its own failures and return"
        return LimitExceeded(
            f"the failures of Map({name}) have reached {failures:,} bytes; {advice}"
        )
    advice = f"give Map a reduce=, or have {name} store each result and return None"
    if plan.reduce:
        advice = f"have {plan.reduce.name} return a value that does not grow, such as a total"
    return LimitExceeded(
        f"the results of Map({name}) have reached {values:,} bytes, which is too large to return; "
        f"{advice}, or connect with storage="
    )


def failed_item(item: Any, failure: BaseException) -> FailedItem[Any]:
    """An entry of a report's `failures`."""
    made = FailedItem(item, type(failure).__name__, str(failure))
    vars(made)["_failure"] = failure
    return made


def map_failed(codec: Codec, plan: Plan, tally: Tally) -> MapFailed:
    """The failure of a map that has ended with this tally."""
    first = [
        failed_item(
            msgspec.json.decode(each.item) if len(each.item) <= _SHOWN_ITEM_BYTES else None,
            decode_cause(codec, each.failure),
        )
        for each in tally.failures[:_SHOWN]
    ]
    return MapFailed(plan.step.name, tally.done, len(tally.failures), first)
