"""A run's operations: admitting them within limits, aborting them and ending them."""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ...codecs.faults import CANCELLED, Fault, to_fault
from ...dsl import Cancelled, LimitExceeded
from .effects import (
    Abort,
    Answer,
    Effect,
    RunActivity,
    StartRun,
    StartTimer,
    WatchRun,
    Window,
)
from .events import NOTHING, Done, Outcome
from .limits import no_room
from .scope import ASKED, ISSUED, Scope, Step

if TYPE_CHECKING:
    from .run import Run
    from .transcript import Line

# What an activity adds to history when it has a workflow task to itself, rounded up.
_EVENTS_EACH = 7
_BYTES_EACH = 400
# After this many refusals for want of history, the program is taken to be swallowing them.
_REFUSALS = 100
_ABORT = Abort()
_NUMBER = operator.attrgetter("number")


class Operation(msgspec.Struct, eq=False):
    """One request. It is held until it has a `number`, and is `over` once nobody waits for it."""

    owner: Operations
    effect: Effect
    window: Window | None
    scope: Scope | None
    #: Where the program asked for it, if a transcript is kept.
    line: Line | None
    #: It finishes what has taken effect already, so a full history does not refuse it.
    owed: bool
    #: How long its scope waits for its outcome after a cancel.
    grace: float | None
    #: Gets its outcome. With none, the scope is parked on it, and is resumed.
    then: Callable[[Outcome], None] | None = None
    #: Each may register an undo when it ends, for which history keeps room until then.
    steps: Sequence[Step] = ()
    #: The timer of its grace.
    timer: Operation | None = None
    number: int = 0
    #: Set while it is in the batch that is being handled.
    outcome: Outcome | None = None
    aborted: bool = False
    over: bool = False

    def __call__(self) -> None:
        """As the interrupt of a parked scope."""
        self.owner.abort(self)


def steps_of(scopes: Iterable[Scope]) -> list[Step]:
    """The steps that an operation for these scopes is part of."""
    return [scope.step for scope in scopes if scope.step]


def _window(effect: Effect) -> Window | None:
    if type(effect) is RunActivity:
        return "local" if effect.settings.local else "activity"
    if type(effect) is StartRun and effect.child:
        return "child" if effect.child == "awaited" else None
    return None if type(effect) is WatchRun and effect.child else effect.window


