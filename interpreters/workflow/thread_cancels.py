"""Keeping workflows going, on Python 3.11, while a cancelled thread is still blocked.

The SDK cancels a sync activity by raising an exception in its thread, which waits there until the
thread leaves its blocking call. Meanwhile a flag is set for the whole interpreter, and in 3.11 any
thread with a profile function spins at its next call until that clears. The determinism guard has
one, so every workflow in the process would stop.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import sys
import threading
from collections.abc import Iterator

_AFFECTED = sys.version_info < (3, 12)
# The longest that a workflow is held up.
_PERIOD_SECONDS = 0.1


class _ClearFlag(BaseException):
    pass


def _clear_flag() -> None:
    """Delivering any such exception clears the flag. A blocked thread sets it again as it wakes."""
    thread = ctypes.c_ulong(threading.get_ident())
    with contextlib.suppress(_ClearFlag):
        found = ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_ClearFlag))
        while found:  # The interpreter delivers it no later than the end of a loop's first pass.
            pass


@contextlib.contextmanager
def unblock_workflows(has_threads: bool) -> Iterator[None]:
    """Clear that flag from time to time, since nothing tells us when the SDK cancels a thread."""
    if not has_threads or not _AFFECTED:
        yield
        return
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def repeat() -> None:
        nonlocal timer
        _clear_flag()
        timer = loop.call_later(_PERIOD_SECONDS, repeat)

    timer = loop.call_later(_PERIOD_SECONDS, repeat)
    try:
        yield
    finally:
        timer.cancel()
