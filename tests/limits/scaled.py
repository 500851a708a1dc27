"""A real server and a `Limits` that are lowered together, so that a limit is cheap to reach."""

import asyncio
import contextlib

from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.client import Client as SdkClient
from temporalio.common import SearchAttributeKey
from temporalio.converter import DataConverter

from yieldwork.dsl import SearchAttribute
from yieldwork.interpreters.client import Client, Limits
from yieldwork.interpreters.protocol import server_limits as server
from yieldwork.interpreters.sdk.dev_server import start_server

#: Sizes are a twentieth of the defaults on both sides, so the margins between them shrink too.
SCALE = 20
_SIZES = (
    server.PAYLOAD,
    server.TASK,
    server.BUFFERED_BYTES,
    server.HISTORY_BYTES,
    server.STATE,
    server.MEMO,
)
_SIZE_FIELDS = ("payload", "update", "task", "history", "heartbeat", "memo")

SERVER = {
    **{row: row.default for row in server.ALL},
    **{row: row.default // SCALE for row in _SIZES},
    server.BUFFERED_EVENTS: 50,
    server.PENDING_ACTIVITIES: 20,
    server.PENDING_CHILDREN: 20,
    server.PENDING_SIGNALS: 20,
    server.PENDING_CANCELS: 20,
    server.NEXUS: 4,
    server.HISTORY_EVENTS: 1_536,
    server.ATTRIBUTES: 10_240,
    server.ATTRIBUTE_COUNT: 8,
    server.SIGNALS: 60,
    server.UPDATES: 20,
}
LIMITS = Limits(
    **{f"{name}_bytes": getattr(Limits(), f"{name}_bytes") // SCALE for name in _SIZE_FIELDS},
    pending=10,
    pending_operations=4,
    history_events=1_500,
    attributes_bytes=7_000,
    attributes=6,
    signals=60,
    updates=20,
)
ATTRIBUTES = [SearchAttribute(f"Label{number}", str) for number in range(10)]
# The server runs a task again for these causes, and nothing is wrong with the run.
_REPEATED = (
    Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
)


async def start_scaled_server():
    lowered = [f"{row.setting}={most}" for row, most in SERVER.items() if most != row.default]
    # The server compares a payload with its limit only once it is large enough to warn of.
    settings = [*lowered, "limit.blobSize.warn=1000"]
    keys = [SearchAttributeKey.for_keyword(each.name) for each in ATTRIBUTES]
    return await start_server(settings=settings, search_attributes=keys)


def converting(client, **parts):
    """The same client with a payload codec or external storage."""
    config = client.sdk.config() | {"data_converter": DataConverter(**parts)}
    return Client(SdkClient(**config), task_queue=client.task_queue, limits=client.limits)


async def task_failures(sdk, id):
    """The failures of the workflow tasks of the latest run with this id."""
    events = (await sdk.get_workflow_handle(id).fetch_history()).events
    name = "workflow_task_failed_event_attributes"
    return [getattr(each, name) for each in events if each.HasField(name)]


class Stuck(Exception):
    """A run's workflow task has failed, and the run is still open."""


async def _raise_when_stuck(sdk, id):
    while True:
        await asyncio.sleep(0.2)
        described = (await sdk.get_workflow_handle(id).describe()).raw_description
        if described.pending_workflow_task.attempt > 1:
            for each in await task_failures(sdk, id):
                if each.cause not in _REPEATED:
                    raise Stuck(each.failure.message[:300])


async def unless_stuck(sdk, id, work):
    """Await `work`, or raise `Stuck` as soon as the run with this id is."""
    tasks = [asyncio.ensure_future(work), asyncio.create_task(_raise_when_stuck(sdk, id))]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(each for each in tasks if each.done()).result()
    finally:
        for each in tasks:
            each.cancel()
            with contextlib.suppress(Exception, asyncio.CancelledError):
                await each
