"""Ending a program that yields for ever and never waits, as the SDK's deadlock detector would."""

from __future__ import annotations

from collections.abc import Callable

from ..dsl import Blocked
from ..interpreters.kernel.transcript import Line
from .simulated import Simulated

# A worker would need several times the detector's two seconds for this many in one task.
_MOST_LINES = 250_000


def spin_detector(run: Simulated) -> Callable[[Line], None]:
    """A listener for the run's transcript, which raises once a single task has gone on too long."""
    left, task = _MOST_LINES, None

    def count(_: Line) -> None:
        nonlocal left, task
        if left := left - 1:
            return
        left, earlier, task = _MOST_LINES, task, (run.run_id, run.history())
        if task == earlier:
            raise Blocked(
                f"{run.definition.name} loops without ever waiting, so no message, timer or result "
                "can reach it; wait with Signal, Until or a Sleep that is longer than zero"
            )

    return count
