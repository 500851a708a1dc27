"""The user's functions as SDK activities.

Two interceptors do the work, so that all between them see the user's function, arguments, result
and exception. `CodecInterceptor`, the outermost, turns payloads into values and outcomes into
payloads. `CallInterceptor`, the innermost, calls it on the loop, in a thread or in a process.
"""

import asyncio
import functools
import inspect
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, NoReturn

import msgspec
from temporalio import activity, client, exceptions, worker
from temporalio.api.failure.v1 import Failure as FailureMessage
from temporalio.common import RawValue
from temporalio.converter import DataConverter

from ...codecs.failures import FailureData
from ...codecs.forms import KINDS
from ...codecs.payloads import from_payload
from ...dsl import Failure, UsageError
from ...dsl.activities import interruptible
from ...dsl.variables import BINDINGS
from ..protocol.activities import NOT_RUNNABLE, ServedActivity, failure_size, of_attempt
from ..protocol.batches import BATCH, Batch
from ..protocol.bindings import bind_received, encode_bound, split_earlier
from ..protocol.journal import INLINE
from ..protocol.limits import Limits
from ..protocol.map_batches import is_of_map
from ..sdk import wire
from ..sdk.errors import to_error
from . import heartbeats, sync_calls
from .attempt import RunningAttempt
from .deadlines import ServerClock
from .emitting import Emitters, call_emitting
from .heartbeat_room import HeartbeatRoom
from .history_room import HistoryRoom, despite_cancels
from .monitoring import count_if_undo
from .stored_attempt import StoredAttempt
lazy from .map_batches import MapBatch

_CANCELS = asyncio.CancelledError, exceptions.CancelledError
_RUNNING: ContextVar[CodecInterceptor | None] = ContextVar("running", default=None)


def _payload(value: Any) -> bytes:
    """With a default left out or `Context` values added, the SDK decodes arguments by itself."""
    if type(value) is RawValue:
        return wire.data_of(value)
    if type(value) in KINDS:
        return msgspec.json.encode(value)
    return from_payload(activity.payload_converter().to_payload(value))


def _define(served: ServedActivity, name: str, count: int) -> Callable[..., Any]:
    """What tells the SDK an activity's name, that its arguments stay raw, and how to cancel it."""

    def sync(*_: Any) -> NoReturn:
        raise UsageError(f"a plugin has removed the interceptor by which yieldwork runs {name}")

    async def asynchronous(*_: Any) -> NoReturn:
        sync()

    call: Any = asynchronous if served.returns_awaitable else sync
    names = [f"argument{place}" for place in range(count)]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    call.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in ("self", *names)])
    call.__annotations__ = dict.fromkeys([*names, "return"], RawValue)
    # With a process pool the SDK checks that this pickles, although it is never sent.
    made = type(name, (), {"__call__": call, "__reduce__": lambda _: (str, (name,))})()
    define = activity.defn(name=name, no_thread_cancel_exception=not interruptible(served.fn))
    defined: Callable[..., Any] = define(made)
    return defined


class WorkerActivities(worker.Interceptor, client.Interceptor):
    """The activities of one worker, and what their attempts share."""

    #: Gives what runs the activity that hosts an inline program.
    host_inline: Callable[[worker.ActivityInboundInterceptor], worker.ActivityInboundInterceptor]

    def __init__(
        self,
        served: Iterable[ServedActivity],
        client: client.Client,
        limits: Limits,
        private: bool,
        executor: Executor | None,
    ) -> None:
        self.private, self.clock = private, ServerClock()
        self.client = client
        self.history_room = HistoryRoom(client, limits)
        self.emitters = Emitters(client, self.history_room)
        self.heartbeat_room = HeartbeatRoom(client, limits)
        self.threads = executor if isinstance(executor, ThreadPoolExecutor) else None
        #: By Temporal's name for it, each activity and whether that name is its batch's.
        self.served: dict[str, tuple[ServedActivity, bool]] = {}
        self.definitions: list[Callable[..., Any]] = []
        for each in served:
            name = each.signature.name
            if not each.returns_awaitable and not self.threads:
                _require_picklable(each)
            self.served[name], self.served[name + BATCH] = (each, False), (each, True)
            self.definitions.append(_define(each, name, len(each.signature.parameters)))
            self.definitions.append(_define(each, name + BATCH, 1))

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        if (name := activity.info().activity_type) == INLINE:
            return self.host_inline(next)
        found = self.served.get(name)
        return CodecInterceptor(next, self, *found) if found else next


