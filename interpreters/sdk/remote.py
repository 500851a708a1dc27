"""Operations on runs, carried out through an SDK client.

This serves the handles of `Client`, the client interpreter, and the built-in activity.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from temporalio import client as sdk
from temporalio.common import RawValue, WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ...dsl import AlreadyStarted, RunNotFound, ServerUnavailable
from ..protocol import effects
from ..protocol.actions import Rerun
from ..protocol.effects import AskUpdate, RunEffect, StartRun
from ..protocol.events import ATTACHED, NOTHING, Outcome
from ..protocol.interpreted import ASK_THE_OWNER, FORWARD
from ..protocol.limits import Limits
from ..protocol.outcomes import failed_with
from ..protocol.requests import RunRequest, for_client
from ..protocol.status import SURVEY
from ..protocol.streams import ReadStream
from . import wire
from .describe import (
    TOKEN_MEMO,
    describe_if_found,
    describe_run,
    memo_field,
    pause_unstarted,
    state_of,
)
from .eager import is_served_here
from .errors import (
    builtin_failure,
    failure_of,
    query_failure,
    rpc_failure,
    run_failure,
    storage_failure,
)
from .rerun import rerun
from .streams import read_stream
from .threads import encode_off_loop
from .updates import send_update

# The seconds between looks at a run whose kernel has not yet answered `status()`.
_SURVEY_WAITS = 0.2, 0.8, 2
# The server offers a query to the run's last worker for up to ten seconds, even if that is gone.
_PATIENT_WAITS = *_SURVEY_WAITS, 5, 5, 7


async def drive[R](
    request: RunRequest[R], limits: Limits, perform: Callable[[RunEffect], Awaitable[Outcome]]
) -> R:
    """Run a request to its result, with `perform` carrying out each effect that it yields."""
    checked = for_client(request, limits)
    outcome: Any = None

    def step() -> RunEffect | StopIteration:
        try:
            return checked.send(outcome)
        except StopIteration as stop:
            return stop

    while not isinstance(effect := await encode_off_loop(step), StopIteration):
        outcome = await perform(effect)
    result: R = effect.value
    return result


async def perform(
    client: sdk.Client, task_queue: str, effect: RunEffect, request_id: str | None = None
) -> Outcome:
    """Carry out an operation. A start that names no queue goes to `task_queue`.

    A caller that may repeat the operation gives the same `request_id` each time.
    """
    try:
        if isinstance(effect, StartRun):
            return await _start(client, task_queue, effect, request_id)
        handle = client.get_workflow_handle(effect.id, result_type=RawValue)
        match effect:
            case effects.WatchRun():
                if run_id := effect.first_run_id:
                    # The first run may pass its retention while a later one goes on.
                    latest = await handle.describe()
                    run_id = latest.run_id if latest.raw_info.first_run_id == run_id else run_id
                    handle = client.get_workflow_handle(
                        effect.id, run_id=run_id, result_type=RawValue
                    )
                return wire.data_of(await handle.result())
            case effects.AskUpdate():
                return await send_update(client, effect, request_id or str(uuid.uuid4()))
            case effects.ReadValue():
                if effect.name == SURVEY:
                    query = asyncio.ensure_future(_query(client, effect))
                    return await _unless_unanswered(handle, query, effect.patient)
                return await _query(client, effect)
            case Rerun():
                return await rerun(client, effect)
            case ReadStream():
                return await read_stream(client, effect)
            case effects.GetStatus() | effects.GetInput():
                return msgspec.json.encode(await describe_run(client, effect))
            case effects.PauseUnstarted():
                return msgspec.json.encode(await pause_unstarted(client, effect))
            case effects.SendMessage():
                await handle.signal(effect.name, args=wire.signal_args(effect))
            case effects.CancelRun():
                await handle.cancel(reason=effect.reason)
            case effects.TerminateRun():
                await handle.terminate()
        return NOTHING
    except RPCError as error:
        addressed = None if isinstance(effect, StartRun) else effect.id
        return builtin_failure(rpc_failure(error, addressed))
    except sdk.WorkflowFailureError as error:
        return run_failure(error, effect.id)
    except sdk.WorkflowQueryFailedError as error:
        return builtin_failure(query_failure(error.message))
    except sdk.WorkflowQueryRejectedError:  # The SDK client is set to refuse closed runs.
        return builtin_failure(RunNotFound(effect.id))
    except WorkflowAlreadyStartedError as error:
        return failure_of(error)
    except Exception as error:
        if (failure := storage_failure(error)) is None:
            raise
        return builtin_failure(failure)


async def _unless_unanswered(
    handle: sdk.WorkflowHandle[Any, Any], query: asyncio.Future[Outcome], patient: bool
) -> Outcome:
    """A query's answer. `status()` must not wait long for a worker, or behind a task that fails."""
    try:
        for looks, seconds in enumerate(_PATIENT_WAITS if patient else _SURVEY_WAITS, 1):
            if (await asyncio.wait([query], timeout=seconds))[0]:
                return query.result()
            described = await handle.describe()
            fails = described.raw_description.pending_workflow_task.attempt > 1
            early = patient and looks < len(_SURVEY_WAITS)  # The task's retry may yet succeed.
            if fails and not (described.close_time or early):
                break
        return builtin_failure(ServerUnavailable("its query has had no answer"))
    finally:
        if not query.cancel() and not query.cancelled():
            query.exception()  # Or asyncio would log it.


