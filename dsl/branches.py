"""Commands that run other commands side by side."""

from typing import Any, Literal, overload

import attrs

from .command import Command, require_commands
from .failures import UsageError
from .options import require_count


@attrs.frozen(init=False)
class Race[T](Command[T]):
    """Answer `(index, value)` of the first branch to settle, or raise its failure.

    The losers are cancelled, and their undos run even if they go on to finish.
    """

    commands: tuple[Command[Any], ...]

    @overload
    def __init__[A, B](
        self: Race[tuple[Literal[0], A] | tuple[Literal[1], B]], a: Command[A], b: Command[B], /
    ) -> None: ...
    @overload
    def __init__[A, B, C](
        self: Race[tuple[Literal[0], A] | tuple[Literal[1], B] | tuple[Literal[2], C]],
        a: Command[A],
        b: Command[B],
        c: Command[C],
        /,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D](
        self: Race[
            tuple[Literal[0], A]
            | tuple[Literal[1], B]
            | tuple[Literal[2], C]
            | tuple[Literal[3], D]
        ],
        a: Command[A],
        b: Command[B],
        c: Command[C],
        d: Command[D],
        /,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D, E](
        self: Race[
            tuple[Literal[0], A]
            | tuple[Literal[1], B]
            | tuple[Literal[2], C]
            | tuple[Literal[3], D]
            | tuple[Literal[4], E]
        ],
        a: Command[A],
        b: Command[B],
        c: Command[C],
        d: Command[D],
        e: Command[E],
        /,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D, E, F](
        self: Race[
            tuple[Literal[0], A]
            | tuple[Literal[1], B]
            | tuple[Literal[2], C]
            | tuple[Literal[3], D]
            | tuple[Literal[4], E]
            | tuple[Literal[5], F]
        ],
        a: Command[A],
        b: Command[B],
        c: Command[C],
        d: Command[D],
        e: Command[E],
        f: Command[F],
        /,
    ) -> None: ...
    @overload
    def __init__[A](self: Race[tuple[int, A]], *commands: Command[A]) -> None: ...
    def __init__(self, *commands: Command[Any]) -> None:
        if not commands:
            raise UsageError("Race needs at least one branch; an empty one would never answer")
        require_commands("Race", commands)
        self.__attrs_init__(commands)

    @property
    def parts(self) -> tuple[Command[Any], ...]:
        return self.commands


@attrs.frozen(init=False)
class All[T](Command[T]):
    """Answer every branch's result, in order, with at most `limit` branches running at once.

    The first failure cancels the rest, and is raised after all have settled and been undone.
    `batch=n` packs up to n calls of one activity into one Temporal activity, whose timeout then
    covers them together.
    """

    commands: tuple[Command[Any], ...]
    limit: int | None = attrs.field(default=None, kw_only=True)
    batch: int | None = attrs.field(default=None, kw_only=True)

    @overload
    def __init__[A, B](
        self: All[tuple[A, B]],
        a: Command[A],
        b: Command[B],
        /,
        *,
        limit: int | None = None,
        batch: int | None = None,
    ) -> None: ...
    @overload
    def __init__[A, B, C](
        self: All[tuple[A, B, C]],
        a: Command[A],
        b: Command[B],
        c: Command[C],
        /,
        *,
        limit: int | None = None,
        batch: int | None = None,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D](
        self: All[tuple[A, B, C, D]],
        a: Command[A],
        b: Command[B],
        c: Command[C],
        d: Command[D],
        /,
        *,
        limit: int | None = None,
        batch: int | None = None,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D, E](
        self: All[tuple[A, B, C, D, E]],
        a: Command[A],
        b: Command[B],
        c: Command[C],
        d: Command[D],
        e: Command[E],
        /,
        *,
        limit: int | None = None,
        batch: int | None = None,
    ) -> None: ...
    @overload
    def __init__[A, B, C, D, E, F](
        self: All[tuple[A, B, C, D, E, F]],
        a: Command[A],
        b: Command[B],
        c: Command[C],
        d: Command[D],
        e: Command[E],
        f: Command[F],
        /,
        *,
        limit: int | None = None,
        batch: int | None = None,
    ) -> None: ...
    @overload
    def __init__[A](
        self: All[tuple[A, ...]],
        *commands: Command[A],
        limit: int | None = None,
        batch: int | None = None,
    ) -> None: ...
    def __init__(
        self, *commands: Command[Any], limit: int | None = None, batch: int | None = None
    ) -> None:
        require_commands("All", commands)
        require_count(limit, "All(limit=)")
        require_count(batch, "All(batch=)")
        self.__attrs_init__(commands, limit=limit, batch=batch)

    @property
    def parts(self) -> tuple[Command[Any], ...]:
        return self.commands
