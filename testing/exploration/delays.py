"""Keeping a step or a message back until something else has happened.

No timer fires early: whatever a delay waits for comes about by itself, or the delay is given up.
"""

from collections.abc import Callable

from ...interpreters.kernel import Run
from ..simulation.clock import VirtualClock
from ..simulation.run import SimulatedRun

type Work = Callable[[], None]

# What can never happen must not hold things up for ever beside a timer that ticks.
_MOST_TURNS = 1_000


class Delay:
    """Keeps work back until a run closes or continues as new, unless it is released sooner."""

    #: If it holds a message: the recipient, whose later messages wait behind that one.
    recipient: SimulatedRun | None = None

    def __init__(self, run: Run) -> None:
        self.run = run
        self.held: list[Work] = []
        self.released = False
        self._turns = 0

    def hold(self, work: Work) -> bool:
        """Keep some work back, unless it is too late for that."""
        if not self.released:
            self.held.append(work)
        return not self.released

    def over(self) -> bool:
        """Whether to let the work go. It is asked after each turn of any run."""
        self._turns += 1
        return self.run.closed or self._turns > _MOST_TURNS


class DeadlineDelay(Delay):
    """Lasts until a run's `timeout=` or `run_timeout=` passes."""

    def over(self) -> bool:
        return super().over() or not deadline_ahead(self.run)


def deadline_ahead(run: Run) -> bool:
    """Whether a run could still time out. One that has been cancelled only goes on undoing."""
    return not (run.closed or run.lifetime.timed_out or run.lifetime.cancel_requested)


class Delays(list[Delay]):
    """The delays of one simulation that are in force, oldest first."""

    def __init__(self, clock: VirtualClock) -> None:
        self._clock = clock

    def release(self, delay: Delay, at_once: bool = False) -> None:
        """Let a delay's work go: after the workflow tasks that are due, or `at_once`."""
        self.remove(delay)
        delay.released = True
        for work in delay.held:
            if at_once:
                work()
            else:
                self._clock.later(0, work)
