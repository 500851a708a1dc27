"""`All(batch=)`: many calls of one activity in one Temporal activity, each with its own outcome."""

import functools
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ....codecs.failures import CANCELLED, UNSTARTED, FailureData, encode_failure
from ....dsl import Cancelled
from ...protocol.activities import result_of
from ...protocol.batches import BATCH, BatchOutcome, pack_call
from ...protocol.effects import RunActivity, Settings, StartTimer
from ...protocol.events import Outcome
from ...protocol.limits import no_room
from ...protocol.outcomes import failed_with
from ..operations import PendingOperation
from ..scope import Routine, Scope
from ..steps import REQUESTED, note_attempts, set_verdict

if TYPE_CHECKING:
    from ..run import Run


class _BatchedCall:
    """One branch's activity. It is `over` once the branch has been given an outcome."""

    attempt = 1
    #: The heartbeat details of its last attempt.
    heartbeat = b""
    aborted = over = False
    #: It was an operator who aborted it, and not a cancel.
    stopped = False
    #: It has run, and its outcome did not fit. Only a rerun can tell what there is to undo.
    must_rerun = False
    #: The batch or the retry timer that it is part of now.
    group: _Group | None = None
    grace: PendingOperation | None = None

    def __init__(self, run: Run, scope: Scope, effect: RunActivity, number: int) -> None:
        self.scope, self.effect, self.number = scope, effect, number
        self.since = run.driver.now() if effect.settings.total_timeout else None

    @property
    def wanted(self) -> bool:
        return self.must_rerun or not self.aborted

    def named(self, failure: FailureData) -> FailureData:
        """A failure with the id that this call has on its worker."""
        return replace(failure, activity_id=f"call-{self.number}")


class _Group:
    """Calls that wait for one operation, which is aborted when the last of them is."""

    operation: PendingOperation

    def __init__(self, calls: list[_BatchedCall]) -> None:
        self.wanted = sum(call.wanted for call in calls)
        self.steps = [step for call in calls if (step := call.scope.inherited.step)]
        for call in calls:
            call.group = self


