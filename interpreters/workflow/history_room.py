"""Checking that a run's history has room for a large result, failure or signal before it is sent.

The activities or children of a fan-out can together return more than a history holds, and the
server then terminates the run before any workflow task could stop them. Only the senders can
prevent it, so each process asks the server for the history's size from time to time.
"""

import asyncio
import contextlib
import functools
import time
from datetime import timedelta
from typing import NamedTuple

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from ...dsl import LimitExceeded
from ..protocol.effects import ReserveRoom, RunEffect, SendMessage
from ..protocol.limits import Limits, no_room_for_signal

# Between two refreshes a worker uses one of this many shares of the room; the rest is for others.
_SHARES = 16
_POLL_SECONDS = 0.02
# How long the server gets to describe a run, and to record a result.
SERVER_TIMEOUT = timedelta(seconds=10)
MAX_RUNS = 256


class _SentResult(NamedTuple):
    """A result that has been let through, and has not yet been seen in history."""

    #: Its activity's id and attempt, or its child's id and 0.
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

    async def reserve(self, key: tuple[str, int], size: int) -> bool:
        """Say whether a payload fits, waiting if too many earlier ones are not yet in history."""
        size = self._limits.stored(size)
        async with self._lock:
            while self._exceeds_allowance(size) and time.monotonic() >= self._skip_until:
                await self._refresh()
                if not self._sent or not self._exceeds_allowance(size):
                    break
                await asyncio.sleep(_POLL_SECONDS)
            if size > self._limits.room_for_results(self._used):
                return False
            self._sent.append(_SentResult(key, size, time.monotonic()))
            return True

    def _exceeds_allowance(self, size: int) -> bool:
        return size + sum(each.size for each in self._sent) > self._allowance

    async def _refresh(self) -> None:
        try:
            described = (await self._handle.describe(rpc_timeout=SERVER_TIMEOUT)).raw_description
        except RPCError:  # Results are worth more than the check, and must not queue up for it.
            self._skip_until = time.monotonic() + SERVER_TIMEOUT.total_seconds()
            return self._sent.clear()
        info = described.workflow_execution_info
        self._used = 0 if info.HasField("close_time") else info.history_size_bytes
        self._allowance = self._limits.room_for_results(self._used) // _SHARES
        pending = {(each.activity_id, each.attempt) for each in described.pending_activities}
        pending.update((each.workflow_id, 0) for each in described.pending_children)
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
        return await despite_cancels(
            asyncio.create_task(history.reserve((info.activity_id, info.attempt), size))
        )

    async def refuse_signal(self, effect: RunEffect) -> LimitExceeded | None:
        """The refusal of a signal, alone or with a start, that its run has no room for."""
        signal = getattr(effect, "message", effect)
        if isinstance(signal, SendMessage) and not await self.answer(
            ReserveRoom(signal.id, signal.size())
        ):
            return no_room_for_signal(signal)
        return None

    async def answer(self, effect: ReserveRoom) -> bool:
        """Whether a run has room for a signal or for the outcome of a child."""
        if not self.limits.checks_result(effect.length):
            return True
        history = self._history(effect.id, effect.run_id)
        return await history.reserve((effect.for_child or "", 0), effect.length)


async def despite_cancels[T](work: asyncio.Future[T]) -> T:
    """Wait for `work` to end, however often the waiting task is cancelled."""
    while not work.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.shield(work)
    return work.result()
