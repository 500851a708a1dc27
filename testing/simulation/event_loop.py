"""Awaiting from plain code, which may itself be inside an async test."""

import contextvars
from collections.abc import Awaitable, Callable
from typing import Self
lazy import asyncio
lazy from concurrent.futures import ThreadPoolExecutor


class LazyEventLoop:
    """A loop that is made at its first use, and again after `close`.

    Making one takes longer than a simulated step, so steps that follow one another share it.
    """

    _runner: asyncio.Runner | None = None
    _thread: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_for[T](self, work: Awaitable[T]) -> T:
        """Run the loop until `work` is done."""
        # With a factory, it leaves the thread's current loop as the test has set it.
        self._runner = self._runner or asyncio.Runner(loop_factory=asyncio.new_event_loop)
        loop = self._runner.get_loop()
        return self.outside_any_loop(lambda: loop.run_until_complete(work))

    def outside_any_loop[T](self, call: Callable[[], T]) -> T:
        """Call a function that may run a loop. That takes a thread if the caller is inside one."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            self._thread = self._thread or ThreadPoolExecutor(1)
            return self._thread.submit(contextvars.copy_context().run, call).result()
        return call()

    def close(self) -> None:
        """Cancel any tasks that are left, and wait for them."""
        if runner := self._runner:
            self._runner = None
            self.outside_any_loop(runner.close)
        if thread := self._thread:
            self._thread = None
            thread.shutdown()
