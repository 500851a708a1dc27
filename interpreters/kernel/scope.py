"""The state of one scope: the run itself, a `Call`, or a branch."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import msgspec

from ...dsl import Cancelled, Command, UndoFailed

if TYPE_CHECKING:
    from .commands.batches import Batcher
    from .frames import Place
    from .mailbox import Letter
    from .transcript import Line

T = TypeVar("T")

#: One of the kernel's own generators. It may yield a command, to run it in its scope; a user's
#: generator, to make that the scope's program; or `PARKED`, after arranging to be resumed.
Steps: TypeAlias = Generator[Any, Any, T]
PARKED: Any = object()

#: A scope that returns cancels its tasks gently: `Serve` then finishes what it has begun.
GENTLE, HARD = 1, 2


class Sealed(msgspec.Struct):
    """What a command will send across a boundary, encoded at its yield."""

    value: Any
    size: int
    #: The command as a transcript spells it, if one is kept.
    text: str


#: The sealed parts of one yielded command, by their `address`.
Seals: TypeAlias = dict[int, Sealed]
#: Tells objects apart as `id` does, but `id` would call the guard's audit hook.
address: Callable[[object], int] = object.__hash__


class Undo(msgspec.Struct):
    """A registered undo. One that could not be encoded holds the error as its `command`."""

    number: int
    command: Command[Any] | BaseException
    seals: Seals
    size: int
    origin: Place | None


#: How far an operation has got: it may be held back or refused between the two.
ASKED, ISSUED = 1, 2


class Step:
    """The step of a `Compensate` while it runs, and how far the first of its operations has got."""

    progress = 0

    def __init__(self, outer: Step | None) -> None:
        self.outer = outer

    def reach(self, progress: int) -> None:
        """Note how far one of its operations has got, here and in the steps around it."""
        step: Step | None = self
        while step and step.progress < progress:
            step.progress, step = progress, step.outer


class Bug(Exception):
    """Marks an error that the program must not catch, although its class would allow that."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Scope(msgspec.Struct, eq=False):
    """A stack of generators that runs until it parks, with the undos and children that it owns."""

    parent: Scope | None
    label: str
    seals: Seals = {}
    #: The nearest scope around it that has a line of the user's to show.
    caller: Scope | None = None
    #: The innermost step of a `Compensate` that it is in.
    step: Step | None = None
    #: It is an undo, or inside one.
    undoing: bool = False
    batcher: Batcher | None = None
    #: What it runs, unless that is one of the kernel's generators.
    command: Command[Any] | None = None
    frames: list[Generator[Any, Any, Any]] = []
    children: dict[Scope, None] = {}
    undos: list[Undo] = []
    #: Messages, or tasks holding them, in a result that program code has not seen yet.
    unseen: list[Letter | Scope] = []
    #: Finished tasks whose results hold such messages.
    keepers: list[Scope] = []
    #: The user's generator, if this scope runs one.
    program: Generator[Any, Any, Any] | None = None
    #: The last command that it had to wait for.
    waits_for: Command[Any] | None = None
    #: That command's line in the transcript, if one is kept.
    line: Line | None = None
    #: Its full name in a transcript, once something has asked.
    name: str | None = None
    #: Where an undo was registered or a task was spawned.
    origin: Place | None = None
    #: While parked: how to ask what it waits for to stop. `None` if that cannot be asked.
    interrupt: Callable[[], None] | None = None
    #: 0, `GENTLE` or `HARD`. A cancel is `pending` until `Cancelled` is thrown into the program.
    cancelled: int = 0
    pending: bool = False
    shields: int = 0
    #: Its body has returned or raised.
    ended: bool = False
    #: Its program has ended, and it is waiting for its children or running its undos.
    closing: bool = False
    done: bool = False
    value: Any = None
    error: BaseException | None = None
    #: A failure that the scope must end with, whatever its body does.
    doom: BaseException | None = None
    #: Nobody wants its work any more. It is `excused` if it had not failed by then.
    discarded: bool = False
    excused: bool = False
    #: How many unseen results include this finished task's, and whether it is let go after them.
    lent: int = 0
    unwanted: bool = False
    #: It leaves its undos for `All` to run.
    holds_undos: bool = False
    #: It is answering a request of `Serve`.
    serving: bool = False
    #: Called when the body ends, and when the whole scope has.
    on_end: Callable[[Scope], None] | None = None
    on_done: Callable[[Scope], None] | None = None
    #: Called when a child is done, while this scope waits for its children.
    on_child: Callable[[Scope], None] | None = None

    __repr__ = object.__repr__  # Its fields lead to the whole run.

    def sealed(self, command: Command[Any]) -> Any:
        """What was encoded for `command` when it was yielded."""
        return self.seals[address(command)].value

    def adopt(self, child: Scope) -> None:
        """Take over the undos and unseen messages of a child whose work is kept."""
        if child.undos:
            if len(child.undos) > len(self.undos):
                self.undos, child.undos = child.undos, self.undos
            self.undos += child.undos
            child.undos = []
        self.take_messages(child)

    def take_messages(self, child: Scope) -> None:
        """Take over a child's unseen messages at once, so that a cancel always finds them."""
        if child.unseen:
            self.unseen += child.unseen
            child.unseen = []

    def result(self) -> Any:
        """Answer or raise what a finished scope ended with."""
        if self.error is not None:
            raise self.error
        return self.value


def merge(first: BaseException | None, later: BaseException | None) -> BaseException | None:
    """The one error to raise for two. A failed undo is never hidden behind another error."""
    if first is None or later is None or later is first:
        return first or later
    if isinstance(later, UndoFailed):
        if not isinstance(first, UndoFailed):
            return UndoFailed(list(later.failures), merge(first, later.original))
        first.failures += later.failures
        first.original = merge(first.original, later.original)
    elif isinstance(first, UndoFailed):
        first.original = merge(first.original, later)
    elif not isinstance(later, Cancelled):
        vars(first).setdefault("_others", []).append(later)
    return first
