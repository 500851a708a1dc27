"""How the items of a stream travel: from an activity to its run, and from there to readers.

An activity sends them in signals. Where no signal can reach its run in time, they go with its
result. Both forms are stored, as is what a run carries, so a field may be added, with a default,
and no more.
"""

import itertools
from collections import deque
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw

from ...codecs import Codec
from ...codecs.crossings import encode
from ...codecs.failures import FailureData
from ...dsl import LimitExceeded
from ...dsl.streams import Stream
from .effects import RunEffect
from .events import Outcome
from .limits import Limits

#: The signal that takes a `Flush`, and the queries that take a `PageRequest` and give a `Usage`.
FLUSH, READ, USAGE = "__yieldwork_emit", "__yieldwork_stream", "__yieldwork_usage"

_WITH_ITEMS = b'{"yieldwork.items":'
# What an item takes beside its value and names, and what a signal's event does, rounded up.
_ITEM_BYTES, _SIGNAL_BYTES = 50, 400
# Streams leave the rest of each limit to the run's own work and messages.
_SHARE = 0.8


def encode_item(codec: Codec, stream: Stream[Any], value: object) -> bytes:
    """A value of a stream, as JSON. It has no label, which would not outlast a list of items."""
    return encode(codec, value, stream.type, f"stream {stream.name}").rstrip()


def batch_bytes(limits: Limits) -> int:
    """The size at which a signal or a page takes no more items."""
    return limits.plain_payload_bytes // 4


class Source(msgspec.Struct, frozen=True, array_like=True):
    """One attempt of one activity, emitting to one stream."""

    stream: str
    step: str
    attempt: int
    #: Tells activities with one id apart. It is empty if their attempts cannot overlap.
    scheduled: str = ""
    #: The Unix time at which the attempt began. After an operator's reset, attempts count from 1.
    started: float = 0


class Emitted(msgspec.Struct, array_like=True):
    """Consecutive values from one source."""

    source: Source
    values: list[Raw]


class EmittedInProcess(NamedTuple):
    """Heartbeat details by which an activity in a process pool hands an item to its worker."""

    stream: str
    data: bytes


class Flush(msgspec.Struct, omit_defaults=True):
    """The argument of a signal. A sender that may repeat one gives its name, and numbers them."""

    items: list[Emitted]
    sender: str = ""
    number: int = 0


class _WithItems(msgspec.Struct, omit_defaults=True):
    items: list[Emitted] = msgspec.field(name="yieldwork.items")
    result: Raw = Raw()
    failure: FailureData | None = None


def split_outcome(outcome: Outcome) -> tuple[list[Emitted], Outcome]:
    """The items that came with an activity's outcome, and that outcome."""
    if not (isinstance(outcome, bytes) and outcome.startswith(_WITH_ITEMS)):
        return [], outcome
    try:
        found = msgspec.json.decode(outcome, type=_WithItems)
    except msgspec.DecodeError:
        return [], outcome
    return found.items, found.failure or bytes(found.result)


class Usage(msgspec.Struct):
    """How much a run has used of the limits that its streams count against."""

    events: int = 0
    bytes: int = 0
    signals: int = 0

    def add_signal(self, size: int) -> None:
        """Count a signal that the run has not reported yet."""
        self.events, self.signals = self.events + 1, self.signals + 1
        self.bytes += size + _SIGNAL_BYTES

    def refusal(self, limits: Limits, size: int) -> LimitExceeded | None:
        """The refusal of a signal that would take what streams must leave to the run."""
        for used, most, what in (
            (self.bytes + size, limits.history_bytes, "bytes"),
            (self.events, limits.history_events, "events"),
            (self.signals, limits.signals, "signals"),
        ):
            if used >= most * _SHARE:
                return no_room_for_items(what)
        return None


def no_room_for_items(what: str) -> LimitExceeded:
    """The refusal of what an activity has emitted."""
    return LimitExceeded(
        f"the run has too few {what} left for what the activity emits; split the work into "
        "shorter activities, and use ContinueAsNew between them once HistoryFull() answers"
    )


