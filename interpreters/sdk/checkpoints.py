"""Writing a journal as the heartbeat details of one activity attempt.

These heartbeats go straight to the server, which stores each before it answers, and refuses those
of an attempt that it has given up on. So only the holder of the attempt's task token can write.
"""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from temporalio.api.workflowservice.v1 import (
    RecordActivityTaskHeartbeatRequest,
    RespondActivityTaskCompletedRequest,
)
from temporalio.client import Client
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError, RPCStatusCode

from ..protocol.journal import HEARTBEAT_SECONDS
from . import wire
from .errors import with_retries

_PERIOD = HEARTBEAT_SECONDS / 8
_TIMEOUT = timedelta(seconds=HEARTBEAT_SECONDS)


class Displaced(Exception):
    """The server has given this attempt up, so its process may start no further step."""


class Checkpoints:
    """One attempt's checkpoints. As a context manager, it keeps the attempt alive between them."""

    #: What the server's last answer said: that the workflow has cancelled the activity, or that
    #: for this or another reason, such as a pause, it is to end.
    cancelled = interrupted = displaced = False
    #: A time of `time.monotonic` after which the attempt is no longer kept alive.
    deadline = math.inf

    def __init__(
        self,
        client: Client,
        token: bytes,
        context: ActivitySerializationContext,
        on_news: Callable[[], None],
    ) -> None:
        self._service, self._converter = (
            client.workflow_service,
            client.data_converter.with_context(context),
        )
        # An empty heartbeat would erase the details, so the last request is what is repeated.
        self._request = RecordActivityTaskHeartbeatRequest(
            task_token=token, namespace=client.namespace, identity=client.identity
        )
        self._loop, self._on_news = asyncio.get_running_loop(), on_news
        self._sent = time.monotonic()
        #: When the last heartbeat that the server took was sent.
        self.confirmed = self._sent
        #: Held during each call, so that a repeat can never overwrite a later checkpoint.
        self._calling = threading.Lock()

    def __enter__(self) -> Checkpoints:
        _KEEP_ALIVE.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _KEEP_ALIVE.discard(self)

    async def write(self, journal: bytes) -> None:
        """Return once `journal` is durable, or raise `Displaced`."""
        details = await self._converter.encode([wire.raw(journal)])

        async def send() -> None:
            del self._request.details.payloads[:]
            self._request.details.payloads.extend(details)
            await self._heartbeat()

        await self._call(send)

    async def complete(self, journal: bytes) -> None:
        """End the attempt with `journal` as its result, or raise `Displaced`."""
        last = self._request
        request = RespondActivityTaskCompletedRequest(
            task_token=last.task_token, namespace=last.namespace, identity=last.identity
        )
        request.result.payloads.extend(await self._converter.encode([wire.raw(journal)]))
        await self._call(lambda: self._service.respond_activity_task_completed(request))
        _KEEP_ALIVE.discard(self)

    async def _call(self, call: Callable[[], Awaitable[object]]) -> None:
        while not self._calling.acquire(blocking=False):
            await asyncio.sleep(0.001)
        try:
            await with_retries(call)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            self.displaced = True
            raise Displaced from None
        finally:
            self._calling.release()

    async def _heartbeat(self) -> None:
        self._sent = time.monotonic()
        answer = await self._service.record_activity_task_heartbeat(self._request, timeout=_TIMEOUT)
        self.confirmed = self._sent
        self.cancelled = answer.cancel_requested
        self.interrupted = self.cancelled or answer.activity_paused or answer.activity_reset

    def may_have_lapsed(self) -> bool:
        """Whether this process has been silent for so long that it may have been displaced."""
        return time.monotonic() - self.confirmed > HEARTBEAT_SECONDS - 2 * _PERIOD

    def is_due(self, now: float) -> bool:
        """Whether the last checkpoint is to be repeated."""
        return self._sent + _PERIOD < now < self.deadline and not self.displaced

    async def repeat(self) -> None:
        """Send the last checkpoint again, from any thread."""
        if not self._calling.acquire(blocking=False):
            return
        try:
            await self._heartbeat()
        except RPCError as error:
            self.displaced = error.status == RPCStatusCode.NOT_FOUND
        finally:
            self._calling.release()
        if self.interrupted or self.displaced:
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                self._loop.call_soon_threadsafe(self._on_news)


class _KeepAlive:
    """Repeats checkpoints from a thread, since a step may block the loop that it runs on."""

    def __init__(self) -> None:
        self._open: set[Checkpoints] = set()
        self._lock, self._running = threading.Lock(), False

    def add(self, checkpoints: Checkpoints) -> None:
        with self._lock:
            self._open.add(checkpoints)
            if not self._running:
                self._running = True
                threading.Thread(
                    target=self._run, name="yieldwork checkpoints", daemon=True
                ).start()

    def discard(self, checkpoints: Checkpoints) -> None:
        with self._lock:
            self._open.discard(checkpoints)

    def _run(self) -> None:
        asyncio.run(self._repeat_all())

    async def _repeat_all(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(_PERIOD)
                with self._lock:
                    now, self._running = time.monotonic(), bool(self._open)
                    if not self._open:
                        return
                    due = [each for each in self._open if each.is_due(now)]
                for each in due:
                    group.create_task(each.repeat())


_KEEP_ALIVE = _KeepAlive()
