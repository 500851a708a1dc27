"""An activity's attempts with a fault in them. Its own timeouts and retry policy still hold."""

from __future__ import annotations

import functools
from collections.abc import Callable

import attrs

from ..codecs.failures import FailureData
from ..interpreters.local.run import OnOutcome
from ..interpreters.protocol.effects import Retries, RunActivity, Settings
from .attempts import START_TO_CLOSE, Attempts
from .timeline import TICK, Timeline
from .work import Work

BROKEN = FailureData("InjectedFault", "explore made this attempt fail", retryable=True)


def gives_up(settings: Settings, error: str) -> bool:
    """Whether Temporal ever stops retrying an activity that keeps ending in `error`."""
    retry = settings.retry
    return not retry or bool(retry.attempts or settings.total_timeout or error in retry.never)


@attrs.define
class Trouble:
    """What is to go wrong with one activity."""

    #: It is still in the queue when a cancel that is on its way arrives.
    queued: bool = False
    #: Called once it is running. It then finishes without hearing a cancel.
    meanwhile: Callable[[], None] | None = None
    #: What it ends with, having done nothing.
    fault: FailureData | None = None
    lost: bool = False
    repeated: bool = False
    #: Given the end of an attempt; says whether it has kept that for later.
    keep: Callable[[Callable[[], None]], bool] | None = None


class TroubledAttempts(Attempts):
    """`Attempts` under `explore`."""

    def __init__(
        self,
        timeline: Timeline,
        effect: RunActivity,
        takes: float,
        work: Work,
        report: OnOutcome,
        trouble: Trouble,
    ) -> None:
        self._trouble = trouble
        takes = max(takes, TICK) if trouble.meanwhile else takes
        super().__init__(timeline, effect, takes, work, report, TICK if trouble.queued else 0)

    def _begin(self) -> None:
        if self._trouble.meanwhile and not self._attempt:
            self._hears = False
            self._trouble.meanwhile()
        super()._begin()

    def _finish(self, attempt: int) -> None:
        trouble, settings = self._trouble, self._effect.settings
        if attempt != self._attempt or not self._running:
            return super()._finish(attempt)
        if trouble.keep and trouble.keep(functools.partial(self._finish_late, attempt)):
            return self._linger(attempt)
        fault, trouble.fault = trouble.fault, None
        if fault:
            return self._keep_failing(fault, 0)
        if trouble.lost:
            trouble.lost = self._hears = False
            self._work(attempt)
            timeout = settings.timeout or 0
            expire = functools.partial(self._keep_failing, START_TO_CLOSE, timeout)
            self._next = self._timeline.later(max(timeout - self._takes, 0), expire)
            return
        if trouble.repeated:
            # No time passes, so that a cancel cannot fall between the two and make this "lost".
            trouble.repeated = False
            self._work(attempt)
            self._attempt += 1
        super()._finish(self._attempt)

    def _linger(self, attempt: int) -> None:
        """Be slow by waiting in the queue, which no attempt's timeout counts, and then running."""
        settings = self._effect.settings
        self._hears = False
        if settings.local or settings.queue_timeout:
            longest = (settings.queue_timeout or 0) + (settings.timeout or 0) - self._takes
            finish = functools.partial(self._finish_late, attempt)
            self._next = self._timeline.later(max(longest - TICK, 0), finish)

    def _finish_late(self, attempt: int) -> None:
        if self._trouble.keep:
            self._trouble.keep = None
            self._next()
            self._finish(attempt)

    def _keep_failing(self, fault: FailureData, each_takes: float) -> None:
        """End this attempt with `fault`, and the later ones too if the policy has a last one."""
        settings = self._effect.settings
        final = self._aborted or not fault.retryable or not settings.retry
        if final or not gives_up(settings, fault.type):
            return self._settle(fault)
        assert settings.retry is not None
        self._running = False
        wait = _until_last(settings.retry, self._attempt, fault.type, each_takes, self._time_left())
        self._next = self._timeline.later(wait, lambda: self._end(fault))


def _until_last(retry: Retries, attempt: int, error: str, each_takes: float, left: float) -> float:
    """Seconds from the failure of `attempt` to that of the last, without playing each out."""
    spent = 0.0
    while (wait := retry.wait_after(attempt, error)) is not None and spent + wait < left:
        steady = wait == retry.cap or retry.factor == 1
        count = 1.0
        if steady:
            count = retry.attempts - attempt if retry.attempts else float("inf")
            if spent + count * (wait + each_takes) > left:
                count = max((left - spent) // (wait + each_takes), 1)
        spent, attempt = spent + count * (wait + each_takes), attempt + int(count)
    return min(spent, left)
