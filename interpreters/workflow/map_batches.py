"""A batch of a `Map` on a worker: each call has its own timeout, and outcomes are checkpointed.

The checkpoint is the batch's result so far, as one more heartbeat detail. An attempt after the
first runs nothing: it answers the checkpoint, and the map tries the other items again by their own
retry policy.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import msgspec
from temporalio import activity, exceptions, worker

from ..protocol.batches import (
    AGAIN,
    NOT_RUN,
    SLICE_SECONDS,
    TIMED_OUT,
    WORKER_LOST,
    Batch,
    MapRules,
    ResumedCall,
)
from ..protocol.events import Outcome
from ..protocol.limits import Limits
from ..sdk import wire
from .attempt import RunningAttempt
from .heartbeat_room import HeartbeatRoom

_TICK_SECONDS = 0.1
# A finished call is checkpointed within this time. With none, a heartbeat asks for a cancel.
_CHECKPOINT_SECONDS, _HEARTBEAT_SECONDS = 0.7, 3
# Async calls that never wait let the event loop run this often.
_BUSY_SECONDS = 0.01
# So many checkpoints of one run are pending at most, as far as small ones are concerned.
_PENDING = 500


class _Checkpoint(msgspec.Struct):
    #: The batch's result so far. As text, since the SDK hands details over as parsed JSON.
    finished: str


class _Finished(msgspec.Struct):
    outcomes: list[msgspec.Raw]


class _WithCheckpoint(worker.ActivityOutboundInterceptor):
    """Adds the checkpoint to each heartbeat of the SDK's, which would otherwise erase it."""

    checkpoint: Any = None
    _own: Any = None

    def details(self) -> list[Any]:
        """Those of the calls, and then the checkpoint."""
        own = wire.raw(b"{}") if self._own is None else self._own
        return [own] if self.checkpoint is None else [own, self.checkpoint]

    def heartbeat(self, *details: Any) -> None:
        self._own = details[0] if details else self._own
        self.next.heartbeat(*self.details())


