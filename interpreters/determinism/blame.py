"""Reads the stack of a hazardous call: is the workflow at fault, and on which of its lines?"""

from __future__ import annotations

import functools
import gc
import signal
import sys
from types import CodeType, FrameType
from typing import Any

from .hazards import Culprit, Hazard, of_name, prefixes, public_name
from .ownership import is_users, module_of

# What these do with clocks and files never comes back into the program's decisions.
_BYSTANDERS = frozenset(
    {
        *("logging", "structlog", "loguru", "opentelemetry", "sentry_sdk", "rich"),
        *("warnings", "_py_warnings", "traceback", "linecache", "inspect"),
        *("importlib._bootstrap", "importlib._bootstrap_external", "sysconfig"),
        *("_frozen_importlib", "_frozen_importlib_external"),
        *("zoneinfo", "pytz", "dateutil.tz", "dateutil.zoneinfo", "_strptime"),
        *("pydantic.plugin", "pydantic._internal._generate_schema"),
        *("bdb", "pdb", "ipdb", "pudb", "debugpy", "pydevd", "_pydevd_bundle", "_pydev_bundle"),
        *("_pydevd_sys_monitoring", "coverage", "profile", "_pytest.assertion"),
        *("_pytest.debugging", "temporalio.workflow"),
    }
)


def accuse(culprit: Culprit, innermost: FrameType, boundary: CodeType) -> str | None:
    """The message for a call made from `innermost`, or `None` if a bystander made it."""
    frames: list[FrameType] = []
    frame: FrameType | None = innermost
    while frame is not None and frame.f_code is not boundary:
        if _excuses(frame, frames[-1] if frames else None):
            return None
        frames.append(frame)
        frame = frame.f_back
    if not frames:
        return str(culprit)
    if not _interruptions().isdisjoint(each.f_code for each in frames):
        return None

    home = module_of(frames[-1].f_globals)
    depth = next((n for n, each in enumerate(frames) if _is_users(each, home)), len(frames) - 1)
    user = frames[depth]
    return f"{user.f_code.co_filename}:{user.f_lineno}: {_as_written(culprit, frames[:depth])}"


def _as_written(culprit: Culprit, library: list[FrameType]) -> Culprit:
    """Names the call in the user's terms: `uuid.uuid4()`, not the `os.urandom()` under it."""
    names = [public_name(module_of(f.f_globals), f.f_code.co_qualname) for f in reversed(library)]
    for name in names:
        known = None if "._" in name else of_name(name)
        if known and known.hazard is not Hazard.RANDOM:
            culprit = known
            break
    if names and "._" not in names[0] and f"{names[0]}()" != culprit.call:
        return Culprit(f"{culprit.call.rstrip(',')}, called by {names[0]}(),", culprit.hazard)
    return culprit


def _excuses(frame: FrameType, callee: FrameType | None) -> bool:
    """Whether everything that `frame` calls is outside the workflow's own logic."""
    code = frame.f_code
    if _is_bystander(module_of(frame.f_globals)):
        # A tracing decorator does not excuse the function that it wraps.
        return not ("<locals>" in code.co_qualname and callee and _is_users(callee, ""))
    if code.co_name in ("write", "flush"):
        # Notebooks and test runners replace `sys.stdout` with objects that do all sorts of things.
        stream = frame.f_locals.get("self")
        return stream is sys.stdout or stream is sys.stderr
    return code.co_name == "__del__"


@functools.cache
def _is_bystander(module: str) -> bool:
    return not _BYSTANDERS.isdisjoint(prefixes(module))


def _is_users(frame: FrameType, home: str) -> bool:
    file = frame.f_code.co_filename
    generated = file.startswith("<") and frame.f_code.co_name == "__init__"
    return not generated and is_users(module_of(frame.f_globals), file, home)


def _interruptions() -> set[CodeType | None]:
    """Python runs signal handlers and the collector's callbacks on top of the step they pause."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return {_code_of(each) for each in (*handlers, *gc.callbacks)}


def _code_of(target: Any) -> CodeType | None:
    while isinstance(target, functools.partial):
        target = target.func
    return getattr(target, "__code__", None) or getattr(type(target).__call__, "__code__", None)
