"""The ways in which one step can go wrong by itself, given its timeouts and retry policy."""

import math
from typing import NamedTuple

from ...codecs import Codec
from ...codecs.failures import FailureData, encode_failure
from ...interpreters.protocol.effects import Settings
from ..simulation.attempts import START_TO_CLOSE
from .activity_faults import INJECTED_FAILURE, gives_up
from .faults import Faults, Injection

#: A fault, and the failure with which it ends the step if that is not a timeout.
type Ending = tuple[Injection, FailureData | None]


class StepEndings(NamedTuple):
    """Lists the faults of one step. `id` is for their keys, and `title` for their words."""

    id: str
    title: str
    settings: Settings

    def failing(self, faults: Faults, activity: str, codec: Codec) -> list[Ending]:
        """The ways to fail without effect: with a retryable error, or one of `failures=`."""
        final = gives_up(self.settings, INJECTED_FAILURE.type)
        words = f"{self.title} fails {'for good' if final else 'once, and is retried'}"
        found: list[Ending] = [(Injection("fail", f"fail:{self.id}", words), INJECTED_FAILURE)]
        for failure in faults.failures.get(activity, ()):
            key = faults.unique_name(f"fail:{self.id}:{type(failure).__name__}")
            fault = Injection("fail", key, f"{self.title} raises {failure!r}")
            found.append((fault, encode_failure(codec, failure)))
        return found

    def lost(self) -> Ending:
        """The step takes effect, and no attempt answers."""
        retried = "" if gives_up(self.settings, START_TO_CLOSE.type) else ", and is retried"
        words = f"{self.title} takes effect and then times out{retried}"
        return Injection("lost", f"lost:{self.id}", words), None

    def unacknowledged(self, failing: list[Ending]) -> list[Ending]:
        """The ways to take effect unseen, with each of `failing` that can then end the step."""
        settings, found = self.settings, [self.lost()]
        # A local activity runs again with its workflow task, whatever its policy says.
        if settings.local or (settings.retry and settings.retry.attempts != 1):
            found.append(
                (Injection("repeat", f"repeat:{self.id}", f"{self.title} runs twice"), None)
            )
        for fault, failure in failing if self._retries_a_timeout() else ():
            if failure and (not failure.retryable or gives_up(settings, failure.type)):
                then = fault.words.removeprefix(self.title)
                words = f"{self.title} takes effect and times out, and then{then}"
                found.append(
                    (Injection("lost_then_fail", f"lost_then_{fault.key}", words), failure)
                )
        return found

    def _retries_a_timeout(self) -> bool:
        settings = self.settings
        wait = settings.retry.wait_after(1, START_TO_CLOSE.type) if settings.retry else None
        left = (settings.total_timeout or math.inf) - (settings.timeout or 0)
        return wait is not None and wait < left
