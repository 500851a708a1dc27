"""The workers with which a process serves the holders of its own runs, where no other does.

Each has a thread and an event loop of its own. A loop that is closing cancels all its tasks, which
the SDK's worker does not survive, and that is just when a run has undos to write down.
"""

import asyncio
import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import temporalio.client
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec, SerializationContext, WithSerializationContext
from temporalio.service import RPCError

from ..sdk.journals import is_interpreted
from ..sdk.threads import ThreadsUntilExit
from ..workflow import Plugin
from .exiting import EXITING, THREADS

if TYPE_CHECKING:
    from .client import Client

# The seconds before the first looks at a holder that is waited for, and between later ones.
_PATIENCE, _BETWEEN_LOOKS = 0.25, 1
# How long a worker stays after the last run, for the next.
_LINGER = 2


class HolderWorkers:
    """One client's, by task queue."""

    def __init__(self, client: Client) -> None:
        self._client, self._served = client, set[str]()
        self._users, self._last_used = 0, 0.0

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep them for as long as the block lasts."""
        self._users += 1
        try:
            yield
        finally:
            self._last_used = time.monotonic()
            self._users -= 1

    async def serve_if_needed(self, id: str) -> None:
        """Watch a holder, and start a worker for it if no other takes its task."""
        for wait in itertools.chain([_PATIENCE, _PATIENCE], itertools.repeat(_BETWEEN_LOOKS)):
            await asyncio.sleep(wait)
            with contextlib.suppress(RPCError):  # It may not have been started yet.
                run = await self._client.sdk.get_workflow_handle(id).describe()
                task = run.raw_description.pending_workflow_task
                if task.attempt and not task.HasField("started_time") and is_interpreted(run):
                    return self._serve(run.task_queue)

    def _serve(self, queue: str) -> None:
        if queue not in self._served:
            self._served.add(queue)
            work = self._work(queue, asyncio.get_running_loop())
            thread = threading.Thread(target=asyncio.run, args=[work], name="holders", daemon=True)
            thread.start()
            THREADS.add(thread)

    async def _work(self, queue: str, home: asyncio.AbstractEventLoop) -> None:
        client, converter = self._client, self._client.sdk.data_converter
        if codec := converter.payload_codec:
            converter = dataclasses.replace(converter, payload_codec=_OnItsLoop(codec, home))
        config: Any = client.sdk.config(active_config=True)
        sdk = temporalio.client.Client(**config | {"plugins": [], "data_converter": converter})
        plugin = Plugin(codec=client.codec, limits=client.limits)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(THREADS.discard, threading.current_thread())
            try:
                threads = stack.enter_context(ThreadsUntilExit(2, "holders"))
                await stack.enter_async_context(plugin.builtin_worker(sdk, queue, executor=threads))
                while self._is_needed():
                    await asyncio.sleep(0.05)
            finally:
                self._served.discard(queue)

    def _is_needed(self) -> bool:
        lately = time.monotonic() < self._last_used + _LINGER
        return (self._users > 0 or lately) and not EXITING.is_set()


class _OnItsLoop(PayloadCodec, WithSerializationContext):
    """Calls a codec on the application's loop while that runs, since it may hold connections."""

    def __init__(self, codec: PayloadCodec, loop: asyncio.AbstractEventLoop) -> None:
        self._codec, self._loop = codec, loop

    def with_context(self, context: SerializationContext) -> _OnItsLoop:
        if isinstance(self._codec, WithSerializationContext):
            return _OnItsLoop(self._codec.with_context(context), self._loop)
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._call(self._codec.encode, payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._call(self._codec.decode, payloads)

    async def _call(self, method: Any, payloads: Sequence[Payload]) -> list[Payload]:
        if self._loop.is_running():
            there = asyncio.run_coroutine_threadsafe(method(payloads), self._loop)
            call = asyncio.wrap_future(there)
            while self._loop.is_running() and not call.done():
                await asyncio.wait([call], timeout=0.05)
            if not call.cancel() and not call.cancelled():
                return list(call.result())
        return list(await method(payloads))
