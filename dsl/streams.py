"""Streams: values that a run and its activities emit, and any number of callers read in order."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar, TypeForm

import attrs

from .command import Command
from .failures import InfrastructureFailure, UsageError
from .messages import check_name, instance_of

#: Takes what the running activity emits. Whoever calls an activity's function sets it.
EMITTER: ContextVar[Callable[[Stream[Any], Any], None] | None] = ContextVar(
    "yieldwork.emitter", default=None
)


@attrs.frozen
class Stream[T]:
    """A sequence of values that each run has under this name. A handle's `stream` reads it."""

    name: str = attrs.field(validator=check_name)
    type: TypeForm[T]

    def emit(self, value: T) -> None:
        """In an activity, add a value to the stream of the run that called it.

        It returns at once. The value is sent in the background, and before the activity ends.
        """
        if (emitter := EMITTER.get()) is None:
            raise UsageError(
                f"{self.name}.emit works only in an activity; a workflow yields "
                f"Emit({self.name}, value), and a thread that an activity starts needs a copy of "
                "its context, as asyncio.to_thread gives"
            )
        emitter(self, value)


@attrs.frozen(init=False)
class Emit(Command[None]):
    """Add a value to one of this run's streams. It adds nothing to history."""

    stream: Stream[Any] = attrs.field(validator=instance_of(Stream))
    value: Any

    def __init__[T](self, stream: Stream[T], value: T) -> None:
        self.__attrs_init__(stream, value)


@attrs.frozen
class StreamItem[T]:
    """One value of a stream, as a reader gets it."""

    value: T
    #: Its place in the stream, counted from 0 through every continue-as-new and retry.
    offset: int
    #: The attempt that emitted it: the activity's, or for `Emit` the run's.
    attempt: int = 1
    #: The id of the activity that emitted it, if one did.
    step: str | None = None


@attrs.define
class StreamGap(InfrastructureFailure):
    """The next items of a stream cannot be read. To pass over them, read on with this `after`."""

    conclusive: ClassVar[bool] = False

    message: str
    after: int | None

    def __str__(self) -> str:
        return f"{self.message}; to read what there is, use after={self.after}"
