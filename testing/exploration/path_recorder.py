"""The observer that draws the path of a run into the chart of an exploration."""

from typing import Any

from ... import dsl
from ...dsl import ActivityFailed, Cancelled, Command, TimedOut
from ...dsl.options import seconds
from ...interpreters.introspection.formatting import format_duration
from ...interpreters.kernel import Branch, Run, spec_of
from ...interpreters.protocol.effects import Effect
from ..simulation.busy_loops import BoundedRecorder
from ..simulation.fakes import name_of
from .chart import CANCELLED, Chart, Node
from .race_delays import awaited_message, enclosing_racers

#: The last nodes that a branch has drawn, each with a label for the edge that will leave it.
type Tails = list[tuple[Node, str]]


def title(command: Command[Any]) -> str | None:
    """A few words for a command that a diagram draws."""
    spec, kind = spec_of(command), type(command).__name__
    subject = getattr(command, spec.subject) if spec.subject else None
    if spec.shape is None or subject is None:
        return spec.shape and kind
    if spec.subject == "duration":
        return f"{kind} {format_duration(seconds(subject))}"
    if spec.subject == "fn":
        return name_of(subject)
    return f"{kind} {getattr(subject, 'name', None) or name_of(subject)}"


def _reason(error: BaseException) -> str:
    if isinstance(error, Cancelled):
        return CANCELLED
    if isinstance(error, ActivityFailed):
        return "times out" if error.type == "Timeout" else "fails"
    return "times out" if isinstance(error, TimedOut) else type(error).__name__


def _owner(branch: Branch) -> Branch:
    """The branch in whose sequence this one is drawn. A `Call` or an undo does not fork."""
    while branch.kind in ("call", "undo") and branch.parent:
        branch = branch.parent
    return branch


class PathRecorder(BoundedRecorder):
    """Keeps a run's transcript, and adds its steps to `chart`."""

    def __init__(self, workflow: str, chart: Chart) -> None:
        super().__init__()
        #: The channels and updates that the run has waited for, and whether ever in a race.
        self.listened: dict[str, bool] = {}
        #: The branch that asked for each effect, by the effect's `id`.
        self.issuers: dict[int, Branch | None] = {}
        self._chart, self._workflow = chart, workflow
        self._start = Node(self._workflow, "start", self._workflow)
        self._root: Tails = [(self._start, "")]
        self._tails: dict[Branch, Tails] = {}
        #: For a branch in a `Race`, `All` or `Timeout`: the branches that have drawn anything.
        self._branches: dict[Branch, list[Branch]] = {}

    def command_started(self, branch: Branch, command: Command[Any], text: str) -> None:
        super().command_started(branch, command, text)
        spec = spec_of(command)
        if spec.shape is None or (name := title(command)) is None:
            return
        owner, parent, in_undo, line = branch, branch.parent, branch.in_undo, self.lines[-1]
        if spec.awaits == "message":
            self._note_listening(branch, command)
            # One that takes a buffered message at once never starts, and is drawn in its parent.
            owner = parent if parent and branch not in parent.children else branch
        owner, shape = _owner(owner), "undo" if in_undo and not spec.nests else spec.shape
        # The length of a sleep may vary, and it is the same node all the same.
        what = "Sleep" if isinstance(command, dsl.Sleep) else name
        node = Node(self._workflow, shape, what, line.place)
        self._chart.describe(node, name, line.text)
        self._move(owner, node, _cause(branch) if in_undo else "")
        if spec.nests:
            self._branches[owner] = []
        elif isinstance(command, dsl.ContinueAsNew):
            self._chart.link(node, self._start, "")
            self._tails[owner] = self._root = [(self._start, "")]

    def command_cancelled(self, branch: Branch, command: Command[Any], text: str) -> None:
        super().command_cancelled(branch, command, text)
        self._note_listening(branch, command)
        self._mark(_owner(branch), CANCELLED)

    def command_returned(self, branch: Branch, command: Command[Any], value: Any) -> None:
        super().command_returned(branch, command, value)
        if spec_of(command).shape in ("race", "all"):
            self._gather(_owner(branch))

    def command_raised(self, branch: Branch, command: Command[Any], error: BaseException) -> None:
        super().command_raised(branch, command, error)
        if spec_of(command).result != "nothing":
            self._mark(_owner(branch), _reason(error))

    def operation_issued(self, number: int, effect: Effect, branch: Branch | None) -> None:
        self.issuers[id(effect)] = branch

    def finish(self, run: Run, ending: str) -> None:
        """Draw how the run ended."""
        shape = {"completed": "completed", "running": "wait"}.get(ending, "failed")
        self._move(run.main, Node(self._workflow, shape, ending), "")

    def _note_listening(self, branch: Branch, command: Command[Any]) -> None:
        if name := awaited_message(command):
            self.listened[name] = bool(enclosing_racers(branch)) or self.listened.get(name, False)

    def _at(self, branch: Branch) -> Tails:
        if (tails := self._tails.get(branch)) is not None:
            return tails
        return self._at(_owner(branch.parent)) if branch.parent else self._root

    def _move(self, branch: Branch, node: Node, cause: str) -> None:
        self._gather(branch)
        for tail, reason in self._at(branch):
            self._chart.link(tail, node, reason or ("" if tail.shape == "undo" else cause))
        self._set(branch, [(node, "")])

    def _set(self, branch: Branch, tails: Tails) -> None:
        forked = branch not in self._tails and branch.kind in ("race", "all", "timeout")
        if forked and branch.parent:
            self._branches.get(_owner(branch.parent), []).append(branch)
        self._tails[branch] = tails

    def _mark(self, branch: Branch, reason: str) -> None:
        """Label the edges that will leave the branch's last nodes with what went wrong."""
        self._gather(branch)
        tails = [
            (at, was or ("" if at.shape == "undo" else reason)) for at, was in self._at(branch)
        ]
        self._set(branch, tails)

    def _gather(self, branch: Branch) -> None:
        """Go on from the branches that decided how a fork ended."""
        if not (branches := self._branches.pop(branch, None)):
            return
        failed = [b for b in branches if b.error and not isinstance(b.error, Cancelled)]
        kept = [b for b in branches if not b.discarded and not b.error]
        undone = [b for b in branches if any(node.shape == "undo" for node, _ in self._tails[b])]
        stopped = [b for b in branches if b.kind == "all"]
        if deciding := [b for b in failed if not b.discarded] or kept or undone or stopped:
            self._tails[branch] = [tail for each in deciding for tail in self._tails[each]]


def _cause(branch: Branch) -> str:
    """Why the undo that a branch belongs to is running."""
    while branch.in_undo and branch.parent:
        branch = branch.parent
    if branch.discarded:
        return "loses"
    return _reason(branch.error) if branch.error else ""
