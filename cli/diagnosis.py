"""Why a run that is not stuck makes no progress."""

from __future__ import annotations

from collections.abc import AsyncIterator

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from ..interpreters.client import Client


async def delays(client: Client, id: str) -> AsyncIterator[str]:
    """What holds a run up that its history does not show: retries, and queues with no worker."""
    described = await client.sdk.get_workflow_handle(id).describe()
    raw, needed = described.raw_description, {}
    if raw.HasField("pending_workflow_task"):
        needed[described.task_queue] = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    for each in raw.pending_activities:
        queue = each.activity_options.task_queue.name or described.task_queue
        needed.setdefault(queue, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY)
        if each.HasField("last_failure"):
            kind = each.last_failure.application_failure_info.type or "Timeout"
            last = f"{kind}: {each.last_failure.message}"
            yield f"{each.activity_type.name} is at attempt {each.attempt}, after {last}"
    for queue, tasks in needed.items():
        request = DescribeTaskQueueRequest(
            namespace=client.sdk.namespace, task_queue=TaskQueue(name=queue), task_queue_type=tasks
        )
        if not (await client.sdk.workflow_service.describe_task_queue(request)).pollers:
            yield f"no worker is polling task queue {queue}, so the latest commands have not run"
