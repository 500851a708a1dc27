"""Keeping slow or unavailable storage from costing an activity an attempt or its result.

The SDK would fetch arguments before an attempt has heartbeats, and store its result after they have
stopped, with the server's timeouts running. So the attempt does both itself.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any

import msgspec
from google.protobuf.field_mask_pb2 import FieldMask
from temporalio import activity, exceptions, worker
from temporalio.api.activity.v1 import ActivityOptions
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import UpdateActivityOptionsRequest
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.converter import SerializationContext
from temporalio.service import RPCError

from ...codecs.failures import FailureData
from ...dsl import ServerUnavailable, StoredValueError
from ...dsl.refs import HELD
from ..protocol.activities import NOT_RUNNABLE, of_attempt
from ..protocol.stored_keys import KEY_BYTES
from ..sdk import wire
from ..sdk.errors import rpc_failure, storage_failure, to_error
from ..sdk.threads import in_thread
from ..storage.driver import driver_of
from ..storage.labels import deferred_key
from . import heartbeats
from .direct_info import DirectInfo
from .heartbeat_room import context_of
from .history_room import SERVER_TIMEOUT, despite_cancels

_LOG = logging.getLogger("yieldwork")
# How far beyond the present the timeouts are moved, and so how soon a dead worker is noticed.
_EXTENSION_SECONDS = 60
_TIMEOUTS = ("start_to_close_timeout", "schedule_to_close_timeout", "heartbeat_timeout")


def _has_ref(argument: object) -> bool:
    """Whether a `Ref` is in it. Only our own callers know to offer a call again."""
    if type(argument) is RawValue:
        return not wire.is_foreign([argument]) and bool(KEY_BYTES.search(argument.payload.data))
    # The SDK parses the arguments of a call that leaves out a default.
    return bool(KEY_BYTES.search(msgspec.json.encode(argument, enc_hook=repr)))


class StoredAttempt:
    """One attempt's dealings with yieldwork's storage. With any other, or none, it does nothing."""

    _extending: asyncio.Task[None] | None = None
    _extended = False
    _began = 0.0
    _deadline: float | None = None

    def __init__(self, client: Client, info: activity.Info) -> None:
        self._client, self._info = client, info
        # The outcome of a direct attempt is stored with the journal that it goes into.
        self._driver = None if isinstance(info, DirectInfo) else driver_of(client.data_converter)

    async def run(
        self,
        run: Callable[[worker.ExecuteActivityInput], Awaitable[RawValue]],
        input: worker.ExecuteActivityInput,
        deadline: float | None,
    ) -> RawValue:
        """Fetch the arguments, call `run`, and see that its outcome is stored and reported."""
        if self._driver is None:
            return await run(input)
        self._began, self._deadline = asyncio.get_running_loop().time(), deadline
        input.args = await self._fetch(input.args)
        try:
            return await self._deliver(run(input))
        finally:
            if self._extending:
                self._extending.cancel()

    async def _deliver(self, running: Awaitable[RawValue]) -> RawValue:
        outcome: RawValue | exceptions.ApplicationError
        try:
            result = await running
            if self._is_large(result):
                self.extend_timeouts()
                [result] = await despite_cancels(asyncio.create_task(self._store([result])))
            if not self._extended:
                return result
            outcome = result
        except exceptions.ApplicationError as error:
            slow = self._extended or self._is_large(error)
            if self._info.is_local or not (slow and error.non_retryable):
                raise
            self.extend_timeouts()
            outcome = error
        # The SDK times an attempt out on its own clock too, and then drops its outcome.
        await despite_cancels(asyncio.create_task(self._report(outcome)))
        raise heartbeats.COMPLETE_ASYNC

    async def encode[T](self, encode: Callable[[Any], T], result: Any) -> T:
        """Encode the function's result, which stores the `Ref`s in it."""
        if HELD:
            self.extend_timeouts()
        return await self.encode_call(encode, result)

    @staticmethod
    async def encode_call[T](encode: Callable[[Any], T], result: Any) -> T:
        """The same for one call of a batch, whose other calls still need their timeouts."""
        if not HELD:
            return encode(result)
        return await despite_cancels(asyncio.create_task(in_thread(encode, result)))

    async def _store(self, values: Sequence[Any]) -> list[Any]:
        """The values, with a reference in place of each that is large."""
        values = list(values)
        for index, value in enumerate(values):
            if self._is_large(value):
                converter = self._client.data_converter.with_context(self._outcome_context())
                [payload] = await converter.encode([value])
                values[index] = RawValue(payload) if payload.external_payloads else value
        return values

    async def store_details(self, details: list[RawValue], beat: Callable[[], None]) -> list[Any]:
        """Heartbeat details with the large ones stored, calling `beat` in the meantime."""
        if not any(map(self._is_large, details)):
            return details
        storing = asyncio.create_task(self._store(details))
        period = (self._info.heartbeat_timeout or timedelta(seconds=10)).total_seconds() / 10
        try:
            while not (await asyncio.wait([storing], timeout=period))[0]:
                beat()
            return storing.result()
        finally:
            storing.cancel()

    def _is_large(self, value: RawValue | exceptions.ApplicationError) -> bool:
        message = value.payload if isinstance(value, RawValue) else value.failure
        if message is None:
            return any(map(self._is_large, getattr(value, "details", ())))
        return self._driver is not None and message.ByteSize() >= self._driver.storage.threshold

    def _outcome_context(self) -> SerializationContext:
        return self._info.nexus_serialization_context or context_of(self._info)

    async def _fetch(self, args: Sequence[Any]) -> list[Any]:
        """The arguments. If they cannot be had, the call is handed back as not begun."""
        assert self._driver is not None
        if self._info.heartbeat_details:  # Handing the call back would lose these, so it waits.
            try:
                return [await self._fetched(each, waits=True) for each in args]
            except StoredValueError as error:
                raise exceptions.ApplicationError(str(error)) from None
        # Half of the time is left for the answer to reach the server, or else for the function.
        limit = self._deadline and (self._began + self._deadline) / 2
        try:
            async with asyncio.timeout_at(limit):
                args = [await self._fetched(each, waits=False) for each in args]
                if any(map(_has_ref, args)):
                    await in_thread(self._driver.storage.require_present)
            return args
        except TimeoutError:
            problem = f"fetching its arguments from {self._driver.storage} took half its timeout"
        except Exception as error:
            if (found := storage_failure(error)) is None:
                raise
            problem = str(found)
        info, failure = self._info, FailureData(NOT_RUNNABLE, problem, unstarted=True)
        failure = of_attempt(failure, info.attempt, info.activity_id)
        raise to_error(failure, private=False, benign=True)

    async def _fetched(self, argument: Any, *, waits: bool) -> Any:
        if self._driver is None or (key := deferred_key(argument)) is None:
            return argument
        payload = await self._driver.fetch(key, waits=waits)
        codec = self._client.data_converter.with_context(context_of(self._info)).payload_codec
        try:
            [payload] = await codec.decode([payload]) if codec else [payload]
        except Exception as error:  # As the SDK words it.
            raise exceptions.ApplicationError("Failed decoding arguments") from error
        return RawValue(payload)

    def extend_timeouts(self) -> None:
        """Keep the server from timing a finished attempt out while its outcome is stored."""
        # The server cannot change the timeouts of a local or a standalone activity.
        possible = self._info.workflow_id is not None and not self._info.is_local
        if self._driver and possible and self._extending is None:
            self._extending = asyncio.create_task(self._extend())

    async def _extend(self) -> None:
        info, loop = self._info, asyncio.get_running_loop()
        waits = [(self._deadline - loop.time()) / 2] if self._deadline else []
        waits += [info.heartbeat_timeout.total_seconds() / 2] if info.heartbeat_timeout else []
        await asyncio.sleep(min(waits, default=0))
        self._extended = True
        while True:
            since_scheduled = max(info.started_time - info.scheduled_time, timedelta(0))
            least = timedelta(seconds=loop.time() - self._began + _EXTENSION_SECONDS)
            wanted = {
                name: max(given, least + since_scheduled * name.startswith("schedule"))
                for name in _TIMEOUTS
                if (given := getattr(info, name))
            }
            try:
                await self._set_timeouts(wanted)
            except RPCError as error:
                if not isinstance(rpc_failure(error), ServerUnavailable):
                    name = info.activity_type
                    return _LOG.warning(
                        "%s may time out while it waits for storage: %s", name, error
                    )
            await asyncio.sleep(_EXTENSION_SECONDS / 4)

    async def _set_timeouts(self, timeouts: dict[str, Any]) -> None:
        info = self._info
        request = UpdateActivityOptionsRequest(
            namespace=info.namespace,
            execution=WorkflowExecution(
                workflow_id=info.workflow_id or "", run_id=info.workflow_run_id or ""
            ),
            id=info.activity_id,
            identity=self._client.identity,
            activity_options=ActivityOptions(**timeouts),
            update_mask=FieldMask(paths=timeouts),
        )
        await self._client.workflow_service.update_activity_options(request, retry=True)

    async def _report(self, outcome: RawValue | Exception) -> None:
        handle = self._client.get_async_activity_handle(task_token=self._info.task_token)
        handle = handle.with_context(self._outcome_context())
        while True:
            try:
                if isinstance(outcome, RawValue):
                    return await handle.complete(outcome, rpc_timeout=SERVER_TIMEOUT)
                return await handle.fail(outcome, rpc_timeout=SERVER_TIMEOUT)
            except RPCError as error:
                if not isinstance(rpc_failure(error), ServerUnavailable):
                    name = self._info.activity_type
                    return _LOG.warning("the outcome of %s came too late: %s", name, error)
            await asyncio.sleep(1)
