"""Ending a program that yields for ever and never waits, as the SDK's deadlock detector would."""

from typing import Any

from ...dsl import Blocked
from ...interpreters.kernel import Branch, Run
from ...interpreters.transcript import Recorder

# A worker would need several times the detector's two seconds for this many in one turn.
_MOST_LINES = 250_000


class BoundedRecorder(Recorder):
    """Keeps a transcript, and raises once a single workflow task has gone on too long."""

    _task: object = None

    def turn_started(self, run: Run) -> None:
        super().turn_started(run)
        if (task := (run, run.driver.history())) != self._task:
            self._task, self._most = task, len(self.lines) + _MOST_LINES
            self._workflow = run.definition.name

    def add(self, branch: Branch, text: str, *details: Any) -> None:
        super().add(branch, text, *details)
        if len(self.lines) == self._most:
            raise Blocked(
                f"{self._workflow} loops without ever waiting, so no message, timer or result "
                "can reach it; wait with Signal, Until or a Sleep that is longer than zero"
            )
