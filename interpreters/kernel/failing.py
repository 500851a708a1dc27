"""Steps that are failing, and what an operator's `Mend` does to one.

Temporal retries an ordinary activity by itself, so the kernel hears of one only from an operator.
It keeps the rest: parked steps, calls of a batch, and activities that no worker can run. An action
first stops the step's present wait, and takes effect once no attempt is running.
"""

import itertools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ...codecs.crossings import at
from ...codecs.failures import FailureData, encode_failure
from ...dsl import Activity, Cancelled, CodecError, Failure, NotHandled
from ...dsl.annotations import without_alias
from ...dsl.runs import UNDO_FAILURES
from ..protocol.actions import FAILED_BY_HAND, Mend
from ..protocol.effects import Abort, Answer, Count, RunActivity
from ..protocol.events import NOTHING, Message, Outcome
from ..protocol.status import FailingStep, error_text
from .operations import PendingOperation
from .scope import Routine, Scope
from .steps import note_retry

if TYPE_CHECKING:
    from .commands.activities import EncodedActivity
    from .run import Run

#: What a step ends with if it is skipped.
SKIPPED = FailureData("yieldwork.Skipped")


class _Entry(msgspec.Struct):
    #: `None` for a call of a batch that is acted on as a whole.
    shown: FailingStep | None = None
    #: How many attempts had failed when an operator last had it tried again.
    earlier: int = 0
    request: Mend | None = None
    caller: Hashable | None = None
    #: For what a program retries by itself: its own way to carry out an action.
    act: Callable[[Mend], None] | None = None


def _activity_of(scope: Scope) -> EncodedActivity:
    assert isinstance(scope.waits_for, Activity)
    encoded: EncodedActivity = scope.encoded_for(scope.waits_for)
    return encoded


