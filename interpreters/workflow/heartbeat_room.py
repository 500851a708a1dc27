"""Checking, before an activity sends large heartbeat details, that its run has room for them.

The server keeps the details of all pending activities in the run's state, and terminates a run
whose state passes 8 MiB.
"""

import asyncio
import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from temporalio import activity
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError

from ..protocol.limits import Limits
from .history_room import MAX_RUNS, SERVER_TIMEOUT


class HeartbeatRoom:
    """Lets one worker's large heartbeats through, one at a time for each run."""

    def __init__(self, client: Client, limits: Limits) -> None:
        self._client, self._limits = client, limits
        self._lock = functools.lru_cache(MAX_RUNS)(lambda run_id: asyncio.Lock())

    async def reserve(self, info: activity.Info, details: Sequence[Any], size: int) -> bool:
        """Record an attempt's details on the server if they fit, and say whether they did."""
        assert info.workflow_id is not None
        run = self._client.get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
        async with self._lock(info.workflow_run_id):
            # A worker that may not look goes ahead. The SDK's own heartbeat will hear of a cancel.
            with contextlib.suppress(RPCError, AsyncActivityCancelledError):
                described = (await run.describe(rpc_timeout=SERVER_TIMEOUT)).raw_description
                if not self._fits(info, size, described.pending_activities):
                    return False
                await self.record(info, details)
        return True

    def _fits(self, info: activity.Info, size: int, pending: Sequence[PendingActivityInfo]) -> bool:
        sizes = {each.activity_id: each.heartbeat_details.ByteSize() for each in pending}
        # Each worker that runs this activity may be taking the same room at this moment.
        alike = (each for each in pending if each.activity_type.name == info.activity_type)
        workers = len({each.last_worker_identity for each in alike} - {""}) or 1
        growth = size - sizes.get(info.activity_id, 0)
        return growth <= 0 or growth * workers <= self._limits.heartbeat_bytes - sum(sizes.values())

    async def record(self, info: activity.Info, details: Sequence[Any]) -> None:
        """Send details past the SDK's throttle, so that the next check of any worker sees them."""
        handle = self._client.get_async_activity_handle(task_token=info.task_token)
        await handle.with_context(context_of(info)).heartbeat(*details, rpc_timeout=SERVER_TIMEOUT)


def context_of(info: activity.Info) -> ActivitySerializationContext:
    """What the SDK gives a payload codec for an attempt's payloads."""
    return ActivitySerializationContext(
        namespace=info.namespace,
        workflow_id=info.workflow_id,
        workflow_type=info.workflow_type,
        activity_type=info.activity_type,
        activity_id=info.activity_id,
        activity_task_queue=info.task_queue,
        is_local=info.is_local,
    )
