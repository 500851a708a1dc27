"""A run's streams: the items that it and its activities have emitted, kept for readers.

Replay builds them again from `Emit` and from history, so they are stored nowhere else. The next
run gets only each stream's length, its newest items, and the ids of runs that have the rest.
"""

import itertools
import zlib
from array import array
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ..protocol.carryover import Carryover
from ..protocol.events import Message, Outcome
from ..protocol.streams import (
    CarriedStream,
    EarlierRun,
    Emitted,
    Entry,
    Flush,
    Page,
    PageRequest,
    batch_bytes,
    split_outcome,
)

if TYPE_CHECKING:
    from .run import Run

# How many bytes of the newest items go on to the next run, for all streams together.
_CARRIED_BYTES = 32_000
_ENTRY_BYTES = 16


def _fitting(entries: Iterable[Entry], room: int) -> list[Entry]:
    """The leading entries that together take at most `room` bytes."""
    kept = []
    for each in entries:
        if (room := room - len(each.value) - len(each.step or "") - _ENTRY_BYTES) < 0:
            break
        kept.append(each)
    return kept


def _thinned(runs: list[EarlierRun]) -> tuple[EarlierRun, ...]:
    """Fewer runs the older they are, but enough to halve a reader's way back with each query."""
    kept = runs[:1]
    for run, older in itertools.pairwise(runs[1:]):
        if runs[0].end - older.end > 2 * (runs[0].end - kept[-1].end):
            kept.append(run)
    return *kept, *runs[1:][-1:]


class _Log:
    """The items of one stream that one run has."""

    def __init__(self, carried: CarriedStream) -> None:
        self.first, self.earlier = carried.first, carried.earlier
        self.entries: list[Entry] = []
        #: Before each entry and after the last, so that a reader can tell if its past has changed.
        self.checksums = array("L", [carried.checksum])
        self.extend(msgspec.json.decode(carried.newest, type=list[Entry]))
        self._inherited = len(self.entries)

    def has_added(self) -> bool:
        return len(self.entries) > self._inherited

    def extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.entries.append(entry)
            self.checksums.append(zlib.crc32(entry.value, self.checksums[-1]))

    def for_next_run(self, run_id: str, room: int) -> CarriedStream:
        newest = _fitting(reversed(self.entries), room)[::-1]
        start = len(self.entries) - len(newest)
        first, runs = self.first + start, list(self.earlier)
        if self.has_added():
            runs.insert(0, EarlierRun(run_id, first))
        else:
            runs[:1] = [each._replace(end=first) for each in runs[:1]]
        data = msgspec.json.encode(newest)
        return CarriedStream(first, self.checksums[start], _thinned(runs), data)


class Streams:
    """Takes items, and answers readers. Reading changes nothing."""

    def __init__(self, run: Run, carried: dict[str, CarriedStream]) -> None:
        self._run, self._run_id = run, run.driver.info().run_id
        self._logs = {name: _Log(each) for name, each in carried.items()}
        #: The number of each sender's last signal, and the last attempt of each retried activity.
        self._flushed: dict[str, int] = {}
        self._attempts: dict[tuple[str, str], tuple[float, int]] = {}

    def add(self, name: str, values: Iterable[Raw], attempt: int, step: str | None = None) -> None:
        """Append to a stream."""
        if name not in self._logs:
            # Another run of this id must have other checksums, even if it emits the same values.
            self._logs[name] = _Log(CarriedStream(0, zlib.crc32(self._run_id.encode()), ()))
        self._logs[name].extend(Entry(value, attempt, step) for value in values)

    def accept(self, message: Message) -> None:
        """Take the signal of an activity's worker, unless it is a repeat."""
        try:
            flush = msgspec.json.decode(b"".join(message.args), type=Flush)
        except msgspec.DecodeError as error:
            return self._run.warn(self._run.root, f"skipped malformed stream items: {error}")
        if flush.sender:
            if flush.number <= self._flushed.get(flush.sender, 0):
                return None
            self._flushed[flush.sender] = flush.number
        return self.add_emitted(flush.items)

    def add_emitted(self, items: Iterable[Emitted]) -> None:
        """Append activities' items, except those of an attempt that a later one has overtaken."""
        for each in items:
            source = each.source
            activity = source.step, source.scheduled
            attempt, latest = (source.started, source.attempt), self._attempts.get(activity)
            if latest is None or attempt >= latest:
                if latest or (source.attempt > 1 and source.scheduled):
                    self._attempts[activity] = attempt
                self.add(source.stream, each.values, source.attempt, source.step)

    def has_added(self) -> bool:
        """Whether this run has items beyond those that it was started with."""
        return any(log.has_added() for log in self._logs.values())

    def page(self, request: PageRequest) -> Page:
        """The answer to a reader."""
        page = Page(self._run_id, closing=self._run.closed)
        if (log := self._logs.get(request.stream)) is None:
            return page
        entries, start = log.entries, request.offset - log.first
        page.first, page.end, page.earlier = log.first, log.first + len(entries), log.earlier
        if 0 <= start <= len(entries):
            rest = map(entries.__getitem__, range(start, len(entries)))
            room = batch_bytes(self._run.admission.limits)
            page.entries = _fitting(rest, room) or entries[start : start + 1]
            page.checksums = log.checksums[start], log.checksums[start + len(page.entries)]
        return page

    def for_next_run(self, room: int) -> dict[str, CarriedStream]:
        """What the next run needs, with up to `room` bytes of items."""
        share = room // max(len(self._logs), 1)
        return {name: log.for_next_run(self._run_id, share) for name, log in self._logs.items()}


def take_items(run: Run, outcome: Outcome) -> Outcome:
    """An activity's own outcome. Items that came with it are added to their streams."""
    items, outcome = split_outcome(outcome)
    if items:
        run.mailbox.streams.add_emitted(items)
    return outcome


def encode_carryover(run: Run, carryover: Carryover, args: Sequence[bytes]) -> bytes:
    """A carryover with the run's streams. Their items never make it too large to carry."""
    if not run.mailbox.has_streams():
        return msgspec.msgpack.encode(carryover)
    streams = run.mailbox.streams
    bare = msgspec.msgpack.encode(replace(carryover, streams=streams.for_next_run(0)))
    spare = run.admission.limits.plain_payload_bytes - len(bare) - sum(map(len, args))
    room = min(spare // 16, _CARRIED_BYTES)
    return msgspec.msgpack.encode(replace(carryover, streams=streams.for_next_run(room)))
