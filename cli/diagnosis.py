"""Why a run that is not stuck makes no progress."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.service import RPCError

from ..interpreters.client import Client
from ..interpreters.introspection.formatting import printable
from .terminal import say

_SECONDS = 0.5


async def delays(client: Client, id: str) -> AsyncIterator[str]:
    """What holds a run up that its history does not show: retries, and queues with no worker."""
    described = await client.sdk.get_workflow_handle(id).describe()
    for each in described.raw_description.pending_activities:
        if each.HasField("last_failure"):
            kind = each.last_failure.application_failure_info.type or "Timeout"
            last = f"{kind}: {each.last_failure.message}"
            yield f"{each.activity_type.name} is at attempt {each.attempt}, after {last}"
    for queue in await unserved_queues(client, id):
        yield f"no worker is polling task queue {queue}, so the latest commands have not run"


async def unserved_queues(client: Client, id: str) -> list[str]:
    """The task queues in which the run has work waiting, and which no worker has polled lately."""
    described = await client.sdk.get_workflow_handle(id).describe()
    raw, needed, unserved = described.raw_description, {}, []
    if raw.HasField("pending_workflow_task"):
        needed[described.task_queue] = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    for each in raw.pending_activities:
        queue = each.activity_options.task_queue.name or described.task_queue
        needed.setdefault(queue, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY)
    for queue, tasks in needed.items():
        request = DescribeTaskQueueRequest(
            namespace=client.sdk.namespace, task_queue=TaskQueue(name=queue), task_queue_type=tasks
        )
        if not (await client.sdk.workflow_service.describe_task_queue(request)).pollers:
            unserved.append(queue)
    return unserved


@contextlib.contextmanager
def explaining_delays(client: Client, id: str) -> Iterator[None]:
    """While the block waits for a run that other workers serve, say once each what holds it up."""

    async def explain() -> None:
        told = set()
        while True:
            await asyncio.sleep(_SECONDS)
            with contextlib.suppress(RPCError):
                async for delay in delays(client, id):
                    if delay not in told:
                        told.add(delay)
                        say(printable(delay), "yellow")

    task = asyncio.create_task(explain())
    try:
        yield
    finally:
        task.cancel()
