"""Sending an update through an SDK client, so that each key is applied once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

import msgspec
from temporalio import client as sdk
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from ...codecs.failures import CANCELLED, FailureData
from ...dsl import ServerUnavailable, Unanswered
from ..protocol.effects import AskUpdate
from ..protocol.events import Outcome
from ..protocol.limits import stalled_updates
from ..protocol.status import INSPECT, Inspect, Inspection
from . import wire
from .errors import TASK_REFUSED, builtin_failure, failure_of, rpc_failure

# How often to ask a run that takes no more updates whether it is making progress.
_STALL_SECONDS = 2
# How often an update is sent again after the server has refused the task that carried it.
_RESENDS = 20
_INSPECT_TIMEOUT = timedelta(seconds=10)


async def send_update(
    client: sdk.Client,
    update: AskUpdate,
    request_id: str,
    with_start: Callable[..., Awaitable[Any]] | None = None,
) -> Outcome:
    """Send an update and wait for its outcome. `request_id` is the same if this is a retry.

    A key is usually the update's id, so the server deduplicates it. It goes as an extra argument
    instead if ids, which no payload codec sees, must not give it away; and if the server remembers
    a refusal under that id, which must not use the key up.
    """
    execute = with_start or client.get_workflow_handle(update.id).execute_update
    secret = client.data_converter.payload_codec is not None and not update.generated_key
    try:
        outcome = await _execute(client, execute, update, request_id if secret else None)
        refused = isinstance(outcome, FailureData) and outcome.unstarted
        if refused and update.key is not None and not (secret or with_start):
            outcome = await _execute(client, execute, update, request_id)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or update.key is None:
            raise
        asked = Inspect(True, update.name, wire.key_digest(update.key))
        if (reply := (await _inspect(client, update.id, asked)).reply) is None:
            raise
        return reply
    return outcome


async def _execute(
    client: sdk.Client, execute: Callable[..., Awaitable[Any]], update: AskUpdate, id: str | None
) -> Outcome:
    key = wire.key_digest(update.key).encode() if id and update.key is not None else None
    args, id = wire.args_with(update.args, key, update.bound), id or wire.update_id(update)
    check_at, resends = time.monotonic() + _STALL_SECONDS, 0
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
            if TASK_REFUSED in error.message and (resends := resends + 1) <= _RESENDS:
                continue  # The run has not accepted it.
            # A run takes ten updates at a time; the rest wait their turn.
            if error.status != RPCStatusCode.RESOURCE_EXHAUSTED or "in-flight" not in error.message:
                raise
        if time.monotonic() > check_at:
            if stalled := (await _inspect(client, update.id, Inspect())).stalled_updates:
                return builtin_failure(stalled_updates(stalled))
            check_at = time.monotonic() + _STALL_SECONDS
        await asyncio.sleep(0.1)


async def _inspect(client: sdk.Client, id: str, asked: Inspect) -> Inspection:
    """Ask a run's kernel. A workflow that is not ours, or never ran, has nothing to say."""
    handle, arg = client.get_workflow_handle(id), wire.raw(msgspec.json.encode(asked))
    try:
        answer = await handle.query(
            INSPECT, arg, result_type=RawValue, rpc_timeout=_INSPECT_TIMEOUT
        )
    except sdk.WorkflowQueryFailedError, sdk.WorkflowQueryRejectedError:
        return Inspection()
    except RPCError as error:
        if isinstance(rpc_failure(error), ServerUnavailable):
            raise
        return Inspection()
    return msgspec.json.decode(wire.data_of(answer), type=Inspection)
