"""Reading what the server knows of a run: its state, its input and its pending activities."""

import contextlib
import time
from typing import Any

import msgspec
from temporalio import client as sdk
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.workflowservice.v1 import (
    PauseActivityRequest,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from ...dsl import ServerUnavailable, StoredValueError, UndoFailed
from ..protocol import effects
from ..protocol.carryover import Carryover
from ..protocol.same_start import summarize
from ..protocol.status import NOTE_MEMO, RunDescription, StatusNote, error_text
from . import wire
from .errors import failure_of
from .pending import has_started, newest_first, retrying, workflow_converter

TOKEN_MEMO = "yieldwork.start"
_STATES = {"CANCELED": "cancelled", "CONTINUED_AS_NEW": "running", "PAUSED": "running"}
# A task may be lost with its worker this many times in a row before its run counts as stuck.
_LOST_TASKS = 3
# After this long in its queue, a task is taken to have no worker.
_UNSERVED_SECONDS = 2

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


async def describe_run(
    client: sdk.Client, asked: effects.GetStatus | effects.GetInput
) -> RunDescription:
    """The answer to either request."""
    described = await client.get_workflow_handle(asked.id).describe()
    found = RunDescription(described.workflow_type, state_of(described))
    found.note = await memo_field(described, NOTE_MEMO, StatusNote)
    if isinstance(asked, effects.GetInput):
        found.token = await memo_field(described, TOKEN_MEMO, str)
        if asked.unless_token is None or not (found.token or "").startswith(asked.unless_token):
            found.first_args = await _first_args(client, asked.id, described.run_id)
    elif found.open:
        await _add_trouble(client, described, found)
    else:
        await _add_ending(client, described, found)
    return found


async def _add_trouble(
    client: sdk.Client, run: sdk.WorkflowExecutionDescription, found: RunDescription
) -> None:
    found.retrying = await retrying(client, run)
    if not run.raw_description.HasField("pending_workflow_task"):
        return
    task = run.raw_description.pending_workflow_task
    found.error = await task_failure(client, run.id, run.run_id)
    if found.error is None and task.attempt > _LOST_TASKS:
        found.error = "its workflow task keeps failing or timing out; see the workers' logs"
    found.state = "stuck" if found.error else found.state
    waited = time.time() - task.scheduled_time.ToMilliseconds() / 1000
    found.unserved = not task.HasField("started_time") and waited > _UNSERVED_SECONDS


async def _add_ending(
    client: sdk.Client, run: sdk.WorkflowExecutionDescription, found: RunDescription
) -> None:
    found.run_id, found.task_queue = run.run_id, run.task_queue
    if found.state in ("terminated", "timed_out"):
        pending = run.raw_description.pending_activities
        found.started_activities = [each.activity_id for each in pending if has_started(each)]
        # With no more than its start, a task that nobody took and its end, it has done nothing.
        found.owes_untold = run.history_length > 3 or run.raw_info.first_run_id != run.run_id
    elif found.state == "failed":
        last = await anext(newest_first(client, run.id, run.run_id))
        stored = last.workflow_execution_failed_event_attributes.failure
        failure = failure_of(await workflow_converter(client, run.id).decode_failure(stored))
        found.error = error_text(failure)
        found.owes_untold = failure.is_a(UndoFailed) and found.note is None  # Format 1 has no note.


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
    values = await workflow_converter(client, id).decode(payloads, [RawValue] * len(payloads))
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
        return [each for each in pending if each.activity_id in numbers and not has_started(each)]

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


async def task_failure(client: sdk.Client, id: str, run_id: str) -> str | None:
    """Why the run's latest workflow task failed, if history says that it did."""
    async for event in newest_first(client, id, run_id):
        if event.HasField("workflow_task_completed_event_attributes"):
            break
        failed = event.workflow_task_failed_event_attributes
        if failed.cause and failed.cause not in _HARMLESS_CAUSES:
            error = await workflow_converter(client, id).decode_failure(failed.failure)
            if getattr(error, "type", None) == "WorkflowBug":
                return failure_of(error.__cause__ or error).message
            stored = failed.failure.cause.application_failure_info.type
            if stored in (ServerUnavailable.__name__, StoredValueError.__name__):
                return failed.failure.cause.message
            return failed.failure.message or Cause.Name(failed.cause)
    return None
