"""Signals, updates and queries: their declarations, and the commands on both ends."""

from collections.abc import Callable, Sequence
from typing import (
    Any,
    NoReturn,
    Protocol,
    TypeForm,
    get_origin,
    overload,
)

import attrs

from .annotations import without_alias
from .command import Command, Program
from .failures import Failure, UsageError
from .options import Duration, require_count, require_name, seconds


class HasId(Protocol):
    """Any handle of a run."""

    @property
    def id(self) -> str: ...


type Address = str | HasId


def check_name(_: object, __: object, name: str) -> None:
    require_name(name, "a declaration's name")
    if name.startswith("__"):
        raise UsageError(f"names that start with two underscores are Temporal's: {name!r}")


def instance_of(*kinds: type) -> Callable[[Any, Any, Any], None]:
    def check(command: object, _: object, value: object) -> None:
        if not isinstance(value, kinds):
            expected = " or ".join(f"{kind.__name__}(name, ...)" for kind in kinds)
            raise UsageError(f"{type(command).__name__} takes a declared {expected}, not {value!r}")

    return check


def _check_key(command: object, _: object, key: str | None) -> None:
    if key is not None:
        require_name(key, f"{type(command).__name__}(key=)")


def run_id(address: Address) -> str:
    """The id in `address`."""
    found = getattr(address, "id", address)
    require_name(found, "a run's id")
    return str(found)


def _require_tuple_to_spread(spread: bool, kind: object) -> None:
    if spread and get_origin(without_alias(kind)) is not tuple:
        raise UsageError(f"spread=True needs a type such as tuple[int, str], not {kind!r}")


@attrs.frozen
class Dynamic:
    """A signal, update, query or start under any name, with its arguments as plain JSON data.

    A declaration of this type takes every message of its kind that has no declaration of its own.
    """

    name: str
    args: Sequence[Any] = attrs.field(default=(), converter=tuple)


@attrs.frozen
class Channel[T]:
    """A Temporal signal of this name, buffered first in, first out. Its type may be `None`.

    With `spread=True`, here and on an `Update` or a `Query`, the type is a tuple and each of its
    items is an argument of its own, as a handler with several parameters has them in the SDK.
    """

    name: str = attrs.field(validator=check_name)
    type: TypeForm[T]
    spread: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _require_tuple_to_spread(self.spread, self.type)


@attrs.frozen
class Update[A, R]:
    """A Temporal update. `validate` raises a `Failure` to refuse one before it enters history."""

    name: str = attrs.field(validator=check_name)
    request: TypeForm[A]
    reply: TypeForm[R]
    validate: Callable[[A], object] | None = attrs.field(default=None, kw_only=True)
    spread: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _require_tuple_to_spread(self.spread, self.request)


@attrs.frozen
class State[T]:
    """A Temporal query that answers the value last published."""

    name: str = attrs.field(validator=check_name)
    type: TypeForm[T]


@attrs.frozen
class Query[A, R]:
    """A Temporal query that answers a function of its argument."""

    name: str = attrs.field(validator=check_name)
    argument: TypeForm[A]
    result: TypeForm[R]
    spread: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _require_tuple_to_spread(self.spread, self.argument)


@attrs.frozen(eq=False)
class Request[A, R]:
    """An update that has been received, and whose caller waits for a `Reply`."""

    update: Update[A, R]
    value: A
    #: The update's id, which is unique within the run.
    id: str = ""


@attrs.frozen
class Signal[T](Command[T]):
    """Wait for the channel's next message."""

    channel: Channel[T] = attrs.field(validator=instance_of(Channel))


@attrs.frozen
class Poll[T](Command[list[T]]):
    """Take every buffered message of the channel, without waiting."""

    channel: Channel[T] = attrs.field(validator=instance_of(Channel))


@attrs.frozen(init=False)
class Send(Command[None]):
    """Send a message to a run. Of messages with one `key`, the run takes only the first."""

    channel: Channel[Any] = attrs.field(validator=instance_of(Channel))
    value: Any
    to: str = attrs.field(kw_only=True)
    key: str | None = attrs.field(default=None, kw_only=True, validator=_check_key)

    @overload
    def __init__(self, channel: Channel[None], *, to: Address, key: str | None = None) -> None: ...
    @overload
    def __init__[A](
        self, channel: Channel[A], value: A, *, to: Address, key: str | None = None
    ) -> None: ...
    def __init__(self, channel: Any, value: Any = None, *, to: Any, key: Any = None) -> None:
        self.__attrs_init__(channel, value, to=run_id(to), key=key)


@attrs.frozen
class Receive[A, R](Command[Request[A, R]]):
    """Wait for the next request of an update."""

    update: Update[A, R] = attrs.field(validator=instance_of(Update))


