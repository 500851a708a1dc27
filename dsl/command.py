"""What every command has in common."""

import inspect
from collections.abc import Generator, Iterable
from typing import Any, NoReturn

from .failures import UsageError


class Command[T]:
    """A description of something to do, which answers a `T`. It does nothing until yielded.

    `x = yield from command` is typed; `x = yield command` runs the same.
    """

    __slots__ = ()

    def __iter__(self) -> Generator[Command[Any], Any, T]:
        answer: T = yield self
        return answer

    def __bool__(self) -> NoReturn:
        """`if Activity(is_approved, order):` would otherwise always go ahead."""
        name = type(self).__name__
        raise UsageError(
            f"{name}(...) has no answer until it is yielded; write `yield from {name}(...)`, "
            "or `is not None` to test for an optional command"
        )

    @property
    def parts(self) -> tuple[Command[Any], ...]:
        """The commands written inside this one."""
        return ()


#: The return annotation of a workflow or sub-program whose result is a `T`.
type Program[T] = Generator[Command[Any], Any, T]


class Composite[T](Command[T]):
    """A command that is written as a program over other commands, and runs in its caller's scope.

    Commands that it is given belong in `parts`, so that they are encoded at the user's yield.
    """

    __slots__ = ()

    def expand(self) -> Program[T]:
        """Yield the commands that this one stands for, and return its result."""
        raise NotImplementedError


def walk(command: Command[Any]) -> list[Command[Any]]:
    """A command and all those written inside it, in order."""
    found, stack = [], [command]
    while stack:
        command = stack.pop()
        found.append(command)
        if parts := command.parts:
            stack += parts[::-1]
    return found


def require_commands(holder: str, parts: Iterable[object]) -> None:
    """Refuse anything but commands as the branches of `holder`, guessing what was meant."""
    for part in parts:
        if isinstance(part, Command):
            continue
        if inspect.isgenerator(part) and part.__name__ != "<genexpr>":
            fix = f"write Call({part.__name__}, ...), not {part.__name__}(...)"
        elif isinstance(part, list | tuple) or inspect.isgenerator(part):
            fix = f"write {holder}(*commands), with the star"
        elif isinstance(part, type) and issubclass(part, Command):
            fix = f"write {part.__name__}(...)"
        else:
            fix = "wrap a function in Activity(...) or Call(...)"
        raise UsageError(f"{holder} takes commands, not {type(part).__name__}: {fix}")
