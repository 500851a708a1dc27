"""Checking, before an activity returns a large result or failure, that history has room for it.

The activities of a fan-out can together return more than a history holds, and the server then
terminates the run before any workflow task could stop them. Only the workers that run those
activities can prevent it, so each asks the server for the history's size from time to time.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from datetime import timedelta
from typing import NamedTuple, TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from ..protocol.limits import Limits

T = TypeVar("T")

# Between two refreshes a worker uses one of this many shares of the room; the rest is for others.
_SHARES = 16
_POLL_SECONDS = 0.02
# How long the server gets to describe a run, and to record a result.
SERVER_TIMEOUT = timedelta(seconds=10)
MAX_RUNS = 256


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
            described = (await self._handle.describe(rpc_timeout=SERVER_TIMEOUT)).raw_description
        except RPCError:  # Results are worth more than the check, and must not queue up for it.
            self._skip_until = time.monotonic() + SERVER_TIMEOUT.total_seconds()
            return self._sent.clear()
        self._used = described.workflow_execution_info.history_size_bytes
        self._allowance = self._limits.room_for_results(self._used) // _SHARES
        pending = {(each.activity_id, each.attempt) for each in described.pending_activities}
        cutoff = time.monotonic() - SERVER_TIMEOUT.total_seconds()
        self._sent = [each for each in self._sent if each.key in pending and each.at > cutoff]


class HistoryRoom:
    """One worker's estimates of the room left in the histories of the runs that it serves."""

    def __init__(self, client: Client, limits: Limits) -> None:
        self.limits = limits
        self._history = functools.lru_cache(MAX_RUNS)(
            functools.partial(_RunHistory, client, limits)
        )

    async def fits(self, data: bytes) -> bool:
        """Whether the running activity may return `data`, which it then must do at once."""
        return await self.reserve(activity.info(), len(data))

    async def reserve(self, info: activity.Info, size: int) -> bool:
        """Whether an attempt may end with an outcome of `size` bytes, which it must do at once."""
        if info.workflow_id is None or not self.limits.checks_result(size, info.is_local):
            return True
        history = self._history(info.workflow_id, info.workflow_run_id)
        # The work is done, so a cancel must not report it as stopped.
        return await despite_cancels(asyncio.create_task(history.reserve(info, size)))


async def despite_cancels(work: asyncio.Future[T]) -> T:
    """Wait for `work` to end, however often the waiting task is cancelled."""
    while not work.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.shield(work)
    return work.result()
