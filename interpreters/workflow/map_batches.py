"""A batch of a `Map` on a worker: each call has its own timeout, and outcomes are checkpointed.

The checkpoint is the batch's result so far, as one more heartbeat detail. An attempt after the
first runs nothing: it answers the checkpoint, and the map tries the other items again by their own
retry policy.
"""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec
from temporalio import activity, exceptions, worker

from ...codecs.failures import FailureData
from ...dsl import CodecError
from ...dsl.refs import HELD
from ..protocol.batches import ResumedCall
from ..protocol.map_batches import SLICE_SECONDS, TIMED_OUT, MapTally
from ..sdk import wire
from .attempt import RunningAttempt
from .emitting import flush_so_far
from .heartbeat_room import HeartbeatRoom
from .stored_attempt import StoredAttempt
from .sync_calls import EventLoop, result_or_raise

if TYPE_CHECKING:
    from .activities import CallInterceptor

_TICK_SECONDS = 0.1
# A finished call is checkpointed within this time. With none, a heartbeat asks for a cancel.
_CHECKPOINT_SECONDS, _HEARTBEAT_SECONDS = 0.7, 3
# How long a batch waits for a thread whose call has timed out.
_STOP_SECONDS = 2
# Async calls that never wait let the event loop run this often.
_BUSY_SECONDS = 0.02
# A checkpoint is small, and needs no check for room, if so many of them fit in a run.
_SMALL_CHECKPOINTS = 500
# A result up to this size is within any limit.
_SMALL_RESULT = 1_000
_NO_REF = int, float, str, type(None)


class _Checkpoint(msgspec.Struct):
    #: The batch's result so far. As text, since the SDK hands details over as parsed JSON.
    finished: str


class _WithCheckpoint(worker.ActivityOutboundInterceptor):
    """Adds the checkpoint to each heartbeat of the SDK's, which would otherwise erase it."""

    def __init__(self, next: worker.ActivityOutboundInterceptor) -> None:
        self.next = next
        #: The details of the calls, and then any checkpoint.
        self.details: list[Any] = [*next.info().heartbeat_details] or [wire.raw(b"{}")]

    def heartbeat(self, *details: Any) -> None:
        self.details[:1] = details[:1] or self.details[:1]
        self.next.heartbeat(*self.details)


class _Lane(msgspec.Struct, eq=False):
    """Runs calls one after another. With a `call`, it has been running that since `began`."""

    call: ResumedCall | None = None
    place: int = 0
    began: float = 0


async def _let_it_stop(work: asyncio.Future[None]) -> None:
    """The SDK interrupts a thread only while its attempt is still running."""
    await asyncio.wait([work], timeout=_STOP_SECONDS)


