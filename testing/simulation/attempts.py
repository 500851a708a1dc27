"""An activity on the virtual clock: attempts, timeouts, retries, and how it takes a cancel."""

import functools
import math

from msgspec.structs import replace

from ...codecs.failures import CANCELLED, UNSTARTED, FailureData
from ...dsl import Blocked
from ...interpreters.local.receiver import PendingActivity
from ...interpreters.local.run import OnOutcome, Stop
from ...interpreters.protocol.events import Outcome
from ...interpreters.protocol.options import UNDO_MARK
from ...interpreters.protocol.run_log import LONGEST_WAIT
from ...interpreters.protocol.status import FailingStep, error_text
from .activity_call import ActivityCall
from .clock import TICK

# An undo retries without limit, so a fake that always fails would keep a test running for ever.
_MOST_ATTEMPTS = 10_000


def _timeout(kind: str) -> FailureData:
    return FailureData("Timeout", f"the {kind} timeout passed", retryable=True)


START_TO_CLOSE = _timeout("start to close")


class Attempts:
    """Does what Temporal does with one activity."""

    def __init__(self, work: ActivityCall, on_outcome: OnOutcome, queued: float = 0) -> None:
        clock, effect = work.caller.server.clock, work.effect
        self._clock, self._effect, self._work = clock, effect, work
        self._on_outcome: OnOutcome | None = on_outcome
        self._attempt = 0
        self._running = self._aborted = False
        #: These cancel the present attempt's work, and the server's timers.
        self._working: Stop | None = None
        self._timers: list[Stop] = []
        self._cancellable = bool(effect.settings.heartbeat)
        self._scheduled = clock.tick
        caller, retry = work.caller, effect.settings.retry
        undo = bool(retry and UNDO_MARK in retry.never)
        self._pending = PendingActivity(FailingStep(work._id, effect.name, 0, "", undo))
        # An inline step is no operation of the run's, so it gets a number that none has.
        self._number = -caller.server._calls if work.hosted else caller.performing
        self._listed = caller.pending
        if not effect.settings.local:  # The server knows nothing of a local activity.
            self._listed[self._number] = self._pending
        caller.run.status.failing.activity_ids[self._number] = work._id
        self._next = clock.later(queued, self._begin)
        if total := effect.settings.total_timeout:
            self._timers.append(clock.later(total, lambda: self._expire("schedule to close")))

    def abort(self) -> None:
        """Queued or between attempts, it stops. Running, it stops only if it heartbeats."""
        self._aborted = True
        if not self._running or self._cancellable:
            self._interrupt()
            self._next()
            outcome = CANCELLED if self._attempt else UNSTARTED
            self._next = self._clock.later(0, lambda: self._end(outcome))

    def _begin(self) -> None:
        self._attempt += 1
        self._running = self._pending.started = True
        if not self._cancellable:
            lasts = min(self._work.takes, self._effect.settings.timeout or math.inf, LONGEST_WAIT)
            self._pending.busy_until = self._clock.now.timestamp() + lasts + TICK
        finish = functools.partial(self._finish, self._attempt)
        if not self._work.takes:
            return finish()
        self._working = self._clock.later(self._work.takes, finish)
        if (timeout := self._effect.settings.timeout or 0) < self._work.takes:
            self._next = self._clock.later(timeout, lambda: self._expire("start to close"))

    def _finish(self, attempt: int) -> None:
        outcome = self._work(attempt)
        if attempt == self._attempt and self._running:
            self._retry_or_end(outcome)

    def _time_left(self) -> float:
        spent = (self._clock.tick - self._scheduled) * TICK
        return (self._effect.settings.total_timeout or math.inf) - spent

    def _interrupt(self) -> None:
        self._running = False
        if self._working:
            self._working()

    def _expire(self, kind: str) -> None:
        self._interrupt()  # A worker stops an attempt at its deadline.
        if kind == "start to close":
            self._retry_or_end(_timeout(kind))
        else:
            self._end(_timeout(kind))

    def _retry_or_end(self, outcome: Outcome) -> None:
        self._running = False
        retry = None if self._work.hosted else self._effect.settings.retry
        if isinstance(outcome, bytes) or not outcome.retryable or self._aborted or not retry:
            return self._end(outcome)
        asked, self._work.retry_after = self._work.retry_after, None
        wait = retry.wait_after(self._attempt, outcome.type, asked, self._time_left())
        if wait is None:
            return self._end(outcome)
        if self._attempt == _MOST_ATTEMPTS:
            raise Blocked(
                f"{self._effect.name} has failed {_MOST_ATTEMPTS:,} times and would be retried "
                f"for ever: {outcome.type}: {outcome.message}"
            )
        step = self._pending.step
        self._pending.step = replace(step, attempt=self._attempt, error=error_text(outcome))
        self._next = self._clock.later(wait, self._begin)

    def _end(self, outcome: Outcome) -> None:
        for stop in (self._next, *self._timers):
            stop()
        on_outcome, self._on_outcome = self._on_outcome, None
        if on_outcome:
            self._work.ended()
            self._listed.pop(self._number, None)
            retry = self._effect.settings.retry
            if retry and retry.park and isinstance(outcome, FailureData) and outcome.retryable:
                outcome = replace(outcome, activity_id=self._work._id)
            on_outcome(outcome)
