"""The guard's hooks. Each takes a frame and an event, and returns the violation in it, if any."""

import itertools
import sys
import time
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

from ....dsl.refs import REF_EVENT
from ...introspection.tracing import Frame, Hooks
from .. import hazards
from ..defaults import classify_validation
from ..hazards import Hazard, Violation, classify_name
from . import paths

#: Nobody hands these a clock to call, so their calls without arguments need not stay traced.
FRAMEWORK_MODULES = frozenset(
    {
        *("asyncio", "concurrent.futures", "threading", "_weakrefset"),
        *("temporalio", "google.protobuf", "yieldwork"),
    }
)
_AUDITED_FAMILIES = ("os.", "socket.", "subprocess.", "shutil.", "tempfile.", "mmap.", "fcntl.")
_AUDITED_CALLS = (
    *("open", "builtins.input", "time.sleep"),
    *("_thread.start_new_thread", "_thread.start_joinable_thread"),
)


def on_audit(frame: Frame, event: str, args: tuple[Any, ...]) -> Violation | None:
    """What is wrong with an audit event. These are raised in C, before the effect."""
    if event == REF_EVENT:
        return Violation(args[0], Hazard.REF)
    if event == "sqlite3.connect":
        return None if args[0] == ":memory:" else Violation("sqlite3.connect()", Hazard.FILE)
    # `ZoneInfo` opens its file from C, so it has no frame on the stack that could exempt it.
    reads_path = event == "open" and args[1] == "r" and isinstance(args[0], str)
    if reads_path and args[0].startswith(tuple(getattr(sys.modules.get("zoneinfo"), "TZPATH", ()))):
        return None
    if event.startswith(_AUDITED_FAMILIES) or event in _AUDITED_CALLS:
        violation = classify_name(event.removeprefix("builtins.").removesuffix(".__new__"))
        return violation and violation._replace(target=paths.read_by_event(event, args))
    return None


def on_call(frame: Frame, callee: Any, first: object) -> Violation | None:
    """What is wrong with the call that `frame` is about to make. `first` is its first argument."""
    if isinstance(callee, MethodDescriptorType):
        violation = hazards.classify_method(first, callee.__name__)
        return violation and violation._replace(target=paths.read_by_method(first, callee.__name__))
    if isinstance(callee, FunctionType | MethodType):
        in_loop = callee.__module__ in EVENT_LOOP_FUNCTIONS
        return EVENT_LOOP_VIOLATIONS[callee.__qualname__] if in_loop else None
    if not isinstance(callee, BuiltinFunctionType):
        return hazards.classify_builtin(callee)
    if callee in paths.AUDITED:
        return None
    if not (violation := hazards.classify_builtin(callee)):
        count = frame.argument_count() if callee.__self__ is time else None
        return hazards.classify_argument_count(callee, count)
    if callee in paths.UNAUDITED:
        return violation._replace(target=paths.read_by_call(frame, first))
    return violation._replace(target=paths.read_by_method(callee.__self__, callee.__name__))


def _refuse(module: str, *functions: str) -> dict[str, Callable[[Frame], Violation | None]]:
    """Hooks that refuse functions, named as members of the public `module`."""
    return dict.fromkeys(functions, lambda frame: classify_name(f"{module}.{frame.qualname}"))


def _on_getenv(frame: Frame) -> Violation:
    key = frame.locals["key"]
    return hazards.ENVIRON._replace(target=key if type(key) is str else None)


def _on_seed(frame: Frame) -> Violation | None:
    if frame.locals["a"] is not None:
        return None
    # Copying a seeded generator makes an unseeded one, then overwrites its state.
    copying = [each.module for each in itertools.islice(frame.stack(), 2, 3)] == ["copy"]
    return None if copying else hazards.UNSEEDED


def _on_uuid8(frame: Frame) -> Violation | None:
    return hazards.RANDOM_UUID8 if None in frame.arguments() else None


def _on_path_info(frame: Frame) -> Violation:
    """It keeps its answers, so only the first question would reach `os.stat`."""
    return hazards.PATH_INFO._replace(target=paths.absolute(frame.argument(0)._path))


def _after_model_init(frame: Frame, result: object) -> Violation | None:
    arguments = frame.locals
    model = arguments["self"]
    return classify_validation(type(model), model, arguments.get("root", arguments.get("data")))


def _after_dataclass_init(frame: Frame, result: object) -> Violation | None:
    arguments = frame.locals
    if (value := arguments.get("__dataclass_self__")) is None:
        return None
    by_position = zip(getattr(value, "__match_args__", ()), arguments["args"], strict=False)
    data = dict(by_position, **arguments["kwargs"])
    is_whole = len(data) == len(arguments["args"]) + len(arguments["kwargs"])
    return classify_validation(type(value), value, data) if is_whole else None


