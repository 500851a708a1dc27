"""Stopping the workers of `holder_workers` as the process exits.

Exit functions run newest first, and this one must come after a `BlockingClient` has undone its
runs. So it is in a module that is loaded before any client is made.
"""

import atexit
import threading
import time

#: The threads of those workers, and the event that tells them to stop.
THREADS: set[threading.Thread] = set()
EXITING = threading.Event()
_WAIT_SECONDS = 5


@atexit.register
def _stop_all() -> None:
    EXITING.set()
    deadline = time.monotonic() + _WAIT_SECONDS
    for thread in list(THREADS):
        thread.join(deadline - time.monotonic())
