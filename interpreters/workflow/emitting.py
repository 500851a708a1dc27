"""`Stream.emit` on a worker: each attempt's items, until they are in its run's history."""

import asyncio
import contextvars
import copy
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import activity
from temporalio.client import Client

from ...codecs.failures import FailureData
from ...dsl.streams import EMITTER, Stream
from ..protocol.interpreted import ACTIVITY_RELAY
from ..protocol.streams import EmittedInProcess, Outbox, Source, encode_item, escape_result
from . import heartbeats
from .attempt import RunningAttempt
from .history_room import MAX_RUNS, HistoryRoom
from .stream_sender import Outgoing, RunSender

# How long an attempt that has been cancelled, or has timed out, still waits for its items to go.
_SECONDS_AFTER_CANCEL = 5
_RUNNING: contextvars.ContextVar[_Emitter] = contextvars.ContextVar("emitter")


class ItemsNotSent(Exception):
    """Fails an attempt whose items did not reach the server. Like any crash, it is retried."""


class Emitters:
    """What one worker's attempts share: a sender for each run."""

    def __init__(self, client: Client, room: HistoryRoom) -> None:
        self._sender = functools.lru_cache(MAX_RUNS)(functools.partial(RunSender, client, room))

    async def run(
        self,
        attempt: RunningAttempt,
        work: Awaitable[bytes],
        failure_of: Callable[[BaseException], FailureData | None],
    ) -> bytes:
        """Await an attempt's encoded result with `emit` working, and then flush what it emitted."""
        emitter = _Emitter(attempt, self._sender)
        _RUNNING.set(emitter)
        EMITTER.set(emitter.emit)
        attempt.on_item = emitter.add_from_process
        try:
            data = await work
        except BaseException as error:
            if emitter.goes_with_result():
                failure = None if type(error) is heartbeats.COMPLETE_ASYNC else failure_of(error)
                if failure is not None and not failure.retryable:
                    return emitter.outbox.attach_to(failure)
            else:
                await emitter.flush()  # The attempt's own error matters more than the flush's.
            raise
        finally:
            emitter.over = True
        if problem := await emitter.flush():
            raise problem
        return emitter.outbox.attach_to(data) if emitter.goes_with_result() else escape_result(data)


async def flush_so_far() -> None:
    """Wait until the server has what the running attempt has emitted, as its checkpoints must."""
    if (emitter := _RUNNING.get(None)) and (sent := emitter.request_flush()):
        await asyncio.shield(sent)
        if refusal := emitter.refusal():
            raise copy.copy(refusal)


class _Emitter:
    """One attempt's end of its run's streams. Its function may call `emit` from any thread."""

    over = False
    _refusal: Exception | None = None
    _outgoing: Outgoing | None = None

    def __init__(self, attempt: RunningAttempt, sender: Callable[..., RunSender]) -> None:
        self._attempt, self._sender, self._loop = attempt, sender, asyncio.get_running_loop()
        info = attempt.next.info()
        # A local activity's signal would reach the server during the workflow task that runs it.
        # That can fail the task, which runs the activity again. A standalone one has no run.
        runless = info.workflow_id is None or info.workflow_type == ACTIVITY_RELAY
        self.outbox = Outbox(attempt.served.limits, info.is_local or runless)

    def refusal(self) -> Exception | None:
        return self._refusal or (self._outgoing.refusal if self._outgoing else None)

    def goes_with_result(self) -> bool:
        return self.outbox.with_result and bool(self.outbox)

    def emit(self, stream: Stream[Any], value: object) -> None:
        self._add(stream.name, encode_item(self._attempt.served.codec, stream, value))

    def add_from_process(self, name: str, data: bytes) -> None:
        """As `emit`, where nothing can be raised to the function. Its attempt fails instead."""
        try:
            self._add(name, data)
        except Exception as error:
            self._refusal = self._refusal or error

    def _add(self, name: str, data: bytes) -> None:
        # In a batch this is the call's own, and in a `Map` it names the run that yielded that.
        info = self._attempt.info()
        if self.over:
            raise ItemsNotSent(f"{name}.emit was called after {info.activity_type} had ended")
        if refusal := self.refusal():
            raise copy.copy(refusal)
        if self.outbox.with_result:
            return self.outbox.add(Source(name, info.activity_id, info.attempt), data)
        # In one step, since two threads may emit their first items together.
        outgoing = self._outgoing or vars(self).setdefault(
            "_outgoing", Outgoing(self.outbox, info.workflow_id or "", info.workflow_run_id)
        )
        times = info.scheduled_time.isoformat(), info.started_time.timestamp()
        self.outbox.add(Source(name, info.activity_id, info.attempt, *times), data)
        if outgoing.needs_waking():
            self._loop.call_soon_threadsafe(self._wake, outgoing, context=contextvars.Context())
        return None

    def _wake(self, outgoing: Outgoing) -> None:
        # An attempt keeps to one sender, even if the cache forgets it, so its items stay in order.
        outgoing.sender = outgoing.sender or self._sender(*outgoing.run)
        outgoing.sender.wake(outgoing)

    def request_flush(self) -> asyncio.Future[None] | None:
        """Have the items so far sent at once. If there have been any, answer when that is done."""
        if (outgoing := self._outgoing) is None:
            return None
        outgoing.flushes[sent := self._loop.create_future()] = self.outbox.added
        self._wake(outgoing)
        return sent

    async def flush(self) -> Exception | None:
        """Wait until the server has every item, and answer why it has not if that is so."""
        if not (self._outgoing and (sent := self.request_flush())):
            return self._refusal
        self._attempt.function_ended()
        cancelled, give_up = False, float("inf")
        while not sent.done() and time.monotonic() < give_up:
            try:
                await asyncio.wait([sent], timeout=1)
            except asyncio.CancelledError:  # The work is done, and must not be reported as stopped.
                cancelled = True
            if cancelled or activity.is_cancelled():
                give_up = min(give_up, time.monotonic() + _SECONDS_AFTER_CANCEL)
        if not sent.done():
            self._outgoing.refuse(
                ItemsNotSent("the server did not take the activity's stream items")
            )
        return self.refusal()


def call_emitting(fn: Callable[..., Any], *args: Any) -> Any:
    """Call `fn` in a process pool, whose only way back to the worker is the SDK's heartbeats."""

    def emit(stream: Stream[Any], value: object) -> None:
        data = encode_item(heartbeats.CODEC.get(), stream, value)
        activity.heartbeat(EmittedInProcess(stream.name, data))

    EMITTER.set(emit)
    return fn(*args)
