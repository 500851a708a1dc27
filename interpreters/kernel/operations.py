"""What a run has asked of its driver: issuing each operation, aborting it and ending it."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ...codecs.failures import CANCELLED, UNSTARTED, FailureData
from ...dsl import Cancelled
from ..protocol.activities import Callee, failure_size
from ..protocol.effects import Abort, Answer, Effect, PauseUnstarted, Quota, RunActivity, StartTimer
from ..protocol.events import NOTHING, Done, Outcome
from ..protocol.names import ActivityNames
from ..protocol.outcomes import failed_with
from .scope import Scope
from .steps import ISSUED, REQUESTED, CompensatedStep, note_attempts, set_verdict
from .streams import take_items

if TYPE_CHECKING:
    from .inline.scope import InlineScope
    from .run import Run

_ABORT = Abort()
_NUMBER = operator.attrgetter("number")


class PendingOperation(msgspec.Struct, eq=False):
    """One effect and its progress. It gets a `number` when it is issued."""

    owner: Operations
    effect: Effect
    quota: Quota | None
    scope: Scope | None
    #: It finishes what has taken effect already, so a full history does not refuse it.
    essential: bool
    #: How long its scope waits for its outcome after a cancel.
    grace: float | None
    #: Gets its outcome. With none, the scope is parked on it, and is resumed.
    then: Callable[[Outcome], None] | None = None
    #: Each may register an undo when it ends, for which history keeps room until then.
    steps: Sequence[CompensatedStep] = ()
    grace_timer: PendingOperation | None = None
    number: int = 0
    #: Set while it is in the batch of events that is being handled.
    outcome: Outcome | None = None
    aborted: bool = False
    #: It is known never to have started, and can no longer start.
    paused: bool = False
    #: For a step: the history's length when it was issued, which identifies the workflow task.
    task: int = 0
    #: Nothing waits for it any more.
    over: bool = False

    def __call__(self) -> None:
        """As the interrupt of a parked scope."""
        self.owner.abort(self)


class Operations:
    """Everything that a run has pending at its driver."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.pending: dict[int, PendingOperation] = {}
        self.issued = 0
        #: How many undos the pending operations may yet register.
        self.possible_undos = 0
        #: The last number that the driver has been given, and later ones that it must not be.
        self._sent = 0
        self._withdrawn: set[int] = set()
        #: Aborted activities of steps, which the driver is first to keep from starting.
        self._to_pause: list[PendingOperation] = []
        #: The ids that the program has given to pending activities.
        self.activity_ids: set[str] = set()
        #: What has been worked out about each activity that the run has called.
        self.callees: dict[object, Callee] = {}
        self.names = ActivityNames()
        #: How many inline programs have begun, and by number those that have not ended.
        self.inlined = 0
        self.inlines: dict[int, InlineScope] = {}
        #: How many of them wait for a hosting activity.
        self.segments = 0
        #: What has been logged about them, since a run may begin the same one thousands of times.
        self.inline_warnings: set[str] = set()

    def perform(self, scope: Scope, effect: Effect, grace: float | None = None) -> Any:
        """Start an operation. Yield the result of this for its outcome, or else for `Cancelled`."""
        essential = type(effect) is Answer
        operation = PendingOperation(self, effect, effect.quota(), scope, essential, grace)
        if step := scope.inherited.step:
            operation.steps = (step,)
            step.advance(REQUESTED)
            if not effect.read_only:
                set_verdict(scope, "possible")
        self._run.admission.admit(operation)
        return self._run.park(scope, None if operation.over or effect.notice else operation)

    def start(
        self,
        effect: Effect,
        scope: Scope | None,
        then: Callable[[Outcome], None],
        essential: bool = False,
        steps: Sequence[CompensatedStep] = (),
    ) -> PendingOperation:
        """Ask for an operation. One with no scope is the kernel's own, and is never held back."""
        quota = effect.quota()
        operation = PendingOperation(self, effect, quota, scope, essential, None, then, steps)
        for step in steps:
            step.advance(REQUESTED)
        if scope is None:
            self.issue(operation)
        else:
            self._run.admission.admit(operation)
        return operation

    def start_timer(
        self, seconds: float, then: Callable[[], None], summary: str = "grace after a cancel"
    ) -> PendingOperation:
        """Start a timer of the kernel's own."""
        return self.start(StartTimer(seconds, summary), None, lambda _: then())

    def issue(self, operation: PendingOperation) -> None:
        """Number an operation, and add its effect to those of this turn."""
        run, effect = self._run, operation.effect
        self.issued = operation.number = number = self.issued + 1
        run.effects.append((number, effect))
        if operation.scope:
            run.contexts.of_operations[number] = operation.scope.context.copy()
        for step in operation.steps:
            step.advance(ISSUED)
            self.possible_undos += not effect.notice
            operation.task = run.driver.history()[0]
        if run.observer:
            run.observer.operation_issued(number, effect, operation.scope)
        if effect.notice:
            return self.deliver(operation, NOTHING)
        self.pending[number] = operation
        if id := effect.activity_id():
            self.activity_ids.add(id)
        run.admission.in_use[operation.quota] += 1

    def abort(self, operation: PendingOperation) -> None:
        """Ask an operation to stop. If it can have an effect, wait for its outcome all the same."""
        if operation.outcome is not None or operation.over:
            return
        operation.aborted = True
        unsent = operation.number > self._sent and type(operation.effect) is RunActivity
        if unsent:
            self._withdrawn.add(operation.number)
        if unsent or not operation.number or operation.effect.read_only:
            self._forget(operation)
            return self.deliver(operation, CANCELLED if operation.effect.read_only else UNSTARTED)
        if self._pauses_first(operation):
            self._to_pause.append(operation)
        elif operation.quota != "local" or not self._run.durable:  # A client has no local ones.
            self._run.effects.append((operation.number, _ABORT))
        if operation.grace == 0:
            self.deliver(operation, CANCELLED)
        elif operation.grace is not None:
            operation.grace_timer = self.start_timer(
                operation.grace, lambda: self.deliver(operation, CANCELLED)
            )

    def _pauses_first(self, operation: PendingOperation) -> bool:
        """Whether it matters if an activity has started, and its cancel alone would not tell."""
        run, waited = self._run, operation.grace != 0 and operation.quota == "activity"
        if (
            not operation.steps
            or type(operation.effect) is not RunActivity
            or run.driver.reports_unstarted
        ):
            return False
        # One that is aborted in the workflow task that issued it never reaches the server.
        operation.paused = operation.task == run.driver.history()[0]
        return waited and not operation.paused and run.new_rule("pause")

    def _pause_aborted(self) -> None:
        """Have the driver find which aborted activities never started, and then abort them all."""
        operations, self._to_pause = self._to_pause, []

        def abort_all(outcome: Outcome) -> None:
            paused = set(msgspec.json.decode(outcome)) if isinstance(outcome, bytes) else ()
            for each in operations:
                each.paused = each.number in paused
                if each.number in self.pending:
                    self._run.effects.append((each.number, _ABORT))

        info, numbers = self._run.driver.info(), tuple(each.number for each in operations)
        self.start(PauseUnstarted(info.id, info.run_id, numbers), None, abort_all)

    def may_have_ended(self, operation: PendingOperation) -> bool:
        """Whether an outcome that has yet to be delivered may have come in the present task."""
        unsent = operation.number > self._sent
        return self._run.message_turn or unsent or operation.outcome is not None

    def drop(self, operation: PendingOperation) -> None:
        """Forget an operation that is read-only, or has not been sent."""
        operation.over, operation.then = True, None
        self._forget(operation)

    def take_effects(self) -> list[tuple[int, Effect]]:
        """This turn's effects, less the activities that were cancelled in the turn that asked."""
        if self._to_pause and not self._run.closed:
            self._pause_aborted()
        effects, self._run.effects = self._run.effects, []
        self._sent = self.issued
        if not self._withdrawn:
            return effects
        withdrawn, self._withdrawn = self._withdrawn, set()
        return [pair for pair in effects if pair[0] not in withdrawn]

    def arrive(self, batch: list[Done]) -> list[PendingOperation]:
        """The operations that a batch ends, in the order in which the program learns of them."""
        arrived: list[PendingOperation] = []
        # Replay may deliver a local activity's result with events that it came after.
        local: list[PendingOperation] = []
        batch.sort(key=_NUMBER)
        for done in batch:
            if operation := self.pending.pop(done.number, None):
                operation.outcome = done.outcome
                if self.activity_ids:
                    self.activity_ids.discard(operation.effect.activity_id())
                (local if operation.quota == "local" else arrived).append(operation)
        return arrived + local

    def finish(self, operation: PendingOperation) -> None:
        """End an operation that has arrived."""
        outcome, quota = operation.outcome, operation.quota
        assert outcome is not None
        if operation.steps:
            self.possible_undos -= len(operation.steps)
            if operation.paused and outcome == CANCELLED:
                outcome = UNSTARTED
        if quota == "local":  # Its outcome goes to the server with this workflow task.
            size = len(outcome) if isinstance(outcome, bytes) else failure_size(outcome)
            self._run.admission.count_task_bytes(self._run.admission.limits.stored(size))
        if type(operation.effect) is RunActivity:
            outcome = take_items(self._run, outcome)
        self.deliver(operation, outcome)
        # A child that has started counts as pending until it closes.
        if quota != "child" or isinstance(outcome, FailureData):
            self._run.admission.in_use[quota] -= 1

    def deliver(self, operation: PendingOperation, outcome: Outcome) -> None:
        """Give an outcome to whatever waits for the operation, if anything still does."""
        if operation.grace_timer:
            self.drop(operation.grace_timer)
        if operation.over:
            return
        operation.over = True
        if then := operation.then:
            operation.then = None
            then(outcome)
        elif scope := operation.scope:
            if operation.steps and isinstance(outcome, FailureData):
                note_attempts(scope, outcome)
            if operation.aborted and failed_with(outcome, Cancelled):
                self._run.resume(scope, error=Cancelled())
            else:
                self._run.resume(scope, outcome)

    def _forget(self, operation: PendingOperation) -> None:
        if self.pending.pop(operation.number, None):
            self.possible_undos -= len(operation.steps)
            self.activity_ids.discard(operation.effect.activity_id())
            self._run.effects.append((operation.number, _ABORT))
            self._run.admission.in_use[operation.quota] -= 1
