"""Calling a function that is not `async def`, in a thread or in another process.

What it raises comes back as a value. A future cannot carry `StopIteration`, and an exception that
does not unpickle breaks a process pool for good.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextvars import copy_context
from typing import Any, NamedTuple

from temporalio import activity, exceptions

from ...codecs import Codec
from ..protocol.bindings import bind_received

# An exception can be raised in a thread only between two waits.
_WAIT_SECONDS = 0.01


class Raised(NamedTuple):
    """What a function raised."""

    error: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        error, kind = self.error, type(self.error)
        stack = "".join(traceback.format_exception(error))
        slots = (name for each in kind.__mro__ for name in vars(each).get("__slots__", ()))
        fields = {n: getattr(error, n) for n in slots if n[:2] != "__" and hasattr(error, n)}
        forms = []
        # Pickle calls the class with `args`, which are often not its constructor's arguments.
        for form in ((kind, error.args, {**vars(error), **fields}), error):
            with contextlib.suppress(Exception):
                forms.append(pickle.dumps(form))
        builtin = kind.__module__ == "builtins"  # Some of those keep fields outside `vars`.
        return _unpickle_raised, (forms[::-1] if builtin else forms, kind.__name__, stack)


class RemoteTraceback(Exception):
    """The traceback of an error in another process, as that error's cause."""


def _unpickle_raised(forms: list[bytes], name: str, stack: str) -> Raised:
    error: BaseException = type(name, (Exception,), {})(stack.strip().rpartition("\n")[2])
    for data in forms:
        with contextlib.suppress(Exception):
            error = _rebuild(pickle.loads(data))
            break
    error.__cause__ = RemoteTraceback(stack)
    return Raised(error)


def _rebuild(form: Any) -> BaseException:
    if isinstance(form, BaseException):
        return form
    kind, args, fields = form
    error: BaseException = kind.__new__(kind, *args)
    for name, value in {"args": args, **fields}.items():
        object.__setattr__(error, name, value)
    return error


def result_or_raise(outcome: Any) -> Any:
    """The result of a call that may have given `Raised`."""
    if type(outcome) is Raised:
        raise outcome.error
    return outcome


def call_with_bound(bound: bytes, fn: Callable[..., Any], *args: Any) -> Any:
    """Call `fn` with `Context` values, in a process that has no codec but the default."""
    context = copy_context()
    context.run(bind_received, Codec(), bound)
    return context.run(fn, *args)


def call(fn: Callable[..., Any], *args: Any) -> Any:
    """Call `fn`, unless the attempt was stopped while it waited for a thread or a process."""
    try:
        if activity.is_cancelled():
            raise exceptions.CancelledError
        return fn(*args)
    except BaseException as error:
        return Raised(error)


class EventLoop:
    """The worker's loop, for a function that turns out in its thread to return an awaitable."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._prepare = prepare

    def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        """As `call`, and then wait in this thread, where a cancel arrives, for any awaitable."""
        work = call(fn, *args)
        if not hasattr(type(work), "__await__"):
            return work
        awaited = self._await(work)
        future = self._context.run(asyncio.run_coroutine_threadsafe, awaited, self._loop)
        try:
            while not concurrent.futures.wait([future], _WAIT_SECONDS).done:
                pass
            return future.result()
        except BaseException as error:
            future.cancel()
            return Raised(error)

    async def _await(self, work: Awaitable[Any]) -> Any:
        self._prepare()
        try:
            return await work
        except BaseException as error:
            return Raised(error)


def call_in_process(deadline: float | None, fn: Callable[..., Any], *args: Any) -> Any:
    """As `call`, raising `CancelledError` in `fn` at `deadline`, a time of `time.monotonic`."""

    async def wait(work: Awaitable[Any]) -> Any:
        return await work

    def run() -> Any:
        with _alarm(deadline):
            value = fn(*args)
            return asyncio.run(wait(value)) if inspect.isawaitable(value) else value

    return call(run)


@contextlib.contextmanager
def _alarm(deadline: float | None) -> Iterator[None]:
    """The SDK only sets a flag to cancel a process. A signal stops a function that ignores it."""

    def stop(*_: object) -> None:
        raise exceptions.CancelledError

    main = threading.current_thread() is threading.main_thread()
    if deadline is None or not main or not hasattr(signal, "setitimer"):
        yield
        return
    previous = signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 1e-6))
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
