"""The library's own activity and workflows, for what one side of Temporal cannot do itself.

A workflow can only signal and cancel other runs, and a client cannot call Nexus. Both are served
on a task queue beside the user's, so they never take the user's slots.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeAlias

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
from ..protocol.events import Outcome
from ..protocol.limits import no_room_for_answer
from ..protocol.outcomes import failed_with
from ..sdk import remote, wire
from ..sdk.errors import builtin_failure
from .history_room import HistoryRoom

ACTIVITY = "yieldwork.remote"
RELAY = "yieldwork.nexus"
SLOTS = 2_000
_QUEUE_SUFFIX = ".yieldwork"
# An attempt gives its slot back after this long, and is retried. Retries add nothing to history.
_POLL_SECONDS = 20
# After this long an attempt's worker is taken to be gone.
_ATTEMPT_TIMEOUT = timedelta(seconds=30)
# The server lets a namespace hold about 1,200 long polls, and its workers need some.
_MAX_LONG_POLLS = 200
_RETRY = RetryPolicy(timedelta(milliseconds=100), 1.5, timedelta(seconds=2))

_RemoteEffect: TypeAlias = (
    effects.AskUpdate
    | effects.ReadValue
    | effects.GetStatus
    | effects.TerminateRun
    | effects.WatchRun
    | effects.StartRun
)


def task_queue_for(task_queue: str) -> str:
    """The queue that serves the built-ins for `task_queue`. A built-in queue serves its own."""
    return task_queue.removesuffix(_QUEUE_SUFFIX) + _QUEUE_SUFFIX


def start(
    effect: RunEffect, info: sdk.Info, cancellation: sdk.ActivityCancellationType
) -> asyncio.Future[Any]:
    """From a workflow, start the activity that carries out `effect`."""
    return sdk.start_activity(
        ACTIVITY,
        wire.internal(msgspec.msgpack.encode(effect)),
        result_type=RawValue,
        task_queue=task_queue_for(info.task_queue),
        start_to_close_timeout=_ATTEMPT_TIMEOUT,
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


def remote_activity(client: Client, task_queue: str, room: HistoryRoom) -> Callable[..., Any]:
    """The activity that `start` asks for."""
    watches: dict[str, asyncio.Task[Outcome]] = {}

    async def perform_within(effect: RunEffect, seconds: float) -> Outcome:
        try:
            async with asyncio.timeout(seconds):
                return await remote.perform(client, task_queue, effect)
        except TimeoutError:
            return FailureData(ServerUnavailable.__name__, module=ServerUnavailable.__module__)

    def watch(effect: RunEffect) -> asyncio.Future[Outcome]:
        """However many wait for one run, this worker polls for it once."""
        if effect.id not in watches:
            seconds = _POLL_SECONDS if len(watches) < _MAX_LONG_POLLS else 0.5
            watches[effect.id] = asyncio.create_task(perform_within(effect, seconds))
            watches[effect.id].add_done_callback(functools.partial(watches.pop, effect.id))
        return asyncio.shield(watches[effect.id])

    @activity.defn(name=ACTIVITY)
    async def perform(request: RawValue) -> RawValue:
        effect = decode_effect(request)
        try:
            watching = isinstance(effect, effects.WatchRun)
            found = await (watch(effect) if watching else perform_within(effect, _POLL_SECONDS))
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
    endpoint: str, service: str, name: str, input: Any, timeout: float | None
) -> Program[Any]:
    """Call a Nexus operation for the client interpreter."""
    operation: Operation[Any, Any] = Operation(service, name, Any, Any)
    options: Any = {"timeout": timeout} if timeout else {}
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
