"""The simulation's clock."""

import heapq
import itertools
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from ...interpreters.local.run import Stop

_MICROSECOND = timedelta(microseconds=1)
#: The shortest time that the clock can tell, in seconds.
TICK = _MICROSECOND.total_seconds()


class VirtualClock:
    """Actions in order of time, and then of when they were asked for."""

    def __init__(self, start: datetime) -> None:
        self._start = self.now = start
        #: Whole microseconds since the start, so that sums of durations compare exactly.
        self.tick = 0
        self._order = itertools.count()
        self._heap: list[list[Any]] = []

    def later(self, seconds: float, action: Callable[[], object]) -> Stop:
        """Schedule an action, and return what withdraws it."""
        entry = [self.tick_after(seconds), next(self._order), action]
        heapq.heappush(self._heap, entry)
        return lambda: entry.__setitem__(2, None)

    def tick_after(self, seconds: float) -> int:
        """The tick that is `seconds` from now."""
        return self.tick + round(seconds * 1_000_000)

    def next_tick(self) -> int | None:
        """When the next action is due."""
        while self._heap and self._heap[0][2] is None:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def move_to(self, tick: int) -> None:
        """Set the clock."""
        if tick != self.tick:
            self.tick, self.now = tick, self._start + tick * _MICROSECOND

    def run_due(self) -> None:
        """Run the actions that are due now, but not those that they schedule."""
        last = next(self._order)
        while self._heap and self._heap[0][0] <= self.tick and self._heap[0][1] < last:
            if action := heapq.heappop(self._heap)[2]:
                action()
