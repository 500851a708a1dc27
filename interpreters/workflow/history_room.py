"""Checking, before an activity returns a large result, that its run's history has room for it.

The activities of a fan-out can together return more than a history holds, and the server then
terminates the run before any workflow task could stop them. Only the workers that run those
activities can prevent it, so each asks the server for the history's size from time to time.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from temporalio import activity, worker
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.service import RPCError

from ...codecs.failures import FailureData
from ..protocol.activities import ServedActivity
from ..protocol.batches import BATCH
from ..protocol.limits import Limits
from ..sdk import wire
from ..sdk.errors import to_error

# Between two refreshes a worker uses one of this many shares of the room; the rest is for others.
_SHARES = 16
_POLL_SECONDS = 0.02
# How long the server gets to describe a run, and to record a result.
_SERVER_TIMEOUT = timedelta(seconds=10)
_MAX_RUNS = 256


class _SentResult(NamedTuple):
    """A result that has been let through, and has not yet been seen in history."""

    #: Its activity's id and attempt.
    key: tuple[str, int]
    size: int
    at: float


class _RunHistory:
    """What this worker knows of one run's history."""

    def __init__(self, client: Client, limits: Limits, id: str, run_id: str | None) -> None:
        self._handle, self._limits = client.get_workflow_handle(id, run_id=run_id), limits
        self._lock = asyncio.Lock()
        self._used = 0
        self._skip_until = 0.0
        self._allowance = limits.payload_bytes // 2
        #: Results that have been let through, but are not yet counted in `_used`.
        self._sent: list[_SentResult] = []

    async def reserve(self, info: activity.Info, size: int) -> bool:
        """Say whether a result fits, waiting if too many earlier ones are not yet in history."""
        async with self._lock:
            while self._exceeds_allowance(size) and time.monotonic() >= self._skip_until:
                await self._refresh()
                if not self._sent or not self._exceeds_allowance(size):
                    break
                await asyncio.sleep(_POLL_SECONDS)
            if size > self._limits.room_for_results(self._used):
                return False
            self._sent.append(_SentResult((info.activity_id, info.attempt), size, time.monotonic()))
            return True

    def _exceeds_allowance(self, size: int) -> bool:
        return size + sum(each.size for each in self._sent) > self._allowance

    async def _refresh(self) -> None:
        try:
            described = (await self._handle.describe(rpc_timeout=_SERVER_TIMEOUT)).raw_description
        except RPCError:  # Results are worth more than the check, and must not queue up for it.
            self._skip_until = time.monotonic() + _SERVER_TIMEOUT.total_seconds()
            return self._sent.clear()
        self._used = described.workflow_execution_info.history_size_bytes
        self._allowance = self._limits.room_for_results(self._used) // _SHARES
        pending = {(each.activity_id, each.attempt) for each in described.pending_activities}
        cutoff = time.monotonic() - _SERVER_TIMEOUT.total_seconds()
        self._sent = [each for each in self._sent if each.key in pending and each.at > cutoff]


class HistoryRoom:
    """One worker's estimates of the room left in the histories of the runs that it serves."""

    def __init__(self, client: Client, limits: Limits) -> None:
        self.limits = limits
        self._history = functools.lru_cache(_MAX_RUNS)(
            functools.partial(_RunHistory, client, limits)
        )

    async def fits(self, data: bytes) -> bool:
        """Whether the running activity may return `data`, which it then must do at once."""
        info = activity.info()
        if info.workflow_id is None or not self.limits.checks_result(len(data), info.is_local):
            return True
        history = self._history(info.workflow_id, info.workflow_run_id)
        reserved = asyncio.create_task(history.reserve(info, len(data)))
        while not reserved.done():
            # The work is done, so a cancel must not report it as stopped.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.shield(reserved)
        return reserved.result()


class RoomInterceptor(worker.ActivityInboundInterceptor):
    """Refuses a result that history has no room for, from an activity in `served` or a batch."""

    def __init__(
        self,
        next: worker.ActivityInboundInterceptor,
        room: HistoryRoom,
        served: Mapping[str, ServedActivity],
        private: bool,
    ) -> None:
        super().__init__(next)
        self._room, self._served, self._private = room, served, private

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        result = await self.next.execute_activity(input)
        data = result.payload.data if type(result) is RawValue else None
        if data is None or not self._room.limits.checks_result(len(data)):
            return result
        name = activity.info().activity_type
        served = self._served.get(name) or self._served.get(name.removesuffix(BATCH))
        if served is None or await self._room.fits(data):
            return result
        outcome = served.refuse_result(name, data)
        if isinstance(outcome, FailureData):
            raise to_error(outcome, private=self._private)
        return wire.raw(outcome)
