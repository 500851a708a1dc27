"""Queues of items, as lists of spans."""

from collections.abc import Iterable

from msgspec import Raw

from ..protocol.map_batches import Span
from .forms import CHUNK_BYTES, count_that_fit, size_of

# About what a span takes beside its items.
_SPAN_BYTES = 80


def count_in(spans: Iterable[Span]) -> int:
    """How many items they have."""
    return sum([len(span.items) for span in spans])


def bytes_in(spans: Iterable[Span]) -> int:
    """About how large they are as JSON."""
    return sum([size_of(span.items) + 2 * len(span.heartbeat) + _SPAN_BYTES for span in spans])


def unlisted(spans: Iterable[Span]) -> list[Raw]:
    """The items on their first attempt. An earlier attempt has listed the others for the undo."""
    return [item for span in spans if span.attempt == 1 for item in span.items]


def take(queue: list[Span], count: int, room: int | None = None) -> list[Span]:
    """Remove the first `count` items, or as many as fit in `room` bytes, but at least one."""
    taken: list[Span] = []
    for span in queue:
        if not (size := min(count, len(span.items))):
            break
        if room is not None:
            if taken and bytes_in([span.slice(0, 1)]) > room:
                break
            size = count_that_fit(span.items[:size], room)
            room -= bytes_in([span.slice(0, size)])
        taken.append(span.slice(0, size))
        if size < len(span.items):
            queue[: len(taken)] = [span.slice(size)]
            return taken
        count -= size
    del queue[: len(taken)]
    return taken


def take_chunk(queue: list[Span], count: int) -> list[Span]:
    """As `take`, within the size of a chunk."""
    return take(queue, count, CHUNK_BYTES)
