"""Reports chosen calls as they are made, each with the frame that makes it."""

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
from sys import monitoring
from types import CodeType, FrameType
from typing import Any

from ...dsl import UsageError
from .bytecode import called_names
from .functions import is_users_module, module_of, unwrap_partial

#: A hook for each function, by module and qualified name.
type Hooks = Mapping[str, Mapping[str, Callable[..., object]]]

_NO_HOOKS: Mapping[str, Callable[..., object]] = {}
_TOOL_IDS = (4, 3)
# A call with arguments through a variable is switched off once `counts` has this many for it.
_HOT_CALLS = 100
_LOAD_GLOBAL = opcode.opmap["LOAD_GLOBAL"]
_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType)
_PYTHON_TYPES = (types.FunctionType, types.MethodType)
_NAMED_TYPES = (*_FUNCTION_TYPES, type, types.MethodType, types.MethodDescriptorType)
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
        return count if opcode.opname[instruction] == "CALL" else None


def calling_frame(skip: int = 0) -> Frame:
    """The frame that called the function which asks, or the one `skip` callers further out."""
    return Frame(sys._getframe(2 + skip))


@dataclass(kw_only=True)
class CallTracer:
    """Calls `report(hook, frame, *details)` for each event that has a hook, once started."""

    report: Callable[..., None]
    #: Whether this thread wants reports now. Monitoring is on for all threads at all times.
    is_active: Callable[[], bool]
    entry_hooks: Hooks
    #: The detail is the function's result.
    return_hooks: Hooks
    #: Whether a function's first argument shows that its return hook would find nothing.
    is_harmless: Callable[[object], bool]
    #: For calls of C functions and methods and of Python functions, by name, and of any
    #: partial of a C function. The details are the callee and its first argument.
    call_hook: Callable[..., object]
    builtin_names: Collection[str]
    method_names: Collection[str]
    function_names: Collection[str]
    #: Functions, by module, whose own calls are not reported.
    untraced: Mapping[str, Collection[str]]
    #: Whether a module's calls without arguments may be judged by their first callee alone.
    is_trusted: Callable[[str], bool]

    def __post_init__(self) -> None:
        self._untraced_names = frozenset[str]().union(*self.untraced.values())
        self._variable_calls: set[tuple[str, int]] = set()
        #: How often each of those was made with arguments, since this was last cleared.
        self.counts: dict[tuple[str, int], int] = {}

    def start(self) -> None:
        """Starts for good."""
        # The other ids are set aside for debuggers, coverage, profilers and optimizers.
        tool = next((n for n in _TOOL_IDS if monitoring.get_tool(n) is None), None)
        if tool is None:
            users = " and ".join(str(monitoring.get_tool(n)) for n in _TOOL_IDS)
            raise UsageError(
                f"the determinism guard needs tool id 3 or 4 of sys.monitoring, which {users} have "
                "taken; run this process without one of them"
            )
        events = monitoring.events
        monitoring.use_tool_id(tool, "yieldwork")
        monitoring.register_callback(tool, events.PY_START, self._callback(self.entry_hooks))
        monitoring.register_callback(tool, events.CALL, self._on_call)
        monitoring.register_callback(tool, events.PY_RETURN, self._callback(self.return_hooks))
        monitoring.set_events(tool, events.PY_START | events.PY_RETURN | events.CALL)
        # Module globals are cleared at exit, while finalizers still make calls.
        atexit.register(monitoring.set_events, tool, 0)

    def _callback(self, hooks: Hooks) -> Callable[..., object]:
        names, disable = frozenset[str]().union(*hooks.values()), monitoring.DISABLE

        def callback(code: CodeType, offset: int, *details: object) -> object:
            if code.co_qualname not in names:
                return disable
            if self.is_active():
                running = sys._getframe(1)
                returns = details and code.co_argcount
                if returns and self.is_harmless(running.f_locals.get(code.co_varnames[0])):
                    return None
                frame = Frame(running)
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
            hit = callee.__name__ in self.builtin_names and not _is_namesake(callee)
        elif kind is types.FunctionType or kind is types.MethodType:
            hit = getattr(callee, "__qualname__", None) in self.function_names
        elif kind is types.MethodDescriptorType:
            hit = callee.__name__ in self.method_names and type(first) not in _CORE_TYPES
        else:
            hit = kind is functools.partial and type(unwrap_partial(callee)) not in _PYTHON_TYPES
        if not hit:
            # Reading the bytecode costs more than the callback, so each call is read once. The
            # same offset in another function of the same name then stays on too, which is safe.
            if (site := (name, offset)) not in self._variable_calls:
                is_fixed = self._is_fixed if first is monitoring.MISSING else _is_named_or_library
                if is_fixed(sys._getframe(1), offset, callee):
                    return monitoring.DISABLE
                self._variable_calls.add(site)
            if first is not monitoring.MISSING:
                count = self.counts[site] = self.counts.get(site, 0) + 1
                if count > _HOT_CALLS:
                    return monitoring.DISABLE
        elif name in self._untraced_names and name in self.untraced.get(calling_frame().module, ()):
            return monitoring.DISABLE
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
        # The low bit means that the global is loaded to be called. 4 caches follow it.
        load = bytes([_LOAD_GLOBAL, (code.co_names.index(name) << 1 | 1) & 0xFF]) + bytes(8)
        return code.co_code.endswith(load, 0, offset)


def _is_namesake(builtin: Any) -> bool:
    """Whether it only shares a watched name, as `str.replace` and msgspec's `replace` do."""
    if type(owner := builtin.__self__) is types.ModuleType:
        return owner.__name__ not in sys.stdlib_module_names
    return type(owner) in _CORE_TYPES


def _is_named_or_library(frame: FrameType, offset: int, callee: object) -> bool:
    """Whether a call with arguments is a library's, or spells out its callee as `abs(n)` does."""
    code, module = frame.f_code, module_of(frame.f_globals)
    # Named tuples, attrs and cattrs compile their methods from text, under such file names.
    generated = code.co_filename.startswith("<") and module != "__main__"
    if generated or not is_users_module(module, code.co_filename):
        return True
    named = issubclass(type(callee), _NAMED_TYPES)
    return named and getattr(callee, "__name__", "") in called_names(code).get(offset, ())
