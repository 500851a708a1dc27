"""A recorder that also draws the way its run takes into a chart."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from .. import dsl
from ..dsl import ActivityFailed, Cancelled, Command, TimedOut
from ..dsl.options import seconds
from ..interpreters.introspection.formatting import format_duration
from ..interpreters.kernel import Branch, Run, spec_of
from ..interpreters.protocol.effects import Effect
from .chart import CANCELLED, Chart, Node
from .contests import awaited_message, branches_around
from .fakes import name_of
from .spinning import BoundedRecorder

if TYPE_CHECKING:
    from .simulated import SimulatedRun

#: The nodes that a scope has just left, each with the mishap that it left by, if any.
Tails: TypeAlias = list[tuple[Node, str]]


def title(command: Command[Any]) -> str | None:
    """A few words for a command that a diagram draws."""
    spec, kind = spec_of(command), type(command).__name__
    subject = getattr(command, spec.subject) if spec.subject else None
    if spec.shape is None or subject is None:
        return spec.shape and kind
    if spec.subject == "duration":
        return f"{kind} {format_duration(seconds(subject))}"
    return (
        name_of(subject)
        if spec.subject == "fn"
        else f"{kind} {getattr(subject, 'name', None) or name_of(subject)}"
    )


def _mishap(error: BaseException) -> str:
    if isinstance(error, Cancelled):
        return CANCELLED
    if isinstance(error, ActivityFailed):
        return "times out" if error.type == "Timeout" else "fails"
    return "times out" if isinstance(error, TimedOut) else type(error).__name__


def _owner(scope: Branch) -> Branch:
    """The scope whose line of steps this one carries on. A `Call` or an undo is no fork."""
    while scope.kind in ("call", "undo") and scope.parent:
        scope = scope.parent
    return scope


class Trail(BoundedRecorder):
    """Keeps a run's transcript, and adds its steps to `chart` if there is one."""

    def __init__(self, simulated: SimulatedRun, chart: Chart | None) -> None:
        super().__init__()
        #: The channels and updates that the run has waited for, and whether ever in a race.
        self.listened: dict[str, bool] = {}
        #: The branch that asked for each effect, by the effect's `id`.
        self.issuers: dict[int, Branch | None] = {}
        self._chart, self._workflow = chart, simulated.definition.name
        self._start = Node(self._workflow, "start", self._workflow)
        self._root: Tails = [(self._start, "")]
        self._tails: dict[Branch, Tails] = {}
        #: For a scope inside a `Race`, `All` or `Timeout`: the branches that have drawn anything.
        self._branches: dict[Branch, list[Branch]] = {}

    def command_started(self, scope: Branch, command: Command[Any], text: str) -> None:
        super().command_started(scope, command, text)
        self._note_listening(scope, command)
        spec, name = spec_of(command), title(command)
        # A branch that takes a buffered message at once never starts, and is drawn in its parent.
        instant = spec.awaits == "message" and scope.parent and scope not in scope.parent.children
        if self._chart is None or spec.shape is None or name is None:
            return
        owner, line = _owner(scope.parent if instant and scope.parent else scope), self.lines[-1]
        shape = "undo" if scope.in_undo and not spec.nests else spec.shape
        # The length of a sleep may vary, and it is the same node all the same.
        what = "Sleep" if isinstance(command, dsl.Sleep) else name
        node = Node(self._workflow, shape, what, line.place)
        self._chart.describe(node, name, line.text)
        self._move(owner, node, _cause(scope) if scope.in_undo else "")
        if spec.nests:
            self._branches[owner] = []
        elif isinstance(command, dsl.ContinueAsNew):
            self._chart.link(node, self._start, "")
            self._tails[owner] = self._root = [(self._start, "")]

    def command_cancelled(self, scope: Branch, command: Command[Any], text: str) -> None:
        super().command_cancelled(scope, command, text)
        self._note_listening(scope, command)
        if self._chart is not None:
            self._mark(_owner(scope), CANCELLED)

    def command_returned(self, scope: Branch, command: Command[Any], value: Any) -> None:
        super().command_returned(scope, command, value)
        if self._chart is not None and spec_of(command).shape in ("race", "all"):
            self._gather(_owner(scope))

    def command_raised(self, scope: Branch, command: Command[Any], error: BaseException) -> None:
        super().command_raised(scope, command, error)
        if self._chart is not None and spec_of(command).result != "nothing":
            self._mark(_owner(scope), _mishap(error))

    def operation_issued(self, number: int, effect: Effect, scope: Branch | None) -> None:
        self.issuers[id(effect)] = scope

    def finish(self, run: Run, ending: str) -> None:
        """Draw how the run ended."""
        if self._chart is not None:
            shape = {"completed": "completed", "running": "wait"}.get(ending, "failed")
            self._move(run.main, Node(self._workflow, shape, ending), "")

    def _note_listening(self, scope: Branch, command: Command[Any]) -> None:
        if name := awaited_message(command):
            self.listened[name] = bool(branches_around(scope)) or self.listened.get(name, False)

    def _at(self, scope: Branch) -> Tails:
        if (tails := self._tails.get(scope)) is not None:
            return tails
        return self._at(_owner(scope.parent)) if scope.parent else self._root

    def _move(self, scope: Branch, node: Node, cause: str) -> None:
        assert self._chart is not None
        self._gather(scope)
        for tail, mishap in self._at(scope):
            self._chart.link(tail, node, mishap or ("" if tail.shape == "undo" else cause))
        self._set(scope, [(node, "")])

    def _set(self, scope: Branch, tails: Tails) -> None:
        forked = scope not in self._tails and scope.kind in ("race", "all", "timeout")
        if forked and scope.parent:
            self._branches.get(_owner(scope.parent), []).append(scope)
        self._tails[scope] = tails

    def _mark(self, scope: Branch, mishap: str) -> None:
        """The scope goes on from where it is because of `mishap`."""
        self._gather(scope)
        tails = self._at(scope)
        self._set(
            scope, [(node, was or ("" if node.shape == "undo" else mishap)) for node, was in tails]
        )

    def _gather(self, scope: Branch) -> None:
        """Go on from the branches that decided how a fork ended."""
        if not (branches := self._branches.pop(scope, None)):
            return
        failed = [b for b in branches if b.error and not isinstance(b.error, Cancelled)]
        kept = [b for b in branches if not b.discarded and not b.error]
        undone = [b for b in branches if any(node.shape == "undo" for node, _ in self._tails[b])]
        stopped = [b for b in branches if b.kind == "all"]
        if deciding := [b for b in failed if not b.discarded] or kept or undone or stopped:
            self._tails[scope] = [tail for branch in deciding for tail in self._tails[branch]]


def _cause(scope: Branch) -> str:
    """Why the undos that a scope is among are running."""
    while scope.in_undo and scope.parent:
        scope = scope.parent
    if scope.discarded:
        return "loses"
    return _mishap(scope.error) if scope.error else ""
