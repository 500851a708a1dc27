"""Sending the items that a worker's activities emit to one run, in as few signals as will do.

One signal is on its way at a time, and is repeated until the server has it. Each costs about four
history events, so they go less often as the run's history fills.
"""

import asyncio
import contextlib
import contextvars
import logging
import time
import uuid

import msgspec
from temporalio import client as sdk
from temporalio.common import RawValue
from temporalio.service import RPCError

from ...dsl import LimitExceeded, RunNotFound, ServerUnavailable
from ..protocol.effects import ReserveRoom
from ..protocol.limits import Limits
from ..protocol.streams import (
    FLUSH,
    USAGE,
    Emitted,
    Flush,
    Outbox,
    Usage,
    batch_bytes,
    no_room_for_items,
)
from ..sdk import wire
from ..sdk.errors import rpc_failure, storage_failure
from .history_room import SERVER_TIMEOUT, HistoryRoom

_LOG = logging.getLogger("yieldwork")
# The seconds between two signals, until the run has used this share of its events or signals.
# From there the wait doubles with each further step.
_INTERVAL, _FREE_SHARE, _DOUBLING_SHARE = 0.08, 0.15, 0.05
# After so many signals the sender asks the run what it has used, since others send to it too.
_SIGNALS_PER_CHECK = 16
_RETRY_SECONDS = 0.5
_NO_RUN = (
    "the server has no run to take what the activity emits; the steps of a Map cannot emit under "
    "client.interpret, so use client.start"
)


def interval(usage: Usage, limits: Limits) -> float:
    """The seconds from one signal to the next, unless an activity ends or a signal is full."""
    used = min(max(usage.events / limits.history_events, usage.signals / limits.signals), 1)
    return float(_INTERVAL * 2 ** (max(used - _FREE_SHARE, 0) / _DOUBLING_SHARE))


class Outgoing:
    """What an attempt and its run's sender share."""

    sender: RunSender | None = None
    #: Why items were not stored. None are sent after those, so that the stream has no hole.
    refusal: Exception | None = None
    #: Whether the sender knows of all that it has.
    known = False

    def __init__(self, outbox: Outbox, id: str, run_id: str | None) -> None:
        self.outbox, self.run = outbox, (id, run_id)
        #: Each is resolved once so many of the outbox's bytes have been sent, or at a refusal.
        self.flushes: dict[asyncio.Future[None], int] = {}

    def needs_waking(self) -> bool:
        """Whether the sender must be told of the item that has just been added."""
        known, self.known = self.known, True
        return not known or (self.sender is not None and self.sender.is_urgent(self))

    def refuse(self, refusal: Exception) -> None:
        """Send no more of its items."""
        self.refusal = self.refusal or refusal


class RunSender:
    """Signals one run. It has a task only while there is something to send."""

    def __init__(self, client: sdk.Client, room: HistoryRoom, id: str, run_id: str | None) -> None:
        self._handle, self._room = client.get_workflow_handle(id, run_id=run_id), room
        self._limits, self._name, self._number = room.limits, uuid.uuid4().hex[:16], 0
        self._waiting: dict[Outgoing, None] = {}
        self._urgent, self._due = asyncio.Event(), 0.0
        self._usage, self._closed = Usage(), False
        self._sending: asyncio.Task[None] | None = None
        self._checking: asyncio.Task[None] | None = None

    def is_urgent(self, outgoing: Outgoing) -> bool:
        """Whether an attempt's items are not to wait for the interval."""
        return bool(outgoing.flushes) or outgoing.outbox.size >= batch_bytes(self._limits)

    def wake(self, outgoing: Outgoing) -> None:
        """Note that an attempt has items, or waits for them to be sent."""
        self._waiting[outgoing] = None
        if self.is_urgent(outgoing):
            self._urgent.set()
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all(), context=contextvars.Context())

    async def _send_all(self) -> None:
        while self._drop_finished():
            self._urgent.clear()
            if not any(map(self.is_urgent, self._waiting)):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._urgent.wait(), self._due - time.monotonic())
            items, senders = self._take()
            self._due = time.monotonic() + interval(self._usage, self._limits)
            try:
                await self._send(items, senders)
            except Exception as refusal:  # A payload codec may have raised it.
                for each in senders:
                    each.refuse(refusal)

    def _drop_finished(self) -> bool:
        """Forget the attempts that have nothing to send, and say whether any are left."""
        for each in list(self._waiting):
            each.known = False  # First, since its thread may be adding an item right now.
            if each.refusal or not each.outbox:
                del self._waiting[each]
            for flush, mark in list(each.flushes.items()):
                if each.refusal or mark <= each.outbox.taken:
                    del each.flushes[flush]
                    flush.set_result(None)
        return bool(self._waiting)

    def _take(self) -> tuple[list[Emitted], list[Outgoing]]:
        items: list[Emitted] = []
        senders, room = [], batch_bytes(self._limits)
        for each in list(self._waiting):
            if not each.refusal and (taken := each.outbox.take(room, at_least_one=not items)):
                items += taken
                senders.append(each)
                room -= len(msgspec.json.encode(taken))
                self._waiting[each] = self._waiting.pop(each)  # Others go first next time.
        return items, senders

    async def _send(self, items: list[Emitted], senders: list[Outgoing]) -> None:
        if self._closed or not items:
            return
        self._number += 1
        handle, data = self._handle, msgspec.json.encode(Flush(items, self._name, self._number))
        size = self._limits.stored(len(data))
        if refusal := self._usage.refusal(self._limits, size):
            raise refusal
        if not await self._room.answer(ReserveRoom(handle.id, len(data), run_id=handle.run_id)):
            raise no_room_for_items("bytes")
        while not all(each.refusal for each in senders):
            try:
                await handle.signal(FLUSH, wire.raw(data), rpc_timeout=SERVER_TIMEOUT)
                break
            except RPCError as error:
                failure = rpc_failure(error, handle.id)
            except Exception as error:
                if (stored := storage_failure(error)) is None:
                    raise
                failure = stored
            if isinstance(failure, RunNotFound):
                return await self._note_closed()
            if not isinstance(failure, ServerUnavailable):
                raise failure
            await asyncio.sleep(_RETRY_SECONDS)
        self._usage.add_signal(size)
        if self._number % _SIGNALS_PER_CHECK == 0 and (not self._checking or self._checking.done()):
            self._checking = asyncio.create_task(self._check_usage())

    async def _note_closed(self) -> None:
        """Drop later items, unless the run is one that readers still follow in another process."""
        try:
            await self._handle.describe(rpc_timeout=SERVER_TIMEOUT)
        except RPCError as error:
            failure = rpc_failure(error, self._handle.id)
            raise LimitExceeded(_NO_RUN) if isinstance(failure, RunNotFound) else failure from None
        self._closed = True
        _LOG.info("run %s has closed, and takes no more stream items", self._handle.id)

    async def _check_usage(self) -> None:
        # With no answer, as when no worker has the workflow, the sender's own count has to do.
        with contextlib.suppress(Exception):
            answer = await self._handle.query(
                USAGE, result_type=RawValue, rpc_timeout=SERVER_TIMEOUT
            )
            told, own = msgspec.json.decode(wire.data_of(answer), type=Usage), self._usage
            self._usage = Usage(*map(max, *map(msgspec.structs.astuple, (told, own)), strict=True))
