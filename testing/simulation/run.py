"""One run in a simulation."""

from __future__ import annotations

import random
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from ...dsl.workflows import WorkflowDefinition
from ...interpreters.kernel import Suspended
from ...interpreters.local.run import LocalRun, OnOutcome, Stop
from ...interpreters.protocol import effects
from ...interpreters.protocol.effects import Effect, StartRun
from ...interpreters.protocol.events import Done, Event, Message
from .busy_loops import BoundedRecorder

if TYPE_CHECKING:
    from .server import Server

# What Temporal adds to a history: events for a workflow task, and bytes beside each payload.
_TASK_EVENTS = 3
_EVENT_BYTES = 120


class Turn(msgspec.Struct):
    """One workflow task: the events that it was given, then its effects and patch markers."""

    time: datetime
    history: tuple[int, int]
    events: list[Event]
    effects: list[tuple[int, Effect] | str] = []
    deprecated: list[str] = []
    stuck: bool = False


class RunLog(msgspec.Struct):
    """What one run was given and did, from which a recording is made."""

    run_id: str
    started: datetime
    attempt: int
    seed: str
    args: tuple[bytes, ...]
    carried: bytes | None
    turns: list[Turn] = []
    #: The events since the last turn.
    waiting: list[Event] = []
    markers: set[str] = set()


class SimulatedRun(LocalRun):
    """A run on the virtual clock, with a history of about the size that Temporal's would have."""

    durable = True
    _random: random.Random | None

    def __init__(
        self, server: Server, definition: WorkflowDefinition, start: StartRun, parent: str | None
    ) -> None:
        super().__init__(definition, start, server.codec, server.limits)
        self.server, self.parent, self.versions = server, parent, server.versions
        self.recorder = BoundedRecorder()
        #: One for each run under this id, oldest first.
        self.logs: list[RunLog] = []
        self._turn: Turn | None = None
        self._barrier = False
        self._late: list[tuple[RunLog, Event]] = []

    def now(self) -> datetime:
        return self.server.clock.now

    def random(self) -> random.Random:
        if self._random is None:
            self._random = random.Random(self.logs[-1].seed)
        return self._random

    def history(self) -> tuple[int, int]:
        return self._seen

    def new_run_id(self) -> str:
        self._random = None
        self._events, self._bytes = 1, 0
        self._seen = 1, 0
        self.server.started += 1
        run_id = str(uuid.UUID(int=self.server.started, version=4))
        seed = f"{self.server.seed}/{run_id}"
        self.logs.append(RunLog(run_id, self.now(), self.attempt, seed, *self._input))
        return run_id

    def patched(self, name: str) -> bool:
        if self._turn and self._first_time(name):
            self._turn.effects.append(name)
        return True

    def deprecate_patch(self, name: str) -> None:
        if self._turn and self._first_time(name):
            self._turn.deprecated.append(name)

    def later(self, seconds: float, action: Callable[[], None]) -> Stop:
        return self.server.clock.later(seconds, action)

    def launch(self, effect: Effect, on_outcome: OnOutcome) -> Stop:
        return self.server.launch(self, effect, on_outcome)

    def has_room_for(self, result: bytes, local: bool = False) -> bool:
        """Whether a worker would let an activity's result into this history."""
        checked = self.limits.checks_result(len(result), local)
        return not checked or len(result) <= self.limits.room_for_results(self._bytes)

    def wake(self) -> None:
        self.server.woken[self] = None

    def push(self, event: Event) -> None:
        if not self._barrier:
            if self._turn:  # As on a server, what comes during a task waits for the next.
                return self._late.append((self.logs[-1], event))
            self.logs[-1].waiting.append(event)
        if isinstance(event, Done):
            self._grow(1, len(event.outcome) if isinstance(event.outcome, bytes) else 0)
        else:
            self._grow(1, sum(map(len, event.args)) if isinstance(event, Message) else 0)
        super().push(event)

    def perform(self, number: int, effect: Effect) -> None:
        if not isinstance(effect, (effects.WriteLog, effects.Barrier)):
            self._grow(2 if isinstance(effect, effects.RunActivity) else 1, effect.size())
        if self._turn:
            self._turn.effects.append((number, effect))
        self._barrier = type(effect) is effects.Barrier
        super().perform(number, effect)
        self._barrier = False

    def turn(self) -> None:
        self._grow(_TASK_EVENTS, 0)
        self._seen = self._events, self._bytes
        if self._start_delay or not self.run.busy():
            return
        run_log = self.logs[-1]
        turn = self._turn = Turn(self.now(), self._seen, run_log.waiting)
        run_log.turns.append(turn)
        run_log.waiting = []
        try:
            super().turn()
        except Suspended:
            self.state, turn.stuck = "stuck", True
            self.run.close()
        finally:
            self._turn = None
        if turn.stuck:
            assert self.run.bug is not None
            raise self.run.bug
        late, self._late = self._late, []
        for recipient, event in late:
            if recipient is self.logs[-1]:
                self.push(event)

    def _first_time(self, patched: str) -> bool:
        markers = self.logs[-1].markers
        first = patched not in markers
        markers.add(patched)
        return first

    def _grow(self, events: int, size: int) -> None:
        self._events += events
        self._bytes += size + events * _EVENT_BYTES
