"""How many items go in a part and in a batch.

Replay repeats these choices, so changing a number here breaks the maps that are running.
"""

import math

from ..protocol.map_batches import SLICE_SECONDS
from .forms import CHUNK_BYTES, Pace, Plan

# A batch should last about this long, and a part that long.
_BATCH_SECONDS, _PART_SECONDS = 2, 20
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
# So many items follow one another in each place in flight, so that few places idle at the end.
_PART_ROUNDS, _BATCH_ROUNDS = 8, 16


def share_of(plan: Plan) -> int:
    """A part's usual share of the limit."""
    most = _PART_RUNS // _PART_ROUNDS if plan.step.is_workflow else _SHARE
    return plan.limit if plan.rate else min(math.ceil(plan.limit / _PARTS), most)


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
    # With `reduce=`, results do not leave the part.
    room = CHUNK_BYTES * (4 if plan.reduce else 1) // max(pace.size, 1)
    return max(min(size, _PART_ITEMS, room), share)


def next_part(plan: Plan, pace: Pace, free: int, left: int | None) -> tuple[int, int]:
    """The next part's share of the `free` places, and its size. `left` counts the last items."""
    share = min(share_of(plan), free)
    if left is None:
        return share, part_size(plan, pace, share)
    if free <= _SHARE and left <= min(part_size(plan, pace, free), free * _PART_ROUNDS):
        return free, left
    even = max(
        math.ceil(left * share / plan.limit), share * _PART_ROUNDS, _items_in(_BRIEF_SECONDS, pace)
    )
    return share, min(part_size(plan, pace, share), even)


def next_batch(plan: Plan, pace: Pace, share: int, left: int) -> tuple[int, int]:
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
    size = min(size, max(math.ceil(left * width / share), width, _items_in(_BRIEF_SECONDS, pace)))
    if plan.rate:
        size = min(size, max(int(plan.rate * _PACED_SECONDS), 1))
    size = min(size, room, left, _BATCH_ITEMS)
    return min(width, size), size
