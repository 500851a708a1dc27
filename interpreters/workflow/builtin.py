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
from ..sdk import remote, wire
from ..sdk.errors import builtin_failure
from .results import Results

ACTIVITY = "yieldwork.remote"
RELAY = "yieldwork.nexus"
SLOTS = 2_000
_BESIDE = ".yieldwork"
# An attempt gives its slot back after this long, and is retried. Retries add nothing to history.
_POLL = 20
# After this long an attempt's worker is taken to be gone.
_ATTEMPT = timedelta(seconds=30)
# The server lets a namespace hold about 1,200 long polls, and its workers need some.
_WATCHES = 200
_RETRY = RetryPolicy(timedelta(milliseconds=100), 1.5, timedelta(seconds=2))

_Remote: TypeAlias = (
    effects.AskUpdate
    | effects.ReadValue
    | effects.GetStatus
    | effects.TerminateRun
    | effects.WatchRun
    | effects.StartRun
)


def queue_beside(task_queue: str) -> str:
    """The queue of the built-ins for a user's queue. They are their own built-ins."""
    return task_queue.removesuffix(_BESIDE) + _BESIDE


def start(
    effect: RunEffect, info: sdk.Info, stopping: sdk.ActivityCancellationType
) -> asyncio.Future[Any]:
    """From a workflow, start the activity that carries out `effect`."""
    return sdk.start_activity(
        ACTIVITY,
        wire.marked(msgspec.msgpack.encode(effect)),
        result_type=RawValue,
        task_queue=queue_beside(info.task_queue),
        start_to_close_timeout=_ATTEMPT,
        retry_policy=_RETRY,
        cancellation_type=stopping,
        summary=type(effect).__name__,
    )


def requested(request: RawValue) -> RunEffect:
    """The effect in that activity's argument."""
    found: RunEffect = msgspec.msgpack.decode(request.payload.data, type=_Remote)
    return found


def outcome(result: RawValue) -> Outcome:
    """The outcome in that activity's result."""
    found: Outcome = msgspec.msgpack.decode(result.payload.data, type=bytes | FailureData)
    return found


def remote_activity(client: Client, task_queue: str, results: Results) -> Callable[..., Any]:
    """The activity that `start` asks for."""
    watches: dict[str, asyncio.Task[Outcome]] = {}

    async def carry_out(effect: RunEffect, seconds: float) -> Outcome:
        try:
            async with asyncio.timeout(seconds):
                return await remote.perform(client, task_queue, effect)
        except TimeoutError:
            return FailureData(ServerUnavailable.__name__, module=ServerUnavailable.__module__)

    def watch(effect: RunEffect) -> asyncio.Future[Outcome]:
        """However many wait for one run, this worker polls for it once."""
        if effect.id not in watches:
            seconds = _POLL if len(watches) < _WATCHES else 0.5
            watches[effect.id] = asyncio.create_task(carry_out(effect, seconds))
            watches[effect.id].add_done_callback(functools.partial(watches.pop, effect.id))
        return asyncio.shield(watches[effect.id])

    @activity.defn(name=ACTIVITY)
    async def perform(request: RawValue) -> RawValue:
        effect = requested(request)
        try:
            watching = isinstance(effect, effects.WatchRun)
            found = await (watch(effect) if watching else carry_out(effect, _POLL))
            if isinstance(found, bytes) and not await results.fits(found):
                found = builtin_failure(no_room_for_answer(effect.id))
            if not (isinstance(found, FailureData) and found.is_a(ServerUnavailable)):
                return wire.marked(msgspec.msgpack.encode(found))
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

    That caller's cancel then stops only this. And a run takes no more than 32 callers of its own.
    """
    started: Started[Any] = Started(id)
    try:
        return (yield from Join(started))
    except (RunCancelled, RunTerminated, RunTimedOut) as ended:
        if ended.id != id:
            raise  # The run failed with what became of another.
        if isinstance(ended, RunCancelled):
            raise Cancelled from None
        raise NexusFailed(f"{type(ended).__name__}: {ended}") from None


WORKFLOWS = relay, attach
