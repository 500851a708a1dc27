"""An activity on the virtual clock: attempts, timeouts, retries, and how it takes a cancel."""

from __future__ import annotations

import functools
import math

from ..codecs.failures import CANCELLED, FailureData
from ..dsl import Blocked
from ..interpreters.local.run import OnOutcome, Stop
from ..interpreters.protocol.effects import RunActivity
from ..interpreters.protocol.events import Outcome
from .timeline import TICK, Timeline
from .work import Work

# An undo retries without limit, so a fake that always fails would keep a test running for ever.
_MOST_ATTEMPTS = 10_000


def _timeout(kind: str) -> FailureData:
    return FailureData("Timeout", f"the {kind} timeout passed", retryable=True)


START_TO_CLOSE = _timeout("start to close")


class Attempts:
    """Does what Temporal does with one activity."""

    def __init__(
        self,
        timeline: Timeline,
        effect: RunActivity,
        takes: float,
        work: Work,
        report: OnOutcome,
        queued: float = 0,
    ) -> None:
        self._timeline, self._effect, self._takes, self._work = timeline, effect, takes, work
        self._report: OnOutcome | None = report
        self._attempt = 0
        self._running = self._aborted = False
        #: What withdraws the present attempt's work, and what withdraws the server's timers.
        self._working: Stop | None = None
        self._timers: list[Stop] = []
        self._hears = bool(effect.settings.heartbeat)
        self._scheduled = timeline.tick
        self._next = timeline.later(queued, self._begin)
        if total := effect.settings.total_timeout:
            self._timers.append(timeline.later(total, lambda: self._expire("schedule to close")))

    def abort(self) -> None:
        """Queued or between attempts, it stops. Running, it stops only if it heartbeats."""
        self._aborted = True
        if not self._running or self._hears:
            self._interrupt()
            self._next()
            self._next = self._timeline.later(0, lambda: self._end(CANCELLED))

    def _begin(self) -> None:
        self._attempt += 1
        self._running = True
        finish = functools.partial(self._finish, self._attempt)
        if not self._takes:
            return finish()
        self._working = self._timeline.later(self._takes, finish)
        if (timeout := self._effect.settings.timeout or 0) < self._takes:
            self._next = self._timeline.later(timeout, lambda: self._expire("start to close"))

    def _finish(self, attempt: int) -> None:
        outcome = self._work(attempt)  # An attempt that has timed out still takes effect.
        if attempt == self._attempt and self._running:
            self._settle(outcome)

    def _time_left(self) -> float:
        spent = (self._timeline.tick - self._scheduled) * TICK
        return (self._effect.settings.total_timeout or math.inf) - spent

    def _interrupt(self) -> None:
        self._running = False
        if self._working and self._hears:
            self._working()

    def _expire(self, kind: str) -> None:
        self._interrupt()
        if kind == "start to close":
            self._settle(_timeout(kind))
        else:
            self._end(_timeout(kind))

    def _settle(self, outcome: Outcome) -> None:
        self._running = False
        retry = self._effect.settings.retry
        if isinstance(outcome, bytes) or not outcome.retryable or self._aborted or not retry:
            return self._end(outcome)
        wait = retry.wait_after(self._attempt, outcome.type)
        asked, self._work.retry_after = self._work.retry_after, None
        # The server does not wait out a total timeout that the next attempt could not meet.
        if wait is None or (wait := asked or wait) > self._time_left():
            return self._end(outcome)
        if self._attempt == _MOST_ATTEMPTS:
            raise Blocked(
                f"{self._effect.name} has failed {_MOST_ATTEMPTS:,} times and would be retried "
                f"for ever: {outcome.type}: {outcome.message}"
            )
        self._next = self._timeline.later(wait, self._begin)

    def _end(self, outcome: Outcome) -> None:
        for stop in (self._next, *self._timers):
            stop()
        report, self._report = self._report, None
        if report:
            report(outcome)
