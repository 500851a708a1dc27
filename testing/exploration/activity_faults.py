"""An activity's attempts with a fault in them. Its own timeouts and retry policy still hold."""

import functools
from collections.abc import Callable

import attrs

from ...codecs.failures import FailureData
from ...interpreters.local.run import OnOutcome
from ...interpreters.protocol.activities import of_attempt
from ...interpreters.protocol.effects import Retries, Settings
from ..simulation.activity_call import ActivityCall
from ..simulation.attempts import START_TO_CLOSE, Attempts
from ..simulation.clock import TICK

INJECTED_FAILURE = FailureData("InjectedFault", "explore made this attempt fail", retryable=True)


def gives_up(settings: Settings, error: str) -> bool:
    """Whether Temporal ever stops retrying an activity that keeps ending in `error`."""
    retry = settings.retry
    return not retry or bool(retry.attempts or settings.total_timeout or error in retry.never)


@attrs.define
class ActivityFault:
    """What is to go wrong with one activity."""

    #: It is still in the queue when a cancel that is on its way arrives.
    queued: bool = False
    #: Called once it is running. It then finishes without hearing a cancel.
    on_start: Callable[[], None] | None = None
    #: Its run has a workflow task while it is running, even if it would take no time.
    takes_time: bool = False
    #: What it ends with, having done nothing. With `lost`, that comes after the lost attempt.
    failure: FailureData | None = None
    lost: bool = False
    repeated: bool = False
    #: Is given the function that ends an attempt, and says whether it will call that later.
    delay: Callable[[Callable[[], None]], bool] | None = None


class FaultyAttempts(Attempts):
    """`Attempts` under `explore`."""

    def __init__(self, work: ActivityCall, on_outcome: OnOutcome, fault: ActivityFault) -> None:
        self._fault = fault
        if fault.on_start or fault.takes_time:
            work.takes = max(work.takes, TICK)
        super().__init__(work, on_outcome, TICK if fault.queued else 0)

    def _begin(self) -> None:
        if self._fault.on_start and not self._attempt:
            self._cancellable = False
            self._fault.on_start()
        super()._begin()

    def _finish(self, attempt: int) -> None:
        fault, settings = self._fault, self._effect.settings
        if attempt != self._attempt or not self._running:
            return None  # It was kept back past its deadline, where a worker stops it.
        if fault.delay and fault.delay(functools.partial(self._finish_late, attempt)):
            return self._stay_queued(attempt)
        if fault.lost:
            fault.lost = self._cancellable = False
            self._work(attempt)
            timeout = settings.timeout or 0
            expire = functools.partial(self._keep_failing, START_TO_CLOSE, timeout)
            if fault.failure:
                expire = functools.partial(self._retry_or_end, START_TO_CLOSE)
            self._next = self._clock.later(max(timeout - self._work.takes, 0), expire)
            return
        failure, fault.failure = fault.failure, None
        if failure:
            return self._keep_failing(of_attempt(failure, attempt, ""), 0)
        if fault.repeated:
            # No time passes, so that a cancel cannot fall between the two and make this "lost".
            fault.repeated = False
            self._work(attempt)
            self._attempt += 1
        super()._finish(self._attempt)

    def _stay_queued(self, attempt: int) -> None:
        """Be slow by waiting in the queue, which no attempt's timeout counts, and then running."""
        settings = self._effect.settings
        self._cancellable = False
        if settings.local or settings.queue_timeout:
            longest = (settings.queue_timeout or 0) + (settings.timeout or 0) - self._work.takes
            finish = functools.partial(self._finish_late, attempt)
            self._next = self._clock.later(max(longest - TICK, 0), finish)

    def _finish_late(self, attempt: int) -> None:
        if self._fault.delay:
            self._fault.delay = None
            self._next()
            self._finish(attempt)

    def _keep_failing(self, failure: FailureData, each_takes: float) -> None:
        """End this attempt with `failure`, and the later ones too if the policy has a last one."""
        settings = self._effect.settings
        final = self._aborted or self._work.hosted or not failure.retryable or not settings.retry
        if final or not gives_up(settings, failure.type):
            return self._retry_or_end(failure)
        assert settings.retry is not None
        self._running = False
        left = self._time_left()
        wait = _until_last(settings.retry, self._attempt, failure.type, each_takes, left)
        self._next = self._clock.later(wait, lambda: self._end(failure))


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