class Operations:
    """Everything that a run has pending at its driver, or is holding back."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.pending: dict[int, Operation] = {}
        self.issued = 0
        self.full = False
        self._judged = self._measured = self._refusals = self._undos = 0
        self._open: dict[Window | None, int] = defaultdict(int)
        # A window is fixed when it first fills. Local activities that overlap are not grouped on
        # replay as they were live, so they go one at a time.
        self._windows: dict[Window | None, int] = {"local": 1}
        self.held: dict[Window | None, deque[Operation]] = {}
        #: While the present task has no room for more bytes: what waits for the next.
        self._next_task: deque[Operation] | None = None
        self._task = self._task_bytes = 0
        #: The last number that the driver has been given, and later ones that it must not be.
        self._handed = 0
        self._withdrawn: set[int] = set()

    def perform(self, scope: Scope, effect: Effect, grace: float | None = None) -> Any:
        """Start an operation. Yield the result of this for its outcome, or else for `Cancelled`."""
        step, owed = scope.step, type(effect) is Answer
        operation = Operation(self, effect, _window(effect), scope, scope.line, owed, grace)
        if step:
            operation.steps = (step,)
            step.reach(ASKED)
        self._admit(operation)
        return self._run.park(scope, None if operation.over or effect.notice else operation)

    def start(
        self,
        effect: Effect,
        scope: Scope | None,
        then: Callable[[Outcome], None],
        owed: bool = False,
        steps: Sequence[Step] = (),
    ) -> Operation:
        """Ask for an operation. One with no scope is the kernel's own, and is never held back."""
        line = scope.line if scope else None
        operation = Operation(self, effect, _window(effect), scope, line, owed, None, then, steps)
        for step in steps:
            step.reach(ASKED)
        if scope is None:
            self._issue(operation)
        else:
            self._admit(operation)
        return operation

    def abort(self, operation: Operation) -> None:
        """Ask an operation to stop. If it can have an effect, wait for its outcome all the same."""
        if operation.outcome is not None or operation.over:
            return
        operation.aborted = True
        unsent = operation.number > self._handed and type(operation.effect) is RunActivity
        if unsent:
            self._withdrawn.add(operation.number)
        if unsent or not operation.number or operation.effect.harmless:
            self._forget(operation)
            return self._tell(operation, CANCELLED)
        if operation.window != "local":
            self._run.effects.append((operation.number, _ABORT))
        if operation.grace == 0:
            self._tell(operation, CANCELLED)
        elif operation.grace is not None:
            timer = StartTimer(operation.grace, "grace after a cancel")
            operation.timer = self.start(timer, None, lambda _: self._tell(operation, CANCELLED))

    def drop(self, operation: Operation) -> None:
        """Forget an operation that is harmless, or has not been sent."""
        operation.over, operation.then = True, None
        self._forget(operation)

    def hand_over(self, effects: list[tuple[int, Effect]]) -> list[tuple[int, Effect]]:
        """A turn's effects, less the activities that were cancelled in the turn that asked."""
        self._handed = self.issued
        if not self._withdrawn:
            return effects
        withdrawn, self._withdrawn = self._withdrawn, set()
        return [pair for pair in effects if pair[0] not in withdrawn]

    def arrive(self, batch: list[Done]) -> list[Operation]:
        """The operations that a batch ends, in the order in which the program learns of them."""
        arrived: list[Operation] = []
        # Replay may deliver a local activity's result with events that it came after.
        local: list[Operation] = []
        batch.sort(key=_NUMBER)
        for done in batch:
            if operation := self.pending.pop(done.number, None):
                operation.outcome = done.outcome
                (local if operation.window == "local" else arrived).append(operation)
        return arrived + local

    def finish(self, operation: Operation) -> None:
        """End an operation that has arrived."""
        outcome, window = operation.outcome, operation.window
        assert outcome is not None
        if operation.steps:
            self._undos -= len(operation.steps)
        self._tell(operation, outcome)
        # A child that has started keeps its place until it closes.
        if window != "child" or isinstance(outcome, Fault):
            self._open[window] -= 1

    def vacate(self, window: Window | None) -> None:
        """Free a place in a window."""
        self._open[window] -= 1

    def refill(self) -> bool:
        """Let in what was held, as far as there is room, and say whether there was any.

        It comes after the program has seen an outcome, which may cancel what is held.
        """
        moved = False
        for window, held in list(self.held.items()):
            while held and self._open[window] < self._windows[window] and self._next_task is None:
                self._admit(held.popleft(), queued=True)
                moved = True
            if not held:
                del self.held[window]
        return moved

    def exceeds(self, size: int) -> bool:
        """Whether `size` bytes are too many for one payload, as it was first decided."""
        # Counted apart, so that a deploy can add an undo without renaming every later decision.
        self._measured += 1
        verdict = "size" if size > self._run.limits.payload_bytes else None
        return bool(self._run.decide(f"{self._judged}s{self._measured}", lambda: verdict, "size"))

    def require_fit(self, size: int, what: str) -> None:
        """Refuse a payload that is too large."""
        if self.exceeds(size):
            raise self._run.limits.oversize(size, what) or LimitExceeded(f"{what} is too large")

    def nearly_full(self, size: int = 0, undos: int = 0) -> bool:
        """Whether history has only just the room to finish what is pending and undo the rest."""
        run = self._run
        events, used = run.world.history()
        if events != self._task:
            self._task, self._task_bytes = events, 0
        owed = run.ledger.owed + self._undos + undos + len(self.pending) + 1
        used += self._task_bytes + size + run.ledger.owed_bytes + owed * _BYTES_EACH
        too_long = events + owed * _EVENTS_EACH > run.limits.history_events
        return bool(events) and (too_long or used > run.limits.history_bytes)

    def lack_of_history(self, scope: Scope | None) -> LimitExceeded | None:
        """The refusal of new work once history is full. Undos and cleanup still go on."""
        run = self._run
        while scope is not None:
            if scope.undoing or scope.shields or (not scope.closing and run.protected(scope)):
                return None
            scope = scope.parent
        refusal = LimitExceeded(
            "the run's history is nearly at Temporal's limit; "
            "use ContinueAsNew when Info().should_continue is true"
        )
        self._refusals += 1
        if self._refusals == _REFUSALS:
            run.doom(run.root, refusal)
        return refusal

    def _forget(self, operation: Operation) -> None:
        if self.pending.pop(operation.number, None):
            self._undos -= len(operation.steps)
            self._run.effects.append((operation.number, _ABORT))
            self.vacate(operation.window)

    def _tell(self, operation: Operation, outcome: Outcome) -> None:
        if operation.timer:
            self.drop(operation.timer)
        if operation.over:
            return
        operation.over = True
        if then := operation.then:
            operation.then = None
            then(outcome)
        elif scope := operation.scope:
            if operation.aborted and isinstance(outcome, Fault) and outcome.is_a(Cancelled):
                self._run.resume(scope, error=Cancelled())
            else:
                self._run.resume(scope, outcome)

    def _admit(self, operation: Operation, queued: bool = False) -> None:
        run, window = self._run, operation.window
        if operation.over:
            return
        if self.full and not operation.owed and (refusal := self.lack_of_history(operation.scope)):
            return self._tell(operation, to_fault(run.codec, refusal))
        if self._next_task is not None:
            return self._next_task.append(operation)
        if window in self._windows:
            behind = not queued and self.held.get(window)
            if behind or self._open[window] >= self._windows[window]:
                return self.held.setdefault(window, deque()).append(operation)
        self._judged, self._measured = self._judged + 1, 0
        if run.replaying:
            verdict = run.recall(self._judged, ("size", "history", "count", "bytes", "room"))
        else:
            verdict = run.record(self._judged, self._judge(operation))
        if verdict is None:
            return self._issue(operation)
        if verdict == "size":
            refusal = run.limits.refusal(operation.effect) or LimitExceeded("over a size limit")
            return self._tell(operation, to_fault(run.codec, refusal))
        if verdict == "room":
            refusal = no_room(f"the payload of {getattr(operation.effect, 'name', 'this command')}")
            return self._tell(operation, to_fault(run.codec, refusal))
        if verdict == "history":
            self.full = True
        elif verdict == "count":
            self._windows[window] = self._open[window]
        else:
            self._next_task = deque()
            self.start(StartTimer(0.001, "waiting for the next task"), None, self._on_next_task)
        self._admit(operation, queued)

    def _judge(self, operation: Operation) -> str | None:
        limits, window = self._run.limits, operation.window
        if limits.refusal(operation.effect):
            return "size"
        size = operation.effect.size() + _BYTES_EACH
        if self.nearly_full(size, len(operation.steps)):
            if not self.full:
                return "history"
            # Undos made from large results can outgrow the room kept. Small ones must still run.
            used = self._run.world.history()[1] + self._task_bytes
            if size > max(limits.room_for_undos(used), limits.slight_bytes + _BYTES_EACH):
                return "room"
        most = limits.pending_operations if window == "nexus" else limits.pending
        if window and window not in self._windows and self._open[window] >= most:
            return "count"
        if self._task_bytes and self._task_bytes + size > limits.task_bytes:
            return "bytes"
        self._task_bytes += size
        return None

    def _on_next_task(self, _: Outcome) -> None:
        waiting, self._next_task, self._task_bytes = self._next_task, None, 0
        for operation in waiting or ():
            self._admit(operation)

    def _issue(self, operation: Operation) -> None:
        run, effect = self._run, operation.effect
        self.issued = operation.number = number = self.issued + 1
        run.effects.append((number, effect))
        for step in operation.steps:
            step.reach(ISSUED)
            self._undos += not effect.notice
        if run.recorder:
            run.recorder.issued(number, operation.line)
        if effect.notice:
            return self._tell(operation, NOTHING)
        self.pending[number] = operation
        self._open[operation.window] += 1
