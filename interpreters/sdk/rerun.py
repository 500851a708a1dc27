"""Repeating an id's first start, from the event that records it."""

import uuid

import msgspec
from temporalio import client as sdk
from temporalio.api.enums.v1 import WorkflowIdReusePolicy
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from ...dsl import AlreadyStarted, NotHandled
from ..protocol.actions import RERUN_MEMO, Rerun
from ..protocol.events import NOTHING, Outcome
from . import wire
from .errors import builtin_failure
from .journals import is_interpreted
from .pending import workflow_converter

# The fields that the event and the request have in common, and that are the starter's choice.
_COPIED = (
    *("workflow_type", "task_queue", "input", "header", "memo", "search_attributes", "priority"),
    *("workflow_execution_timeout", "workflow_run_timeout", "workflow_task_timeout"),
    *("retry_policy", "versioning_override"),
)


async def rerun(client: sdk.Client, effect: Rerun) -> Outcome:
    """Start the id again. The request's id comes from the closed run, so a repeat does nothing."""
    described = await client.get_workflow_handle(effect.id).describe()
    if described.run_id != effect.run_id:
        return builtin_failure(AlreadyStarted(effect.id, "someone else has just started it again"))
    if is_interpreted(described):
        hint = 'no worker has its program; call interpret() again, with if_closed="rerun"'
        return builtin_failure(NotHandled(f"{effect.id} was interpreted, and {hint}"))
    first = described.raw_info.first_run_id or effect.run_id
    try:
        events = client.get_workflow_handle(effect.id, run_id=first).fetch_history_events(
            page_size=1
        )
        event = await anext(events)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        gone = f"the first start of {effect.id} has passed its retention"
        return builtin_failure(NotHandled(f'{gone}; start it with if_closed="rerun"'))
    started = event.workflow_execution_started_event_attributes
    request = StartWorkflowExecutionRequest(
        namespace=client.namespace,
        workflow_id=effect.id,
        identity=client.identity,
        request_id=str(uuid.uuid5(uuid.NAMESPACE_OID, f"rerun/{effect.run_id}")),
        workflow_id_reuse_policy=WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
        cron_schedule=started.cron_schedule,
        user_metadata=event.user_metadata if event.HasField("user_metadata") else None,
        **{name: getattr(started, name) for name in _COPIED if started.HasField(name)},  # type: ignore[arg-type]
    )
    for name in list(request.search_attributes.indexed_fields):
        # The server sets these itself, but a schedule's stay since `Info` reads them.
        if name.startswith(("Temporal", "Build")) and not name.startswith("TemporalScheduled"):
            del request.search_attributes.indexed_fields[name]
    author = wire.raw(msgspec.json.encode(effect.author))
    (payload,) = await workflow_converter(client, effect.id).encode([author])
    request.memo.fields[RERUN_MEMO].CopyFrom(payload)
    try:
        await client.workflow_service.start_workflow_execution(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.ALREADY_EXISTS:
            raise
        return builtin_failure(AlreadyStarted(effect.id, "someone else has just started it again"))
    return NOTHING
