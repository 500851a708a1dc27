"""Asking a run for a page of a stream, through an SDK client.

While a run has a workflow task, the server holds one query for it and refuses others. The SDK would
repeat those after a second or more, although a task takes milliseconds. So they are repeated here.
"""

import asyncio
import random
import weakref
from typing import Any

import msgspec
from msgspec.structs import replace
from temporalio import client as sdk
from temporalio.api.enums.v1 import ContinueAsNewInitiator
from temporalio.common import QueryRejectCondition, RawValue
from temporalio.service import RPCError, RPCStatusCode

from ..protocol.streams import READ, Page, ReadStream
from . import wire

_STATES: dict[object, Any] = {
    sdk.WorkflowExecutionStatus.RUNNING: "open",
    sdk.WorkflowExecutionStatus.CONTINUED_AS_NEW: "continued",
}
# How often such a query is repeated, and after about how many seconds. The wait does not grow,
# since that would leave a few readers far behind the rest. After the last, it counts as an outage.
_BUSY_REPEATS, _BUSY_SECONDS = 25, 0.04
_NEVER_BEGAN = "closed before WorkflowTaskStarted"

_FOR_QUERIES: weakref.WeakKeyDictionary[sdk.Client, sdk.Client] = weakref.WeakKeyDictionary()


class _Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _for_queries(client: sdk.Client) -> sdk.Client:
    """The client with its converters and interceptors, but trying each query only once."""
    if client not in _FOR_QUERIES:
        service, config = client.workflow_service, client.config(active_config=True)

        async def query(request: Any, **options: Any) -> Any:
            options["retry"] = False
            return await service.query_workflow(request, **options)

        once = _Overlay(service, query_workflow=query)
        changes = {"service_client": _Overlay(client.service_client, workflow_service=once)}
        options: Any = {**config, **changes, "plugins": []}
        _FOR_QUERIES[client] = sdk.Client(**options)
    return _FOR_QUERIES[client]


async def read_stream(client: sdk.Client, effect: ReadStream) -> bytes:
    """Query the run. If it turns out to have closed, say how, which takes no replay."""
    await asyncio.sleep(effect.pause)
    handle = _for_queries(client).get_workflow_handle(effect.id, run_id=effect.run_id)
    reject = QueryRejectCondition.NONE if effect.closed else QueryRejectCondition.NOT_OPEN
    request, repeats = wire.raw(msgspec.json.encode(effect.request)), _BUSY_REPEATS
    while True:
        try:
            page = await handle.query(READ, request, result_type=RawValue, reject_condition=reject)
            return wire.data_of(page)
        except sdk.WorkflowQueryRejectedError:
            found = await handle.describe()
            state = _STATES.get(found.status, "closed")
            return msgspec.json.encode(Page(found.run_id, state=state))
        except RPCError as error:
            if _NEVER_BEGAN in error.message:
                return await _read_before(client, effect)
            busy = error.status == RPCStatusCode.RESOURCE_EXHAUSTED and "buffer" in error.message
            if not busy or not repeats:
                raise
        repeats -= 1
        await asyncio.sleep(_BUSY_SECONDS * random.uniform(0.5, 1.5))


async def _read_before(client: sdk.Client, effect: ReadStream) -> bytes:
    """A run that was closed before its first task has the items of any run that it continues."""
    run = client.get_workflow_handle(effect.id, run_id=effect.run_id)
    first = await anext(run.fetch_history_events(page_size=1))
    started = first.workflow_execution_started_event_attributes
    if started.initiator != ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW:
        return msgspec.json.encode(Page(effect.run_id or ""))
    earlier = replace(effect, run_id=started.continued_execution_run_id, closed=True, pause=0)
    return await read_stream(client, earlier)
