"""Reports chosen calls as they are made, each with the frame that makes it.

Python 3.11 needs a profile function. From 3.12, where setting one rewrites the bytecode of every
running function, `sys.monitoring` is used instead.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import linecache
import opcode
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from .functions import module_of, unwrap_partial

#: A hook for each function, by module and qualified name.
Hooks = Mapping[str, Mapping[str, Callable[..., object]]]

_NO_HOOKS: Mapping[str, Callable[..., object]] = {}
_monitoring: Any = getattr(sys, "monitoring", None)
_LOAD_GLOBAL = opcode.opmap["LOAD_GLOBAL"]
_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType)
# Their methods are called too often to report, and several share a name with a file's.
_CORE_TYPES = frozenset({str, bytes, list, set, dict, types.GeneratorType})


class Frame:
    """A running call of a Python function."""

    __slots__ = ("_frame",)

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame

    @property
    def _code(self) -> CodeType:
        return self._frame.f_code  # Only when asked for, since each reading is audited.

    @property
    def module(self) -> str:
        return module_of(self._frame.f_globals)

    @property
    def file(self) -> str:
        return self._code.co_filename

    @property
    def name(self) -> str:
        return self._code.co_name

    @property
    def qualname(self) -> str:
        return self._code.co_qualname

    @property
    def line(self) -> int:
        return self._frame.f_lineno

    @property
    def locals(self) -> Mapping[str, Any]:
        return self._frame.f_locals

    def argument(self, position: int) -> Any:
        return self.locals[self._code.co_varnames[position]]

    def arguments(self) -> list[object]:
        """What the positional parameters hold now."""
        names, values = self._code.co_varnames[: self._code.co_argcount], self.locals
        return [values.get(name) for name in names]

    def uses_name(self, name: str) -> bool:
        """Whether the function's code names such an attribute or global."""
        return name in self._code.co_names

    def has_constant(self, text: str) -> bool:
        """Whether the function, or a global that it names, has this string or a list with it."""
        return any(
            type(each) is str and each == text
            for held in (*self._code.co_consts, *self._named_in(self._frame.f_globals))
            for each in (held if type(held) in (tuple, list, frozenset) else [held])
        )

    def values_at_hand(self) -> list[object]:
        """The function's variables, and the globals and attributes of `self` that it names."""
        variables = self.locals
        attributes = getattr(variables.get("self"), "__dict__", {})
        named = self._named_in(self._frame.f_globals) + self._named_in(attributes)
        return [*variables.values(), *named]

    def _named_in(self, namespace: Mapping[str, Any]) -> list[Any]:
        return [namespace[name] for name in self._code.co_names if name in namespace]

    def start_of_call(self) -> object:
        """What the first name of the call in progress stands for: the module, in `np.ones(1)`."""
        positions = itertools.islice(self._code.co_positions(), self._frame.f_lasti // 2, None)
        line, _, column, _ = next(positions)
        if line is None or column is None:
            return None
        text = linecache.getline(self.file, line).encode()[column:].decode(errors="ignore")
        name = re.split(r"\W", text, maxsplit=1)[0]
        return self.locals.get(name, self._frame.f_globals.get(name))

    def is_same(self, other: Frame) -> bool:
        return self._frame is other._frame

    def stack(self) -> Iterator[Frame]:
        """This frame and its callers, innermost first."""
        frame: FrameType | None = self._frame
        while frame is not None:
            yield Frame(frame)
            frame = frame.f_back

    def runs(self, target: object) -> bool:
        """Whether this is a call of `target`: a function, a partial or a callable object."""
        target = unwrap_partial(target)
        code = getattr(target, "__code__", None) or getattr(type(target).__call__, "__code__", None)
        return code is self._code

    def argument_count(self) -> int | None:
        """How many arguments the call that this frame is about to make has, if that is fixed."""
        instruction, count = self._code.co_code[self._frame.f_lasti : self._frame.f_lasti + 2]
        return count if opcode.opname[instruction] in ("CALL", "PRECALL") else None


def calling_frame(skip: int = 0) -> Frame:
    """The frame that called the function which asks, or the one `skip` callers further out."""
    return Frame(sys._getframe(2 + skip))


@dataclass(kw_only=True)
class CallTracer:
    """Calls `report(hook, frame, *details)` for each event that has a hook.

    Call `start_monitoring` once. If that fails, give `profile_function()` to `sys.setprofile`.
    """

    report: Callable[..., None]
    #: Whether this thread wants reports now. Monitoring is on for all threads at all times.
    is_active: Callable[[], bool]
    entry_hooks: Hooks
    #: The detail is the function's result.
    return_hooks: Hooks
    #: For calls of C functions by name, and under monitoring also of unbound C methods, Python
    #: functions and any partial. The details are the callee and its first argument.
    call_hook: Callable[..., object]
    builtin_names: Collection[str]
    method_names: Collection[str]
    function_names: Collection[str]
    #: Functions, by module, whose own calls monitoring does not report.
    untraced: Mapping[str, Collection[str]]
    #: Whether a module's calls without arguments may be judged by their first callee alone.
    is_trusted: Callable[[str], bool]

    def __post_init__(self) -> None:
        self._untraced_names = frozenset[str]().union(*self.untraced.values())
        self._variable_calls: set[tuple[str, int]] = set()

    def profile_function(self) -> Callable[[FrameType, str, Any], None]:
        """The function that reports to this tracer. A process has only one."""
        global _tracer, _hooked_modules, _builtin_names
        _tracer, _builtin_names = self, self.builtin_names
        _hooked_modules = {*self.entry_hooks, *self.return_hooks}
        return _profile

    def start_monitoring(self) -> bool:
        """Starts for good, unless this Python has no `sys.monitoring` or no tool id is free."""
        # The other ids are set aside for debuggers, coverage, profilers and optimizers.
        tool = _monitoring and next((n for n in (4, 3) if _monitoring.get_tool(n) is None), None)
        if tool is None:
            return False
        events = _monitoring.events
        _monitoring.use_tool_id(tool, "yieldwork")
        _monitoring.register_callback(tool, events.PY_START, self._callback(self.entry_hooks))
        _monitoring.register_callback(tool, events.CALL, self._on_call)
        _monitoring.register_callback(tool, events.PY_RETURN, self._callback(self.return_hooks))
        _monitoring.set_events(tool, events.PY_START | events.PY_RETURN | events.CALL)
        # Module globals are cleared at exit, while finalizers still make calls.
        atexit.register(_monitoring.set_events, tool, 0)
        return True

    def _callback(self, hooks: Hooks) -> Callable[..., object]:
        names, disable = frozenset[str]().union(*hooks.values()), _monitoring.DISABLE

        def callback(code: CodeType, offset: int, *details: object) -> object:
            if code.co_qualname not in names:
                return disable
            if self.is_active():
                frame = calling_frame()
                if hook := hooks.get(frame.module, _NO_HOOKS).get(code.co_qualname):
                    self.report(hook, frame, *details)
            return None

        return callback

    def _on_call(self, code: CodeType, offset: int, callee: Any, first: object) -> object:
        """Switches itself off at each call that proves of no interest, so hot loops run freely.

        That lasts, and holds for every thread, so it cannot depend on `is_active`.
        """
        kind, name = type(callee), code.co_qualname
        if kind is types.BuiltinFunctionType:
            hit = callee.__name__ in self.builtin_names and type(callee.__self__) not in _CORE_TYPES
        elif kind is types.FunctionType or kind is types.MethodType:
            hit = getattr(callee, "__qualname__", None) in self.function_names
        elif kind is types.MethodDescriptorType:
            hit = callee.__name__ in self.method_names and type(first) not in _CORE_TYPES
        else:
            hit = kind is functools.partial
        if not hit:
            # Reading the bytecode costs more than the callback, so each call is read once. The
            # same offset in another function of the same name then stays on too, which is safe.
            if first is _monitoring.MISSING and (name, offset) in self._variable_calls:
                return None
            if first is not _monitoring.MISSING or self._is_fixed(sys._getframe(1), offset, callee):
                return _monitoring.DISABLE
            self._variable_calls.add((name, offset))
        elif name in self._untraced_names and name in self.untraced.get(calling_frame().module, ()):
            return _monitoring.DISABLE
        elif self.is_active():
            self.report(self.call_hook, calling_frame(), callee, first)
        return None

    def _is_fixed(self, frame: FrameType, offset: int, callee: object) -> bool:
        """Whether a call with no arguments keeps its callee. `Order()` does; `self.f()` may not."""
        code = frame.f_code
        # Each dataclass has an `__init__` of its own, made for its own factories.
        generated = code.co_qualname.startswith("__create_fn__")
        if callee is super or generated or self.is_trusted(module_of(frame.f_globals)):
            return True

        named = type(callee) in _FUNCTION_TYPES or isinstance(callee, type)
        if not named or (name := getattr(callee, "__name__", "")) not in code.co_names:
            return False
        # From 3.12, the low bit means that the global is loaded to be called. 4 caches follow it.
        load = bytes([_LOAD_GLOBAL, (code.co_names.index(name) << 1 | 1) & 0xFF]) + bytes(8)
        return code.co_code.endswith(load, 0, offset)


# `_profile` runs at every call and return. It reads globals, which cost it a tenth less than the
# variables of a closure, and much less than attributes.
_tracer: CallTracer
_hooked_modules: Collection[str]
_builtin_names: Collection[str]
#: The running frames that have a return hook, each with its hook.
_awaited: dict[FrameType, Callable[..., object]] = {}


def _profile(frame: FrameType, event: str, subject: Any) -> None:
    if event == "call":
        # Reading `f_code` is audited, so the module is the cheaper first question.
        if frame.f_globals.get("__name__") in _hooked_modules:
            _on_entry(frame)
    elif event == "c_call":
        if subject.__name__ in _builtin_names and type(subject.__self__) not in _CORE_TYPES:
            _tracer.report(_tracer.call_hook, Frame(frame), subject, None)
    elif _awaited and event == "return" and frame in _awaited:
        _tracer.report(_awaited.pop(frame), Frame(frame), subject)


def _on_entry(frame: FrameType) -> None:
    module, name = frame.f_globals["__name__"], frame.f_code.co_qualname
    if hook := _tracer.return_hooks.get(module, _NO_HOOKS).get(name):
        _awaited[frame] = hook
    elif hook := _tracer.entry_hooks.get(module, _NO_HOOKS).get(name):
        _tracer.report(hook, Frame(frame))
