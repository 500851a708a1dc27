"""A recorder that also draws the way its run takes into a chart."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from .. import dsl
from ..dsl import ActivityFailed, Cancelled, Command, Race, TimedOut, Timeout
from ..dsl.options import seconds
from ..interpreters.kernel.commands.continuing import Continuing
from ..interpreters.kernel.run import Run
from ..interpreters.kernel.scope import Scope, Steps
from ..interpreters.kernel.spelling import span
from ..interpreters.kernel.table import TABLE
from ..interpreters.kernel.transcript import Recorder
from .chart import CANCELLED, Chart, Node
from .contests import awaited_message, branches_around
from .fakes import name_of
from .spinning import spin_detector

if TYPE_CHECKING:
    from .simulated import Simulated

#: The nodes that a scope has just left, each with the mishap that it left by, if any.
Tails: TypeAlias = list[tuple[Node, str]]
_FORKS = (Race, Timeout, dsl.All)
_TRANSPARENT = (dsl.Compensate, dsl.Shield)
_WAITS = (dsl.Signal, dsl.Receive, dsl.Sleep, dsl.Until, dsl.Join)


def title(command: Command[Any]) -> str | None:
    """A few words for a command that does something outside its run, or waits for that."""
    match command:
        case dsl.Activity():
            return name_of(command.fn)
        case dsl.Signal():
            return f"Signal {command.channel.name}"
        case dsl.Sleep():
            return "Sleep" if command.until else f"Sleep {span(seconds(command.duration or 0))}"
        case dsl.Send():
            return f"Send {command.channel.name}"
        case dsl.Receive() | dsl.Serve() | dsl.Ask():
            return f"{type(command).__name__} {command.update.name}"
        case dsl.Child() | dsl.Start():
            return f"{type(command).__name__} {name_of(command.workflow)}"
        case dsl.Nexus():
            return f"Nexus {command.operation.name}"
        case dsl.Until() | dsl.Join() | dsl.Terminate() | dsl.ContinueAsNew():
            return type(command).__name__
    return None


def _mishap(error: BaseException) -> str:
    if isinstance(error, Cancelled):
        return CANCELLED
    if isinstance(error, ActivityFailed):
        return "times out" if error.type == "Timeout" else "fails"
    return "times out" if isinstance(error, TimedOut) else type(error).__name__


def _owner(scope: Scope) -> Scope:
    """The scope whose line of steps this one carries on. A `Call` or an undo is no fork."""
    while scope.label in ("", "undo") and scope.parent:
        scope = scope.parent
    return scope


class Trail(Recorder):
    """Keeps a run's transcript, and adds its steps to `chart` if there is one."""

    def __init__(self, simulated: Simulated, chart: Chart | None) -> None:
        super().__init__(spin_detector(simulated))
        #: The channels and updates that the run has waited for, and whether ever in a race.
        self.listened: dict[str, bool] = {}
        self._chart, self._workflow = chart, simulated.definition.name
        self._start = Node(self._workflow, "start", self._workflow)
        self._root: Tails = [(self._start, "")]
        self._tails: dict[Scope, Tails] = {}
        #: For a scope inside a `Race`, `All` or `Timeout`: the branches that have drawn anything.
        self._branches: dict[Scope, list[Scope]] = {}

    def command(self, run: Run, scope: Scope, command: Command[Any], label: str = "") -> None:
        super().command(run, scope, command, label)
        if name := awaited_message(command):
            raced = bool(label or branches_around(scope))
            self.listened[name] = raced or self.listened.get(name, False)
        if self._chart is None or type(command) is dsl.Compensate:
            return
        owner, line = _owner(scope), scope.line
        stopped = scope.pending and TABLE[type(command)].waits and run.cancel_due(scope)
        if stopped:
            return self._mark(owner, CANCELLED)
        if isinstance(command, Race):
            shape, name = "race", "Race"
        elif isinstance(command, Timeout):
            shape, name = "race", f"Timeout {span(seconds(command.duration))}"
        elif isinstance(command, dsl.All):
            shape, name = "all", "All"
        elif name := title(command):
            shape = "undo" if scope.undoing else "wait" if isinstance(command, _WAITS) else "step"
        else:
            return
        assert line is not None
        # The length of a sleep may vary, and it is the same node all the same.
        what = "Sleep" if isinstance(command, dsl.Sleep) else name
        node = Node(self._workflow, shape, what, line.place)
        self._chart.describe(node, name, line.text)
        self._move(owner, node, _cause(scope) if scope.undoing else "")
        if isinstance(command, dsl.ContinueAsNew):
            self._chart.link(node, self._start, "")
            self._root = [(self._start, "")]
            self._tails[owner] = self._root

    def follow(
        self, run: Run, scope: Scope, command: Command[Any], steps: Steps[Any]
    ) -> Steps[Any]:
        if self._chart is None or isinstance(command, _TRANSPARENT):
            return super().follow(run, scope, command, steps)
        return self._follow(run, scope, command, steps)

    def finish(self, run: Run, ending: str) -> None:
        """Draw how the run ended."""
        if self._chart is not None:
            shape = {"completed": "completed", "running": "wait"}.get(ending, "failed")
            self._move(run.root, Node(self._workflow, shape, ending), "")

    def _follow(
        self, run: Run, scope: Scope, command: Command[Any], steps: Steps[Any]
    ) -> Steps[Any]:
        owner, forks = _owner(scope), isinstance(command, _FORKS)
        if forks:
            self._tails[owner], self._branches[owner] = self._at(owner), []
        try:
            value = yield from super().follow(run, scope, command, steps)
        except run.expected as error:
            if not isinstance(error, Continuing):
                self._mark(owner, _mishap(error))
            raise
        if forks:
            self._gather(owner)
        return value

    def _at(self, scope: Scope) -> Tails:
        if (tails := self._tails.get(scope)) is not None:
            return tails
        return self._at(_owner(scope.parent)) if scope.parent else self._root

    def _move(self, scope: Scope, node: Node, cause: str) -> None:
        assert self._chart is not None
        self._gather(scope)
        for tail, mishap in self._at(scope):
            self._chart.link(tail, node, mishap or ("" if tail.shape == "undo" else cause))
        self._set(scope, [(node, "")])

    def _set(self, scope: Scope, tails: Tails) -> None:
        forked = scope not in self._tails and scope.label.startswith(("race[", "all[", "timeout"))
        if forked and scope.parent:
            self._branches.get(_owner(scope.parent), []).append(scope)
        self._tails[scope] = tails

    def _mark(self, scope: Scope, mishap: str) -> None:
        """The scope goes on from where it is because of `mishap`."""
        self._gather(scope)
        tails = self._at(scope)
        self._set(
            scope, [(node, was or ("" if node.shape == "undo" else mishap)) for node, was in tails]
        )

    def _gather(self, scope: Scope) -> None:
        """Go on from the branches that decided how a fork ended."""
        if not (branches := self._branches.pop(scope, None)):
            return
        failed = [b for b in branches if b.error and not isinstance(b.error, Cancelled)]
        kept = [b for b in branches if not b.discarded and not b.error]
        undone = [b for b in branches if any(node.shape == "undo" for node, _ in self._tails[b])]
        stopped = [b for b in branches if b.label.startswith("all[")]
        if deciding := [b for b in failed if not b.discarded] or kept or undone or stopped:
            self._tails[scope] = [tail for branch in deciding for tail in self._tails[branch]]


def _cause(scope: Scope) -> str:
    """Why the undos that a scope is among are running."""
    while scope.undoing and scope.parent:
        scope = scope.parent
    if scope.discarded:
        return "loses"
    return _mishap(scope.error) if scope.error else ""
