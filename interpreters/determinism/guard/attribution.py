"""Reads the stack of a call that would not replay: did the workflow cause it, and on which line?"""

import gc
import signal
import sys

from ...introspection.functions import is_user_code, is_users_installed_file
from ...introspection.tracing import Frame
from ..hazards import Violation, is_under
from .libraries import LibraryCall, is_own_read
from .refusals import describe

# What these do with clocks and files never comes back into the program's decisions.
_EXEMPT_MODULES = frozenset(
    {
        *("logging", "structlog", "loguru", "opentelemetry", "sentry_sdk", "rich"),
        *("prometheus_client.metrics", "prometheus_client.context_managers"),
        *("statsd", "datadog.dogstatsd"),
        *("warnings", "_py_warnings", "traceback", "linecache", "inspect"),
        *("importlib._bootstrap", "importlib._bootstrap_external", "sysconfig"),
        *("_frozen_importlib", "_frozen_importlib_external"),
        *("zoneinfo", "pytz", "dateutil.tz", "dateutil.zoneinfo", "_strptime"),
        *("pydantic.plugin", "pydantic._internal._generate_schema"),
        *("bdb", "pdb", "ipdb", "pudb", "debugpy", "pydevd", "_pydevd_bundle", "_pydev_bundle"),
        *("_pydevd_sys_monitoring", "coverage", "profile", "profiling", "_pytest.assertion"),
        *("_pytest.debugging", "temporalio.workflow"),
    }
)


def attribute_to_user(violation: Violation, innermost: Frame, boundary: object) -> str | None:
    """The message for a call that `innermost` makes, or `None` if the call is exempt.

    Only the frames inside the call of the function `boundary` count.
    """
    frames: list[Frame] = []
    for frame in innermost.stack():
        if frame.runs(boundary):
            break
        if _is_exempt(frame, frames[-1] if frames else None):
            return None
        frames.append(frame)
    if not frames:
        return str(violation)
    # With the boundary, since a codec hook may be a library's function and nothing of the user's.
    if is_own_read(violation, _last_library_call([*frames, frame], "")):
        return None
    # Python runs signal handlers and the collector's callbacks on top of the step that they pause.
    handlers = [*map(signal.getsignal, signal.valid_signals()), *gc.callbacks]
    if any(frame.runs(handler) for handler in handlers if callable(handler) for frame in frames):
        return None
    return describe(violation, _last_library_call(frames, frames[-1].module))


def _last_library_call(frames: list[Frame], root_module: str) -> LibraryCall:
    """Splits a stack, which is innermost first, at the innermost frame of the user's."""
    users = (n for n, each in enumerate(frames) if _is_user_frame(each, root_module))
    depth = next(users, len(frames) - 1)
    return LibraryCall(frames[depth], frames[:depth][::-1])


def _is_exempt(frame: Frame, callee: Frame | None) -> bool:
    """Whether everything that `frame` calls is outside the workflow's own logic."""
    if is_under(frame.module, _EXEMPT_MODULES):
        # A tracing decorator does not excuse the function that it wraps.
        return not ("<locals>" in frame.qualname and callee and _is_user_frame(callee, ""))
    if frame.name in ("write", "flush"):
        # Notebooks and test runners replace `sys.stdout` with objects that do all sorts of things.
        stream = frame.locals.get("self")
        return stream is sys.stdout or stream is sys.stderr
    return frame.name == "__del__"


def _is_user_frame(frame: Frame, root_module: str) -> bool:
    generated = frame.file.startswith("<") and frame.name == "__init__"
    return not generated and (
        is_user_code(frame.module, frame.file, root_module) or is_users_installed_file(frame.file)
    )
