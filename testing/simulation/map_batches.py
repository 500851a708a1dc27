"""A batch of a `Map` on the virtual clock, where each call takes as long as its fake says."""

from __future__ import annotations

from typing import Any

from ...interpreters.protocol.batches import SLICE_SECONDS, TIMED_OUT, WORKER_LOST, Batch
from ...interpreters.protocol.events import Outcome
from .activity_call import ActivityCall


class MapBatchCall(ActivityCall):
    """Does what a worker does with such a batch. All its calls take effect when it ends."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        batch = Batch(self.effect.args[0], self._served.limits)
        assert batch.rules is not None
        self._rules = rules = batch.rules
        self._late, self._each = self.takes > rules.timeout, min(self.takes, rules.timeout)
        starts: list[float] = []
        for index in range(len(batch.calls)):
            free = starts[index - rules.width] + self._each if index >= rules.width else 0
            start = max(free, starts[-1] + rules.gap if starts else 0)
            if start >= SLICE_SECONDS:
                break
            starts.append(start)
        self._count, self.takes = len(starts), rules.delay + starts[-1] + self._each

    def owner(self) -> tuple[str, str, str]:
        return self._rules.owner

    def _outcome(self, attempt: int) -> Outcome:
        batch = Batch(self.effect.args[0], self._served.limits)
        for index in batch.indexes():
            call = batch.calls[index]
            id = f"{self._rules.id}/item-{call.number}"
            self._details.setdefault(id, call.heartbeat)
            outcome: Outcome = WORKER_LOST
            if attempt == 1:
                if index == self._count:
                    break
                failure = TIMED_OUT if self._late else self.intercept and self.intercept(call)
                outcome = failure or self._call(call.payloads(), call.attempt, id)
                batch.ran, batch.seconds = batch.ran + 1, batch.seconds + self._each
            batch.add(index, outcome, self._details.pop(id))
        return batch.result()
