"""The state of one scope: the run itself, a `Call`, a branch, a task or an undo."""

from collections.abc import Callable, Generator, Iterator
from contextvars import Context
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from ...dsl import Command
from ..introspection.frames import Place, in_finally, innermost_place, suspended_at
from ..protocol.events import Message
from .encoding import EncodedParts, identity
from .observer import ScopeKind

if TYPE_CHECKING:
    from .buffered import BufferedMessage
    from .commands.batches import Batcher
    from .commands.tasks import Joins
    from .inline.base import InlineProgram
    from .steps import CompensatedStep
    from .unwinding import Undo


#: One of the kernel's own generators. It may yield a command, to run it in its scope; a user's
#: generator, to make that the scope's program; or `PARKED`, after arranging to be resumed.
type Routine[T] = Generator[Any, Any, T]
PARKED = sentinel("PARKED")

#: The levels of a cancel. A scope that returns cancels its tasks gently, which lets `Serve` finish
#: the requests that it has begun.
GENTLE, HARD = 1, 2


class Inherited(msgspec.Struct, frozen=True):
    """What the commands around a scope have set up for all that runs inside them."""

    #: The innermost step of a `Compensate`.
    step: CompensatedStep | None = None
    #: The batcher of the innermost `All(batch=)`.
    batcher: Batcher | None = None
    in_undo: bool = False
    #: For the innermost task: by channel, the signals that it took last, and may be handling.
    signals_in_hand: dict[str, list[Message]] | None = None
    #: The inline program, unless this is inside a command that it has left to the workflow.
    inline: InlineProgram | None = None


class Scope(msgspec.Struct, eq=False):
    """A stack of generators that runs until it parks, with the undos and children that it owns."""

    parent: Scope | None
    kind: ScopeKind
    #: Its part of a name in a transcript, such as `race[0]`. A `Call` has none.
    label: str = ""
    #: The values of the command that was last yielded, and of the commands inside it.
    encoded: EncodedParts = {}
    inherited: Inherited = Inherited()
    #: The nearest scope around it that has a line of the user's to show.
    caller: Scope | None = None
    #: The context that it is stepped in.
    context: Context = msgspec.field(default_factory=Context)
    #: Where an undo was registered or a task was spawned.
    origin: Place | None = None
    state: Literal["running", "draining", "closing", "done"] = "running"

    #: Its body, unless that is one of the kernel's generators.
    command: Command[Any] | None = None
    frames: list[Generator[Any, Any, Any]] = []
    #: The user's generator, if one of the frames is.
    program: Generator[Any, Any, Any] | None = None
    #: The last command that it had to wait for.
    waits_for: Command[Any] | None = None
    #: While parked: how to ask what it waits for to stop. `None` if that cannot be asked.
    interrupt: Callable[[], None] | None = None

    children: dict[Scope, None] = {}
    undos: list[Undo] = []
    #: Messages, or joined tasks that hold them, in a result that has not reached program code.
    unconsumed_messages: list[BufferedMessage | Scope] = []
    #: Set on a task, and on the scope that has spawned one.
    joins: Joins | None = None

    #: 0, `GENTLE` or `HARD`. The cancel is pending until `Cancelled` is thrown into the program.
    cancel_level: int = 0
    cancel_pending: bool = False
    #: How many `Shield` commands it is inside.
    shields: int = 0
    #: If its work is no longer wanted: whether it was still healthy at that point, or had failed.
    discarded_while: Literal["healthy", "failed"] | None = None

    value: Any = None
    error: BaseException | None = None
    #: A failure that it must end with whatever its body does, such as that of one of its tasks.
    forced_error: BaseException | None = None
    #: Called when its body ends, when it is done, and when a child that it waits for is done.
    on_end: Callable[[Scope], None] | None = None
    on_done: Callable[[Scope], None] | None = None
    on_child_done: Callable[[Scope], None] | None = None

    __repr__ = object.__repr__  # Its fields lead to the whole run.

    @property
    def running(self) -> bool:
        return self.state == "running"

    @property
    def done(self) -> bool:
        return self.state == "done"

    @property
    def cancelled(self) -> bool:
        return bool(self.cancel_level)

    @property
    def discarded(self) -> bool:
        return self.discarded_while is not None

    @property
    def in_undo(self) -> bool:
        return self.inherited.in_undo

    @property
    def failing(self) -> bool:
        """Whether it will end with an error."""
        return self.error is not None or self.forced_error is not None

    def protected(self) -> bool:
        """Whether it is where a cancel is never thrown."""
        return bool(self.shields) or self.state != "running" or in_finally(self.program)

    def cancel_due(self) -> bool:
        """Whether its next wait must raise `Cancelled`."""
        return self.cancel_pending and not self.protected()

    def places(self) -> Iterator[Place]:
        """The user's lines that led to where it is, innermost first."""
        scope: Scope | None = self
        while scope is not None:
            yield from suspended_at(scope.program)
            if scope.origin:
                yield scope.origin
                return
            scope = scope.caller

    def place(self) -> Place | None:
        """The user's line that it is at."""
        scope: Scope | None = self
        while scope is not None:
            if place := (scope.program and innermost_place(scope.program)) or scope.origin:
                return place
            scope = scope.caller
        return None

    def encoded_for(self, command: Command[Any]) -> Any:
        """What was encoded for `command` when it was yielded."""
        return self.encoded[identity(command)].value

    def adopt(self, child: Scope) -> None:
        """Take over the undos and unconsumed messages of a child whose work is kept."""
        if child.undos:
            if len(child.undos) > len(self.undos):
                self.undos, child.undos = child.undos, self.undos
            self.undos += child.undos
            child.undos = []
        self.take_messages(child)

    def take_messages(self, child: Scope) -> None:
        """Take over a child's unconsumed messages at once, so that a cancel always finds them."""
        if child.unconsumed_messages:
            self.unconsumed_messages += child.unconsumed_messages
            child.unconsumed_messages = []

    def result(self) -> Any:
        """Answer or raise what a finished scope ended with."""
        if self.error is not None:
            raise self.error
        return self.value
