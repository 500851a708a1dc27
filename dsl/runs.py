"""Commands that start, inspect and end runs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import (
    Any,
    Literal,
    NoReturn,
    TypeForm,
    Unpack,
    overload,
)

import attrs

from .command import Command, Program
from .failures import UsageError
from .messages import Update, run_id
from .options import (
    ChildOptions,
    ContinueOptions,
    NexusOptions,
    OptionsBesideUpdate,
    StartOptions,
    check_options,
    require_name,
)
from .signatures import Named

#: After this many failed attempts, an undo needs attention.
UNDO_FAILURES = 3


@attrs.frozen
class Started[T, Reply = Any]:
    """What `Start` answers. `reply` answers the update that the start carried, if any."""

    id: str
    reply: Reply = attrs.field(default=None)
    returns: Any = attrs.field(default=Any, repr=False)
    #: Whether the run was there already.
    attached: bool = attrs.field(default=False, repr=False)


@attrs.frozen
class Unread:
    """A signal that a run accepted and did not handle to the end. `value` is plain JSON data."""

    channel: str
    value: Any


@attrs.frozen
class Owed:
    """An undo that has failed for good or was never run, or a step in doubt that has no undo."""

    name: str
    reason: str
    #: What `skip` takes: the name, and a number after it if others have that name too.
    id: str = attrs.field(default="", repr=False, eq=False)


@attrs.frozen
class Failing:
    """A step or an undo that is being retried, or is parked. `attempt` counts those that failed."""

    id: str
    name: str
    attempt: int
    error: str
    undo: bool = False
    parked: bool = False

    @property
    def needs_attention(self) -> bool:
        """Whether it is parked, or is an undo that has failed three times."""
        return self.parked or (self.undo and self.attempt >= UNDO_FAILURES)


@attrs.frozen
class RunStatus:
    """Where a run stands.

    `error` is the bug of a `stuck` run, the failure of a `failed` one, or what a running one has
    that no worker can read or run. `waiting` has the command at which each branch waits.
    """

    state: Literal[
        "running", "stuck", "completed", "failed", "cancelled", "terminated", "timed_out"
    ]
    error: str | None = None
    unread: Sequence[Unread] = attrs.field(default=(), repr=False)
    owed: Sequence[Owed] = attrs.field(default=(), repr=False)
    waiting: Sequence[str] = attrs.field(default=(), repr=False)
    failing: Sequence[Failing] = attrs.field(default=(), repr=False)

    @property
    def needs_attention(self) -> bool:
        """Whether it is stuck, parked, or closed and owing, or an undo has failed three times."""
        is_open = self.state in ("running", "stuck")
        troubled = self.error is not None if is_open else bool(self.owed)
        return troubled or any(each.needs_attention for each in self.failing)


@attrs.frozen(init=False)
class StartCommand[T](Command[T]):
    """What `Child` and `Start` share."""

    workflow: Callable[..., Program[Any]] | Named
    args: tuple[Any, ...]
    options: Mapping[str, Any]

    def _init(self, workflow: Any, args: tuple[Any, ...], options: Mapping[str, Any]) -> None:
        schema = ChildOptions if isinstance(self, Child) else StartOptions
        check_options(type(self).__name__, options, schema)
        self.__attrs_init__(workflow, args, options)


def _named(name: str, returns: Any, types: Sequence[Any] | None) -> Any:
    require_name(name, "a workflow's name")
    return Named(name, returns, types)


class Child[T](StartCommand[T]):
    """Run a workflow and answer its result. It is cancelled with its parent."""

    __slots__ = ()

    def __init__[R, *Ts](
        self: Child[R],
        workflow: Callable[[*Ts], Program[R]],
        /,
        *args: *Ts,
        **options: Unpack[ChildOptions],
    ) -> None:
        self._init(workflow, args, options)

    @staticmethod
    def named[R](
        name: str,
        /,
        *args: object,
        returns: TypeForm[R],
        types: Sequence[Any] | None = None,
        **options: Unpack[ChildOptions],
    ) -> Child[R]:
        """Run a workflow by name. Arguments are encoded as `types`, or else as their classes."""
        return Child(_named(name, returns, types), *args, **options)


class Start[T, Reply = Any](StartCommand[Started[T, Reply]]):
    """Start a workflow that outlives this run."""

    __slots__ = ()

    @overload
    def __init__[R, U, *Ts, A](
        self: Start[R, U],
        workflow: Callable[[*Ts], Program[R]],
        /,
        *args: *Ts,
        update: tuple[Update[A, U], A],
        **options: Unpack[OptionsBesideUpdate],
    ) -> None: ...
    @overload
    def __init__[R, *Ts](
        self: Start[R],
        workflow: Callable[[*Ts], Program[R]],
        /,
        *args: *Ts,
        **options: Unpack[StartOptions],
    ) -> None: ...
    def __init__(self, workflow: Any, /, *args: Any, **options: Any) -> None:  # type: ignore[misc]
        self._init(workflow, args, options)

    @staticmethod
    def named[R](
        name: str,
        /,
        *args: object,
        returns: TypeForm[R],
        types: Sequence[Any] | None = None,
        **options: Unpack[StartOptions],
    ) -> Start[R]:
        """Start a workflow by name. Arguments are encoded as `types`, or else as their classes."""
        return Start(_named(name, returns, types), *args, **options)


@attrs.frozen
class Status(Command[RunStatus]):
    """Answer a run's `RunStatus`."""

    run: str = attrs.field(converter=run_id)


