"""One run in a simulation."""

import functools
import random
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from ...dsl import Failure, LimitExceeded
from ...dsl.workflows import WorkflowDefinition
from ...interpreters.kernel import Suspended
from ...interpreters.local.run import LocalRun, OnOutcome, Stop
from ...interpreters.protocol import effects
from ...interpreters.protocol.effects import Effect, StartRun
from ...interpreters.protocol.events import Done, Event, Message, Outcome
from ...interpreters.protocol.limits import no_room_for_signal
from ...interpreters.protocol.run_log import RunLog as ClosedRunLog
from ...interpreters.protocol.server_limits import HISTORY_BYTES, HISTORY_EVENTS
from ...interpreters.protocol.streams import Usage
from .busy_loops import BoundedRecorder
from .run_logs import log_of

if TYPE_CHECKING:
    from .server import Server

# What Temporal adds to a history: events for a workflow task, and bytes beside each payload.
_TASK_EVENTS = 3
_EVENT_BYTES = 120
_SMALL_FAILURE_BYTES = 10_000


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
    fixed_code = ("workflow", "activity")
    _random: random.Random | None
    #: The number of the operation that is being begun.
    performing = 0

    def __init__(
        self, server: Server, definition: WorkflowDefinition, start: StartRun, parent: str | None
    ) -> None:
        super().__init__(definition, start, server.codec, server.limits)
        self.server, self.parent, self.versions = server, parent, server.versions
        self.recorder = BoundedRecorder()
        #: The history at which the server terminates a run. `Limits` above its default imply more.
        self._most = (
            max(HISTORY_EVENTS.default, self.limits.history_events * 1.02),
            max(HISTORY_BYTES.default, self.limits.room_for_undos(0) + self.limits.payload_bytes),
        )
        #: One for each run under this id, oldest first.
        self.logs: list[RunLog] = []
        #: The bytes of heartbeat details that the server holds, by activity.
        self.heartbeat_bytes: dict[str, int] = {}
        #: By id, the first run id of the last child that it has started.
        self.child_run_ids: dict[str, str] = {}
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
        self._random, self.pending = None, {}
        self._events, self._bytes = 1, 0
        self._seen = 1, 0
        self._received = {"signals": 0, "updates": 0}
        #: Room that children have been promised for their outcomes, by their ids.
        self._reserved: dict[str, int] = {}
        self.server.started += 1
        run_id = f"00000000-0000-4000-8000-{self.server.started:012x}"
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
        if type(effect) is effects.WatchRun:
            on_outcome = functools.partial(self._release_room, effect.id, on_outcome)
        return self.server.launch(self, effect, on_outcome)

    def _release_room(self, id: str, on_outcome: OnOutcome, outcome: Outcome) -> None:
        self._reserved.pop(id, None)
        on_outcome(outcome)

    def has_room_for(self, size: int, local: bool = False) -> bool:
        """Whether a worker would let a result, a failure or a signal into this history."""
        if not self.limits.checks_result(size, local):
            return True
        return size <= self.limits.room_for_results(self._bytes + sum(self._reserved.values()))

    def usage(self) -> Usage:
        """What the present run has used of the limits that its streams count against."""
        return Usage(self._events, self._bytes, self._received["signals"])

    def reserve(self, effect: effects.ReserveRoom) -> bool:
        """Answer a sender that asks for room first."""
        fits = self.outcome is not None or self.has_room_for(effect.length)
        if fits and effect.for_child:
            self._reserved[effect.for_child] = effect.length
        return fits

    def refuse_message(self, effect: effects.SendMessage | effects.AskUpdate) -> Failure | None:
        kind = "signals" if isinstance(effect, effects.SendMessage) else "updates"
        if self._received[kind] >= (most := getattr(self.limits, kind)):
            return LimitExceeded(f"the run has reached its limit of {most:,} {kind}")
        if isinstance(effect, effects.SendMessage) and not self.has_room_for(effect.size()):
            return no_room_for_signal(effect)
        self._received[kind] += 1
        return None

    def run_log(self) -> ClosedRunLog:
        return log_of(self)

    def wake(self) -> None:
        self.server.woken[self] = None

    def push(self, event: Event) -> None:
        if not self._barrier:
            if self._turn:  # As on a server, what comes during a task waits for the next.
                return self._late.append((self.logs[-1], event))
            self.logs[-1].waiting.append(event)
        if isinstance(event, Done):
            self._grow(1, _size_of(event.outcome))
        else:
            self._grow(1, sum(map(len, event.args)) if isinstance(event, Message) else 0)
        super().push(event)

    def perform(self, number: int, effect: Effect) -> None:
        if (kind := type(effect)) not in (effects.WriteLog, effects.Barrier):
            self._grow(2 if kind is effects.RunActivity else 1, self.limits.size_of(effect))
        if self._turn:
            self._turn.effects.append((number, effect))
        self._barrier, self.performing = kind is effects.Barrier, number
        super().perform(number, effect)
        self._barrier = False

    def turn(self) -> None:
        self._grow(_TASK_EVENTS, 0)
        self._seen = self._events, self._bytes
        if self.outcome is None and (self._events > self._most[0] or self._bytes > self._most[1]):
            return self.receive(effects.TerminateRun(self.start.id), lambda _: None)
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


def _size_of(outcome: Outcome) -> int:
    if isinstance(outcome, bytes):
        return len(outcome)
    # A small failure is mostly its stack trace, which would make a recording differ by machine.
    return len(outcome.fields) if len(outcome.fields) > _SMALL_FAILURE_BYTES else 0