def unknown_activity(private: bool) -> Callable[..., Any]:
    """Answers the calls of every activity that a worker lacks, at no cost to their attempts."""

    @activity.defn(dynamic=True)
    async def refuse(values: Sequence[RawValue]) -> NoReturn:
        info = activity.info()
        problem = f"Activity function {info.activity_type} is not registered on this worker"
        if wire.is_foreign(values):  # Its caller gets the answer that the SDK would give.
            raise exceptions.ApplicationError(problem, type="NotFoundError")
        failure = FailureData(NOT_RUNNABLE, problem, unstarted=True)
        raise to_error(
            of_attempt(failure, info.attempt, info.activity_id), private=private, benign=True
        )

    return refuse


def _require_picklable(served: ServedActivity) -> None:
    try:
        pickle.dumps(served.fn)
    except Exception as error:
        name = served.signature.name
        raise UsageError(f"{name} must be picklable to run in a process pool: {error}") from None


class CodecInterceptor(worker.ActivityInboundInterceptor):
    """Runs one attempt of an activity or of a batch, from its payloads to its outcome."""

    #: The process pool has lost a process, and will never run anything again.
    broken: BrokenExecutor | None = None

    def __init__(
        self,
        next: worker.ActivityInboundInterceptor,
        activities: WorkerActivities,
        served: ServedActivity,
        batched: bool,
    ) -> None:
        self.next, self.activities, self.served, self._batched = next, activities, served, batched

    def init(self, outbound: worker.ActivityOutboundInterceptor) -> None:
        self._info = outbound.info()
        self._stored = StoredAttempt(self.activities.client, self._info)
        self.attempt = RunningAttempt(outbound, self.served, self.activities.heartbeat_room)
        self.attempt.stored = self._stored
        self.next.init(self.attempt)

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> RawValue:
        _RUNNING.set(self)
        BINDINGS.set({})  # Whatever was bound where the worker was started is not this call's.
        heartbeats.CODEC.set(self.served.codec)
        self.attempt.begin(self.activities.clock)
        try:
            return await self._stored.run(self._run, input, self.attempt.deadline)
        finally:
            self.attempt.end()

    async def _run(self, input: worker.ExecuteActivityInput) -> RawValue:
        served, attempt = self.served, self.attempt
        try:
            args, bound = wire.split_bound([*map(_payload, input.args)])
            bound, attempt.earlier = split_earlier(bound)
            bind_received(served.codec, bound)
            work = (self._run_batch if self._batched else self._run_one)(input, args)
            data = await self.activities.emitters.run(attempt, work, self._failure_of)
        except heartbeats.COMPLETE_ASYNC:
            raise
        except BaseException as error:
            if isinstance(error, Failure):
                self._stored.extend_timeouts()
            await attempt.flush()
            attempt.function_ended()
            raise await self._error_for(error) from None
        attempt.function_ended()
        room = self.activities.history_room
        if not served.limits.checks_result(len(data)) or await room.reserve(self._info, len(data)):
            return wire.raw(data)
        outcome = served.refuse_result(self._info.activity_type, data)
        if isinstance(outcome, FailureData):
            raise self._to_error(outcome, None)
        return wire.raw(outcome)

    async def _run_one(self, input: worker.ExecuteActivityInput, args: Sequence[bytes]) -> bytes:
        input.fn, input.args = self.served.fn, self.served.arguments(args)
        return await self._stored.encode(
            self.served.result, await self.next.execute_activity(input)
        )

    def _failure_of(self, error: BaseException) -> FailureData | None:
        """What a call that raised `error` has failed with, or `None` if it was cancelled."""
        cancelled = isinstance(error, _CANCELS) and activity.is_cancelled()
        failure = None if cancelled else self.served.failure(error)
        # A retry would start without the details that were refused, and be refused again.
        if self.attempt.refusal and (failure is None or failure.retryable):
            failure = self.served.failure(self.attempt.refusal)
        info = self.attempt.info()
        count_if_undo(info)
        return failure and of_attempt(failure, info.attempt, info.activity_id)

    async def _error_for(self, error: BaseException) -> BaseException:
        """What to raise to the SDK, which stores the text of whatever it is given."""
        if self.broken:
            return self.broken  # The SDK stops the worker, so that it can be restarted.
        failure, attempt = self._failure_of(error), self.attempt
        if (failure is None or failure.retryable) and attempt.is_late():
            return heartbeats.COMPLETE_ASYNC()  # The server reports the timeout, as it would have.
        if failure is None:
            return asyncio.CancelledError()
        if not await self.activities.history_room.reserve(self._info, failure_size(failure)):
            policy = self._info.retry_policy
            last = policy is not None and (
                0 < policy.maximum_attempts <= self._info.attempt
                or wire.never_retries(policy, failure.type)
            )
            failure = self.served.refuse_failure(failure, last)
        return self._to_error(failure, error)

    def _to_error(self, failure: FailureData, raised: BaseException | None) -> BaseException:
        error: BaseException = to_error(
            failure,
            private=self.activities.private,
            retry_after=getattr(raised, "next_retry_delay", None),
            benign=getattr(raised, "category", None) == exceptions.ApplicationErrorCategory.BENIGN,
        )
        if self.activities.private:
            # The SDK stores a traceback in clear, unless the error was read from a stored failure.
            stock, message = DataConverter.default, FailureMessage()
            stock.failure_converter.to_failure(error, stock.payload_converter, message)
            error = stock.failure_converter.from_failure(message, stock.payload_converter)
        return error.with_traceback(raised.__traceback__ if raised else None)

    async def _run_batch(self, input: worker.ExecuteActivityInput, args: Sequence[bytes]) -> bytes:
        """Async calls run side by side, and sync ones in turn.

        When cancelled it answers with the calls that have ended, so that they can be undone.
        """
        if is_of_map(args[0]):
            return await self._run_map_batch(input, args[0])
        batch = Batch(args[0], self.served.limits)
        self.attempt.begin_batch(batch.calls)
        try:
            if self.served.returns_awaitable:
                await self._run_side_by_side(batch, input)
            elif type(self.next) is CallInterceptor and self.activities.threads:
                # With no interceptor to show each call to, one trip to a thread does for all.
                run = functools.partial(self._run_in_thread, batch, self.next.event_loop())
                # In the context that the SDK makes for a thread, `info()` would never change.
                await self.next.in_executor(input, functools.partial(copy_context().run, run))
            else:
                for index in range(len(batch.calls)):
                    if batch.room() and not activity.is_cancelled() and not self.broken:
                        await self._call(batch, index, input)
        except _CANCELS:
            pass
        if self.broken or self.attempt.is_late():
            raise self.broken or heartbeats.COMPLETE_ASYNC()
        return batch.result()

    async def _run_map_batch(self, input: worker.ExecuteActivityInput, data: bytes) -> bytes:
        batch = MapBatch(data, self.attempt, self.activities.heartbeat_room, self._failure_of)
        direct = self.next if type(self.next) is CallInterceptor else None
        data = await batch.run(self.next, input, direct, bool(self.activities.threads))
        if self.broken or self.attempt.is_late():
            raise self.broken or heartbeats.COMPLETE_ASYNC()
        return data

    async def _run_side_by_side(self, batch: Batch, input: worker.ExecuteActivityInput) -> None:
        start = 0
        while start < len(batch.calls) and (room := batch.room()):
            async with asyncio.TaskGroup() as group:
                for index in range(start, min(start + room, len(batch.calls))):
                    group.create_task(self._call(batch, index, input))
            start += room

    async def _call(self, batch: Batch, index: int, input: worker.ExecuteActivityInput) -> None:
        served, call = self.served, batch.calls[index]
        self.attempt.begin_call(call)
        try:
            args = served.arguments(call.payloads())
            own = worker.ExecuteActivityInput(served.fn, args, input.executor, input.headers)
            result = await self.next.execute_activity(own)
            self._add(batch, index, await StoredAttempt.encode_call(served.result, result))
        except BaseException as error:
            self._add(batch, index, self._failure_of(error))

    def _run_in_thread(self, batch: Batch, loop: sync_calls.EventLoop) -> None:
        served, fn = self.served, self.served.by_position(self.served.fn)
        for index, call in enumerate(batch.calls):
            if not batch.room() or activity.is_cancelled():
                return
            self.attempt.begin_call(call)
            try:
                outcome = loop.call(fn, *served.arguments(call.payloads()))
                self._add(batch, index, served.result(sync_calls.result_or_raise(outcome)))
            except BaseException as error:
                self._add(batch, index, self._failure_of(error))

    def _add(self, batch: Batch, index: int, outcome: bytes | FailureData | None) -> None:
        details = self.attempt.end_call(batch.calls[index], isinstance(outcome, bytes))
        if outcome is not None:
            batch.add(index, outcome, details)