@attrs.frozen
class Terminate(Command[None]):
    """End a run at once, with no undos. On an unknown or closed one it does nothing."""

    run: str = attrs.field(converter=run_id)


def _check_name(_: object, field: attrs.Attribute[str], value: str) -> None:
    require_name(value, f"an operation's {field.name}")


@attrs.frozen
class Operation[A, R]:
    """A Nexus operation: the contract between its callers and the workflow that serves it."""

    service: str = attrs.field(validator=_check_name)
    name: str = attrs.field(validator=_check_name)
    input: TypeForm[A]
    output: TypeForm[R]


@attrs.frozen(init=False)
class Nexus[T](Command[T]):
    """Call an operation through a Nexus endpoint and answer its result."""

    operation: Operation[Any, Any]
    input: Any
    endpoint: str = attrs.field(kw_only=True)
    options: Mapping[str, Any] = attrs.field(kw_only=True)

    def __init__[R, A](
        self: Nexus[R],
        operation: Operation[A, R],
        input: A,
        *,
        endpoint: str,
        **options: Unpack[NexusOptions],
    ) -> None:
        if not isinstance(operation, Operation):
            raise UsageError(f"Nexus takes an Operation(service, name, In, Out), not {operation!r}")
        require_name(endpoint, "Nexus(endpoint=)")
        check_options("Nexus", options, NexusOptions)
        self.__attrs_init__(operation, input, endpoint=endpoint, options=options)


@attrs.frozen(init=False)
class ContinueAsNew(Command[NoReturn]):
    """Restart the workflow with new arguments and an empty history.

    Unread messages and published state go along. With undos pending, `undos` must say whether
    the next run takes them over (`"carry"`) or the work stands (`"commit"`).

    `Serve` first finishes the requests that it has begun. If its handlers may change the state
    meanwhile, write `ContinueAsNew(lambda: (state,))`: the function is called once they are done.

    `workflow=` continues as another workflow with the same result type. As a function's last line,
    write `return (yield from ContinueAsNew(...))`, which type checkers accept.
    """

    args: tuple[Any, ...]
    undos: Literal["carry", "commit"] | None = attrs.field(default=None, kw_only=True)
    workflow: Callable[..., Program[Any]] | None = attrs.field(default=None, kw_only=True)
    options: Mapping[str, Any] = attrs.field(kw_only=True)

    def __init__(
        self,
        *args: object,
        undos: Literal["carry", "commit"] | None = None,
        workflow: Callable[..., Program[Any]] | None = None,
        **options: Unpack[ContinueOptions],
    ) -> None:
        check_options("ContinueAsNew", options, ContinueOptions)
        if undos not in (None, "carry", "commit"):
            raise UsageError(f"ContinueAsNew(undos=) is 'carry' or 'commit', not {undos!r}")
        self.__attrs_init__(args, undos=undos, workflow=workflow, options=options)

    @property
    def late(self) -> Callable[[], object] | None:
        """The function that gives the arguments, if it was written with one."""
        return self.args[0] if len(self.args) == 1 and inspect.isroutine(self.args[0]) else None
