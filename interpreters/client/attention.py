"""Finding the runs that need attention, with nothing set up on the server.

No search attribute shows a retrying activity, so each open run is described. Of the closed runs the
index gives only those that were terminated, timed out, or have the marker of a run that owes.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionRequest
from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

from ...dsl import RunNotFound, RunStatus
from ...dsl.runs import UNDO_FAILURES
from ..protocol.actions import UNDO_PREFIX
from ..protocol.incidents import Incidents
from ..protocol.status import CHANGE_VERSION, NOTE_MEMO, OWED_RULE, StatusNote
from ..sdk.describe import memo_field
from ..sdk.errors import typed_errors
from ..sdk.remote import drive

if TYPE_CHECKING:
    from .client import Client

#: Matches every run that may need attention. A run with too many markers has only `yw.full`.
CANDIDATES = (
    "(ExecutionStatus IN ('Running', 'Terminated', 'TimedOut')"
    f" OR {CHANGE_VERSION} IN ('yw.{OWED_RULE}', 'yw.full'))"
)
_AT_ONCE = 32
_CLOSED_BY_SERVER = WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.TIMED_OUT


async def map_at_once[T, R](
    call: Callable[[T], Awaitable[R]], items: Sequence[T], limit: int
) -> list[R]:
    """`call(item)` for each item, in order, `limit` at a time. The first error stops the rest."""
    results: list[Any] = [None] * len(items)
    waiting = enumerate(items)

    async def work() -> None:
        for index, item in waiting:
            results[index] = await call(item)

    tasks = [asyncio.create_task(work()) for _ in items[:limit]]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return results


class AttentionFilter:
    """Tells which of the `CANDIDATES` need attention.

    A run of format 1 that ended in `UndoFailed` has no marker. `every_failed` looks at each failed
    run that has no note, which finds those too.
    """

    def __init__(self, client: Client, every_failed: bool) -> None:
        self._client, self._every_failed = client, every_failed

    async def select(
        self, runs: Sequence[WorkflowExecution], settled: set[str]
    ) -> list[tuple[WorkflowExecution, RunStatus]]:
        """Those that do, in order, each with its status. `settled` is from `settled_runs`."""
        unsettled = [each for each in runs if each.run_id not in settled]
        found = await map_at_once(self._status, unsettled, _AT_ONCE)
        return [(run, status) for run, status in zip(unsettled, found, strict=True) if status]

    async def settled_runs(self) -> set[str]:
        """The run ids of the closed runs that `undo()` and `skip()` have left owing nothing."""
        query = f"WorkflowType STARTS_WITH '{UNDO_PREFIX}' AND ExecutionStatus = 'Completed'"
        settled = set()
        with typed_errors():
            async for each in self._client.sdk.list_workflows(query):
                note = await memo_field(each, NOTE_MEMO, StatusNote)
                if note and not note.owed:
                    settled.add(each.id.rpartition("/")[2])
        return settled

    async def _status(self, run: WorkflowExecution) -> RunStatus | None:
        client = self._client
        try:
            if run.workflow_type.startswith(UNDO_PREFIX) or not await self._is_suspect(run):
                return None  # An undo run's trouble shows in the status of the run that it is for.
            request = Incidents(client.codec, run.id).status(brief=True)
            status = await drive(request, client.limits, client.perform)
        except RunNotFound:
            return None
        return status if status.needs_attention else None

    async def _is_suspect(self, run: WorkflowExecution) -> bool:
        """A quick test that a healthy run fails. It decodes nothing from an open one."""
        if run.close_time and run.status not in _CLOSED_BY_SERVER:
            note = await memo_field(run, NOTE_MEMO, StatusNote)
            if not (note.owed if note else self._every_failed):
                return False
        sdk = self._client.sdk
        request = DescribeWorkflowExecutionRequest(namespace=sdk.namespace)
        request.execution.workflow_id = run.id
        with typed_errors(run.id):
            now = await sdk.workflow_service.describe_workflow_execution(request, retry=True)
        info = now.workflow_execution_info
        if run.close_time:  # A handle reaches only the id's latest run.
            return info.execution.run_id == run.run_id
        return (
            info.HasField("close_time")
            or NOTE_MEMO in info.memo.fields
            or now.pending_workflow_task.attempt > 1
            or any(each.attempt > UNDO_FAILURES for each in now.pending_activities)
        )