class FailingSteps:
    """The failing steps that the kernel knows of, by the scope that waits for each."""

    #: Stands for the items of a map, which no one scope waits for.
    _reported: Scope | None = None

    def __init__(self, run: Run) -> None:
        self._run = run
        self.entries: dict[Scope, _Entry] = {}
        #: The driver's ids for pending activities, by operation number.
        self.activity_ids: dict[int, int | str] = {}
        self._urgent: dict[Scope, FailingStep] = {}
        #: Whether those that need attention are no longer the ones that were last asked for.
        self.changed = False

    def shown(self) -> list[FailingStep]:
        """All of them, oldest first."""
        return [each.shown for each in self.entries.values() if each.shown]

    def take_urgent(self, most: int) -> list[FailingStep]:
        """The first of those that need attention."""
        self.changed = False
        return list(itertools.islice(self._urgent.values(), most))

    def id_of(self, operation: PendingOperation) -> str:
        """The id by which an operator knows a pending activity."""
        given = self.activity_ids.get(operation.number) or operation.effect.activity_id()
        return str(given or operation.number)

    def numbers(self) -> dict[str, int]:
        """The operation number of each pending activity, by its id."""
        pending = self._run.operations.pending.values()
        return {self.id_of(e): e.number for e in pending if type(e.effect) is RunActivity}

    # What `Activity` and batches call.

    def note(
        self, scope: Scope, name: str, failure: FailureData, attempts: int, parked: bool = False
    ) -> None:
        """Report that a step has failed so many times since it was last issued, and goes on."""
        entry = self.entries.setdefault(scope, _Entry())
        id = entry.shown.id if entry.shown else failure.activity_id
        id = id or f"step-{self._run.operations.issued}-{len(self.entries)}"
        attempts += entry.earlier
        self._show(
            scope, FailingStep(id, name, attempts, error_text(failure), scope.in_undo, parked)
        )

    def park(self, scope: Scope, name: str, failure: FailureData, attempts: int) -> Routine[None]:
        """Wait for an operator or a cancel."""
        run = self._run
        self.note(scope, name, failure, attempts, parked=True)
        run.warn(scope, f"{name} is parked after {failure.type}")
        run.notify(Count("yieldwork_steps_parked", {"activity_type": name}))

        def cancel() -> None:
            self._unpark(scope)
            run.resume(scope, error=Cancelled())

        yield run.park(scope, cancel)

    def report(self, step: FailingStep | None, act: Callable[[Mend], None]) -> None:
        """Show what a map's coordinator is retrying, or with `None` that it retries nothing."""
        scope = self._reported = self._reported or Scope(self._run.root, "call")
        if step is None:
            return self.end(scope)
        entry = self.entries.setdefault(scope, _Entry())
        entry.act, entry.earlier = act, entry.earlier if step.attempt == entry.earlier else 0
        return self._show(scope, step)

    def has_request(self, scope: Scope) -> bool:
        """Whether an operator's action waits for this scope's step to stop."""
        return scope in self.entries and self.entries[scope].request is not None

    def carry_out(self, scope: Scope, outcome: Outcome) -> Outcome | str:
        """Answer what a stopped step is to end with, or the id under which to issue it again."""
        entry = self.entries[scope]
        request, entry.request = entry.request, None
        assert request is not None
        if isinstance(outcome, bytes):
            late = NotHandled(f"{request.name} has succeeded meanwhile, and its own result stands")
            self._answer(entry, None if request.action == "retry" else late)
            return outcome
        clear = not (outcome.retryable or outcome.unstarted or outcome.is_a(Cancelled))
        if clear and request.action == "retry":  # The attempt that was running has been refused.
            self._answer(entry, None)
            return outcome
        self._run.note(scope, f"{request.action} {request.author}")
        self._answer(entry, None)
        match request.action:
            case "resolve":
                return request.value.encode()
            case "skip":
                return SKIPPED
            case "fail":
                return FailureData(FAILED_BY_HAND, str(request.author), retryable=True)
        if entry.shown is None:
            return outcome.activity_id
        entry.earlier = max(request.attempt, entry.shown.attempt)
        self._show(scope, replace(entry.shown, attempt=entry.earlier, error=request.error))
        return entry.shown.id

    def end(self, scope: Scope) -> None:
        """Forget a step that has ended in any way."""
        if entry := self.entries.pop(scope, None):
            self._answer(entry, NotHandled("the step was cancelled meanwhile"))
            self.changed |= self._urgent.pop(scope, None) is not None

    # What the update calls.

    def validate(self, data: bytes) -> None:
        """Raise the reason to refuse a request, if there is one."""
        request = msgspec.json.decode(data, type=Mend)
        for scope in self._scopes_for(request):
            if request.action == "resolve" and (callee := _activity_of(scope).callee):
                try:
                    callee.decoder(request.value.encode())
                except CodecError as error:
                    raise at(callee.crossing, error) from None

    def accept(self, message: Message) -> None:
        """Stop the step that a request is for. Another request may have come first in this task."""
        run, request = self._run, msgspec.json.decode(message.args[0], type=Mend)
        try:
            scopes = self._scopes_for(request)
        except NotHandled as refusal:
            return run.notify(Answer(message.caller, encode_failure(run.codec, refusal)))
        if not scopes:
            return run.notify(Answer(message.caller, NOTHING))
        if (entry := self.entries.get(scopes[0])) and entry.act:
            run.note(run.root, f"{request.action} {request.author}")
            entry.earlier, run.tasks.state_changed = request.attempt, True
            entry.act(request)
            return run.notify(Answer(message.caller, NOTHING))
        whole_batch = request.name != _activity_of(scopes[0]).effect.name
        for scope in scopes:
            entry = self.entries.setdefault(scope, _Entry())
            entry.request, entry.caller = request, message.caller if scope is scopes[-1] else None
            if not (entry.shown or whole_batch):
                shown = request.id, request.name, request.attempt, request.error, scope.in_undo
                entry.shown = FailingStep(*shown)
            note_retry(scope)
            self._stop(scope)
        return None

    def _scopes_for(self, request: Mend) -> list[Scope]:
        """The scopes that wait for a step. There are none for a retry that has been made."""
        name, scopes = request.name, self._find(request)
        if not scopes:
            raise NotHandled(f"{name} (id {request.id!r}) is no longer failing")
        for scope in scopes:
            entry = self.entries.get(scope) or _Entry()
            earlier = entry.request
            retried = earlier.action == "retry" if earlier else request.attempt <= entry.earlier
            if retried and request.action == "retry":
                return []
            if entry.act and entry.shown:
                if request.action == "resolve" or (
                    request.action == "skip" and not entry.shown.undo
                ):
                    raise NotHandled(f"the items of {name} can be retried, or made to fail")
                return scopes
            if entry.request:
                raise NotHandled(f"{name} has a {entry.request.action} {entry.request.author}")
            if not (self._is_held(scope) or self._operation_of(scope)):
                raise NotHandled(f"{name} is about to be tried again; repeat this in a moment")
        if request.action == "resolve" and len(scopes) > 1:
            raise NotHandled(f"{name} is {len(scopes)} calls; retry, fail or skip them")
        if request.action == "skip" and not all(map(self._can_skip, scopes)):
            raise NotHandled(f"the program needs the result of {name}; resolve or fail it instead")
        return scopes

    def _find(self, request: Mend) -> list[Scope]:
        for scope, entry in self.entries.items():
            if entry.shown and (entry.shown.id, entry.shown.name) == (request.id, request.name):
                return [scope]
        for each in self._run.operations.pending.values():
            named = type(each.effect) is RunActivity and each.effect.name == request.name
            known = each.number in self.activity_ids
            same = self.id_of(each) == request.id if known else each.number == request.number
            if named and same and each.scope and not each.over:
                batcher = each.scope.inherited.batcher
                if each.then is None:
                    return [each.scope]
                return batcher.scopes_in(each) if batcher else []
        return []

    def _can_skip(self, scope: Scope) -> bool:
        """Whether a step is part of an undo, and no program would miss its result."""
        if not scope.in_undo:
            return False
        outer: Scope | None = scope
        while outer and outer.program is None:
            if outer.kind == "undo":
                return True
            outer = outer.parent
        callee = _activity_of(scope).callee
        return callee is None or without_alias(callee.signature.returns) in (None, type(None), Any)

    def _is_held(self, scope: Scope) -> bool:
        shown, batcher = (self.entries.get(scope) or _Entry()).shown, scope.inherited.batcher
        return bool((shown and shown.parked) or (batcher and scope in batcher.calls))

    def _operation_of(self, scope: Scope) -> PendingOperation | None:
        pending = self._run.operations.pending.values()
        own = (e for e in pending if e.scope is scope and not (e.then or e.over))
        return next((each for each in own if each.quota != "local"), None)

    def _stop(self, scope: Scope) -> None:
        run, batcher = self._run, scope.inherited.batcher
        if self._unpark(scope):
            run.resume(scope)
        elif batcher and scope in batcher.calls:
            batcher.stop(scope)
        elif (operation := self._operation_of(scope)) and operation.effect.read_only:
            run.operations.drop(operation)
            run.resume(scope, NOTHING)
        elif operation and not operation.aborted:
            run.effects.append((operation.number, Abort()))

    def _unpark(self, scope: Scope) -> bool:
        shown = self.entries[scope].shown
        if shown and shown.parked:
            self._show(scope, replace(shown, parked=False))
        return bool(shown and shown.parked)

    def _show(self, scope: Scope, step: FailingStep) -> None:
        self.entries[scope].shown, before = step, self._urgent.get(scope)
        if step.parked or (step.undo and step.attempt >= UNDO_FAILURES):
            self._urgent[scope] = step
            self.changed |= before is None or before.parked != step.parked
        elif self._urgent.pop(scope, None):
            self.changed = True

    def _answer(self, entry: _Entry, refusal: Failure | None) -> None:
        caller, entry.caller = entry.caller, None
        if caller is not None:
            outcome = NOTHING if refusal is None else encode_failure(self._run.codec, refusal)
            self._run.notify(Answer(caller, outcome))
