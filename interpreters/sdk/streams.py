"""Asking a run for a page of a stream, through an SDK client."""

from __future__ import annotations

import asyncio
from typing import Any

import msgspec
from temporalio import client as sdk
from temporalio.common import QueryRejectCondition, RawValue

from ..protocol.streams import READ, Page, ReadStream
from . import wire

_STATES: dict[object, Any] = {
    sdk.WorkflowExecutionStatus.RUNNING: "open",
    sdk.WorkflowExecutionStatus.CONTINUED_AS_NEW: "continued",
}


async def read_stream(client: sdk.Client, effect: ReadStream) -> bytes:
    """Query the run. If it turns out to have closed, say how, which takes no replay."""
    await asyncio.sleep(effect.pause)
    handle = client.get_workflow_handle(effect.id, run_id=effect.run_id)
    reject = QueryRejectCondition.NONE if effect.closed else QueryRejectCondition.NOT_OPEN
    request = wire.raw(msgspec.json.encode(effect.request))
    try:
        page = await handle.query(READ, request, result_type=RawValue, reject_condition=reject)
    except sdk.WorkflowQueryRejectedError:
        found = await handle.describe()
        return msgspec.json.encode(Page(found.run_id, state=_STATES.get(found.status, "closed")))
    return wire.data_of(page)
