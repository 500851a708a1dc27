"""What the interpreter's hooks report, turned into culprits. Knows nothing of steps or threads."""

from __future__ import annotations

import opcode
import sys
import time
from collections.abc import Callable
from types import BuiltinFunctionType, FrameType, FunctionType
from typing import Any

from .defaults import of_validation
from .hazards import UNSEEDED, Culprit, Hazard, of_argument_count, of_method, of_name, prefixes
from .ownership import module_of

Tripwire = Callable[[FrameType], Culprit | None]

_LOAD_GLOBAL = opcode.opmap["LOAD_GLOBAL"]
_PLUMBING = frozenset(
    {
        *("asyncio", "concurrent.futures", "threading", "_weakrefset"),
        *("temporalio", "google.protobuf", "yieldwork"),
    }
)
_AUDITED_FAMILIES = ("os.", "socket.", "subprocess.", "shutil.", "tempfile.", "mmap.", "fcntl.")
_AUDITED = {
    "open": Culprit("open()", Hazard.FILE),
    "builtins.input": Culprit("input()", Hazard.HOST),
    "time.sleep": Culprit("time.sleep()", Hazard.SLEEP),
    "sqlite3.connect": Culprit("sqlite3.connect()", Hazard.FILE),
    "_thread.start_new_thread": Culprit("_thread.start_new_thread()", Hazard.THREAD),
}


def of_audit(event: str, args: tuple[Any, ...]) -> Culprit | None:
    """What is wrong with an audit event. These are raised in C, before the effect."""
    if event.startswith(_AUDITED_FAMILIES):
        return of_name(event.removesuffix(".__new__"))
    if event == "sqlite3.connect" and args[0] == ":memory:":
        return None
    if event == "open" and args[1] == "r" and _is_zone_data(args[0]):
        return None
    return _AUDITED.get(event)


def _is_zone_data(path: object) -> bool:
    """`ZoneInfo` opens its file from C, so no frame of its own is there to excuse it."""
    folders = tuple(getattr(sys.modules.get("zoneinfo"), "TZPATH", ()))
    return isinstance(path, str) and path.startswith(folders)


def of_builtin_call(frame: FrameType, owner: object, name: str) -> Culprit | None:
    """What is wrong with the call of a C function that `frame` is about to make."""
    if culprit := of_method(owner, name):
        return culprit
    if owner is not time:
        return None
    # The hooks do not give the arguments, but the instruction counts them.
    operation, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    counted = opcode.opname[operation] in ("CALL", "PRECALL")
    return of_argument_count(owner, name, count) if counted else None


def is_settled(frame: FrameType, offset: int, callee: object) -> bool:
    """Whether a harmless call without arguments will be as harmless the next time.

    `Order()` will. `factory()` and `self.clock()` may not, unless the code is never given a clock.
    """
    code = frame.f_code
    # Each dataclass has an `__init__` of its own, made for its own factories.
    if callee is super or code.co_qualname.startswith("__create_fn__"):
        return True
    if not _PLUMBING.isdisjoint(prefixes(module_of(frame.f_globals))):
        return True
    named = type(callee) in (FunctionType, BuiltinFunctionType) or isinstance(callee, type)
    if not named or (name := getattr(callee, "__name__", "")) not in code.co_names:
        return False
    # From 3.12, the low bit says that the global is loaded to be called, and 4 caches follow it.
    load = bytes([_LOAD_GLOBAL, (code.co_names.index(name) << 1 | 1) & 0xFF]) + bytes(8)
    return code.co_code.endswith(load, 0, offset)


def _always(hazard: Hazard, call: str, *functions: str) -> dict[str, Tripwire]:
    return dict.fromkeys(functions, lambda frame: Culprit(call, hazard))


def _each(hazard: Hazard, module: str, *functions: str) -> dict[str, Tripwire]:
    return dict.fromkeys(
        functions, lambda frame: Culprit(f"{module}.{frame.f_code.co_qualname}()", hazard)
    )


def _unseeded(frame: FrameType) -> Culprit | None:
    if frame.f_locals["a"] is not None:
        return None
    # Copying a seeded generator makes an unseeded one, then overwrites its state.
    maker = frame.f_back and frame.f_back.f_back
    if maker and module_of(maker.f_globals) == "copy":
        return None
    return UNSEEDED


def _of_model(cls: Any, value: object, data: object) -> Culprit | None:
    return of_validation(cls, cls.__pydantic_core_schema__, value, data)