class MapBatch:
    """Runs the calls in lanes, and watches over them from the event loop."""

    def __init__(
        self,
        data: bytes,
        attempt: RunningAttempt,
        room: HeartbeatRoom,
        failure_of: Callable[[BaseException], FailureData | None],
    ) -> None:
        self._attempt, self._room, self._failure_of = attempt, room, failure_of
        self._served, self._info = attempt.served, attempt.next.info()
        self._tally = MapTally(data, self._served.limits)
        self._rules, self._calls = self._tally.rules, self._tally.given.calls()
        self._decode, self._encode = self._converters()
        attempt.next = self._heartbeats = _WithCheckpoint(attempt.next)
        attempt.map_rules = self._rules
        resumed = (each for each in self._tally.given.spans if each.heartbeat)
        attempt.begin_batch([ResumedCall(each.first, 0, (), each.heartbeat) for each in resumed])
        self._heartbeat_at = monotonic()
        queued = self._info.started_time - self._info.scheduled_time
        self._next_turn = self._heartbeat_at + max(self._rules.delay - queued.total_seconds(), 0)
        self._busy_until = self._heartbeat_at + _BUSY_SECONDS
        self._end_at = self._next_turn + SLICE_SECONDS
        self._lanes: dict[asyncio.Future[None], _Lane] = {}
        #: The calls' total duration at the last checkpoint, which grows whenever one ends.
        self._checkpointed = 0.0

    def _converters(self) -> tuple[Callable[[bytes], Any], Callable[[Any], bytes]]:
        """The codec's own functions. If one fails, `ServedActivity` does it again and says why."""
        served, signature = self._served, self._served.signature
        kind = (signature.takes(1) or [("", None)])[0][1]
        encode = served.result if signature.inferred else served.codec.encoder(signature.returns)
        return served.codec.decoder(kind), encode

    async def run(
        self,
        next: worker.ActivityInboundInterceptor,
        input: worker.ExecuteActivityInput,
        direct: CallInterceptor | None,
        has_threads: bool,
    ) -> bytes:
        """Answer the batch's result. `next` is also `direct` if no interceptor is to see calls."""
        if self._info.attempt > 1:
            return self._resume()
        served, fn = self._served, self._served.by_position(self._served.fn)

        def intercepted(item: Any) -> Awaitable[Any]:
            return next.execute_activity(dataclasses.replace(input, fn=served.fn, args=[item]))

        def work_of(lane: _Lane) -> Awaitable[None]:
            if direct and has_threads and not served.returns_awaitable:
                run = functools.partial(self._run_in_thread, lane, direct.event_loop(), fn)
                # In the context that the SDK makes for a thread, `info()` would never change.
                return direct.in_executor(input, functools.partial(copy_context().run, run))
            return self._run_on_loop(lane, fn if direct and served.is_async else intercepted)

        self._work_of = work_of
        for _ in range(self._rules.width if self._served.returns_awaitable else 1):
            self._start_lane()
        await self._watch()
        self._tally.open, result = False, self._tally.result()
        # An attempt is freed only by the garbage collector, which these lists do not hasten.
        for span in self._tally.given.spans:
            span.items.clear()
        self._tally.results.clear()
        return result

    def _resume(self) -> bytes:
        details = self._info.heartbeat_details[1:]
        checkpoint = msgspec.convert(details[0], _Checkpoint).finished.encode() if details else None
        self._tally.resume(checkpoint, (self._attempt.end_call(c, False) for c in self._calls))
        return self._tally.result()

    def _start_lane(self) -> None:
        lane = _Lane()
        self._lanes[asyncio.ensure_future(self._work_of(lane))] = lane

    def _wait_for_turn(self) -> float:
        """Under `rate=`: take the next call's turn, and say how long it is until then."""
        now, gap = monotonic(), self._rules.gap
        if len(self._tally.results) == self._tally.count:
            return 0
        turn = max(self._next_turn, now - _BUSY_SECONDS)
        self._next_turn = turn + gap
        return min(turn, self._end_at) - now

    async def _run_on_loop(self, lane: _Lane, fn: Callable[[Any], Awaitable[Any]]) -> None:
        paced, encode_call = self._rules.gap, StoredAttempt.encode_call
        own_deadline = not self._served.returns_awaitable
        while True:
            if paced or lane.began > self._busy_until:
                self._busy_until = monotonic() + _BUSY_SECONDS
                await asyncio.sleep(self._wait_for_turn() if paced else 0)
            if (call := self._begin(lane)) is None:
                return
            if own_deadline:  # A call in another process stops itself at this time.
                late = self._rules.timeout + 2 * _TICK_SECONDS
                self._attempt.deadline = asyncio.get_running_loop().time() + late
            try:
                value = await fn(self._argument(call))
                # Encoding a `Ref` stores its value, which must not block the loop.
                quick = isinstance(value, _NO_REF) or not HELD
                data = self._result(value) if quick else await encode_call(self._result, value)
                going_on = lane.call is call and self._succeed(lane, call, data)
            except BaseException as error:
                going_on = lane.call is call and self._fail(lane, call, self._failure_of(error))
            if not going_on:
                return

    def _run_in_thread(self, lane: _Lane, loop: EventLoop, fn: Callable[[Any], Any]) -> None:
        going_on = True
        while going_on:
            if self._rules.gap:
                activity.wait_for_cancelled_sync(max(self._wait_for_turn(), 0))
            if (call := self._begin(lane)) is None:
                return
            try:
                data = self._result(result_or_raise(loop.call(fn, self._argument(call))))
                going_on = lane.call is call and self._succeed(lane, call, data)
            except BaseException as error:
                going_on = lane.call is call and self._fail(lane, call, self._failure_of(error))

    def _begin(self, lane: _Lane) -> ResumedCall | None:
        tally = self._tally
        lane.place, lane.began = len(tally.results), monotonic()
        # Its place is taken first, since a thread may be interrupted or given up on at any line.
        tally.results.append(None)
        in_time = lane.began < self._end_at or not lane.place
        lane.call = call = next(self._calls, None) if tally.open and in_time else None
        if call is None:
            tally.results.pop()
        else:
            self._attempt.begin_call(call)
        return call

    def _argument(self, call: ResumedCall) -> Any:
        try:
            return self._decode(bytes(call.args[0]))
        except Exception:
            return self._served.arguments(call.payloads())[0]

    def _result(self, value: object) -> bytes:
        try:
            data = self._encode(value)
        except CodecError:
            return self._served.result(value)
        fits = len(data) < _SMALL_RESULT or not self._is_oversize(len(data))
        return data if fits else self._served.result(value)

    def _succeed(self, lane: _Lane, call: ResumedCall, data: bytes) -> bool:
        self._tally.add_result(lane.place, data)
        self._tally.seconds += monotonic() - lane.began
        lane.call = None
        self._attempt.end_call(call, True)
        return True

    def _is_oversize(self, size: int) -> bool:
        return self._served.limits.oversize(size, "") is not None

    def _fail(self, lane: _Lane, call: ResumedCall, failure: FailureData | None) -> bool:
        """Note how a call ended, and say whether its lane goes on. With no failure, by a cancel."""
        lane.call, details = None, self._attempt.end_call(call, False)
        if failure:
            self._tally.add_failure(lane.place, failure, details)
        self._tally.seconds += monotonic() - lane.began
        return failure is not None

    async def _watch(self) -> None:
        tick, deadline = min(_TICK_SECONDS, self._rules.timeout / 10), self._attempt.deadline
        sending: asyncio.Task[None] | None = None
        while self._lanes:
            try:
                ended, _ = await asyncio.wait(self._lanes, timeout=tick)
            except asyncio.CancelledError:
                self._tally.open = False
                for work in self._lanes if self._served.returns_awaitable else ():
                    work.cancel()
                continue
            for work in ended:
                del self._lanes[work]
                with contextlib.suppress(asyncio.CancelledError, exceptions.CancelledError):
                    work.result()
            if activity.is_worker_shutdown() or activity.is_cancelled():
                self._tally.open = False
            if not self._rules.heartbeats:
                self._attempt.function_ended()  # Calls need not keep up the batch's heartbeats.
            self._time_out_calls()
            if self._lanes and (sending is None or sending.done()) and self._heartbeat_is_due():
                sending = asyncio.create_task(self._send_checkpoint())
        self._attempt.deadline = deadline
        if sending:
            sending.cancel()

    def _time_out_calls(self) -> None:
        overdue = monotonic() - self._rules.timeout
        for work, lane in list(self._lanes.items()):
            if (call := lane.call) is None or lane.began > overdue:
                continue
            del self._lanes[work]
            if self._served.returns_awaitable:
                work.cancel()
                self._start_lane()
            else:
                # A thread is stopped by stopping the attempt, and may take any time to notice.
                self._tally.open = False
                self._attempt.stop("the timeout of one of its calls passed")
                self._lanes[asyncio.ensure_future(_let_it_stop(work))] = _Lane()
            self._fail(lane, call, TIMED_OUT)

    def _heartbeat_is_due(self) -> bool:
        changed = self._tally.seconds > self._checkpointed
        wait = _CHECKPOINT_SECONDS if changed else _HEARTBEAT_SECONDS
        own = self._rules.heartbeats  # Then the one call's own heartbeats say that it is alive.
        return monotonic() - self._heartbeat_at >= wait and not own

    async def _send_checkpoint(self) -> None:
        """Write to the server at once, past the SDK's throttle.

        If that fails, no more calls begin. Those that have ended are safe once the rest have.
        """
        tally, heartbeats, size = self._tally, self._heartbeats, 0
        self._heartbeat_at, details = monotonic(), heartbeats.details.copy()
        if tally.seconds > self._checkpointed:
            self._checkpointed = tally.seconds
            data = msgspec.json.encode(_Checkpoint(tally.result().decode()))
            details[1:], size = [wire.raw(data)], len(data)
        small = size <= self._served.limits.heartbeat_bytes // _SMALL_CHECKPOINTS
        try:
            await flush_so_far()  # A call that is checkpointed is not run again.
            if small or (
                not self._is_oversize(size) and await self._room.reserve(self._info, details, size)
            ):
                heartbeats.details[1:] = details[1:]
                heartbeats.heartbeat()
            else:
                tally.open = False
            if small:
                await self._room.record(self._info, details)
        except Exception:  # It has been cancelled, or another worker may have taken it over.
            tally.open = False
