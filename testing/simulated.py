"""One run in a simulation."""

from __future__ import annotations

import random
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

from ..dsl.workflows import WorkflowDefinition
from ..interpreters.kernel import effects
from ..interpreters.kernel.effects import Effect, StartRun
from ..interpreters.kernel.events import Done, Event, Message
from ..interpreters.kernel.resident import Report, Resident, Stop
from ..interpreters.kernel.run import Suspended

if TYPE_CHECKING:
    from .server import Server

# What Temporal adds to a history: events for a workflow task, and bytes beside each payload.
_TASK_EVENTS = 3
_EVENT_BYTES = 120


class Simulated(Resident):
    """A run on the virtual clock, with a history of about the size that Temporal's would have."""

    durable = True
    _random: random.Random | None

    def __init__(
        self, server: Server, definition: WorkflowDefinition, start: StartRun, parent: str | None
    ) -> None:
        super().__init__(definition, start, server.codec, server.limits)
        self._server, self.parent, self.versions = server, parent, server.versions

    def now(self) -> datetime:
        return self._server.timeline.now

    def random(self) -> random.Random:
        if self._random is None:
            self._random = random.Random(f"{self._server.seed}/{self.run_id}")
        return self._random

    def history(self) -> tuple[int, int]:
        return self._seen

    def new_run_id(self) -> str:
        self._random = None
        self._events, self._bytes = 1, 0
        self._seen = 1, 0
        self._server.started += 1
        return str(uuid.UUID(int=self._server.started, version=4))

    def later(self, seconds: float, action: Callable[[], None]) -> Stop:
        return self._server.timeline.later(seconds, action)

    def launch(self, effect: Effect, report: Report) -> Stop:
        return self._server.launch(self, effect, report)

    def wake(self) -> None:
        self._server.woken[self] = None

    def push(self, event: Event) -> None:
        if isinstance(event, Done):
            self._grow(1, len(event.outcome) if isinstance(event.outcome, bytes) else 0)
        else:
            self._grow(1, sum(map(len, event.args)) if isinstance(event, Message) else 0)
        super().push(event)

    def perform(self, number: int, effect: Effect) -> None:
        if not isinstance(effect, effects.WriteLog | effects.Barrier):
            self._grow(2 if isinstance(effect, effects.RunActivity) else 1, effect.size())
        super().perform(number, effect)

    def turn(self) -> None:
        self._grow(_TASK_EVENTS, 0)
        self._seen = self._events, self._bytes
        try:
            return super().turn()
        except Suspended:
            self.state = "stuck"
            self.run.close()
        assert self.run.bug is not None
        raise self.run.bug

    def _grow(self, events: int, size: int) -> None:
        self._events += events
        self._bytes += size + events * _EVENT_BYTES
