"""An event loop in a thread of its own, for callers that block."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Awaitable, Callable

from ...dsl import UsageError


class BackgroundLoop:
    """Runs coroutines for any number of threads. Its thread starts with the first of them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._process: int | None = None
        self._closed = False

    def call[T](self, work: Callable[[], Awaitable[T]]) -> T:
        """Wait for `work()`. Ctrl-C, or any other interruption, cancels it and waits again."""
        ended: concurrent.futures.Future[asyncio.Future[T]] = concurrent.futures.Future()
        tasks: list[asyncio.Future[T]] = []

        async def run() -> T:
            return await work()

        def begin() -> None:
            tasks.append(asyncio.create_task(run()))
            tasks[0].add_done_callback(ended.set_result)

        self._submit(begin)
        try:
            task = ended.result()
        except BaseException:
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            if not (task := ended.result()).cancelled():
                task.result()  # A failed undo matters more than the interruption.
            raise
        if task.cancelled():
            raise UsageError("the BlockingClient was closed during this call")
        return task.result()

    def close(self) -> None:
        """Cancel whatever is running, and wait for it to end."""
        if self._process not in (None, os.getpid()):
            return
        with self._lock:
            if self._thread and not self._closed:
                self._loop.call_soon_threadsafe(self._stop.set)
            self._closed = True
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _submit(self, callback: Callable[[], None]) -> None:
        # Before the lock, which a thread that did not survive the fork may hold.
        if self._process not in (None, os.getpid()):
            raise UsageError(
                "this BlockingClient was used before the process forked, and a connection to "
                "Temporal does not survive a fork; make its first call after the fork"
            )
        if self._thread is threading.current_thread():
            raise UsageError("a BlockingClient cannot be called from code that it is running")
        with self._lock:
            if self._closed:
                raise UsageError("this BlockingClient is closed")
            if self._thread is None:
                self._start()
            self._loop.call_soon_threadsafe(callback)

    def _start(self) -> None:
        self._process = os.getpid()
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._stop.wait())

        self._thread = threading.Thread(target=serve, name="yieldwork", daemon=True)
        self._thread.start()
