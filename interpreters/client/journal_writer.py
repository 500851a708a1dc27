"""Writing an interpreted run's journal, under one lease after another."""

import contextlib
from collections import deque
from collections.abc import Awaitable, Callable

from temporalio.client import Client

from ..protocol import interpreted, journal
from ..protocol.interpreted import Entry, Lease
from ..protocol.limits import Limits
from ..sdk.checkpoints import Checkpoints, Displaced
from .leases import Taken

# These take effect only once the holder has them, which is when the lease ends.
_FOR_THE_HOLDER = interpreted.Owner, interpreted.Replied, interpreted.Upserted, interpreted.Closed


class JournalWriter:
    """One owner's entries. `next_lease` waits for the holder, and may raise `Displaced`."""

    #: Called when there is something to `flush` for, and with each lease that is taken.
    on_news: Callable[[], None]
    on_lease: Callable[[Lease], None]
    #: Set once this process knows that it is no longer the owner.
    displaced = False
    _checkpoints: Checkpoints | None = None

    def __init__(
        self, client: Client, limits: Limits, next_lease: Callable[[], Awaitable[Taken]]
    ) -> None:
        self._client, self._limits, self._next_lease = client, limits, next_lease
        self._room = min(journal.SEGMENT_BYTES, limits.plain_payload_bytes // 30)
        self._segment: list[bytes] = []
        self._unwritten: deque[bytes] = deque()
        self._size = 0
        self._hand_over = self._closed = False
        self._held = contextlib.ExitStack()
        #: The bytes that have been added since the lease was offered, and since the program began.
        self._added = self.since_began = 0

    def hold(self, taken: Taken) -> None:
        """Write under this lease from now on, and keep it alive."""
        checkpoints = Checkpoints(self._client, taken.token, taken.context, lambda: self.on_news())
        self._checkpoints, self.taken = self._held.enter_context(checkpoints), taken
        self._added = sum(map(len, self._unwritten))

    def release(self) -> None:
        """Stop keeping the lease alive."""
        self._held.close()
        self._checkpoints = None

    def history(self) -> tuple[int, int]:
        """The events and bytes that the holder's history has, or will with what has been added."""
        events, size = self.taken.lease.history
        return events, size + self._limits.stored(self._added)

    def add(self, entry: Entry) -> None:
        """Queue an entry for the next `flush`."""
        encoded = interpreted.encode(entry, self._limits.largest_payload_bytes)
        self._unwritten += encoded
        size = sum(map(len, encoded))
        self._added += size
        self.since_began = size if type(entry) is interpreted.Began else self.since_began + size
        self._hand_over |= isinstance(entry, _FOR_THE_HOLDER)
        self._closed |= type(entry) is interpreted.Closed

    async def flush(self) -> None:
        """Return once every entry is durable. It may be cancelled and called again."""
        while True:
            if self._checkpoints is None:
                if self._closed and not self._unwritten:
                    return
                self.hold(await self._next_lease())
                self.on_lease(self.taken.lease)
            assert self._checkpoints
            if self.displaced or self._checkpoints.displaced:
                raise Displaced
            if not (self._unwritten or self._hand_over or self._checkpoints.interrupted):
                return
            await self._write(self._checkpoints)

    async def _write(self, checkpoints: Checkpoints) -> None:
        taken, size = list[bytes](), self._size
        for each in self._unwritten:
            if size >= self._room:
                break
            taken.append(each)
            size += len(each)
        data = journal.pack([*self._segment, *taken])
        ends = size >= self._room or checkpoints.interrupted or self._hand_over
        await (checkpoints.complete if ends else checkpoints.write)(data)
        for _ in taken:
            self._unwritten.popleft()
        if ends:
            self._segment, self._size = [], 0
            # An entry that was added during the call may be for the holder too.
            self._hand_over &= bool(self._unwritten)
            self.release()
        else:
            self._segment, self._size = [*self._segment, *taken], size
