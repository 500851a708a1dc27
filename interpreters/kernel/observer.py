"""The one way to watch a run from outside the kernel."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from ...dsl import Command
from ...dsl.signatures import Signature
from ..introspection.frames import Place
from ..protocol.effects import Effect

if TYPE_CHECKING:
    from .run import Run

#: Why a scope exists. The timer of a `Timeout` is a second `"timeout"` branch, with no command.
type ScopeKind = Literal["root", "call", "race", "timeout", "all", "task", "undo", "handler"]


class Branch(Protocol):
    """What an observer may read of a scope. `Scope` describes each attribute."""

    kind: ScopeKind
    label: str
    command: Command[Any] | None
    waits_for: Command[Any] | None
    error: BaseException | None

    @property
    def parent(self) -> Branch | None: ...
    @property
    def children(self) -> Iterable[Branch]: ...
    @property
    def running(self) -> bool: ...
    @property
    def cancelled(self) -> bool: ...
    @property
    def discarded(self) -> bool: ...
    @property
    def in_undo(self) -> bool: ...
    def place(self) -> Place | None: ...
    def places(self) -> Iterable[Place]: ...


class Observer:
    """Is told what a run does, and changes nothing. Each `text` was formatted at the yield."""

    def turn_started(self, run: Run) -> None:
        """The run is about to handle events. Its clock stands still until the next turn."""

    def turn_ended(self, effects: Sequence[tuple[int, Effect]]) -> None:
        """These effects go to the driver, in this order."""

    def command_started(self, branch: Branch, command: Command[Any], text: str) -> None:
        """A command is about to run."""

    def command_cancelled(self, branch: Branch, command: Command[Any], text: str) -> None:
        """A command does not start, because a pending cancel is thrown at it."""

    def command_returned(self, branch: Branch, command: Command[Any], value: Any) -> None:
        """A command has answered. One that never waits is reported only if it has a value."""

    def command_raised(self, branch: Branch, command: Command[Any], error: BaseException) -> None:
        """A command that had started has raised a `Failure` or `Cancelled`."""

    def undo_registered(self, branch: Branch, command: Command[Any], text: str) -> None:
        """The `Compensate` in `command` has registered the undo in `text`."""

    def operation_issued(self, number: int, effect: Effect, branch: Branch | None) -> None:
        """An operation has passed admission. With no branch, it is the kernel's own."""

    def branch_done(self, branch: Branch) -> None:
        """A scope has finished."""

    def callee_used(self, kind: str, target: Any, signature: Signature) -> None:
        """A command names this `"activity"`, `"workflow"` or Nexus `"operation"`."""

    def id_generated(self, id: str) -> None:
        """The run has drawn a random id."""

    def patch_checked(self, name: str) -> None:
        """The driver has been asked about a patch marker."""

    def note(self, branch: Branch, text: str) -> None:
        """Anything else that belongs in a transcript."""