class Outbox:
    """What one attempt has emitted and not sent. One thread may add while another takes."""

    def __init__(self, limits: Limits, with_result: bool) -> None:
        self._limits, self.with_result = limits, with_result
        self._items: deque[tuple[Source, bytes, int]] = deque()
        #: The bytes that have been added so far, and taken.
        self.added = self.taken = 0

    def __bool__(self) -> bool:
        return bool(self._items)

    @property
    def size(self) -> int:
        """At most how many bytes its items take in a payload."""
        return self.added - self.taken

    def add(self, source: Source, data: bytes) -> None:
        """Keep an item, or raise `LimitExceeded` if it could never be stored."""
        limits = self._limits
        size = len(data) + len(source.stream) + len(source.step) + _ITEM_BYTES
        if refusal := limits.oversize(size, f"an item of stream {source.stream}"):
            raise refusal
        if self.with_result:
            size = len(data) + 1 if self._items and self._items[-1][0] == source else size
            if refusal := limits.oversize(self.size + size, "the items that go with a result"):
                raise refusal
        elif self._items and limits.stored(self.size) > limits.history_bytes * _SHARE:
            raise no_room_for_items("bytes")
        self.added += size
        self._items.append((source, data, size))

    def take(self, room: float, at_least_one: bool = True) -> list[Emitted]:
        """Remove the oldest items that fit in `room` bytes."""
        taken: list[tuple[Source, bytes]] = []
        while self._items and (self._items[0][2] <= room or (at_least_one and not taken)):
            source, data, size = self._items.popleft()
            taken.append((source, data))
            room, self.taken = room - size, self.taken + size
        return _grouped(taken)

    def attach_to(self, outcome: Outcome) -> bytes:
        """An activity's result that holds all the items, and its real result or `Failure`."""
        found = _WithItems(self.take(self.size))
        if isinstance(outcome, bytes):
            found.result = Raw(outcome)
        else:
            found.failure = outcome
        data = msgspec.json.encode(found)
        if refusal := self._limits.oversize(len(data), "a result and the items that go with it"):
            raise refusal
        return data


def escape_result(data: bytes) -> bytes:
    """An activity's result, wrapped if `split_outcome` would otherwise take it apart."""
    return msgspec.json.encode(_WithItems([], Raw(data))) if data.startswith(_WITH_ITEMS) else data


def _grouped(items: Iterable[tuple[Source, bytes]]) -> list[Emitted]:
    return [
        Emitted(source, [Raw(data) for _, data in group])
        for source, group in itertools.groupby(items, lambda each: each[0])
    ]


class Entry(msgspec.Struct, array_like=True, gc=False):
    """An item as its run keeps it."""

    value: Raw
    attempt: int
    step: str | None


class EarlierRun(NamedTuple):
    """A closed run. It, or one that it names, has a stream's items before the offset `end`."""

    run_id: str
    end: int


class CarriedStream(msgspec.Struct, frozen=True, array_like=True):
    """Where the next run takes up a stream."""

    #: The offset of the first item in `newest`, and the checksum of those before it.
    first: int
    checksum: int
    #: Runs that can be asked for those, newest first. The first is the last that added any.
    earlier: tuple[EarlierRun, ...]
    #: The JSON of the last entries, which spares live readers the replay of a closed run.
    newest: bytes = b"[]"


class PageRequest(NamedTuple):
    """Asks a run for the items of a stream from an offset on."""

    stream: str
    offset: int


class Page(msgspec.Struct, omit_defaults=True):
    """A run's answer. It holds the offsets from `first` up to `end`, and gives some of them."""

    run_id: str
    first: int = 0
    end: int = 0
    earlier: tuple[EarlierRun, ...] = ()
    entries: list[Entry] = []
    #: The stream's checksum before these entries, and after them.
    checksums: tuple[int, int] = (0, 0)
    #: The run has asked to close, or to continue as new.
    closing: bool = False
    #: Set by the driver, alone, in place of asking a run that was wrongly taken to be open.
    state: Literal["open", "continued", "closed"] | None = None


class ReadStream(RunEffect, frozen=True):
    """Ask one of an id's runs, or its latest, for a `Page`."""

    run_id: str | None
    request: PageRequest
    #: Whether the reader knows that the run has closed.
    closed: bool
    #: The seconds to wait first. A driver that can tell when there is news waits for that instead.
    pause: float
