"""The `contextvars` context in which each part of a run goes on.

The run starts in the one that its driver gives, which holds only what interceptors have set. A
branch copies its parent's, a `Call` shares it, and a message is handled in the one it arrived in.
"""

import decimal
from collections.abc import Callable, Generator
from contextvars import Context
from typing import TYPE_CHECKING, Any

from ...dsl import Activity
from ...dsl.variables import BINDINGS
from ..introspection import frames
from ..protocol.bindings import bind_received
from ..protocol.effects import Effect
from ..protocol.events import Message

if TYPE_CHECKING:
    from .run import Run


def _copy_decimal_context() -> None:
    decimal.setcontext(decimal.getcontext().copy())


def independent_copy(context: Context) -> Context:
    """A copy that shares no `decimal` settings either, since programs change those in place."""
    copy = context.copy()
    copy.run(_copy_decimal_context)
    return copy


def branch_context(context: Context, body: object) -> Context:
    """The context of a branch that runs `body`. A lone activity runs none of the program's code."""
    return context.copy() if type(body) is Activity else independent_copy(context)


def close_in(context: Context, generator: Generator[Any, Any, Any]) -> None:
    """End a generator in its own context, the only one in which its `with` blocks can be left."""
    try:
        context.run(frames.close, generator)
    except RuntimeError:  # The context has been entered already.
        frames.close(generator)


class Contexts:
    """The context that a run began in, and those of the effects of its present turn."""

    def __init__(self, run: Run) -> None:
        self._run = run
        #: By the number of each operation that this turn has issued.
        self.of_operations: dict[int, Context] = {}

    def start_from(self, given: Context) -> None:
        """Have the program begin in a copy of `given`. It must not have taken a turn yet."""
        run, self._initial = self._run, given.copy()
        self._initial.run(bind_received, run.codec, run.lifetime.carryover.bound)
        run.root.context = independent_copy(self._initial)

    def of_effect(self, number: int, effect: Effect) -> Context | None:
        """The context of the yield behind one of this turn's effects, for a driver to act in."""
        return self.of_operations.get(number) if number else getattr(effect, "context", None)

    def of_message(self, message: Message, around: Context | None = None) -> Context:
        """Where to handle a message. A `Context` that its sender left unbound is as in `around`."""
        context = independent_copy(self._initial if message.context is None else message.context)
        if bindings := (self._initial if around is None else around).get(BINDINGS):
            context.run(BINDINGS.set, bindings)
        context.run(bind_received, self._run.codec, message.bound)
        return context

    def call_for[T](self, message: Message, fn: Callable[..., T], *args: Any) -> T:
        """Call a validator or a query's function in its message's context."""
        return self.of_message(message).run(fn, *args)
