"""The library's own activity and workflows, for what one side of Temporal cannot do itself.

A workflow can only signal and cancel other runs, and a client cannot call Nexus. Both are served
on a task queue beside the user's, so they never take the user's slots.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import msgspec
from temporalio import activity
from temporalio import workflow as sdk
from temporalio.client import Client
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ...codecs.failures import FailureData
from ...dsl import (
    Cancelled,
    Join,
    Nexus,
    NexusFailed,
    Operation,
    Program,
    RunCancelled,
    RunTerminated,
    RunTimedOut,
    ServerUnavailable,
    Started,
    workflow,
)
from ..protocol import effects
from ..protocol.effects import RunEffect
from ..protocol.events import STILL_RUNNING, Outcome
from ..protocol.limits import no_room_for_answer
from ..protocol.outcomes import failed_with
from ..protocol.run_log import READ_LOG
from ..sdk import remote, wire
from ..sdk.errors import builtin_failure
from .history_room import HistoryRoom
from .run_logs import RunLogs

ACTIVITY = "yieldwork.remote"
RELAY = "yieldwork.nexus"
# A wait on another run keeps a slot for a long time, and must not keep other work from one.
SLOTS = 100_000
_QUEUE_SUFFIX = ".yieldwork"
# How long one call to the server may take before the attempt is retried, which adds no history.
_POLL_SECONDS = 20
# After this long an attempt's worker is taken to be gone.
_ATTEMPT_SECONDS = 30
# The same for a long wait on another run, whose every attempt Temporal Cloud bills.
_WATCH_ATTEMPT_SECONDS = 1_200
# What an attempt leaves of its time for its answer to arrive.
_ANSWER_SECONDS = 10
# The server lets a namespace hold about 1,200 long polls, and its workers need some.
_MAX_LONG_POLLS = 200
_RETRY = RetryPolicy(timedelta(milliseconds=100), 1.5, timedelta(seconds=2))

type _RemoteEffect = (
    effects.AskUpdate
    | effects.ReadValue
    | effects.GetStatus
    | effects.GetInput
    | effects.PauseUnstarted
    | effects.ReserveRoom
    | effects.TerminateRun
    | effects.WatchRun
    | effects.StartRun
)


def task_queue_for(task_queue: str) -> str:
    """The queue that serves the built-ins for `task_queue`. A built-in queue serves its own."""
    return task_queue.removesuffix(_QUEUE_SUFFIX) + _QUEUE_SUFFIX


def start(
    effect: RunEffect, info: sdk.Info, cancellation: sdk.ActivityCancellationType, id: str | None
) -> asyncio.Future[Any]:
    """From a workflow, start the activity that carries out `effect`."""
    seconds: float = _ATTEMPT_SECONDS
    if isinstance(effect, effects.WatchRun):
        seconds = effect.patience + _ANSWER_SECONDS if effect.patience else _WATCH_ATTEMPT_SECONDS
    return sdk.start_activity(
        ACTIVITY,
        wire.internal(msgspec.msgpack.encode(effect)),
        result_type=RawValue,
        task_queue=task_queue_for(info.task_queue),
        start_to_close_timeout=timedelta(seconds=seconds),
        activity_id=id,
        retry_policy=_RETRY,
        cancellation_type=cancellation,
        summary=type(effect).__name__,
    )


def decode_effect(request: RawValue) -> RunEffect:
    """The effect in that activity's argument."""
    found: RunEffect = msgspec.msgpack.decode(request.payload.data, type=_RemoteEffect)
    return found


def decode_outcome(result: RawValue) -> Outcome:
    """The outcome in that activity's result."""
    found: Outcome = msgspec.msgpack.decode(result.payload.data, type=bytes | FailureData)
    return found