class Batcher:
    """Gathers the activities that the branches of one `All` ask for during a turn."""

    def __init__(self, run: Run, size: int) -> None:
        self._run, self._size = run, size
        self._waiting: list[_BatchedCall] = []
        #: The calls that have no outcome yet.
        self.calls: dict[Scope, _BatchedCall] = {}

    def perform(self, scope: Scope, effect: RunActivity, number: int = 0) -> Routine[Outcome]:
        """Wait for one call, or repeat that of this `number`. Raises `Cancelled` at a cancel."""
        run = self._run
        run.operations.issued += 1
        call = self.calls[scope] = _BatchedCall(run, scope, effect, number or run.operations.issued)
        self._queue([call])
        if step := scope.inherited.step:
            step.advance(REQUESTED)
            set_verdict(scope, "possible")
        outcome: Outcome = yield run.park(scope, functools.partial(self._abort, call))
        if isinstance(outcome, FailureData):
            note_attempts(scope, outcome)
            if outcome.retryable or call.stopped:
                outcome = call.named(outcome)
        if call.aborted and not call.stopped and failed_with(outcome, Cancelled):
            raise Cancelled
        return outcome

    def scopes_in(self, operation: PendingOperation) -> list[Scope]:
        """The scopes whose calls are in a pending batch."""
        calls = self.calls.values()
        return [each.scope for each in calls if each.group and each.group.operation is operation]

    def stop(self, scope: Scope) -> None:
        """For an operator, end a scope's call as soon as it is not running."""
        if not (call := self.calls[scope]).aborted:
            call.stopped = True
            self._abort(call)

    def pack(self) -> None:
        """Send what has gathered."""
        kinds: dict[tuple[str, Settings, bytes | None, bool], list[_BatchedCall]] = {}
        waiting, self._waiting = self._waiting, []
        for call in waiting:
            if not call.over:
                kind = call.effect.name, call.effect.settings, call.effect.bound, call.must_rerun
                kinds.setdefault(kind, []).append(call)
        for calls in kinds.values():
            for start in range(0, len(calls), self._size):
                self._send(calls[start : start + self._size])

    def _queue(self, calls: list[_BatchedCall]) -> None:
        for call in calls:
            call.group = None
        self._waiting += calls
        self._run.batchers[self] = None

    def _send(self, calls: list[_BatchedCall]) -> None:
        run, first = self._run, calls[0]
        packed = [pack_call(c.number, c.attempt, c.effect.args, c.heartbeat) for c in calls]
        data = msgspec.json.encode(packed)
        if len(calls) > 1 and run.admission.exceeds(len(data)):
            self._send(calls[: len(calls) // 2])
            return self._send(calls[len(calls) // 2 :])
        effect = replace(first.effect, name=first.effect.name + BATCH, args=(data,))
        group = _Group(calls)
        group.operation = run.operations.start(
            effect,
            first.scope,
            lambda o: self._unpack(calls, o),
            essential=first.must_rerun,
            steps=group.steps,
        )

    def _unpack(self, calls: list[_BatchedCall], outcome: Outcome) -> None:
        if isinstance(outcome, FailureData):
            for call in calls:
                self._end(call, outcome)
            return
        later: dict[float, list[_BatchedCall]] = {}
        for call, entry in zip(
            calls, msgspec.json.decode(outcome, type=list[BatchOutcome]), strict=True
        ):
            if entry.result:
                self._end(call, bytes(entry.result))
            elif entry.crowded_out:
                refusal = no_room(f"the {result_of(call.effect.name)}")
                self._end(call, encode_failure(self._run.codec, refusal))
            elif entry.failure is None:
                call.must_rerun |= entry.again
                if entry.again:
                    set_verdict(call.scope, "retried")
                if call.wanted:
                    self._queue([call])
                else:
                    self._end(call, CANCELLED)
            elif (wait := self._wait(call, entry.failure)) is None:
                self._end(call, entry.failure)
            else:
                failing = self._run.status.failing
                failing.note(call.scope, call.effect.name, call.named(entry.failure), call.attempt)
                call.attempt, call.must_rerun = call.attempt + 1, False
                call.heartbeat = entry.heartbeat
                set_verdict(call.scope, "retried")
                later.setdefault(wait, []).append(call)
        for wait, failed in later.items():
            timer = StartTimer(wait, f"retrying {len(failed)} of {calls[0].effect.name}")
            group = _Group(failed)
            retry = functools.partial(self._retry, failed)
            group.operation = self._run.operations.start(timer, None, retry, steps=group.steps)

    def _retry(self, calls: list[_BatchedCall], _: Outcome) -> None:
        self._queue(calls)

    def _wait(self, call: _BatchedCall, failure: FailureData) -> float | None:
        settings = call.effect.settings
        if call.aborted or not failure.retryable or settings.retry is None:
            return None
        wait = settings.retry.wait_after(call.attempt, failure.type)
        if wait is not None and call.since and settings.total_timeout:
            spent = (self._run.driver.now() - call.since).total_seconds()
            return wait if spent + wait < settings.total_timeout else None
        return wait

    def _abort(self, call: _BatchedCall) -> None:
        if call.aborted:
            return
        call.aborted = True
        group, grace = call.group, None if call.stopped else call.effect.settings.grace
        idle = group is None or group.operation.effect.read_only
        if (idle and not call.must_rerun) or grace == 0:
            self._end(call, UNSTARTED if idle else CANCELLED)
        elif grace is not None:
            call.grace = self._run.operations.start_timer(grace, lambda: self._end(call, CANCELLED))
        if group is not None and not call.must_rerun:
            group.wanted -= 1
            if not group.wanted:
                self._run.operations.abort(group.operation)

    def _end(self, call: _BatchedCall, outcome: Outcome) -> None:
        if call.grace:
            self._run.operations.drop(call.grace)
        if not call.over:
            call.over = True
            del self.calls[call.scope]
            self._run.resume(call.scope, outcome)
