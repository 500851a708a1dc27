"""What a describe says of a run's pending activities."""

from collections.abc import AsyncIterator, Sequence

from temporalio import client as sdk
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.converter import (
    ActivitySerializationContext,
    DataConverter,
    WorkflowSerializationContext,
)

from ..protocol.options import UNDO_MARK
from ..protocol.run_log import LONGEST_WAIT
from ..protocol.status import FailingStep, error_text
from .errors import failure_of


def workflow_converter(client: sdk.Client, id: str) -> DataConverter:
    """The client's converter, as it is for a run's own payloads."""
    return client.data_converter.with_context(WorkflowSerializationContext(client.namespace, id))


def activity_converter(
    client: sdk.Client, run: sdk.WorkflowExecution, id: str, name: str, task_queue: str
) -> DataConverter:
    """The client's converter, as it is for the payloads of one of a run's activities."""
    context = ActivitySerializationContext(
        namespace=client.namespace,
        activity_id=id,
        activity_type=name,
        activity_task_queue=task_queue,
        workflow_id=run.id,
        workflow_type=run.workflow_type,
        is_local=False,
    )
    return client.data_converter.with_context(context)


async def newest_first(client: sdk.Client, id: str, run_id: str) -> AsyncIterator[HistoryEvent]:
    """A run's events from its last, fetched a few at a time."""
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace,
        execution=WorkflowExecution(workflow_id=id, run_id=run_id),
        maximum_page_size=50,
    )
    while True:
        page = await client.workflow_service.get_workflow_execution_history_reverse(
            request, retry=True
        )
        for event in page.history.events:
            yield event
        if not page.next_page_token:
            return
        request.next_page_token = page.next_page_token


def has_started(activity: PendingActivityInfo) -> bool:
    """Whether it has had an attempt."""
    return activity.attempt > 1 or activity.HasField("last_started_time")


def busy_until(run: sdk.WorkflowExecutionDescription) -> float:
    """The Unix time by which the attempts that were running at a run's close have been stopped."""
    closed, ends = run.close_time.timestamp() if run.close_time else 0, [0.0]
    for each in run.raw_description.pending_activities:
        if each.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED:
            options = each.activity_options
            timeout = options.start_to_close_timeout.ToTimedelta().total_seconds() or LONGEST_WAIT
            # A worker learns of the close from its next heartbeat.
            heard = options.heartbeat_timeout.ToTimedelta().total_seconds() * 2 or LONGEST_WAIT
            deadline = each.last_started_time.ToMilliseconds() / 1000 + timeout
            ends.append(min(deadline, closed + min(heard, LONGEST_WAIT)))
    return max(ends)


async def retrying(client: sdk.Client, run: sdk.WorkflowExecutionDescription) -> list[FailingStep]:
    """The user's activities that the server is retrying."""
    pending = [
        each
        for each in run.raw_description.pending_activities
        if each.attempt > 1 and not each.activity_type.name.startswith("yieldwork.")
    ]
    undos, found = await _undos_among(client, run, pending), []
    for each in sorted(pending, key=lambda each: (len(each.activity_id), each.activity_id)):
        id, name = each.activity_id, each.activity_type.name
        converter = activity_converter(client, run, id, name, each.activity_options.task_queue.name)
        error = error_text(failure_of(await converter.decode_failure(each.last_failure)))
        found.append(FailingStep(id, name, each.attempt - 1, error, id in undos))
    return found


async def _undos_among(
    client: sdk.Client, run: sdk.WorkflowExecution, pending: Sequence[PendingActivityInfo]
) -> set[str]:
    """Their ids. One that an older worker scheduled has no mark, only a summary in history."""
    undos = {
        each.activity_id
        for each in pending
        if UNDO_MARK in each.activity_options.retry_policy.non_retryable_error_types
    }
    if not (unknown := {each.activity_id for each in pending} - undos):
        return undos
    async for event in newest_first(client, run.id, run.run_id):
        if (id := event.activity_task_scheduled_event_attributes.activity_id) in unknown:
            unknown.remove(id)
            if event.user_metadata.HasField("summary"):
                converter = workflow_converter(client, run.id)
                (summary,) = await converter.decode([event.user_metadata.summary])
                if str(summary).partition(": ")[0] == "undo":
                    undos.add(id)
            if not unknown:
                break
    return undos
