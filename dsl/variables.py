"""Variables that travel with a request, such as its tenant or its id."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeForm, overload

import attrs

from .failures import UsageError
from .options import require_name

_RECORD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class Binding(NamedTuple):
    """The value of a `Context`: as it was bound here, or as plain JSON data if it was received."""

    value: Any
    type: Any = Any
    #: For one that was received: its JSON, and what decodes that as a type.
    data: bytes = b""
    decode: Callable[[Any], Any] | None = None


#: Every `Context` that has a value, by name. A mapping is replaced, and never changed.
BINDINGS: ContextVar[Mapping[str, Binding]] = ContextVar("yieldwork.context", default=frozendict())


def require_log_field(name: str, what: str) -> None:
    """Refuse a name that `logging` uses for a field of its own."""
    if name in _RECORD_FIELDS:
        raise UsageError(f"{what} becomes a field of log records, which already have a {name!r}")


@attrs.frozen
class Context[T]:
    """A variable that travels from a client to a run, its activities, children and messages.

    >>> tenant = Context("tenant", str)
    >>> with tenant.bind("acme"):
    ...     tenant.get()
    'acme'
    """

    name: str
    type: TypeForm[T]

    def __attrs_post_init__(self) -> None:
        require_name(self.name, "a Context's name")
        require_log_field(self.name, "a Context's name")

    @overload
    def get(self, /) -> T: ...
    @overload
    def get[D](self, default: D, /) -> T | D: ...
    def get(self, default: Any = ..., /) -> Any:
        """The value. If there is none, `default`, or without one a `LookupError`."""
        if (binding := BINDINGS.get().get(self.name)) is not None:
            return binding.decode(self.type) if binding.decode else binding.value
        if default is ...:
            raise LookupError(f"context {self.name} has no value; bind one, or give a default")
        return default

    @contextlib.contextmanager
    def bind(self, value: T) -> Iterator[None]:
        """Give it a value for a `with` block, and for all that the block starts or sends."""
        token = BINDINGS.set({**BINDINGS.get(), self.name: Binding(value, self.type)})
        try:
            yield
        finally:
            BINDINGS.reset(token)

    @staticmethod
    def log_filter(record: logging.LogRecord) -> bool:
        """A filter for a logger or a handler, which adds every bound value to each record."""
        for name, binding in BINDINGS.get().items():
            vars(record).setdefault(name, binding.value)
        return True
