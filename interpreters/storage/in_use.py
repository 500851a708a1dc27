"""Finding the stored values that a namespace still refers to.

Keys are searched for in the server's serialized answers, so no place that holds a payload can be
overlooked: arguments, results, failures, memos, headers, markers and heartbeat details.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.workflowservice import v1 as api
from temporalio.service import RPCError, RPCStatusCode, ServiceClient

from ..protocol.stored_keys import keys_in

_AT_ONCE = 10
# A schedule gives its last result to its next run. Only the server's own workflow for it has that.
_SCHEDULERS = "TemporalNamespaceDivision = 'TemporalScheduler'"
_Call = Callable[..., Awaitable[Any]]


async def keys_in_use(client: ServiceClient, namespace: str) -> set[str]:
    """The keys in every retained run, standalone activity and schedule."""
    service, found = client.workflow_service, set[str]()

    async def search(call: _Call, request: Any) -> None:
        request.namespace = namespace
        try:
            async for page in _pages(call, request):
                found.update(keys_in(page.SerializeToString()))
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # It has gone since it was listed.
                raise

    async def run(listed: Any) -> None:
        # Described first: details that leave a pending activity for history are then not missed.
        # A run that the server has closed keeps its last checkpoints there, for `undo()`.
        if listed.status != WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED:
            described = api.DescribeWorkflowExecutionRequest(execution=listed.execution)
            await search(service.describe_workflow_execution, described)
        history = api.GetWorkflowExecutionHistoryRequest(execution=listed.execution)
        await search(service.get_workflow_execution_history, history)

    async def schedule(listed: Any) -> None:
        request = api.DescribeScheduleRequest(schedule_id=listed.schedule_id)
        await search(service.describe_schedule, request)

    async def standalone(listed: Any) -> None:
        parts = ("input", "outcome", "heartbeat_details", "last_failure")
        wanted: Any = {f"include_{part}": True for part in parts}
        request = api.DescribeActivityExecutionRequest(
            activity_id=listed.activity_id, run_id=listed.run_id, **wanted
        )
        await search(service.describe_activity_execution, request)

    async def each(call: _Call, request: Any, field: str, visit: _Call, **more: str) -> int:
        count = 0
        async for page in _pages(call, request(namespace=namespace, **more)):
            count += len(listed := getattr(page, field))
            for start in range(0, len(listed), _AT_ONCE):
                await asyncio.gather(*map(visit, listed[start : start + _AT_ONCE]))
        return count

    runs = service.list_workflow_executions, api.ListWorkflowExecutionsRequest, "executions", run
    if await each(service.list_schedules, api.ListSchedulesRequest, "schedules", schedule):
        await each(*runs, query=_SCHEDULERS)
    await each(*runs)
    try:
        request = api.ListActivityExecutionsRequest
        await each(service.list_activity_executions, request, "executions", standalone)
    except RPCError as error:
        if error.status != RPCStatusCode.UNIMPLEMENTED:  # The server has no standalone activities.
            raise
    return found


async def _pages(call: _Call, request: Any) -> AsyncIterator[Any]:
    while True:
        yield (page := await call(request, retry=True))
        if not getattr(page, "next_page_token", b""):
            return
        request.next_page_token = page.next_page_token
