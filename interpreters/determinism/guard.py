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
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodDescriptorType,
    MethodType,
)
from typing import Any, TypeVar, TypeVarTuple

from ...dsl.failures import NonDeterminism
from .blame import accuse
from .hazards import BUILTIN_NAMES, METHOD_NAMES, Culprit, of_builtin, of_method
from .ownership import module_of
from .tripwires import ENTRIES, EXITS, LOOP_TURN, is_settled, of_audit, of_builtin_call

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Audit events, and owners of methods, that are common and never at fault.
_FREQUENT = frozenset({"object.__getattr__", "sys._getframe", "builtins.id"})
_PLAIN = frozenset({str, bytes, list, set, dict, GeneratorType})
_MODULES = frozenset({*ENTRIES, *EXITS})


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
#: The running frames of `EXITS`, so that the profile function need not ask about every return.
_awaited: set[FrameType] = set()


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
            _set_profile(_profile if profiler is None else functools.partial(_both, profiler))
        step.watching = True
        return fn(*args)
    finally:
        step.watching = False
        if replace:
            _set_profile(profiler)
        if step.fault is not None:
            fault, step.fault, step.keep_profiling = step.fault, None, False
            raise fault


def _set_profile(profiler: Any) -> None:
    while True:
        try:
            return sys.setprofile(profiler)
        except RuntimeError as error:
            # Python 3.11 refuses while any other thread is in the audit hook for its own call.
            if "being installed" not in str(error):
                raise


def watched(fn: Callable[..., T], what: str) -> Callable[..., T]:
    """`fn` under the guard, for `Codec.watched`: each replay decodes its payloads again."""
    culprit = of_builtin(fn)

    def call(*args: Any, **keywords: Any) -> T:
        try:
            if culprit:
                raise NonDeterminism(str(culprit))
            return guarded(functools.partial(fn, **keywords) if keywords else fn, *args)
        except NonDeterminism as fault:
            # In place, since a step around this one raises the same exception again.
            fault.args = (f"decoding ran {what}: {fault}",)
            raise

    return call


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


def _profile(frame: FrameType, event: str, subject: Any) -> None:
    try:
        if event == "call":
            # Reading `f_code` is audited, so the module is the cheaper first question.
            if frame.f_globals.get("__name__") in _MODULES:
                _entered(frame)
        elif event == "c_call":
            if subject.__name__ in BUILTIN_NAMES and type(subject.__self__) not in _PLAIN:
                _judge(frame, of_builtin_call, frame, subject.__self__, subject.__name__)
        elif _awaited and event == "return" and frame in _awaited:
            _awaited.remove(frame)
            _left(frame, subject)
    except NonDeterminism:
        if step := _thread.step:
            step.keep_profiling = True
        raise


def _entered(frame: FrameType) -> None:
    module, name = module_of(frame.f_globals), frame.f_code.co_qualname
    if tripwire := ENTRIES.get(module, {}).get(name):
        _judge(frame, tripwire, frame)
    elif _profiling and name in EXITS.get(module, ()):
        _awaited.add(frame)


def _left(frame: FrameType, result: object) -> None:
    if tripwire := EXITS.get(module_of(frame.f_globals), {}).get(frame.f_code.co_qualname):
        _judge(frame, tripwire, frame, result)


def _both(profiler: Callable[..., object], frame: FrameType, event: str, callee: Any) -> None:
    _profile(frame, event, callee)
    profiler(frame, event, callee)


if sys.version_info >= (3, 12):
    _DISABLE, _MISSING = sys.monitoring.DISABLE, sys.monitoring.MISSING
    _ENTRY_NAMES = frozenset[str]().union(*ENTRIES.values())
    _EXIT_NAMES = frozenset[str]().union(*EXITS.values())
    _TURN_NAMES = frozenset[str]().union(*LOOP_TURN.values())
    _TURN_CULPRITS = {name: it for each in LOOP_TURN.values() for name, it in each.items() if it}
    _unsettled: set[tuple[str, int]] = set()

    def _start_monitoring() -> bool:
        # The other ids are set aside for debuggers, coverage, profilers and optimizers.
        tool = next((each for each in (4, 3) if sys.monitoring.get_tool(each) is None), None)
        if tool is None:
            return False
        events = sys.monitoring.events
        sys.monitoring.use_tool_id(tool, "yieldwork")
        sys.monitoring.register_callback(tool, events.PY_START, _on_entry)
        sys.monitoring.register_callback(tool, events.CALL, _on_call)
        sys.monitoring.register_callback(tool, events.PY_RETURN, _on_return)
        sys.monitoring.set_events(tool, events.PY_START | events.PY_RETURN | events.CALL)
        # Module globals are cleared at exit, while finalizers still make calls.
        atexit.register(sys.monitoring.set_events, tool, 0)
        return True

    def _on_entry(code: CodeType, offset: int) -> object:
        if code.co_qualname not in _ENTRY_NAMES:
            return _DISABLE
        if (step := _thread.step) and step.watching:
            _entered(sys._getframe(1))
        return None

    def _on_return(code: CodeType, offset: int, result: object) -> object:
        if code.co_qualname not in _EXIT_NAMES:
            return _DISABLE
        if (step := _thread.step) and step.watching:
            _left(sys._getframe(1), result)
        return None

    def _on_call(code: CodeType, offset: int, callee: Any, first: object) -> object:
        """Switches itself off at each call site that proves harmless, so hot loops run freely.

        That lasts, and holds for every thread, so it cannot depend on whether a step is running.
        """
        kind = type(callee)
        if kind is BuiltinFunctionType:
            suspect = callee.__name__ in BUILTIN_NAMES and type(callee.__self__) not in _PLAIN
        elif kind is FunctionType or kind is MethodType:
            suspect = getattr(callee, "__qualname__", None) in _TURN_CULPRITS
        elif kind is MethodDescriptorType:
            suspect = callee.__name__ in METHOD_NAMES and type(first) not in _PLAIN
        else:
            suspect = kind is functools.partial
        if not suspect:
            if first is not _MISSING:
                return _DISABLE
            # Asking costs more than watching, so a site is asked once. A namesake of one that
            # stays watched stays watched too, which is safe.
            if (site := (code.co_qualname, offset)) in _unsettled:
                return None
            if is_settled(sys._getframe(1), offset, callee):
                return _DISABLE
            _unsettled.add(site)
            return None
        name = code.co_qualname
        if name in _TURN_NAMES and name in LOOP_TURN.get(module_of(sys._getframe(1).f_globals), ()):
            return _DISABLE
        if (step := _thread.step) and step.watching:
            frame = sys._getframe(1)
            _judge(frame, _of_call, frame, callee, first)
        return None

    def _of_call(frame: FrameType, callee: Any, first: object) -> Culprit | None:
        if isinstance(callee, MethodDescriptorType):
            return of_method(first, callee.__name__)
        if isinstance(callee, BuiltinFunctionType):
            return of_builtin_call(frame, callee.__self__, callee.__name__)
        if isinstance(callee, functools.partial):
            return of_builtin(callee)
        return _TURN_CULPRITS[callee.__qualname__] if callee.__module__ in LOOP_TURN else None

else:

    def _start_monitoring() -> bool:
        return False
