"""Ctrl-C and SIGTERM as a request to stop in good order."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterator

from .outcomes import Status
from .terminal import print_error


@contextlib.contextmanager
def stop_requests(abandoned: str) -> Iterator[asyncio.Event]:
    """An event that either signal sets. A second Ctrl-C says `abandoned` and exits at once."""
    loop, requested = asyncio.get_running_loop(), asyncio.Event()
    interrupted = False

    def handle(number: int, _: object) -> None:
        nonlocal interrupted
        if number == signal.SIGINT:
            if interrupted:
                print_error(abandoned)
                os._exit(Status.INTERRUPTED)  # An ordinary exit would wait for activity threads.
            interrupted = True
        loop.call_soon_threadsafe(requested.set)

    earlier = {each: signal.signal(each, handle) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
