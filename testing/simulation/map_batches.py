"""A batch of a `Map` on the virtual clock, where each call takes as long as its fake says."""

from typing import Any

from ...interpreters.protocol.events import Outcome
from ...interpreters.protocol.map_batches import SLICE_SECONDS, TIMED_OUT, MapTally
from .activity_call import ActivityCall


class MapBatchCall(ActivityCall):
    """Does what a worker does with such a batch. All its calls take effect when it ends."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        tally = MapTally(self.effect.args[0], self._served.limits)
        self._rules = rules = tally.rules
        self._late, self._each = self.takes > rules.timeout, min(self.takes, rules.timeout)
        starts: list[float] = []
        for index in range(tally.count):
            free = starts[index - rules.width] + self._each if index >= rules.width else 0
            start = max(free, starts[-1] + rules.gap if starts else 0)
            if start >= SLICE_SECONDS:
                break
            starts.append(start)
        self._count, self.takes = len(starts), rules.delay + starts[-1] + self._each

    def owner(self) -> tuple[str, str, str]:
        return self._rules.owner

    def _outcome(self, attempt: int) -> Outcome:
        tally = MapTally(self.effect.args[0], self._served.limits)
        if attempt > 1:  # As if its worker was lost before the first checkpoint.
            tally.resume(None, (call.heartbeat for call in tally.given.calls()))
            return tally.result()
        for place, call in zip(range(self._count), tally.given.calls(), strict=False):
            if not tally.open:
                break
            id = f"{self._rules.id}/item-{call.number}"
            self._details[id] = call.heartbeat
            failure = TIMED_OUT if self._late else self.intercept and self.intercept(call)
            outcome = failure or self._call(call.payloads(), call.attempt, id)
            details = self._details.pop(id)
            tally.results.append(None)
            tally.seconds += self._each or 1e-8
            if isinstance(outcome, bytes):
                tally.add_result(place, outcome)
            else:
                tally.add_failure(place, outcome, details)
        return tally.result()
