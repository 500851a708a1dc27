"""How many items go in a part and in a batch.

Replay repeats these choices, so changing a number here breaks the maps that are running.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from ..protocol.map_batches import SLICE_SECONDS
from .forms import CHUNK_BYTES, Pace, Part, Plan
from .spans import count_in

# A batch should last about this long, and a part that long.
_BATCH_SECONDS, _PART_SECONDS = 2, 20
# It takes about this much work to be worth the cost of a batch, and that much of a part.
_LEAST_BATCH_SECONDS, _LEAST_PART_SECONDS = 0.1, 0.5
# While more items are being listed, a part waits for this much work.
_LISTED_SECONDS = 1
# Under `rate=`, a batch has the items of so long.
_PACED_SECONDS = 0.5
# Work that takes less than this is not worth dividing.
_BRIEF_SECONDS = 0.05
# An item that takes this long gets a batch to itself, where no slower one can hold it up.
_SLOW_SECONDS = 1
_BATCH_ITEMS, _PART_ITEMS = 5_000, 25_000
# Each item's run adds about ten events to its part's history.
_PART_RUNS = 300
# The limit is shared among at least this many parts, and a part's share among that many batches.
_PARTS, _BATCHES = 4, 2
# The most items in flight in one part, and in one batch.
_SHARE, _WIDTH = 250, 64
# A part of up to so many batches costs less than a run of its own would.
_FEW_BATCHES = 16
#: With `reduce=`, the most results that a run holds before it reduces them.
UNREDUCED_BYTES = 4 * CHUNK_BYTES
# So many items follow one another in each place in flight, so that few places idle at the end.
_PART_ROUNDS, _BATCH_ROUNDS = 8, 16


class Running(NamedTuple):
    """A part or a batch: its places in flight, its number of items, and when it was sent."""

    places: int
    items: int
    since: float


def unfinished(running: Collection[Running], pace: Pace, now: float) -> int:
    """About how many items these have yet to finish."""
    if pace.seconds is None:
        return sum([each.items for each in running if each.since == now])
    ahead = (each.items - each.places * _items_in(now - each.since, pace) for each in running)
    return sum([max(each, 0) for each in ahead])


def _even_share(left: int, elsewhere: int, places: int, limit: int, least: int) -> int:
    """So many of the items that all places finish together, with no few left over."""
    size = max(math.ceil((left + elsewhere) * places / limit), least)
    return left if left - size < size // 8 else size


def _worthwhile(seconds: float, pace: Pace, left: int, places: int, free: int) -> int:
    """The items of so many seconds in these places, unless other `free` ones would have fewer."""
    fair = min(places * _items_in(seconds, pace), math.ceil(left * places / max(free, places)))
    return max(fair, _items_in(_BRIEF_SECONDS, pace))


def share_of(plan: Plan) -> int:
    """A part's usual share of the limit."""
    if plan.rate:
        return plan.limit
    share = math.ceil(plan.limit / _PARTS)
    if plan.step.is_workflow:
        return min(share, _PART_RUNS // _PART_ROUNDS)
    # Its batches are equally wide, so any remainder would be places that none uses.
    return min(share + -share % _BATCHES, _SHARE, plan.limit)


def _items_in(seconds: float, pace: Pace) -> int:
    """How many items can run one after another in this time, if that is known."""
    return 0 if pace.seconds is None else int(seconds / max(pace.seconds, 1e-7))


def part_size(plan: Plan, pace: Pace, share: int) -> int:
    """The most items for a part with this share."""
    if plan.step.is_workflow:
        return min(share * _PART_ROUNDS, _PART_RUNS)
    size = share * max(_items_in(_PART_SECONDS, pace), _PART_ROUNDS)
    if plan.rate:
        size = min(size, max(int(plan.rate * _PART_SECONDS), share * _PART_ROUNDS))
    room = (UNREDUCED_BYTES if plan.reduce else CHUNK_BYTES) // max(pace.size, 1)
    return max(min(size, _PART_ITEMS, room), share)


def items_ahead(plan: Plan, pace: Pace) -> int:
    """How many items to have listed, so that parts that end together can all be followed."""
    share = share_of(plan)
    return part_size(plan, pace, share) * min(math.ceil(plan.limit / share), _PARTS)


def least_part(plan: Plan, pace: Pace, share: int) -> int:
    """The fewest items that are worth a part, while more are being listed."""
    rounds = max(_items_in(_LISTED_SECONDS, pace), _PART_ROUNDS)
    return min(share * rounds, part_size(plan, pace, share))


def next_part(
    plan: Plan, pace: Pace, free: int, left: int, elsewhere: int, least: int | None
) -> tuple[int, int]:
    """The next part's share of the `free` places, and its size.

    `left` items are at hand, and `elsewhere` more in other parts. With no `least`, they are all.
    """
    share = min(share_of(plan), free)
    if least is None:
        few = free <= _SHARE and left <= min(part_size(plan, pace, free), free * _PART_ROUNDS)
        if few and not _may_be_large(plan, pace, left):
            return free, left
        rounds = 1 if few else _PART_ROUNDS
        least = max(share * rounds, _worthwhile(_LEAST_PART_SECONDS, pace, left, share, free))
    even = _even_share(left, elsewhere, share, plan.limit, least)
    return share, min(part_size(plan, pace, share), even)


def _may_be_large(plan: Plan, pace: Pace, count: int) -> bool:
    """Whether the results of so many items may pass a chunk, which only `reduce=` allows."""
    unknown = pace.seconds is None and not plan.step.returns_number
    return plan.reduce is not None and (unknown or count * pace.size > CHUNK_BYTES)


def needs_own_run(part: Part) -> bool:
    """Whether a part is too much for its coordinator's run, which has one task at a time."""
    plan, pace, count = part.plan, part.pace, count_in(part.spans)
    if plan.step.is_workflow or plan.limit > _SHARE or _may_be_large(plan, pace, count):
        return True
    _, size = next_batch(plan, pace, part.limit, part.limit, count, 0)
    return count > size * _FEW_BATCHES


def has_too_many(pace: Pace, share: int, left: int) -> bool:
    """Whether a part's items have proved so slow that other parts should have some."""
    most = max(_items_in(2 * _PART_SECONDS, pace), _PART_ROUNDS)
    return pace.seconds is not None and left > share * most


def next_batch(
    plan: Plan, pace: Pace, share: int, free: int, left: int, elsewhere: int
) -> tuple[int, int]:
    """How many of the next batch's items run at once, and how many it has."""
    step = plan.step
    # A heartbeat timeout ends a whole activity, so an item that has one runs alone.
    if step.is_workflow or step.settings.heartbeat:
        return 1, 1
    room = max(CHUNK_BYTES // max(pace.size, 1), 1)
    width = min(max(share // _BATCHES, 1), _WIDTH, room) if step.is_async else 1
    if pace.seconds is None:  # In a long map, one round of unequal items holds little up.
        return (width, width) if left > share * 2 else (1, 1)
    if pace.seconds >= _SLOW_SECONDS:
        return 1, 1
    rounds = min(_BATCH_ROUNDS, _items_in(SLICE_SECONDS - 1, pace)) if width > 1 else 1
    size = width * max(_items_in(_BATCH_SECONDS, pace), rounds)
    least = max(width, _worthwhile(_LEAST_BATCH_SECONDS, pace, left, width, free))
    size = min(size, _even_share(left, elsewhere, width, share, least))
    if plan.rate:
        size = min(size, max(int(plan.rate * _PACED_SECONDS), 1))
    size = min(size, room, left, _BATCH_ITEMS)
    return min(width, size), size
