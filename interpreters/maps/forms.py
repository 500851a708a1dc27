"""What the runs of a map send each other. These are stored, so no field may be renamed."""

import bisect
import itertools
from collections.abc import Sequence, Sized
from typing import Any

import msgspec
from msgspec import Raw

from ...codecs.failures import FailureData
from ..protocol.effects import Settings
from ..protocol.map_batches import Span

COORDINATOR, PART, RECORD = "yieldwork.map", "yieldwork.map.part", "yieldwork.map.record"
#: How many bytes of items or results are sent together. Several such lists share one payload.
CHUNK_BYTES = 400_000


class Callee(msgspec.Struct, omit_defaults=True):
    """One of the user's activities or workflows."""

    name: str
    settings: Settings
    is_async: bool = False
    #: For an activity: whether its results are known to be small before any has come.
    returns_number: bool = False
    is_workflow: bool = False
    #: For a workflow: the options that `Settings` has no field for.
    more: dict[str, Any] = {}
    #: For a workflow that declares `id=`: its module and its name there.
    declared_in: tuple[str, str] | None = None


class Plan(msgspec.Struct, omit_defaults=True):
    """What all runs of one map are told."""

    #: Begins the ids of its runs and of its items' activities.
    id: str
    #: The workflow id, run id and workflow of the run that yielded the `Map`.
    owner: tuple[str, str, str]
    step: Callee
    limit: int
    rate: float | None = None
    reduce: Callee | None = None
    undo: Callee | None = None
    #: The owner's versioning behaviour, which the built-in workflows follow.
    versioning: str | None = None
    #: It is the undo of another map, so it keeps no results and goes on after failures.
    undoing: bool = False


class Pace(msgspec.Struct, omit_defaults=True):
    """What has been measured of the step, by which batches and parts are sized."""

    #: For one item: its duration, and the size of its outcome. `None` until a batch has ended.
    seconds: float | None = None
    size: int = 0
    #: Under `rate=`: the time at which the next item may start.
    next_at: float = 0


class Failed(msgspec.Struct, array_like=True):
    """An item that has failed for good."""

    index: int
    item: Raw
    failure: FailureData


class Segment(msgspec.Struct, array_like=True):
    """The results of the items from `start` up to `stop`, which have all ended.

    With `reduce=`, a value may stand for many results.
    """

    start: int
    stop: int
    values: list[Raw]


class Tally(msgspec.Struct, omit_defaults=True):
    """What has become of some items."""

    done: int = 0
    failures: list[Failed] = []
    segments: list[Segment] = []
    #: Items to be tried again, or that a part did not get to.
    waiting: list[Span] = []
    last_error: str = ""
    #: With `undo=`: items that were done or are in doubt, and how many records hold more of them.
    to_undo: list[Raw] = []
    records: int = 0
    pace: Pace = msgspec.field(default_factory=Pace)
    #: Why the map cannot go on, if that is no item's fault.
    error: FailureData | None = None


class Source(msgspec.Struct, omit_defaults=True):
    """Where further items come from: `fetch`, a range of integers, or another map's records."""

    fetch: Callee | None = None
    #: The next cursor as JSON, and digests of earlier ones.
    cursor: str = "null"
    seen: list[str] = []
    pages: int = 0
    #: Whether the last pages were so quick and small that several can be fetched together.
    quick: bool = False
    span: tuple[int, int, int] | None = None
    records: int = 0
    records_of: str = ""

    @property
    def more(self) -> bool:
        return bool(self.fetch or self.span or self.records)


class Job(msgspec.Struct, omit_defaults=True):
    """The argument of a coordinator, which is all of its state."""

    plan: Plan
    #: How many failures it tolerates.
    tolerate: int
    #: Items that no part has had yet, and the index of the next that is listed.
    fresh: list[Span] = []
    index: int = 0
    source: Source = msgspec.field(default_factory=Source)
    tally: Tally = msgspec.field(default_factory=Tally)
    parts: int = 0
    #: Whether the caller has no more items, so that the value is reduced for the last time.
    last: bool = True


class Part(msgspec.Struct, omit_defaults=True):
    """The argument of a part."""

    plan: Plan
    tolerate: int
    #: Its share of the map's limit.
    limit: int
    pace: Pace
    spans: list[Span]


def size_of(values: Sequence[Sized]) -> int:
    """The bytes of some JSON values in an array."""
    return sum(map(len, values)) + len(values)


def count_that_fit(values: Sequence[Sized], most: int = CHUNK_BYTES) -> int:
    """How many of the first values take `most` bytes or less. The first always counts."""
    if size_of(values) <= most:
        return len(values)
    ends = [*map(sum, enumerate(itertools.accumulate(map(len, values)), 1))]
    return max(bisect.bisect_right(ends, most), 1)
