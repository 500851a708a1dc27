"""Commands for waiting, scopes, tasks and undos."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, overload

import attrs

from .command import Command, Composite, Program, require_commands
from .failures import Failure, UsageError
from .messages import Address, run_id
from .options import Duration, require_name, seconds
from .runs import Started


class Task[T]:
    """What `Spawn` answers: a running branch, for `Join` and `Cancel`."""

    __slots__ = ()


class Lock:
    """A lock for `Locked`. Waiters get it in order. Runs that share one do not block each other."""

    __slots__ = ()


@attrs.frozen
class Sleep(Command[None]):
    """Wait for a duration, or until a time with a zone. Zero or the past starts no timer."""

    duration: Duration | None = None
    until: datetime | None = attrs.field(default=None, kw_only=True)
    summary: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if (self.duration is None) == (self.until is None):
            raise UsageError("write Sleep(duration) or Sleep(until=time)")
        if self.duration is not None:
            seconds(self.duration, "Sleep's duration")
        elif not isinstance(self.until, datetime) or self.until.utcoffset() is None:
            raise UsageError(f"Sleep(until=) takes a datetime with a zone, not {self.until!r}")
        if self.summary is not None:
            require_name(self.summary, "Sleep(summary=)")


@attrs.frozen(init=False)
class Call[T](Command[T]):
    """Run a sub-program in a scope of its own. Its arguments are passed by reference."""

    program: Callable[..., Program[Any]]
    args: tuple[Any, ...]

    def __init__[R, *Ts](
        self: Call[R], program: Callable[[*Ts], Program[R]], /, *args: *Ts
    ) -> None:
        if not callable(program):
            kind, name = type(self).__name__, getattr(program, "__name__", "program")
            raise UsageError(f"write {kind}({name}, *args), not {kind}({name}(*args))")
        self.__attrs_init__(program, args)


class Inline[T](Call[T]):
    """As `Call`, with the program's activities run one after another by a single Temporal activity.

    Each is still durable before the next begins. The arguments are copied, as a child's are.
    """

    __slots__ = ()

    def __init__[R, *Ts](
        self: Inline[R], program: Callable[[*Ts], Program[R]], /, *args: *Ts
    ) -> None:
        super().__init__(program, *args)


class _Wrapper[T](Command[T]):
    __slots__ = ()
    command: Command[Any]

    def __attrs_post_init__(self) -> None:
        require_commands(type(self).__name__, (self.command,))

    @property
    def parts(self) -> tuple[Command[Any], ...]:
        return (self.command,)


@attrs.frozen
class Timeout[T](_Wrapper[T]):
    """Answer the command's result, or cancel it and raise `TimedOut` once it has unwound."""

    command: Command[T]
    duration: Duration = attrs.field(validator=lambda _, __, v: seconds(v, "Timeout's duration"))


@attrs.frozen
class Shield[T](_Wrapper[T]):
    """Run a command to its end. A cancel that arrives meanwhile is deferred until after it."""

    command: Command[T]


@attrs.frozen
class Attempt[T](_Wrapper[T | Failure], Composite[T | Failure]):
    """Answer the command's result, or the `Failure` that it raised. A cancel is still raised."""

    command: Command[T]

    def expand(self) -> Program[T | Failure]:
        try:
            return (yield from self.command)
        except Failure as failure:
            return failure


@attrs.frozen
class Locked[T](_Wrapper[T]):
    """Hold a `Lock` through a command and through its undos."""

    lock: Lock = attrs.field(validator=attrs.validators.instance_of(Lock))
    command: Command[T] = attrs.field()


@attrs.frozen
class Spawn[T](_Wrapper[Task[T]]):
    """Start a command beside the program, and answer its task. The scope's end cancels it."""

    command: Command[T]


@attrs.frozen
class Join[T](Command[T]):
    """Wait for a task or a started run. Losing a race does not stop what is waited for."""

    target: Task[T] | Started[T] = attrs.field()

    @target.validator
    def _check_target(self, _: object, target: object) -> None:
        if not isinstance(target, Task | Started):
            raise UsageError(f"Join takes what Spawn or Start answered, not {target!r}")


@attrs.frozen(init=False)
class Cancel(Command[None]):
    """Ask a task or a run to stop, without waiting for it.

    On a finished one it does nothing, except that a message which a task took, and which the
    program has not seen, goes back to its channel.
    """

    target: Task[Any] | str

    def __init__(self, target: Task[Any] | Address) -> None:
        self.__attrs_init__(target if isinstance(target, Task) else run_id(target))


@attrs.frozen
class Until(Command[None]):
    """Wait until `predicate()`, a function of the run's own state, is true."""

    predicate: Callable[[], object] = attrs.field()

    @predicate.validator
    def _check_predicate(self, _: object, predicate: object) -> None:
        if not callable(predicate):
            raise UsageError("Until takes a function: write Until(lambda: condition)")


@attrs.frozen(init=False)
class Compensate[T](Command[T]):
    """Register an undo, which runs if the scope fails, is cancelled or loses a race.

    `Compensate(undo=command)` registers it now. `Compensate(step, undo=lambda result: command)`
    runs the step and registers the undo if it succeeds, with nothing able to come between.

    If the step may have taken effect without an answer, `if_unknown` runs before its failure is
    raised. It defaults to `undo` if that is a command; with a function, `UndoFailed` is raised.
    `if_unknown=None` says that such a step needs no undo.
    """

    step: Command[Any] | None = None
    undo: Command[Any] | Callable[[Any], Command[Any]] = attrs.field(kw_only=True)
    if_unknown: Command[Any] | None = attrs.field(default=None, kw_only=True)
    #: Whether `if_unknown=None` was written out.
    ignores_unknown: bool = attrs.field(default=False, kw_only=True)

    @overload
    def __init__(self: Compensate[None], *, undo: Command[Any]) -> None: ...
    @overload
    def __init__[R](
        self: Compensate[R],
        step: Command[R],
        *,
        undo: Callable[[R], Command[Any]] | Command[Any],
        if_unknown: Command[Any] | None = ...,
    ) -> None: ...
    def __init__(self, step: Any = None, *, undo: Any, if_unknown: Any = ...) -> None:
        ignores = if_unknown is None
        if_unknown = None if if_unknown is ... else if_unknown
        if step is None and (callable(undo) or if_unknown is not None):
            raise UsageError(
                "write Compensate(undo=command), or Compensate(step, undo=lambda result: command)"
            )
        if callable(if_unknown):
            raise UsageError("if_unknown= has no result to work from; give it a command")
        self.__attrs_init__(step, undo=undo, if_unknown=if_unknown, ignores_unknown=ignores)
        require_commands("Compensate", self.parts)

    @property
    def parts(self) -> tuple[Command[Any], ...]:
        step = () if self.step is None else (self.step,)
        undo = () if callable(self.undo) else (self.undo,)
        return step + undo + (() if self.if_unknown is None else (self.if_unknown,))


@attrs.frozen
class Commit(Command[None]):
    """Forget this scope's undos so far: its work stands whatever comes next."""
