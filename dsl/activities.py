"""Declaring an activity, and the command that runs one."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, Protocol, TypeForm, Unpack, overload

import attrs

from .command import Command
from .failures import UsageError
from .options import ActivityOptions, check_options, require_name
from .signatures import Named, Signature, read_signature

# The SDK has no accessor for what `temporalio.activity.defn` was given.
_SDK_DEFINITION = "__temporal_activity_definition"
_DECLARATIONS = frozenset({"__yieldwork_activity__", _SDK_DEFINITION})


class _CallableObject[*Ts, T](Protocol):
    def __call__(self, *args: *Ts) -> T: ...


@attrs.frozen(eq=False)
class ActivityDefinition:
    """An activity's signature and default options."""

    signature: Signature
    options: Mapping[str, Any]


@attrs.frozen
class Method:
    """A method named through its class, or a callable class; the worker supplies the object."""

    fn: Callable[..., Any]


@overload
def activity[F: Callable[..., Any]](fn: F, /) -> F: ...
@overload
def activity[F: Callable[..., Any]](
    *, name: str | None = None, **options: Unpack[ActivityOptions]
) -> Callable[[F], F]: ...
def activity[F: Callable[..., Any]](
    fn: F | None = None, /, *, name: str | None = None, **options: Unpack[ActivityOptions]
) -> F | Callable[[F], F]:
    """Give an activity a name or default options, and return the function itself. Optional."""
    check_options("@activity", options, ActivityOptions)

    def declare(fn: F) -> F:
        if not callable(fn):
            raise UsageError(f"@activity takes keywords only: write @activity(name={fn!r})")
        owner: Any = fn.__func__ if isinstance(fn, MethodType) else fn
        owner.__yieldwork_activity__ = name, options
        return fn

    return declare if fn is None else declare(fn)


def _class_if_callable_object(fn: object) -> object:
    """An object with a `__call__` method and no name of its own is declared by its class."""
    if hasattr(fn, "__name__") or not callable(fn) or not inspect.isfunction(type(fn).__call__):
        return fn
    return type(fn)


def interruptible(fn: object) -> bool:
    """Whether a sync function may have an exception raised in its thread to stop it."""
    return not getattr(getattr(fn, _SDK_DEFINITION, None), "no_thread_cancel_exception", False)


def activity_name(fn: object) -> str:
    """The name under which Temporal knows a function, a method or a callable object."""
    if (
        type(fn) is FunctionType
        and fn.__name__ != "<lambda>"
        and _DECLARATIONS.isdisjoint(vars(fn))
    ):
        return fn.__name__
    declared, _ = getattr(fn, "__yieldwork_activity__", (None, None))
    adopted = getattr(getattr(fn, _SDK_DEFINITION, None), "name", None)
    own = getattr(_class_if_callable_object(fn), "__name__", None)
    name: str | None = declared or adopted or own
    if name is None or name == "<lambda>" or not callable(fn):
        hint = "write Activity(fn, *args), not Activity(fn(*args))"
        if isinstance(fn, str):
            hint = f"write Activity.named({fn!r}, ..., returns=T)"
        raise UsageError(f"an activity is a named function or method, not {fn!r}; {hint}")
    return name


def is_dynamic(fn: object) -> bool:
    """Whether a function is under `temporalio.activity.defn(dynamic=True)`."""
    return getattr(getattr(fn, _SDK_DEFINITION, None), "name", "") is None