async def _query(client: sdk.Client, asked: effects.ReadValue) -> Outcome:
    handle, args = (
        client.get_workflow_handle(asked.id),
        wire.args_with(asked.args, None, asked.bound),
    )
    try:
        return wire.data_of(await handle.query(asked.name, args=args, result_type=RawValue))
    except sdk.WorkflowQueryFailedError as error:
        if not error.message.endswith(ASK_THE_OWNER):
            raise
    update = AskUpdate(asked.id, FORWARD + asked.name, asked.args, bound=asked.bound)
    try:
        return await send_update(client, update, str(uuid.uuid4()))
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    return await _query(client, asked)  # It has just closed.


async def _start(
    client: sdk.Client, task_queue: str, start: StartRun, request_id: str | None
) -> Outcome:
    options, message = wire.start_options(start, task_queue), start.message
    options["start_delay"] = wire.duration(start.settings.delay)

    async def find_own_run() -> tuple[sdk.WorkflowExecutionDescription | None, bool]:
        found = await describe_if_found(client, start.id)
        return found, found is not None and await memo_field(found, TOKEN_MEMO, str) == start.token

    if start.token:
        options["memo"] = {
            **(options["memo"] or {}),
            TOKEN_MEMO: wire.raw(msgspec.json.encode(start.token)),
        }
    # In these cases the server would not refuse a repeat, so it has to be found beforehand.
    if start.token and (message or start.rerun != "never") and not start.id_was_free:
        existing, own = await find_own_run()
        if own:
            return await perform(client, task_queue, message, request_id) if message else NOTHING
        taken = existing and (state_of(existing) == "running" or start.rerun == "never")
        if taken and start.tells_attached and isinstance(message, AskUpdate):
            return builtin_failure(AlreadyStarted(start.id))
    if isinstance(message, AskUpdate):
        return await _update_with_start(client, start, message, options, request_id)
    if message:
        # Not every server says whether a signal with start has started the run.
        sent = await perform(client, task_queue, message) if start.tells_attached else None
        if sent is not None and not failed_with(sent, RunNotFound):
            return ATTACHED if sent == NOTHING else sent
        options.update(start_signal=message.name, start_signal_args=wire.signal_args(message))
    elif not (start.settings.delay or start.settings.cron):
        options["request_eager_start"] = is_served_here(client, options["task_queue"])
    try:
        await client.start_workflow(start.name, **options)
    except WorkflowAlreadyStartedError:
        if not (start.token and (await find_own_run())[1]):
            raise
    return NOTHING


async def _update_with_start(
    client: sdk.Client, start: StartRun, update: AskUpdate, options: Any, request_id: str | None
) -> Outcome:
    conflict = WorkflowIDConflictPolicy
    policy = conflict.FAIL if start.tells_attached else conflict.USE_EXISTING

    async def with_start(name: str, **keywords: Any) -> Any:
        operation: Any = sdk.WithStartWorkflowOperation(
            start.name, id_conflict_policy=policy, **options
        )
        # It fails when the call does, and asyncio would log a failure that nothing has read.
        started = asyncio.ensure_future(operation.workflow_handle())
        started.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await client.execute_update_with_start_workflow(
                name, start_workflow_operation=operation, **keywords
            )
        finally:
            asyncio.get_running_loop().call_soon(started.cancel)

    return await send_update(client, update, request_id or str(uuid.uuid4()), with_start)