@attrs.frozen(init=False)
class Reply(Command[None]):
    """Answer a request with a value, or refuse it with a `Failure`. A second reply is an error."""

    request: Request[Any, Any]
    value: Any

    @overload
    def __init__(self, request: Request[Any, None]) -> None: ...
    @overload
    def __init__[R](self, request: Request[Any, R], value: R | Failure) -> None: ...
    def __init__(self, request: Any, value: Any = None) -> None:
        if not isinstance(request, Request):
            raise UsageError(f"Reply takes what Receive answered, not {request!r}")
        self.__attrs_init__(request, value)


@attrs.frozen(init=False)
class Serve(Command[NoReturn]):
    """Run `handler` for each request or signal, each in a scope of its own. Spawn it.

    The handler is a program, or a function that answers a command or a value. Its result commits
    its work, and is the reply to an update. Its `Failure` undoes its work, and is the reply to an
    update; a signal is then listed in `status().unread`. At most `limit` run at once, and those
    that have begun are finished before the run returns or continues as new.
    """

    subject: Update[Any, Any] | Channel[Any] = attrs.field(validator=instance_of(Update, Channel))
    handler: Callable[[Any], Any]
    limit: int | None = attrs.field(default=None, kw_only=True)

    @overload
    def __init__[A, R](
        self,
        subject: Update[A, R],
        handler: Callable[[A], Program[R]] | Callable[[A], Command[R]] | Callable[[A], R],
        *,
        limit: int | None = None,
    ) -> None: ...
    @overload
    def __init__[A](
        self, subject: Channel[A], handler: Callable[[A], object], *, limit: int | None = None
    ) -> None: ...
    def __init__(self, subject: Any, handler: Any, *, limit: int | None = None) -> None:
        require_count(limit, "Serve(limit=)")
        self.__attrs_init__(subject, handler, limit=limit)


@attrs.frozen(init=False)
class Ask[T](Command[T]):
    """Send an update to a run and answer its reply. Updates with one `key` apply once.

    When cancelled it waits for the reply all the same, for at most `grace`.
    """

    update: Update[Any, Any] = attrs.field(validator=instance_of(Update))
    value: Any
    to: str = attrs.field(kw_only=True)
    key: str | None = attrs.field(default=None, kw_only=True, validator=_check_key)
    grace: float = attrs.field(default=300.0, kw_only=True)

    @overload
    def __init__[R](
        self: Ask[R],
        update: Update[None, R],
        *,
        to: Address,
        key: str | None = None,
        grace: Duration = 300,
    ) -> None: ...
    @overload
    def __init__[R, A](
        self: Ask[R],
        update: Update[A, R],
        value: A,
        *,
        to: Address,
        key: str | None = None,
        grace: Duration = 300,
    ) -> None: ...
    def __init__(
        self, update: Any, value: Any = None, *, to: Any, key: Any = None, grace: Any = 300
    ) -> None:
        self.__attrs_init__(update, value, to=run_id(to), key=key, grace=seconds(grace, "grace="))


@attrs.frozen(init=False)
class Publish(Command[None]):
    """Set the value that readers of `state` see, even after the run has closed."""

    state: State[Any] = attrs.field(validator=instance_of(State))
    value: Any

    def __init__[A](self, state: State[A], value: A) -> None:
        self.__attrs_init__(state, value)


@attrs.frozen(init=False)
class Expose(Command[None]):
    """Answer a query with `fn`; or give an update a check that sees the run's state.

    `fn` must not change anything. A check refuses a request by raising a `Failure`.
    """

    subject: Query[Any, Any] | Update[Any, Any] = attrs.field(validator=instance_of(Query, Update))
    fn: Callable[[Any], Any]

    @overload
    def __init__[A, R](self, subject: Query[A, R], fn: Callable[[A], R]) -> None: ...
    @overload
    def __init__[A](self, subject: Update[A, Any], fn: Callable[[A], object]) -> None: ...
    def __init__(self, subject: Any, fn: Any) -> None:
        self.__attrs_init__(subject, fn)


@attrs.frozen(init=False)
class Read[T](Command[T]):
    """Answer a run's published state, or its answer to a query."""

    subject: State[Any] | Query[Any, Any] = attrs.field(validator=instance_of(State, Query))
    argument: Any = None
    of: str = attrs.field(kw_only=True)

    @overload
    def __init__[R](self: Read[R], subject: State[R] | Query[None, R], *, of: Address) -> None: ...
    @overload
    def __init__[R, A](
        self: Read[R], subject: Query[A, R], argument: A, *, of: Address
    ) -> None: ...
    def __init__(self, subject: Any, argument: Any = None, *, of: Any) -> None:
        self.__attrs_init__(subject, argument, of=run_id(of))