class MapBatch(Batch):
    """Runs the calls, and watches over them from the event loop."""

    rules: MapRules

    def __init__(
        self, data: bytes, limits: Limits, attempt: RunningAttempt, room: HeartbeatRoom
    ) -> None:
        super().__init__(data, limits)
        self._attempt, self._heartbeat_room, self._info = attempt, room, attempt.next.info()
        self._is_async = attempt.served.returns_awaitable
        self._small = limits.heartbeat_bytes // _PENDING
        attempt.next = self._heartbeats = _WithCheckpoint(attempt.next)
        attempt.adapt = self._info_of
        self._begin_at = time.monotonic() + self.rules.delay
        self._end_at = self._begin_at + SLICE_SECONDS
        #: By index, when each call that is running began, and the task of each async one.
        self._began: dict[int, float] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._lanes: set[asyncio.Task[Any]] = set()
        self._checkpointed, self._heartbeat_at = 0, time.monotonic()

    def _info_of(self, info: activity.Info, call: ResumedCall) -> activity.Info:
        """An item's attempts may be in different runs, and an idempotency key must not change."""
        id, run_id, workflow = self.rules.owner
        return dataclasses.replace(
            info,
            activity_id=f"{self.rules.id}/item-{call.number}",
            workflow_id=id,
            workflow_run_id=run_id,
            workflow_type=workflow,
        )

    def indexes(self) -> Iterator[int]:
        for index in super().indexes():
            now = time.monotonic()
            # Set first, since a thread may be interrupted or given up on at any line.
            self._entries[index] = AGAIN
            if self._end_at == 0 or (now >= self._end_at and index):
                self._entries[index] = NOT_RUN
                return
            self._began[index] = now
            yield index

    def add(self, index: int, outcome: Outcome, heartbeat: bytes = b"") -> None:
        # A call that has timed out has its outcome, whatever it does later.
        if (began := self._began.pop(index, None)) is not None:
            self.ran, self.seconds = self.ran + 1, self.seconds + time.monotonic() - began
            super().add(index, outcome, heartbeat)

    async def run(
        self,
        call: Callable[[int], Awaitable[None]],
        in_one_thread: Callable[[], Awaitable[None]] | None,
    ) -> None:
        """Run calls by `call`, or else all of them by `in_one_thread`."""
        if self._info.attempt > 1:
            return self._resume()
        self._run_lane = functools.partial(self._lane, self.indexes(), call)
        if in_one_thread and not self.rules.gap and not self.rules.delay:
            self._lanes.add(asyncio.ensure_future(in_one_thread()))
        else:
            for _ in range(self.rules.width if self._is_async else 1):
                self._lanes.add(asyncio.create_task(self._run_lane()))
        await self._watch()

    def _resume(self) -> None:
        details = self._info.heartbeat_details
        if len(details) > 1:
            finished = msgspec.convert(details[1], _Checkpoint).finished
            self._entries = [*map(bytes, msgspec.json.decode(finished, type=_Finished).outcomes)]
            self._room -= len(finished)
            self._heartbeats.checkpoint = details[1]
        for index, entry in enumerate(self._entries):
            if entry in (NOT_RUN, AGAIN):
                super().add(index, WORKER_LOST, self._attempt.end_call(self.calls[index], False))

    async def _lane(self, indexes: Iterator[int], call: Callable[[int], Awaitable[None]]) -> None:
        """Run calls one after another, beside the other lanes."""
        task, rules, attempt = asyncio.current_task(), self.rules, self._attempt
        assert task is not None
        rested, deadline = time.monotonic(), attempt.deadline
        while task in self._lanes and self.ran + len(self._began) < len(self.calls):
            now = time.monotonic()
            if rules.gap or now < self._begin_at:
                turn = max(self._begin_at, now - min(rules.gap, _TICK_SECONDS) - _BUSY_SECONDS)
                self._begin_at = turn + rules.gap
                if turn >= self._end_at:
                    return
                await asyncio.sleep(turn - now)
            elif now - rested > _BUSY_SECONDS:
                await asyncio.sleep(0)
                rested = time.monotonic()
            if (self._began and self._largest and self.room() <= len(self._began)) or (
                index := next(indexes, None)
            ) is None:
                return
            self._tasks[index] = task
            if not self._is_async:  # Another process stops itself at this time.
                attempt.deadline = asyncio.get_running_loop().time() + rules.timeout + _TICK_SECONDS
            try:
                await call(index)
            finally:
                attempt.deadline = deadline
                del self._tasks[index]

    async def _watch(self) -> None:
        tick = min(_TICK_SECONDS, self.rules.timeout / 10)
        sending: asyncio.Task[None] | None = None
        while self._lanes:
            try:
                ended, _ = await asyncio.wait(self._lanes, timeout=tick)
            except asyncio.CancelledError:
                self._end_at = 0
                for lane in self._lanes if self._is_async else ():
                    lane.cancel()
                continue
            self._lanes -= ended
            for lane in ended:
                with contextlib.suppress(asyncio.CancelledError, exceptions.CancelledError):
                    lane.result()
            if activity.is_worker_shutdown() or activity.is_cancelled():
                self._end_at = 0
            if not self.rules.heartbeats:
                self._attempt.function_ended()  # Calls need not keep up the batch's heartbeats.
            self._time_out_calls()
            if self._lanes and (sending is None or sending.done()) and self._heartbeat_is_due():
                sending = asyncio.create_task(self._send_checkpoint())
        if sending:
            sending.cancel()

    def _time_out_calls(self) -> None:
        now = time.monotonic()
        for index, began in self._began.copy().items():
            if now - began < self.rules.timeout or index not in self._began:
                continue
            self.add(index, TIMED_OUT, self._attempt.end_call(self.calls[index], False))
            if not self._is_async:
                # A thread is stopped by stopping the attempt, and may take any time to notice.
                self._end_at = 0
                self._attempt.stop("the timeout of one of its calls passed")
                self._lanes.clear()
            elif lane := self._tasks.get(index):
                lane.cancel()
                self._lanes.discard(lane)
                self._lanes.add(asyncio.create_task(self._run_lane()))

    def _heartbeat_is_due(self) -> bool:
        wait = _CHECKPOINT_SECONDS if self.ran > self._checkpointed else _HEARTBEAT_SECONDS
        own = self.rules.heartbeats  # Then the one call's own heartbeats say that it is alive.
        return time.monotonic() - self._heartbeat_at >= wait and not own

    async def _send_checkpoint(self) -> None:
        """Write to the server at once, past the SDK's throttle."""
        heartbeats, room = self._heartbeats, self._heartbeat_room
        self._heartbeat_at, size = time.monotonic(), 0
        details = heartbeats.details()
        if self.ran > self._checkpointed:
            self._checkpointed = self.ran
            data = msgspec.json.encode(_Checkpoint(self.result().decode()))
            details, size = [details[0], wire.raw(data)], len(data)
        if size > self._small:
            too_large = self._attempt.served.limits.oversize(size, "")
            if too_large or not await room.reserve(self._info, details, size):
                self._end_at = 0  # The finished calls are then safe once the others have ended.
                return
        heartbeats.checkpoint = details[1] if len(details) > 1 else None
        heartbeats.heartbeat()
        if size <= self._small:
            try:
                await room.record(self._info, details)
            except Exception:
                self._end_at = 0  # It is cancelled, or another worker may have taken it over.
