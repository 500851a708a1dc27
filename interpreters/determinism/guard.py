"""The run-time guard: stops a step of workflow code at the first call that would not replay.

An audit hook stops effects on files, sockets and processes, whoever calls them. Clocks and
randomness raise no audit event, so calls are watched as well: on 3.11 by a profile function that
is set for the step, and from 3.12, where setting one rewrites the bytecode of every running
function, by `sys.monitoring`. The hooks are installed at the first step and cannot be removed;
outside a step they only return.
"""

from __future__ import annotations

import atexit
import functools
import gc
import sys
import threading
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FrameType, GeneratorType, MethodDescriptorType
from typing import Any, TypeVar, TypeVarTuple

from ...dsl.failures import NonDeterminism
from .blame import accuse
from .hazards import BUILTIN_NAMES, Culprit, of_callable, of_method
from .tripwires import ENTRIES, of_audit, of_builtin_call

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Audit events, and owners of methods, that are common and never at fault.
_FREQUENT = frozenset({"object.__getattr__", "sys._getframe", "builtins.id"})
_PLAIN = frozenset({str, bytes, list, set, dict, GeneratorType})


class _Step:
    """What one thread's guard is doing."""

    __slots__ = ("before_collection", "fault", "keep_profiling", "watching")

    def __init__(self) -> None:
        self.watching = self.before_collection = self.keep_profiling = False
        self.fault: NonDeterminism | None = None


class _Thread(threading.local):
    step: _Step | None = None


_thread = _Thread()
_installing = threading.Lock()
_installed = False
_profiling = True


def guarded(fn: Callable[[*Ts], T], *args: *Ts) -> T:
    """Calls `fn(*args)` with the guard active on this thread, and returns its result.

    Raises `NonDeterminism`, with the user's line and the command to use, in place of any call that
    would not replay. It is raised from here even if `fn` catches it.
    """
    step = _thread.step or _first_step()
    if step.watching:
        return fn(*args)
    profiler = sys.getprofile() if _profiling else None
    # A profiler written in C, such as cProfile, could not be put back once it had been replaced.
    replace = _profiling and (profiler is None or callable(profiler))
    try:
        if replace:
            sys.setprofile(_profile if profiler is None else functools.partial(_both, profiler))
        step.watching = True
        return fn(*args)
    finally:
        step.watching = False
        if replace:
            sys.setprofile(profiler)
        if step.fault is not None:
            fault, step.fault, step.keep_profiling = step.fault, None, False
            raise fault


def _first_step() -> _Step:
    global _installed, _profiling
    with _installing:
        if not _installed:
            sys.addaudithook(_audit)
            gc.callbacks.append(_collecting)
            _profiling = not _start_monitoring()
            _installed = True
    _thread.step = _Step()
    return _thread.step


def _judge(frame: FrameType, find: Callable[[*Ts], Culprit | None], *evidence: *Ts) -> None:
    """Raises if this thread is in a step, `find` names a culprit, and the workflow is to blame."""
    step = _thread.step
    if step is None or not step.watching:
        return
    step.watching = False
    try:
        culprit = find(*evidence)
        message = culprit and accuse(culprit, frame, guarded.__code__)
    finally:
        step.watching = True
    if message:
        step.fault = step.fault or NonDeterminism(message)
        raise step.fault


def _collecting(phase: str, info: dict[str, int]) -> None:
    """Finalizers belong to whoever left the garbage, not to the step that the collector paused."""
    if step := _thread.step:
        if phase == "start":
            step.before_collection, step.watching = step.watching, False
        else:
            step.watching = step.before_collection


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _FREQUENT or (step := _thread.step) is None or not step.watching:
        return
    if step.keep_profiling and step.fault and event == "sys.setprofile":
        # Python drops a profile function that raises. Refusing that keeps the rest of the step
        # guarded, should the workflow catch the fault.
        step.keep_profiling = False
        raise step.fault
    _judge(sys._getframe(1), of_audit, event, args)


def _profile(frame: FrameType, event: str, callee: Any) -> None:
    try:
        if event == "c_call":
            if callee.__name__ in BUILTIN_NAMES and type(callee.__self__) not in _PLAIN:
                _judge(frame, of_builtin_call, frame, callee.__self__, callee.__name__)
        # Reading `f_code` is audited, so the module is the cheaper first question.
        elif (
            event == "call"
            and (entries := ENTRIES.get(frame.f_globals.get("__name__", "")))
            and (tripwire := entries.get(frame.f_code.co_qualname))
        ):
            _judge(frame, tripwire, frame)
    except NonDeterminism:
        if step := _thread.step:
            step.keep_profiling = True
        raise


def _both(profiler: Callable[..., object], frame: FrameType, event: str, callee: Any) -> None:
    _profile(frame, event, callee)
    profiler(frame, event, callee)


if sys.version_info >= (3, 12):
    _DISABLE, _MISSING = sys.monitoring.DISABLE, sys.monitoring.MISSING

    def _start_monitoring() -> bool:
        # The other ids are set aside for debuggers, coverage, profilers and optimizers.
        tool = next((each for each in (4, 3) if sys.monitoring.get_tool(each) is None), None)
        if tool is None:
            return False
        events = sys.monitoring.events
        sys.monitoring.use_tool_id(tool, "yieldwork")
        sys.monitoring.register_callback(tool, events.PY_START, _on_entry)
        sys.monitoring.register_callback(tool, events.CALL, _on_call)
        sys.monitoring.set_events(tool, events.PY_START | events.CALL)
        # Module globals are cleared at exit, while finalizers still make calls.
        atexit.register(sys.monitoring.set_events, tool, 0)
        return True

    def _on_entry(code: CodeType, offset: int) -> object:
        frame = sys._getframe(1)
        tripwire = ENTRIES.get(frame.f_globals.get("__name__", ""), {}).get(code.co_qualname)
        if tripwire is None:
            return _DISABLE
        _judge(frame, tripwire, frame)
        return None

    def _on_call(code: CodeType, offset: int, callee: Any, first: object) -> object:
        """Switches itself off at each call site that proves harmless, so hot loops run freely."""
        kind = type(callee)
        named = kind in (MethodDescriptorType, BuiltinFunctionType)
        if not (kind is functools.partial or (named and callee.__name__ in BUILTIN_NAMES)):
            # A site without arguments stays watched: `factory()` may be given a clock next time.
            return None if first is _MISSING else _DISABLE
        if kind is MethodDescriptorType and type(first) in _PLAIN:
            return _DISABLE
        if (step := _thread.step) and step.watching:
            frame = sys._getframe(1)
            _judge(frame, _of_builtin, frame, callee, first)
        return None

    def _of_builtin(frame: FrameType, callee: object, first: object) -> Culprit | None:
        if isinstance(callee, MethodDescriptorType):
            return of_method(first, callee.__name__)
        if isinstance(callee, BuiltinFunctionType):
            return of_builtin_call(frame, callee.__self__, callee.__name__)
        while isinstance(callee, functools.partial):
            callee = callee.func
        return of_callable(callee) if isinstance(callee, BuiltinFunctionType) else None

else:

    def _start_monitoring() -> bool:
        return False
