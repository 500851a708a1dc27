"""What a worker reports of runs in trouble: metrics, and the present bug of a stuck run."""

import asyncio
import contextlib
from collections.abc import Hashable
from contextvars import Context

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.runtime import Runtime
from temporalio.service import RPCError

from ..protocol.options import UNDO_MARK
from ..sdk import wire
from ..sdk.describe import task_failure

#: The name of the extern function that returns the worker's `BugReporter`. A replayer has none.
BUG_REPORTER = "yieldwork.bug"
#: A signal that no program sees. It only makes the server record the next failure of a task.
RECORD_BUG = "__yieldwork_record_bug"
_REMEMBERED = 10_000


def count_if_undo(info: activity.Info) -> None:
    """Count an attempt that has failed, if it is an undo's."""
    if wire.never_retries(info.retry_policy, UNDO_MARK):
        labels = {"workflow_type": info.workflow_type or ""}
        activity.metric_meter().create_counter("yieldwork_undo_failures").add(1, labels)


class BugReporter:
    """Counts the bugs that a worker meets, and sees that history has the one a run is stuck on.

    The server records only the first failure of a workflow task. If that was a lost task or an
    earlier bug, a new event makes it start the count again.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._loop = client, asyncio.get_running_loop()
        meter = (client.service_client.config.runtime or Runtime.default()).metric_meter
        self._counter = meter.create_counter("yieldwork_stuck_tasks")
        self._recorded: dict[Hashable, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def report(self, info: workflow.Info, kind: str, place: str, text: str) -> None:
        """Called from a workflow's thread."""

        def begin() -> None:
            self._tasks.add(task := self._loop.create_task(self._report(info, kind, place, text)))
            task.add_done_callback(self._tasks.discard)

        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(begin, context=Context())

    def close(self) -> None:
        """Drop the reports that are under way."""
        for task in self._tasks:
            task.cancel()

    async def _report(self, info: workflow.Info, kind: str, place: str, text: str) -> None:
        handle = self._client.get_workflow_handle(info.workflow_id, run_id=info.run_id)
        with contextlib.suppress(RPCError):  # The task's next attempt reports it again.
            described = await handle.describe()
            if described.close_time:
                return  # It was replayed for a query.
            where = {"namespace": info.namespace, "task_queue": info.task_queue}
            self._counter.add(1, {**where, "workflow_type": info.workflow_type, "error": kind})
            # A bug's text may differ at each attempt, so its place stands for it.
            key = info.run_id, kind, place
            if described.raw_description.pending_workflow_task.attempt < 2 or key in self._recorded:
                return
            if await task_failure(self._client, info.workflow_id, info.run_id) != text:
                await handle.signal(RECORD_BUG)
            self._recorded[key] = None
            if len(self._recorded) > _REMEMBERED:
                del self._recorded[next(iter(self._recorded))]
