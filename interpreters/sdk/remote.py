"""Operations on runs, carried out through an SDK client.

This serves the handles of `Client`, the client interpreter, and the built-in activity.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from temporalio import client as sdk
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.common import RawValue, WorkflowIDConflictPolicy
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ...codecs.failures import CANCELLED
from ...dsl import NotHandled, RunNotFound, ServerUnavailable, Unanswered
from ..protocol import effects
from ..protocol.effects import AskUpdate, RunEffect, StartRun
from ..protocol.events import NOTHING, Outcome
from ..protocol.limits import Limits
from ..protocol.requests import RunRequest, for_client
from . import wire
from .errors import builtin_failure, failure_of, rpc_failure, run_failure

R = TypeVar("R")

_TOKEN_MEMO = "yieldwork.start"
_STATES = {"CANCELED": "cancelled", "CONTINUED_AS_NEW": "running", "PAUSED": "running"}
# A task that fails for one of these reasons is run again, and nothing is wrong with the code.
_HARMLESS_CAUSES = {
    Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_STICKY_TASK_QUEUE,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FAILOVER_CLOSE_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
}


async def drive(
    request: RunRequest[R], limits: Limits, perform: Callable[[RunEffect], Awaitable[Outcome]]
) -> R:
    """Run a request to its result, with `perform` carrying out each effect that it yields."""
    checked = for_client(request, limits)
    outcome: Any = None
    while True:
        try:
            effect = checked.send(outcome)
        except StopIteration as stop:
            result: R = stop.value
            return result
        outcome = await perform(effect)


async def perform(client: sdk.Client, task_queue: str, effect: RunEffect) -> Outcome:
    """Carry out an operation. A start that names no queue goes to `task_queue`."""
    try:
        if isinstance(effect, StartRun):
            return await _start(client, task_queue, effect)
        handle = client.get_workflow_handle(effect.id, result_type=RawValue)
        match effect:
            case effects.WatchRun():
                return wire.data_of(await handle.result())
            case effects.AskUpdate():
                return await _send_update(handle.execute_update, effect)
            case effects.ReadValue():
                args = wire.raws(effect.args)
                answer = await handle.query(effect.name, args=args, result_type=RawValue)
                return wire.data_of(answer)
            case effects.GetStatus():
                return msgspec.json.encode(await describe_run(client, handle))
            case effects.SendMessage():
                await handle.signal(effect.name, args=wire.signal_args(effect))
            case effects.CancelRun():
                await handle.cancel()
            case effects.TerminateRun():
                await handle.terminate()
        return NOTHING
    except RPCError as error:
        addressed = None if isinstance(effect, StartRun) else effect.id
        return builtin_failure(rpc_failure(error, addressed))
    except sdk.WorkflowFailureError as error:
        return run_failure(error, effect.id)
    except sdk.WorkflowQueryFailedError as error:
        return builtin_failure(NotHandled(error.message))
    except sdk.WorkflowQueryRejectedError:  # The SDK client is set to refuse closed runs.
        return builtin_failure(RunNotFound(effect.id))
    except WorkflowAlreadyStartedError as error:
        return failure_of(error)


async def _start(client: sdk.Client, task_queue: str, start: StartRun) -> Outcome:
    options = wire.start_options(start, task_queue)
    options["start_delay"] = wire.duration(start.settings.delay)
    message = start.message
    if start.token:
        token = wire.raw(msgspec.json.encode(start.token))
        if await _token_of(client, start.id) == wire.data_of(token):
            return await perform(client, task_queue, message) if message else NOTHING
        options["memo"] = {**(options["memo"] or {}), _TOKEN_MEMO: token}
    if isinstance(message, AskUpdate):

        def with_start(name: str, **keywords: Any) -> Awaitable[Any]:
            policy = WorkflowIDConflictPolicy.USE_EXISTING
            operation: Any = sdk.WithStartWorkflowOperation(
                start.name, id_conflict_policy=policy, **options
            )
            return client.execute_update_with_start_workflow(
                name, start_workflow_operation=operation, **keywords
            )

        return await _send_update(with_start, message)
    if message:
        options.update(start_signal=message.name, start_signal_args=wire.signal_args(message))
    await client.start_workflow(start.name, **options)
    return NOTHING


async def _token_of(client: sdk.Client, id: str) -> bytes | None:
    """The token of the start that made the latest run with this id, as JSON."""
    try:
        described = await client.get_workflow_handle(id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    return wire.data_of(await described.memo_value(_TOKEN_MEMO, None, type_hint=RawValue))


async def _send_update(execute: Callable[..., Awaitable[Any]], update: AskUpdate) -> Outcome:
    args, id = wire.raws(update.args), wire.update_id(update)
    while True:
        try:
            return wire.data_of(await execute(update.name, args=args, id=id, result_type=RawValue))
        except sdk.WorkflowUpdateFailedError as error:
            failure = failure_of(error)
            closed = failure.type == "AcceptedUpdateCompletedWorkflow" or failure == CANCELLED
            return builtin_failure(Unanswered(update.name, True)) if closed else failure
        except sdk.WorkflowUpdateRPCTimeoutOrCancelledError as error:
            if isinstance(error.__cause__, asyncio.CancelledError):
                raise error.__cause__ from None
            return builtin_failure(ServerUnavailable(f"no reply to {update.name} came in time"))
        except RPCError as error:
            # A run takes ten updates at a time; the rest wait their turn.
            if error.status != RPCStatusCode.RESOURCE_EXHAUSTED or "in-flight" not in error.message:
                raise
            await asyncio.sleep(0.1)


def state_of(execution: sdk.WorkflowExecution) -> Any:
    """The server's status of a run, as a `RunStatus` names it."""
    name = execution.status.name if execution.status else "RUNNING"
    return _STATES.get(name, name.lower())


async def describe_run(
    client: sdk.Client, handle: sdk.WorkflowHandle[Any, Any]
) -> effects.RunDescription:
    described = await handle.describe()
    state, error = state_of(described), None
    if state == "running" and described.raw_description.HasField("pending_workflow_task"):
        error = await _task_failure(client, described.id, described.run_id)
    return effects.RunDescription(described.workflow_type, "stuck" if error else state, error)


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
                context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=id)
                converter = client.data_converter.with_context(context)
                error = await converter.decode_failure(failed.failure)
                if getattr(error, "type", None) == "WorkflowBug":
                    return failure_of(error.__cause__ or error).message
                return failed.failure.message or Cause.Name(failed.cause)
        if not page.next_page_token:
            return None
        request.next_page_token = page.next_page_token