class CallInterceptor(worker.ActivityInboundInterceptor):
    """Calls the function of one of `activities`, and leaves all other activities to the SDK."""

    def __init__(
        self, next: worker.ActivityInboundInterceptor, activities: WorkerActivities
    ) -> None:
        self.next, self._activities = next, activities

    def init(self, outbound: worker.ActivityOutboundInterceptor) -> None:
        self._outbound = outbound
        self.next.init(outbound)

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        running = _RUNNING.get()
        if running is None or running.activities is not self._activities:
            return await self.next.execute_activity(input)
        served = running.served
        if not served.returns_awaitable:
            return await self._call_sync(running, input)
        if not served.is_async:
            return await self._call_wrapper(served.by_position(input.fn), input.args)
        return await served.by_position(input.fn)(*input.args)

    def event_loop(self) -> sync_calls.EventLoop:
        """The way back to this loop from a thread."""
        return sync_calls.EventLoop(self._restore_heartbeat)

    async def in_executor(self, input: worker.ExecuteActivityInput, fn: Callable[[], Any]) -> Any:
        """Have the SDK call `fn` in its thread or process, with the activity's context."""
        try:
            own = worker.ExecuteActivityInput(fn, (), input.executor, input.headers)
            return await self.next.execute_activity(own)
        finally:
            self._restore_heartbeat()

    def _restore_heartbeat(self) -> None:
        # For a sync call the SDK makes `heartbeat` wait for the loop, which on the loop deadlocks.
        self.next.init(self._outbound)

    async def _call_sync(
        self, running: CodecInterceptor, input: worker.ExecuteActivityInput
    ) -> Any:
        fn, attempt = running.served.by_position(input.fn), running.attempt
        if self._activities.threads:
            call = functools.partial(self.event_loop().call, fn, *input.args)
        else:
            attempt.in_process, deadline = True, None
            if attempt.deadline and interruptible(running.served.fn):
                deadline = attempt.deadline - asyncio.get_running_loop().time() + time.monotonic()
            fn = functools.partial(call_emitting, fn)
            if bound := encode_bound(running.served.codec):
                fn = functools.partial(sync_calls.call_with_bound, bound, fn)
            call = functools.partial(sync_calls.call_in_process, deadline, fn, *input.args)
        try:
            outcome = await self.in_executor(input, call)
        except BrokenExecutor as error:
            running.broken = error
            raise
        return sync_calls.result_or_raise(outcome)

    async def _call_wrapper(self, fn: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Call a plain function over an async one. It may block, or run a loop of its own."""
        call = functools.partial(copy_context().run, sync_calls.call, fn, *args)
        called = asyncio.get_running_loop().run_in_executor(self._activities.threads, call)
        value = sync_calls.result_or_raise(await despite_cancels(called))
        if inspect.iscoroutine(value) and activity.is_cancelled():
            value.close()
            raise asyncio.CancelledError
        return await value if inspect.isawaitable(value) else value
