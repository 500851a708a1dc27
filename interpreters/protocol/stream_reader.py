"""Reading a stream by queries, written once for every kind of handle.

Each run keeps the items that were emitted during it, and names some runs that have those before.
So a reader that is behind goes back through a few closed runs to its offset, and then forward.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

import msgspec

from ...codecs import Codec
from ...codecs.crossings import decode
from ...codecs.failures import FailureData, decode_failure
from ...dsl import RunNotFound, ServerUnavailable, UsageError
from ...dsl.streams import Stream, StreamGap, StreamItem
from .requests import RunRequest
from .streams import EarlierRun, Entry, Page, PageRequest, ReadStream

# The seconds between queries: while items come, and at most, once the stream has long been quiet.
_BUSY_PAUSE, _QUIET_PAUSE = 0.05, 1.0
# How often in a row a run that has ended may fail to answer. One that goes on is waited for.
_CLOSED_TRIES = 30


class StreamReader[T]:
    """One reader's place in one stream."""

    def __init__(self, codec: Codec, id: str, stream: Stream[T], after: int | None) -> None:
        if not isinstance(stream, Stream):
            raise UsageError(f"stream takes a declared Stream(name, type), not {stream!r}")
        if after is not None and (type(after) is not int or after < 0):
            raise UsageError(f"after= takes an item's offset, or None for all, not {after!r}")
        self._codec, self._id, self._stream = codec, id, stream
        self._offset = 0 if after is None else after + 1
        self._checksum: int | None = None
        #: The newest run that the reader knows of, and whether that has closed for good.
        self._run_id: str | None = None
        self._closed = False
        #: Runs before it that are still to be read, newest first.
        self._earlier: list[EarlierRun] = []
        #: The items before this offset are in runs that the server no longer keeps.
        self._expired = 0
        self._pause = self._quiet = 0.0
        self._failures = 0
        #: Whether the run has closed, and all its items have been given.
        self._done = False

    def items(self, drive: Callable[[RunRequest[Any]], Any]) -> Iterator[StreamItem[T]]:
        """Every item, for a handle that blocks."""
        while not self._done:
            for offset, entry in drive(self._next_page()):
                yield self._item(offset, entry)

    async def async_items(
        self, drive: Callable[[RunRequest[Any]], Awaitable[Any]]
    ) -> AsyncIterator[StreamItem[T]]:
        """Every item, for a handle that is awaited."""
        while not self._done:
            for offset, entry in await drive(self._next_page()):
                yield self._item(offset, entry)

    def _next_page(self) -> RunRequest[list[tuple[int, Entry]]]:
        """Wait for more entries, each with its offset. There are none if the reader is done."""
        while not self._done:
            run_id = self._earlier[-1].run_id if self._earlier else self._run_id
            closed = self._closed or bool(self._earlier)
            request = PageRequest(self._stream.name, self._offset)
            outcome = yield ReadStream(self._id, run_id, request, closed, self._pause)
            if isinstance(outcome, FailureData):
                self._wait_or_raise(outcome)
            elif entries := self._take(msgspec.json.decode(outcome, type=Page), closed):
                return list(enumerate(entries, request.offset))
        return []

    def _item(self, offset: int, entry: Entry) -> StreamItem[T]:
        crossing = f"item {offset} of stream {self._stream.name}"
        value: Any = decode(self._codec, bytes(entry.value), self._stream.type, crossing)
        return StreamItem(value, offset, entry.attempt, entry.step)

    def _take(self, page: Page, closed: bool) -> list[Entry]:
        self._failures, self._pause = 0, 0
        if page.state:
            self._run_id = None if page.state == "continued" else page.run_id
            self._closed = page.state == "closed"
            return []
        self._run_id = self._run_id or page.run_id
        if page.closing and not closed:
            # The server may yet reject the task that closes the run, and its items with it.
            self._idle()
            return []
        if self._offset < page.first:
            if page.first <= self._expired:
                last = page.first - 1
                raise self._gap(f"up to {last} were in runs that the server no longer keeps", last)
            start = max(self._offset, self._expired)
            self._earlier += (each for each in page.earlier if each.end > start)
            return []
        lacks_items = page.end < (self._earlier[-1].end if self._earlier else self._offset)
        if lacks_items or (self._offset and self._checksum not in (None, page.checksums[0])):
            raise self._gap(
                "are not those that were being read: the id was run again, or its code now emits "
                "other values",
                self._earlier[-1].end - 1 if self._earlier else None,
            )
        self._offset, self._checksum = self._offset + len(page.entries), page.checksums[1]
        if self._offset < page.end:
            pass
        elif self._earlier:
            self._earlier.pop()
        elif closed:
            self._done = True
        else:
            self._quiet = 0 if page.entries else self._quiet
            self._idle()
        return page.entries

    def _idle(self) -> None:
        """Wait before the next query, for a twentieth of the time that there has been no news."""
        self._pause = min(max(self._quiet / 20, _BUSY_PAUSE), _QUIET_PAUSE)
        self._quiet += self._pause

    def _wait_or_raise(self, failure: FailureData) -> None:
        if self._closed:  # The server has waited long for a worker before it says "no poller".
            self._failures += _CLOSED_TRIES if "no poller" in failure.message else 1
        if failure.is_a(ServerUnavailable) and self._failures < _CLOSED_TRIES:
            self._pause = _QUIET_PAUSE
        elif failure.is_a(RunNotFound) and self._earlier:
            self._expired = self._earlier.pop().end  # A later run will say where the gap ends.
        else:
            raise decode_failure(self._codec, failure)

    def _gap(self, problem: str, after: int | None) -> StreamGap:
        where = f"the items of stream {self._stream.name} of {self._id} from {self._offset}"
        return StreamGap(f"{where} {problem}", after)
