"""The activity that stops what an abandoned run had under way, so that no undo overtakes it."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import msgspec
from temporalio import activity
from temporalio import client as sdk
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from ..protocol.interpreted import STOP_WORK
from ..sdk import wire
from ..sdk.describe import TOKEN_MEMO, describe_if_found, memo_field


class Work(msgspec.Struct, omit_defaults=True):
    """A standalone activity or a run, by id. A run is left alone if it lacks the `token`."""

    activity: str | None = None
    run: str | None = None
    token: str | None = None
    reason: str = ""


def stop_activity(client: sdk.Client) -> Callable[..., Any]:
    """It cancels the work, and waits for it to end."""

    @activity.defn(name=STOP_WORK)
    async def stop(request: RawValue) -> None:
        work = msgspec.json.decode(wire.data_of(request), type=Work)
        handle: Any = client.get_activity_handle(work.activity or "", result_type=RawValue)
        if work.run and work.run == activity.info().workflow_id:  # Its own holder waits for this.
            own = client.get_workflow_handle(work.run, run_id=activity.info().workflow_run_id)
            return await own.cancel(reason=work.reason)
        if work.run:
            found = await describe_if_found(client, work.run)
            if not found or (work.token and await memo_field(found, TOKEN_MEMO, str) != work.token):
                return
            handle = client.get_workflow_handle(work.run, result_type=RawValue)
        try:
            await handle.cancel()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return
            if error.status != RPCStatusCode.FAILED_PRECONDITION:  # It has been asked, or ended.
                raise
        ending = asyncio.ensure_future(handle.result())
        try:
            # With heartbeats, a worker that is lost meanwhile delays the undos only by seconds.
            while not (await asyncio.wait([ending], timeout=1))[0]:
                activity.heartbeat()
            with contextlib.suppress(sdk.ActivityFailureError, sdk.WorkflowFailureError):
                ending.result()
        finally:
            ending.cancel()

    return stop
