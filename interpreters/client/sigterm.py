"""Making SIGTERM act as Ctrl-C while this process interprets a run, so that the run is undone."""

import signal
import threading

#: The interpreted runs that are going on.
ACTIVE: set[object] = set()


def install() -> None:
    """Handle SIGTERM, unless the application does. Only the main thread can."""
    main = threading.current_thread() is threading.main_thread()
    if main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _handle)


def _handle(number: int, _: object) -> None:
    if not ACTIVE:
        signal.signal(number, signal.SIG_DFL)
        return signal.raise_signal(number)
    if not callable(signal.getsignal(signal.SIGINT)):  # A shell's background job ignores Ctrl-C.
        raise KeyboardInterrupt
    return signal.raise_signal(signal.SIGINT)
