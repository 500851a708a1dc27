"""Letting large results into a run's history no faster than there is known to be room for them.

The activities of a fan-out can together return more than a history holds, and the server then
terminates the run before any workflow task could stop them. Only their workers come in between.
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

# A worker takes this fraction of the room between two looks, and leaves the rest to the others.
_SHARES = 16
_PAUSE = 0.02
# For the server to answer a look, and to record a result.
_PATIENCE = timedelta(seconds=10)
_RUNS = 256


class _Sent(NamedTuple):
    """A result that has been let through, and has not yet been seen in history."""

    #: Its activity's id and attempt.
    key: tuple[str, int]
    size: int
    at: float


class _Room:
    """What this worker knows of one run's history."""

    def __init__(self, client: Client, limits: Limits, id: str, run_id: str | None) -> None:
        self._handle, self._limits = client.get_workflow_handle(id, run_id=run_id), limits
        self._turn = asyncio.Lock()
        self._used = 0
        self._blind_until = 0.0
        self._allowance = limits.payload_bytes // 2
        self._unseen: list[_Sent] = []

    async def admit(self, info: activity.Info, size: int) -> bool:
        """Wait for a result's turn, and say whether it fits."""
        async with self._turn:
            while self._over(size) and time.monotonic() >= self._blind_until:
                await self._look()
                if not self._unseen or not self._over(size):
                    break
                await asyncio.sleep(_PAUSE)
            if size > self._limits.room_for_results(self._used):
                return False
            self._unseen.append(_Sent((info.activity_id, info.attempt), size, time.monotonic()))
            return True

    def _over(self, size: int) -> bool:
        return size + sum(each.size for each in self._unseen) > self._allowance

    async def _look(self) -> None:
        try:
            described = (await self._handle.describe(rpc_timeout=_PATIENCE)).raw_description
        except RPCError:  # Results are worth more than the check, and must not queue up for it.
            self._blind_until = time.monotonic() + _PATIENCE.total_seconds()
            return self._unseen.clear()
        self._used = described.workflow_execution_info.history_size_bytes
        self._allowance = self._limits.room_for_results(self._used) // _SHARES
        pending = {(each.activity_id, each.attempt) for each in described.pending_activities}
        lost = time.monotonic() - _PATIENCE.total_seconds()
        self._unseen = [each for each in self._unseen if each.key in pending and each.at > lost]


class Results:
    """One worker's rooms."""

    def __init__(self, client: Client, limits: Limits) -> None:
        self.limits = limits
        self._room = functools.lru_cache(_RUNS)(functools.partial(_Room, client, limits))

    async def fits(self, data: bytes) -> bool:
        """Whether the running activity may return `data`, which it then must do at once."""
        info = activity.info()
        if info.workflow_id is None or not self.limits.checks_result(len(data), info.is_local):
            return True
        room = self._room(info.workflow_id, info.workflow_run_id)
        admitted = asyncio.create_task(room.admit(info, len(data)))
        while not admitted.done():
            # The work is done, so a cancel must not report it as stopped.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.shield(admitted)
        return admitted.result()


class Admission(worker.ActivityInboundInterceptor):
    """Puts the results of the activities in `served`, and of their batches, to `Results`."""

    def __init__(
        self,
        next: worker.ActivityInboundInterceptor,
        results: Results,
        served: Mapping[str, ServedActivity],
        private: bool,
    ) -> None:
        super().__init__(next)
        self._results, self._served, self._private = results, served, private

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        result = await self.next.execute_activity(input)
        if type(result) is not RawValue or not self._results.limits.checks_result(
            len(data := result.payload.data)
        ):
            return result
        name = activity.info().activity_type
        served = self._served.get(name) or self._served.get(name.removesuffix(BATCH))
        if served is None or await self._results.fits(data):
            return result
        outcome = served.refuse_result(name, data)
        if isinstance(outcome, FailureData):
            raise to_error(outcome, private=self._private)
        return wire.raw(outcome)