def _constructed(frame: FrameType, result: object) -> Culprit | None:
    arguments = frame.f_locals
    model = arguments["self"]
    return _of_model(type(model), model, arguments.get("root", arguments.get("data")))


def _initialized(frame: FrameType, result: object) -> Culprit | None:
    arguments = frame.f_locals
    if (value := arguments.get("__dataclass_self__")) is None:
        return None
    by_position = zip(getattr(value, "__match_args__", ()), arguments["args"], strict=False)
    data = dict(by_position, **arguments["kwargs"])
    is_whole = len(data) == len(arguments["args"]) + len(arguments["kwargs"])
    return _of_model(type(value), value, data) if is_whole else None


def _input(frame: FrameType) -> object:
    return frame.f_locals[frame.f_code.co_varnames[1]]


def _validated(frame: FrameType, result: object) -> Culprit | None:
    return _of_model(frame.f_locals["cls"], result, _input(frame))


def _adapted(frame: FrameType, result: object) -> Culprit | None:
    adapter = frame.f_locals["self"]
    return of_validation(adapter, adapter.core_schema, result, _input(frame))


#: Python functions whose result shows what C code did inside them.
EXITS: dict[str, dict[str, Callable[[FrameType, object], Culprit | None]]] = {
    "pydantic.main": {
        "BaseModel.__init__": _constructed,
        **{f"BaseModel.model_validate{way}": _validated for way in ("", "_json", "_strings")},
    },
    "pydantic._internal._dataclasses": {"complete_dataclass.<locals>.__init__": _initialized},
    "pydantic.root_model": {"RootModel.__init__": _constructed},
    "pydantic.type_adapter": {
        f"TypeAdapter.validate_{way}": _adapted for way in ("python", "json", "strings")
    },
}

#: What an event loop runs at every turn, by module. From 3.12 the calls that these make are not
#: watched, which would slow the whole process; calls of the ones that have a culprit are.
LOOP_TURN: dict[str, dict[str, Culprit | None]] = {
    "asyncio.base_events": {
        "BaseEventLoop._run_once": None,
        "BaseEventLoop.time": Culprit("loop.time()", Hazard.CLOCK),
    },
    "asyncio.selector_events": {
        "BaseSelectorEventLoop._read_from_self": None,
        "BaseSelectorEventLoop._write_to_self": None,
    },
    "selectors": {
        f"{kind}Selector.select": Culprit("selector.select()", Hazard.NETWORK)
        for kind in ("Select", "_PollLike", "Epoll", "Kqueue")
    },
}

#: Python functions to stop on entry, by module and qualified name: those that reach no watched C
#: function, or that would change something before they did.
ENTRIES: dict[str, dict[str, Tripwire]] = {
    "os": _always(
        Hazard.HOST,
        "os.environ",
        *(f"_Environ.__{name}__" for name in ("getitem", "setitem", "delitem", "iter", "len")),
    ),
    "random": {"Random.seed": _unseeded},
    "uuid": _each(Hazard.ID, "uuid", "uuid1") | _each(Hazard.HOST, "uuid", "getnode"),
    "platform": _each(Hazard.HOST, "platform", "uname", "platform", "python_version"),
    "tempfile": _each(Hazard.FILE, "tempfile", "gettempdir"),
    "threading": _each(
        Hazard.THREAD,
        "threading",
        *("Thread.start", "Thread.join", "Condition.wait", "Event.wait", "current_thread"),
    ),
    "concurrent.futures.thread": _each(
        Hazard.THREAD, "concurrent.futures", "ThreadPoolExecutor.submit"
    ),
    "concurrent.futures.process": _each(
        Hazard.PROCESS, "concurrent.futures", "ProcessPoolExecutor.submit"
    ),
    "asyncio.runners": _each(Hazard.ASYNCIO, "asyncio", "run"),
    "asyncio.events": _each(Hazard.ASYNCIO, "asyncio", "new_event_loop"),
    "asyncio.tasks": _each(
        Hazard.ASYNCIO, "asyncio", "ensure_future", "gather", "run_coroutine_threadsafe"
    ),
    "asyncio.base_events": _each(
        Hazard.ASYNCIO,
        "asyncio",
        *("BaseEventLoop.create_task", "BaseEventLoop.run_until_complete"),
        "BaseEventLoop.call_soon_threadsafe",
    ),
}
