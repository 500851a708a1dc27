"""`All(batch=)`: many calls of one activity in one Temporal activity, each with its own outcome."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import msgspec

from ....codecs.faults import CANCELLED, Fault, to_fault
from ....dsl import Cancelled
from ..effects import RunActivity, Settings, StartTimer
from ..events import Outcome
from ..limits import no_room
from ..operations import Operation, steps_of
from ..scope import ASKED, Scope, Steps
from ..serving import BATCH, Packed, Unpacked, result_of

if TYPE_CHECKING:
    from ..run import Run


class _Call:
    """One branch's activity. It is `over` once the branch has been given an outcome."""

    attempt = 1
    aborted = over = False
    #: It has run, and its outcome did not fit. Only a rerun can tell what there is to undo.
    owed = False
    #: The batch or the retry timer that it is part of now.
    group: _Group | None = None
    grace: Operation | None = None

    def __init__(self, run: Run, scope: Scope, effect: RunActivity, number: int) -> None:
        self.scope, self.effect, self.number = scope, effect, number
        self.since = run.world.now() if effect.settings.total_timeout else None

    @property
    def wanted(self) -> bool:
        return self.owed or not self.aborted


class _Group:
    """Calls that wait for one operation, which is aborted when the last of them is."""

    operation: Operation

    def __init__(self, calls: list[_Call]) -> None:
        self.wanted = sum(call.wanted for call in calls)
        self.steps = steps_of(call.scope for call in calls)
        for call in calls:
            call.group = self


class Batcher:
    """Gathers the activities that the branches of one `All` ask for during a turn."""

    def __init__(self, run: Run, size: int) -> None:
        self._run, self._size = run, size
        self._waiting: list[_Call] = []

    def perform(self, scope: Scope, effect: RunActivity) -> Steps[Outcome]:
        """Wait for one call. Raises `Cancelled` if a cancel stopped it."""
        run = self._run
        run.operations.issued += 1
        call = _Call(run, scope, effect, run.operations.issued)
        self._queue([call])
        if scope.step:
            scope.step.reach(ASKED)
        outcome: Outcome = yield run.park(scope, functools.partial(self._abort, call))
        if call.aborted and outcome == CANCELLED:
            raise Cancelled
        return outcome

    def pack(self) -> None:
        """Send what has gathered."""
        kinds: dict[tuple[str, Settings, bool], list[_Call]] = {}
        waiting, self._waiting = self._waiting, []
        for call in waiting:
            if not call.over:
                kind = call.effect.name, call.effect.settings, call.owed
                kinds.setdefault(kind, []).append(call)
        for calls in kinds.values():
            for start in range(0, len(calls), self._size):
                self._send(calls[start : start + self._size])

    def _queue(self, calls: list[_Call]) -> None:
        for call in calls:
            call.group = None
        self._waiting += calls
        self._run.batchers[self] = None

    def _send(self, calls: list[_Call]) -> None:
        run, first = self._run, calls[0]
        packed = [
            Packed(c.number, c.attempt, tuple(map(msgspec.Raw, c.effect.args))) for c in calls
        ]
        data = msgspec.json.encode(packed)
        if len(calls) > 1 and run.operations.exceeds(len(data)):
            self._send(calls[: len(calls) // 2])
            return self._send(calls[len(calls) // 2 :])
        effect = RunActivity(first.effect.name + BATCH, (data,), first.effect.settings)
        group = _Group(calls)
        group.operation = run.operations.start(
            effect,
            first.scope,
            lambda o: self._unpack(calls, o),
            owed=first.owed,
            steps=group.steps,
        )

    def _unpack(self, calls: list[_Call], outcome: Outcome) -> None:
        if isinstance(outcome, Fault):
            for call in calls:
                self._end(call, outcome)
            return
        later: dict[float, list[_Call]] = {}
        for call, entry in zip(
            calls, msgspec.json.decode(outcome, type=list[Unpacked]), strict=True
        ):
            if entry.result:
                self._end(call, bytes(entry.result))
            elif entry.crowded_out:
                refusal = no_room(f"the {result_of(call.effect.name)}")
                self._end(call, to_fault(self._run.codec, refusal))
            elif entry.fault is None:
                call.owed |= entry.again
                if call.wanted:
                    self._queue([call])
                else:
                    self._end(call, CANCELLED)
            elif (wait := self._wait(call, entry.fault)) is None:
                self._end(call, entry.fault)
            else:
                call.attempt, call.owed = call.attempt + 1, False
                later.setdefault(wait, []).append(call)
        for wait, failed in later.items():
            timer = StartTimer(wait, f"retrying {len(failed)} of {calls[0].effect.name}")
            group = _Group(failed)
            retry = functools.partial(self._retry, failed)
            group.operation = self._run.operations.start(timer, None, retry, steps=group.steps)

    def _retry(self, calls: list[_Call], _: Outcome) -> None:
        self._queue(calls)

    def _wait(self, call: _Call, fault: Fault) -> float | None:
        settings = call.effect.settings
        if call.aborted or not fault.retryable or settings.retry is None:
            return None
        wait = settings.retry.wait_after(call.attempt, fault.type)
        if wait is not None and call.since and settings.total_timeout:
            spent = (self._run.world.now() - call.since).total_seconds()
            return wait if spent + wait < settings.total_timeout else None
        return wait

    def _abort(self, call: _Call) -> None:
        call.aborted = True
        group, grace = call.group, call.effect.settings.grace
        idle = group is None or group.operation.effect.harmless
        if (idle and not call.owed) or grace == 0:
            self._end(call, CANCELLED)
        elif grace is not None:
            timer = StartTimer(grace, "grace after a cancel")
            call.grace = self._run.operations.start(
                timer, None, lambda _: self._end(call, CANCELLED)
            )
        if group is not None and not call.owed:
            group.wanted -= 1
            if not group.wanted:
                self._run.operations.abort(group.operation)

    def _end(self, call: _Call, outcome: Outcome) -> None:
        if call.grace:
            self._run.operations.drop(call.grace)
        if not call.over:
            call.over = True
            self._run.resume(call.scope, outcome)
