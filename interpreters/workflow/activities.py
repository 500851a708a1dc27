"""The user's functions as SDK activities, with the codec at both ends and automatic heartbeats."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar, copy_context
from typing import Any

import msgspec
from temporalio import activity, exceptions, worker
from temporalio.common import RawValue

from ..protocol.activities import ServedActivity
from ..protocol.batches import BATCH, Batch, BatchCall
from ..sdk import wire
from ..sdk.errors import to_error

#: The call of a batch that is running here, with its activity's name.
_BATCH_CALL: ContextVar[tuple[str, BatchCall] | None] = ContextVar("call", default=None)


def _payloads(values: Sequence[Any]) -> list[bytes]:
    # Where a call leaves out a default, the SDK drops our hints and hands over parsed JSON.
    return [wire.data_of(v) if type(v) is RawValue else msgspec.json.encode(v) for v in values]


def _define(run: Any, name: str, count: int, **options: Any) -> Callable[..., Any]:
    names = [f"argument{place}" for place in range(count)]
    run.__signature__ = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
    )
    run.__annotations__ = dict.fromkeys([*names, "return"], RawValue)
    run.__name__, run.auto_heartbeat = name, True
    defined: Callable[..., Any] = activity.defn(name=name, **options)(run)
    return defined


def single_activity(served: ServedActivity, private: bool) -> Callable[..., Any]:
    """The SDK activity for one call."""

    def failure(error: Exception) -> BaseException:
        if isinstance(error, exceptions.CancelledError):
            return error
        delay = getattr(error, "next_retry_delay", None)
        benign = getattr(error, "category", None) == exceptions.ApplicationErrorCategory.BENIGN
        failed = to_error(served.failure(error), private=private, retry_after=delay, benign=benign)
        return failed.with_traceback(error.__traceback__)

    async def run(*values: Any) -> RawValue:
        try:
            return wire.raw(served.result(await served.fn(*served.arguments(_payloads(values)))))
        except Exception as error:
            raise failure(error) from None

    def run_blocking(*values: Any) -> RawValue:
        try:
            return wire.raw(served.result(served.fn(*served.arguments(_payloads(values)))))
        except Exception as error:
            raise failure(error) from None

    adopted = getattr(served.fn, "__temporal_activity_definition", None)
    return _define(
        run if inspect.iscoroutinefunction(served.fn) else run_blocking,
        served.signature.name,
        len(served.signature.parameters),
        no_thread_cancel_exception=getattr(adopted, "no_thread_cancel_exception", False),
    )


def batch_activity(served: ServedActivity, executor: Executor | None) -> Callable[..., Any]:
    """The SDK activity for a batch: async calls run side by side, sync ones in turn in one thread.

    When cancelled it answers with the calls that have ended, so that they can be undone.
    """
    name = served.signature.name

    async def call(batch: Batch, index: int) -> None:
        _BATCH_CALL.set((name, batch.calls[index]))
        try:
            value = await served.fn(*served.arguments(batch.calls[index].payloads()))
            batch.add(index, served.result(value))
        except Exception as error:
            batch.add(index, served.failure(error))

    async def run_concurrently(batch: Batch) -> None:
        start = 0
        while start < len(batch.calls) and (room := batch.room()):
            async with asyncio.TaskGroup() as group:
                for index in range(start, min(start + room, len(batch.calls))):
                    group.create_task(call(batch, index))
            start += room

    def run_sequentially(batch: Batch) -> None:
        for index, packed in enumerate(batch.calls):
            if not batch.room() or activity.is_cancelled():
                return
            _BATCH_CALL.set((name, packed))
            try:
                batch.add(index, served.result(served.fn(*served.arguments(packed.payloads()))))
            except Exception as error:
                batch.add(index, served.failure(error))

    async def run(calls: RawValue) -> RawValue:
        batch = Batch(wire.data_of(calls), served.limits)
        work: asyncio.Future[None]
        if inspect.iscoroutinefunction(served.fn):
            work = waited = asyncio.create_task(run_concurrently(batch))
        else:
            loop = asyncio.get_running_loop()
            work = loop.run_in_executor(executor, copy_context().run, run_sequentially, batch)
            waited = asyncio.shield(work)  # type: ignore[assignment]
        try:
            await waited
        except asyncio.CancelledError:
            await asyncio.wait([work])
        return wire.raw(batch.result())

    return _define(run, name + BATCH, 1)


class Heartbeats(worker.ActivityInboundInterceptor):
    """Sends heartbeats for an activity with a heartbeat timeout, repeating its last details."""

    def init(self, outbound: worker.ActivityOutboundInterceptor) -> None:
        self._outbound = _HeartbeatOutbound(outbound)
        super().init(self._outbound)

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        timeout = self._outbound.next.info().heartbeat_timeout
        if not timeout or not hasattr(input.fn, "auto_heartbeat"):
            return await self.next.execute_activity(input)
        # The SDK holds most of these back, as far as the worker's throttle settings say.
        period = min(timeout.total_seconds() / 4, 1)
        heartbeats = asyncio.create_task(self._outbound.keep_alive(period))
        try:
            return await self.next.execute_activity(input)
        finally:
            heartbeats.cancel()


class _HeartbeatOutbound(worker.ActivityOutboundInterceptor):
    def __init__(self, next: worker.ActivityOutboundInterceptor) -> None:
        super().__init__(next)
        self._details = next.info().heartbeat_details
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def info(self) -> activity.Info:
        info = self.next.info()
        if (running := _BATCH_CALL.get()) is None:
            return info
        # Each call of a batch has an id of its own, since activities use theirs to be idempotent.
        name, call = running
        id = "".join((*info.activity_id.rpartition("/")[:2], f"call-{call.number}"))
        attempt = call.attempt + info.attempt - 1
        return dataclasses.replace(info, activity_type=name, activity_id=id, attempt=attempt)

    def heartbeat(self, *details: Any) -> None:
        self._details = details
        if threading.get_ident() == self._thread:
            self.next.heartbeat(*details)
        else:
            self._loop.call_soon_threadsafe(self.next.heartbeat, *details)

    async def keep_alive(self, period: float) -> None:
        while True:
            self.next.heartbeat(*self._details)
            await asyncio.sleep(period)