def _after_validate(frame: Frame, result: object) -> Violation | None:
    return classify_validation(frame.argument(0), result, frame.argument(1))


#: Python functions whose result shows what C code did inside them.
ON_RETURN: Hooks = {
    "pydantic.main": {
        "BaseModel.__init__": _after_model_init,
        **{f"BaseModel.model_validate{way}": _after_validate for way in ("", "_json", "_strings")},
    },
    "pydantic._internal._dataclasses": {
        "complete_dataclass.<locals>.__init__": _after_dataclass_init
    },
    "pydantic.root_model": {"RootModel.__init__": _after_model_init},
    "pydantic.type_adapter": {
        f"TypeAdapter.validate_{way}": _after_validate for way in ("python", "json", "strings")
    },
}

_SELECTS = [f"{kind}Selector.select" for kind in ("Select", "_PollLike", "Epoll", "Kqueue")]
#: What an event loop runs on every iteration, by module. Tracing the calls that these
#: make would slow the whole process, so calls to the ones that would not replay are traced instead.
EVENT_LOOP_FUNCTIONS = {
    "asyncio.base_events": [
        f"BaseEventLoop.{name}" for name in ("_run_once", "time", "call_later")
    ],
    "asyncio.selector_events": [
        "BaseSelectorEventLoop._read_from_self",
        "BaseSelectorEventLoop._write_to_self",
    ],
    "selectors": _SELECTS,
}
#: Beside those, what a worker calls for each task or item, and a step cannot run or is exempt in.
UNTRACED = EVENT_LOOP_FUNCTIONS | {
    "asyncio.tasks": ["sleep", "wait", "_wait"],
    "temporalio.workflow._context": ["_Runtime.maybe_current"],
    "yieldwork.interpreters.workflow.map_batches": ["MapBatch._begin", "MapBatch._succeed"],
}
EVENT_LOOP_VIOLATIONS = {
    "BaseEventLoop.time": Violation("loop.time()", Hazard.CLOCK),
    "BaseEventLoop.call_later": Violation("loop.call_later()", Hazard.CLOCK),
    **dict.fromkeys(_SELECTS, Violation("selector.select()", Hazard.NETWORK)),
}

#: Python functions to stop on entry, by module and qualified name: those that reach no watched C
#: function, or that would change something before they did.
ON_ENTRY: Hooks = {
    "os": {
        "_Environ.__getitem__": _on_getenv,
        **_refuse("os", "reload_environ"),
        **{
            f"_Environ.__{name}__": lambda frame: hazards.ENVIRON
            for name in ("setitem", "delitem", "iter", "len")
        },
    },
    "random": {"Random.seed": _on_seed},
    "uuid": _refuse("uuid", "uuid1", "getnode") | {"uuid8": _on_uuid8},
    "pathlib": {
        f"_Info.{name}": _on_path_info for name in ("exists", "is_dir", "is_file", "is_symlink")
    },
    "platform": _refuse("platform", "uname", "platform", "python_version"),
    "tempfile": _refuse("tempfile", "gettempdir"),
    "threading": _refuse(
        "threading", "Thread.start", "Thread.join", "Condition.wait", "Event.wait", "current_thread"
    ),
    "concurrent.futures.thread": _refuse("concurrent.futures", "ThreadPoolExecutor.submit"),
    "concurrent.futures.process": _refuse("concurrent.futures", "ProcessPoolExecutor.submit"),
    "concurrent.interpreters": _refuse(
        "concurrent.interpreters",
        *("create", "list_all"),
        *(
            f"Interpreter.{name}"
            for name in ("exec", "call", "prepare_main", "is_running", "close")
        ),
    ),
    "concurrent.interpreters._queues": _refuse(
        "concurrent.interpreters",
        *(f"Queue.{name}" for name in ("put", "get", "get_nowait", "empty", "full", "qsize")),
    ),
    "asyncio.runners": _refuse("asyncio", "run"),
    "asyncio.events": _refuse("asyncio", "new_event_loop"),
    "asyncio.tasks": _refuse("asyncio", "ensure_future", "gather", "run_coroutine_threadsafe"),
    "asyncio.base_events": _refuse(
        "asyncio",
        *("BaseEventLoop.create_task", "BaseEventLoop.run_until_complete"),
        "BaseEventLoop.call_soon_threadsafe",
    ),
}
