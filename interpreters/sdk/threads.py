"""Going between the event loop and code that blocks."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from ...dsl.refs import HELD

# The SDK's cancel can be raised in a thread only between two waits.
_WAIT_SECONDS = 0.05


def _start[*Ts, T](fn: Callable[[*Ts], T], *args: *Ts) -> concurrent.futures.Future[T]:
    """Call `fn` in a thread of its own, so that a store that hangs holds up no shared pool."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(fn(*args))
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[run], name="storage", daemon=True).start()
    return future


class ThreadsUntilExit(concurrent.futures.ThreadPoolExecutor):
    """A pool that still takes work in an `atexit` function, where Python's own refuses it."""

    def submit(self, fn: Any, /, *args: Any, **keywords: Any) -> concurrent.futures.Future[Any]:
        try:
            return super().submit(fn, *args, **keywords)
        except RuntimeError:
            return _start(lambda: fn(*args, **keywords))


async def in_thread[*Ts, T](fn: Callable[[*Ts], T], *args: *Ts) -> T:
    """Await a call that blocks."""
    return await asyncio.wrap_future(_start(fn, *args))


async def encode_off_loop[*Ts, T](encode: Callable[[*Ts], T], *args: *Ts) -> T:
    """Call something that encodes values: in a thread, if it may have a `Ref` to store."""
    return await in_thread(encode, *args) if HELD else encode(*args)


def running_loop() -> asyncio.AbstractEventLoop | None:
    """This thread's event loop, if it is in one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def block_on[T](work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None) -> T:
    """Wait for `work`, on `loop` if that can run it: a codec or a driver may belong to that one."""
    if loop and loop.is_running() and loop is not running_loop():
        future = asyncio.run_coroutine_threadsafe(work, loop)
    else:
        future = _start(asyncio.run, work)
    try:
        while not concurrent.futures.wait([future], _WAIT_SECONDS).done:
            pass
        return future.result()
    finally:
        future.cancel()
