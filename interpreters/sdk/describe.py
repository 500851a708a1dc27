"""Reading what the server knows of a run: its state, its input and its pending activities."""

from __future__ import annotations

import contextlib
from typing import Any

import msgspec
from temporalio import client as sdk
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryReverseRequest,
    PauseActivityRequest,
)
from temporalio.common import RawValue
from temporalio.converter import DataConverter, WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from ..protocol import effects
from ..protocol.carryover import Carryover
from ..protocol.same_start import summarize
from ..protocol.status import NOTE_MEMO, RunDescription, StatusNote
from . import wire
from .errors import failure_of

TOKEN_MEMO = "yieldwork.start"
_STATES = {"CANCELED": "cancelled", "CONTINUED_AS_NEW": "running", "PAUSED": "running"}


# A task that fails for one of these reasons is run again, and nothing is wrong with the code.
_HARMLESS_CAUSES = {
    Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_STICKY_TASK_QUEUE,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FAILOVER_CLOSE_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
}


def state_of(execution: sdk.WorkflowExecution) -> Any:
    """The server's status of a run, as a `RunStatus` names it."""
    name = execution.status.name if execution.status else "RUNNING"
    return _STATES.get(name, name.lower())


async def describe_if_found(client: sdk.Client, id: str) -> sdk.WorkflowExecutionDescription | None:
    """The latest run with this id, if there is one."""
    try:
        return await client.get_workflow_handle(id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


async def memo_field(execution: sdk.WorkflowExecution, name: str, kind: Any) -> Any:
    """One of our own memo fields, or `None` if it is absent or this client lacks its codec."""
    value = await execution.memo_value(name, None, type_hint=RawValue)
    try:
        return msgspec.json.decode(wire.data_of(value), type=kind | None)
    except msgspec.DecodeError:
        return None


async def describe_run(client: sdk.Client, id: str, *, with_input: bool) -> RunDescription:
    """The answer to `GetStatus`, or `with_input` to `GetInput`."""
    described = await client.get_workflow_handle(id).describe()
    found = RunDescription(described.workflow_type, state_of(described))
    found.note = await memo_field(described, NOTE_MEMO, StatusNote)
    if with_input:
        found.token = await memo_field(described, TOKEN_MEMO, str)
        found.first_args = await _first_args(client, id, described.run_id)
    elif found.open and described.raw_description.HasField("pending_workflow_task"):
        found.error = await _task_failure(client, id, described.run_id)
        found.state = "stuck" if found.error else found.state
    return found


async def _first_args(client: sdk.Client, id: str, run_id: str) -> tuple[str, ...] | None:
    """The arguments of the id's first start, from what this run carries or else from history."""
    events = client.get_workflow_handle(id, run_id=run_id).fetch_history_events(page_size=1)
    try:
        started = (await anext(events)).workflow_execution_started_event_attributes
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None  # It has passed its retention.
    payloads = started.input.payloads
    values = await _converter(client, id).decode(payloads, [RawValue] * len(payloads))
    args, carryover = wire.split_args(values)
    if not started.continued_execution_run_id:
        return summarize(args)
    carried = msgspec.msgpack.decode(carryover, type=Carryover).first_args if carryover else None
    if carried is not None:
        return carried
    return await _first_args(client, id, started.first_execution_run_id)


async def pause_unstarted(client: sdk.Client, effect: effects.PauseUnstarted) -> list[int]:
    """Pause those of the activities that have never started, and answer their numbers."""
    handle = client.get_workflow_handle(effect.id, run_id=effect.run_id)
    numbers = dict(zip(effect.activity_ids, effect.numbers, strict=False))

    async def unstarted() -> list[Any]:
        pending = (await handle.describe()).raw_description.pending_activities
        fresh = (a for a in pending if a.attempt == 1 and not a.HasField("last_started_time"))
        return [each for each in fresh if each.activity_id in numbers]

    if not numbers or not (waiting := await unstarted()):
        return []
    execution = WorkflowExecution(workflow_id=effect.id, run_id=effect.run_id)
    for each in waiting:
        request = PauseActivityRequest(
            namespace=client.namespace, execution=execution, id=each.activity_id
        )
        with contextlib.suppress(RPCError):  # It then stays in doubt, which is safe.
            await client.workflow_service.pause_activity(request, retry=True)
    return [numbers[each.activity_id] for each in await unstarted() if each.paused]


def _converter(client: sdk.Client, id: str) -> DataConverter:
    return client.data_converter.with_context(WorkflowSerializationContext(client.namespace, id))


async def _task_failure(client: sdk.Client, id: str, run_id: str) -> str | None:
    """Why the run's latest workflow task failed, if it did."""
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
            if event.HasField("workflow_task_completed_event_attributes"):
                return None
            failed = event.workflow_task_failed_event_attributes
            if failed.cause and failed.cause not in _HARMLESS_CAUSES:
                error = await _converter(client, id).decode_failure(failed.failure)
                if getattr(error, "type", None) == "WorkflowBug":
                    return failure_of(error.__cause__ or error).message
                return failed.failure.message or Cause.Name(failed.cause)
        if not page.next_page_token:
            return None
        request.next_page_token = page.next_page_token