def remote_activity(
    client: Client, task_queue: str, room: HistoryRoom, logs: RunLogs
) -> Callable[..., Any]:
    """The activity that `start` asks for."""
    watches: dict[tuple[str, str | None], asyncio.Task[Outcome]] = {}

    async def perform_within(effect: RunEffect, seconds: float, id: str | None = None) -> Outcome:
        try:
            async with asyncio.timeout(seconds):
                return await remote.perform(client, task_queue, effect, id)
        except TimeoutError:
            return FailureData(ServerUnavailable.__name__, module=ServerUnavailable.__module__)

    async def poll(effect: RunEffect) -> Outcome:
        long = len(watches) <= _MAX_LONG_POLLS
        found = await perform_within(effect, _POLL_SECONDS if long else 0.5)
        if failed_with(found, ServerUnavailable):
            await asyncio.sleep(0.1 if long else 2)
        return found

    async def watch(effect: effects.WatchRun, seconds: float) -> Outcome:
        """Wait for a run's result. However many wait for one run, this worker polls for it once."""
        key = effect.id, effect.first_run_id
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    if key not in watches:
                        watches[key] = asyncio.create_task(poll(effect))
                        watches[key].add_done_callback(functools.partial(watches.pop, key))
                    found = await asyncio.shield(watches[key])
                    if not failed_with(found, ServerUnavailable):
                        return found
        return STILL_RUNNING if effect.patience else builtin_failure(ServerUnavailable(""))

    @activity.defn(name=ACTIVITY)
    async def perform(request: RawValue) -> RawValue:
        effect, info = decode_effect(request), activity.info()
        if (
            isinstance(effect, effects.PauseUnstarted)
            and effect.activity_ids[-1] != info.activity_id
        ):
            effect = msgspec.structs.replace(effect, activity_ids=())
        try:
            if isinstance(effect, effects.WatchRun) and info.start_to_close_timeout:
                found = await watch(
                    effect, info.start_to_close_timeout.total_seconds() - _ANSWER_SECONDS
                )
            elif isinstance(effect, effects.ReadValue) and effect.name == READ_LOG:
                found = await logs.page(effect)
            elif isinstance(effect, effects.ReserveRoom):
                found = msgspec.json.encode(await room.answer(effect))
            elif refusal := await room.refuse_signal(effect):
                found = builtin_failure(refusal)
            else:
                request_id = f"{info.workflow_run_id}.{info.activity_id}"
                found = await perform_within(effect, _POLL_SECONDS, request_id)
            if isinstance(found, bytes) and not await room.fits(found):
                found = builtin_failure(no_room_for_answer(effect.id))
            if not failed_with(found, ServerUnavailable):
                return wire.internal(msgspec.msgpack.encode(found))
        except asyncio.CancelledError:
            pass  # The worker is stopping; another takes the wait over.
        raise ApplicationError("still waiting", category=ApplicationErrorCategory.BENIGN)

    return perform


@workflow(name=RELAY)
def relay(
    endpoint: str,
    service: str,
    name: str,
    input: Any,
    timeout: float | None,
    more: Any = None,
) -> Program[Any]:
    """Call a Nexus operation for the client interpreter."""
    operation: Operation[Any, Any] = Operation(service, name, Any, Any)
    options: Any = {**({"timeout": timeout} if timeout else {}), **(more or {})}
    return (yield from Nexus(operation, input, endpoint=endpoint, **options))


@workflow(name="yieldwork.attach")
def attach(id: str) -> Program[Any]:
    """End as the run with this id does, for a Nexus caller that did not start it.

    The caller's cancel then stops only this run. It also avoids Temporal's limit of 32 Nexus
    callers attached to one run.
    """
    started: Started[Any] = Started(id)
    try:
        return (yield from Join(started))
    except (RunCancelled, RunTerminated, RunTimedOut) as ended:
        if ended.id != id:
            raise  # The run failed because some other run, which it waited for, was stopped.
        if isinstance(ended, RunCancelled):
            raise Cancelled from None
        raise NexusFailed(f"{type(ended).__name__}: {ended}") from None


WORKFLOWS = relay, attach