def activity_definition(target: object) -> ActivityDefinition:
    """The definition of a function, a bound method, a callable object or a `Method`."""
    fn: Any = target
    slot = "__yieldwork_function__"
    if type(target) is Method:
        fn, slot = target.fn, "__yieldwork_method__"
    elif type(target) is MethodType:
        fn, slot = target.__func__, "__yieldwork_method__"
    elif isinstance(target, type):
        name = target.__name__
        raise UsageError(
            f"{name} is a class; give the worker {name}(), and yield Activity.method({name}, ...)"
        )
    elif (fn := _class_if_callable_object(target)) is not target:
        slot = "__yieldwork_method__"
    # Cached on the function, with its owner, because `functools.wraps` copies it to a wrapper.
    cached: tuple[object, ActivityDefinition] | None = getattr(fn, slot, None)
    if cached and cached[0] is fn:
        return cached[1]
    name = activity_name(fn)
    code = fn.__call__ if isinstance(fn, type) else fn
    if inspect.isgeneratorfunction(code):
        raise UsageError(f"{name} is a generator; write Call({name}, ...) or Child({name}, ...)")
    if not inspect.isfunction(inspect.unwrap(code)):
        raise UsageError(f"{name} is not a Python function; wrap it in one, with annotations")
    _, options = getattr(fn, "__yieldwork_activity__", (None, {}))
    lenient = hasattr(fn, _SDK_DEFINITION)
    signature = read_signature(name, code, skip=fn is not target, program=False, lenient=lenient)
    definition = ActivityDefinition(signature, options)
    setattr(fn, slot, (fn, definition))
    return definition


@attrs.frozen(init=False)
class Activity[T](Command[T]):
    """Run a function on a worker and answer its result.

    By default an attempt may take 5 minutes, and there are 10, with waits doubling from 1 s to
    100 s. With `heartbeat=` the worker sends heartbeats, so the activity hears a cancel.
    """

    fn: Callable[..., Any] | Method | Named
    args: tuple[Any, ...]
    options: Mapping[str, Any]

    @overload
    def __init__[R, *Ts](
        self: Activity[R],
        fn: Callable[[*Ts], Awaitable[R]],
        /,
        *args: *Ts,
        **options: Unpack[ActivityOptions],
    ) -> None: ...
    @overload
    def __init__[R, *Ts](
        self: Activity[R], fn: Callable[[*Ts], R], /, *args: *Ts, **options: Unpack[ActivityOptions]
    ) -> None: ...
    def __init__(self, fn: Any, /, *args: Any, **options: Any) -> None:  # type: ignore[misc]
        if options:
            check_options("Activity", options, ActivityOptions)
        assign = object.__setattr__
        assign(self, "fn", fn)
        assign(self, "args", args)
        assign(self, "options", options)

    @overload
    @staticmethod
    def method[*Ts, R](
        fn: type[_CallableObject[*Ts, Awaitable[R]]],
        /,
        *args: *Ts,
        **options: Unpack[ActivityOptions],
    ) -> Activity[R]: ...
    @overload
    @staticmethod
    def method[*Ts, R](
        fn: type[_CallableObject[*Ts, R]], /, *args: *Ts, **options: Unpack[ActivityOptions]
    ) -> Activity[R]: ...
    @overload
    @staticmethod
    def method[*Ts, R](
        fn: Callable[[Any, *Ts], Awaitable[R]], /, *args: *Ts, **options: Unpack[ActivityOptions]
    ) -> Activity[R]: ...
    @overload
    @staticmethod
    def method[*Ts, R](
        fn: Callable[[Any, *Ts], R], /, *args: *Ts, **options: Unpack[ActivityOptions]
    ) -> Activity[R]: ...
    @staticmethod  # type: ignore[misc]  # mypy cannot match *Ts with *Any
    def method(fn: Any, /, *args: Any, **options: Any) -> Activity[Any]:
        """Run `Class.method`, or call a `Class`, on whichever object the worker was given."""
        target: Any = Method(fn)
        return Activity(target, *args, **options)

    @staticmethod
    def named[R](
        name: str,
        /,
        *args: object,
        returns: TypeForm[R],
        types: Sequence[Any] | None = None,
        **options: Unpack[ActivityOptions],
    ) -> Activity[R]:
        """Run an activity by name. Arguments are encoded as `types`, or else as their classes."""
        require_name(name, "an activity's name")
        target: Any = Named(name, returns, types)
        return Activity(target, *args, **options)
