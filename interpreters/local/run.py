"""A run that lives in this process, with the part that Temporal's server would play for it.

The client interpreter and the simulation differ only in their clock and in who does the work.
"""

from __future__ import annotations

import abc
import functools
import logging
from collections import deque
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeAlias

import msgspec

from ...codecs import Codec
from ...codecs.failures import CANCELLED, FailureData, encode_failure
from ...dsl import (
    AlreadyStarted,
    Failure,
    RunCancelled,
    RunInfo,
    RunNotFound,
    RunTerminated,
    RunTimedOut,
    ServerUnavailable,
    Unanswered,
)
from ...dsl.workflows import WorkflowDefinition
from ..kernel import Run
from ..protocol import effects
from ..protocol.carryover import split_start
from ..protocol.effects import Effect, RunEffect, StartRun
from ..protocol.events import ATTACHED, NOTHING, CancelRequested, Done, Event, Message, Outcome
from ..protocol.limits import Limits, stalled_updates
from ..protocol.same_start import summarize
from ..protocol.server_limits import UPDATES_IN_FLIGHT
from ..protocol.status import NOTE_MEMO, RunDescription, StatusNote
from ..transcript import Recorder

OnOutcome: TypeAlias = Callable[[Outcome], None]
Stop: TypeAlias = Callable[[], None]

_LOG = logging.getLogger("yieldwork")
_ADVISED_EVENTS, _ADVISED_BYTES = 4_096, 4 << 20


def should_continue(events: int, size: int) -> bool:
    """Whether the server advises a run with such a history to continue as new."""
    return events >= _ADVISED_EVENTS or size >= _ADVISED_BYTES


class LocalRun(abc.ABC):
    """One workflow id's run, with those that continue or retry it. It is the kernel's `Driver`."""

    #: Whether a bug suspends the run, or unwinds it.
    durable: bool
    run: Run
    _cancelled: bool
    versions: Mapping[str, str] | None = None
    parent: str | None = None
    reports_unstarted = True
    #: The code that no deploy can change while the run lasts.
    fixed_code: tuple[str, ...] = ("workflow",)

    def __init__(
        self, definition: WorkflowDefinition, start: StartRun, codec: Codec, limits: Limits
    ) -> None:
        self.definition, self.start, self.codec, self.limits = definition, start, codec, limits
        #: The settings that the server keeps. The kernel keeps the rest.
        self._settings, self._policy = split_start(start)
        self._properties = start.properties
        self.recorder = Recorder()
        self.state = "running"
        self.outcome: Outcome | None = None
        self.attempt = 1
        self._result_waiters: list[OnOutcome] = []
        self._callers: dict[object, tuple[str, OnOutcome]] = {}
        #: Messages that wait for the run to begin, or for room among its updates in flight.
        self._waiting: deque[tuple[RunEffect, OnOutcome]] = deque()
        self._stops: dict[int, Stop] = {}
        self._children: dict[str, None] = {}
        self._stop_timeout: Stop = lambda: None
        #: Set while a start delay or a retry's backoff keeps the run from taking turns.
        self._start_delay: Stop | None = None

    @abc.abstractmethod
    def now(self) -> datetime: ...

    @abc.abstractmethod
    def random(self) -> Any: ...

    @abc.abstractmethod
    def history(self) -> tuple[int, int]: ...

    @abc.abstractmethod
    def new_run_id(self) -> str:
        """Name the next run, which is about to begin."""

    @abc.abstractmethod
    def later(self, seconds: float, action: Callable[[], None]) -> Stop:
        """Call `action` after a while."""

    @abc.abstractmethod
    def launch(self, effect: Effect, report: OnOutcome) -> Stop:
        """Begin an operation, and report its outcome later, never from inside this call."""

    @abc.abstractmethod
    def wake(self) -> None:
        """See that `turn` is called soon."""

    def replaying(self) -> bool:
        return False

    def properties(self) -> effects.Properties:
        return self._properties

    def patched(self, name: str) -> bool:
        return True

    def deprecate_patch(self, name: str) -> None:
        self.patched(name)

    def info(self) -> RunInfo:
        events, size = self.history()
        return RunInfo(
            self.start.id,
            self.run_id,
            self.definition.name,
            self.start.settings.task_queue or "",
            self._started,
            self.attempt,
            self.parent,
            events,
            size,
            should_continue=should_continue(events, size),
        )

    def begin(self) -> None:
        """Start the first run."""
        settings = self._settings
        if settings.timeout:
            seconds = (settings.delay or 0) + settings.timeout
            self._stop_timeout = self.later(seconds, self._time_out)
        self._next_run(self.start.args, self._policy, settings.delay)

    def push(self, event: Event) -> None:
        """Give the present run an event."""
        self.run.push(event)
        self.wake()

    def turn(self) -> None:
        """Let the run handle the events that it has been given, as one batch."""
        run = self.run
        while run.busy() and not self._start_delay:
            for number, effect in run.advance():
                self.perform(number, effect)
        for _ in range(len(self._waiting)):
            self.receive(*self._waiting.popleft(), from_run=True)

    def describe(self, with_input: bool = False) -> RunDescription:
        """What the server would say of the run."""
        note = dict(self._properties.memo).get(NOTE_MEMO, NOTHING)
        found = RunDescription(self.definition.name, self.state)
        found.note = msgspec.json.decode(note, type=StatusNote | None)
        if with_input:
            found.first_args, found.token = summarize(self.start.args), self.start.token
        return found

    def receive_start(self, start: StartRun, report: OnOutcome, from_run: bool = False) -> None:
        """Take a start that has made this run, or has found its id taken by it."""
        made, message = start is self.start, start.message
        if made and message:
            self.receive(message, report, from_run)
        elif made:
            report(NOTHING)
        elif isinstance(message, effects.SendMessage) and self.outcome is None:
            self.receive(message, lambda sent: report(ATTACHED if sent == NOTHING else sent))
        else:
            report(self._failure(AlreadyStarted(start.id)))

    def receive(self, effect: RunEffect, report: OnOutcome, from_run: bool = False) -> None:
        """Take a signal, query or the like from outside. Only replies and results come later.

        A command of another run waits in cases where a client is told to try again.
        """
        match effect:
            case effects.WatchRun():
                if self.outcome is None:
                    return self._result_waiters.append(report)
                return report(self.outcome)
            case effects.GetStatus() | effects.GetInput():
                return report(msgspec.json.encode(self.describe(type(effect) is effects.GetInput)))
            case effects.ReadValue() if self._start_delay:
                if from_run:
                    return self._waiting.append((effect, report))
                return report(self._failure(ServerUnavailable("the run has not begun")))
            case effects.ReadValue():
                return report(self.run.queries.answer(effect.name, effect.args))
            case effects.AskUpdate() if reply := self.run.mailbox.earlier_reply(
                effect.name, effect.key
            ):
                return report(reply)
            case _ if self.outcome is not None:
                return report(self._failure(RunNotFound(effect.id)))
            case effects.AskUpdate():
                return self._receive_update(effect, report, from_run)
            case effects.SendMessage():
                if refusal := self.refuse_message(effect):
                    return report(self._failure(refusal))
                self.push(Message(effect.name, effect.args, effect.key))
            case effects.CancelRun():
                if not self._cancelled:
                    self._cancelled = True
                    self.push(CancelRequested())
            case effects.TerminateRun():
                self._end("terminated", self._failure(RunTerminated(effect.id)))
        report(NOTHING)

    def refuse_message(self, effect: effects.SendMessage | effects.AskUpdate) -> Failure | None:
        """Why a server would refuse a message to this run, which is then counted if it does not."""
        return None

    def _receive_update(self, effect: effects.AskUpdate, report: OnOutcome, from_run: bool) -> None:
        if len(self._callers) >= UPDATES_IN_FLIGHT.default:
            if (
                not from_run
                and not self.run.busy()
                and (names := self.run.mailbox.stalled_updates())
            ):
                return report(self._failure(stalled_updates(names)))
            return self._waiting.append((effect, report))
        request = Message(effect.name, effect.args, effect.key, caller := object())
        if refusal := self.run.queries.validate_update(request):
            # No newer code will come to this process, so a command that waits for it never ends.
            return None if from_run and refusal.is_a(ServerUnavailable) else report(refusal)
        if too_many := self.refuse_message(effect):
            return report(self._failure(too_many))
        self._callers[caller] = effect.name, report
        self.push(request)

    def perform(self, number: int, effect: Effect) -> None:
        """Carry out one effect that the kernel has issued."""
        report = functools.partial(self._report, self.run, number, effect)
        match effect:
            case effects.RunActivity() | effects.CallNexus() | RunEffect():
                self._stops[number] = self.launch(effect, report)
            case effects.StartTimer() if effect.for_deploy not in self.fixed_code:
                self._stops[number] = self.later(effect.seconds, lambda: report(NOTHING))
            case effects.Abort():
                if stop := self._stops.pop(number, None):
                    stop()
            case effects.Barrier():
                report(NOTHING)
            case effects.Answer():
                self._callers.pop(effect.caller)[1](effect.outcome)
            case effects.WriteLog():
                _LOG.log(effect.level, "%s", effect.text, extra={"workflow_id": self.start.id})
            case effects.Continue():
                self._close_run()
                self.attempt = 1
                no_note = effects.Properties(memo=((NOTE_MEMO, NOTHING),))
                self._properties = self._properties.merged(no_note)
                self._next_run(effect.args, effect.carried, None)
            case effects.Close(outcome=FailureData() as failure) if failure == CANCELLED:
                state = "cancelled" if self._cancelled else "failed"
                self._end(state, self._failure(RunCancelled(self.start.id)))
            case effects.Close(outcome=FailureData() as failure):
                if not (failure.retryable and self._retry(failure.type)):
                    self._end("failed", failure)
            case effects.Close():
                self._end("completed", effect.outcome)
            case effects.SetProperties():
                self._properties = self._properties.merged(effect.properties)

    def _failure(self, failure: Failure) -> FailureData:
        return encode_failure(self.codec, failure)

    def _report(self, run: Run, number: int, effect: Effect, outcome: Outcome) -> None:
        if isinstance(effect, StartRun) and effect.child == "awaited" and outcome == NOTHING:
            self._children[effect.id] = None
            if run.closed:
                self._cancel_child(effect.id)
        elif isinstance(effect, effects.WatchRun):
            self._children.pop(effect.id, None)
        if not run.closed:
            self._stops.pop(number, None)
            self.push(Done(number, outcome))

    def _cancel_child(self, id: str) -> None:
        del self._children[id]
        self.launch(effects.CancelRun(id), lambda _: None)

    def _next_run(
        self, args: tuple[bytes, ...], carried: bytes | None, delay: float | None
    ) -> None:
        self._input, self._cancelled = (args, carried), False
        self.run_id, self._started = self.new_run_id(), self.now()
        self.run = Run(
            self.definition,
            args,
            self,
            codec=self.codec,
            limits=self.limits,
            carryover=carried,
            observer=self.recorder,
            versions=self.versions,
            durable=self.durable,
        )
        if limit := self._settings.run_timeout:
            self._stops[0] = self.later(
                (delay or 0) + limit, lambda: None if self._retry("Timeout") else self._time_out()
            )
        self._start_delay = self.later(delay, self._end_delay) if delay else None
        self.wake()

    def _end_delay(self) -> None:
        self._start_delay = None
        self.wake()

    def _retry(self, error: str) -> bool:
        policy = self._settings.retry
        wait = policy.wait_after(self.attempt, error) if policy and not self._cancelled else None
        if wait is not None:
            self._close_run()
            self.attempt += 1
            self._next_run(*self._input, wait)
        return wait is not None

    def _time_out(self) -> None:
        self._end("timed_out", self._failure(RunTimedOut(self.start.id)))

    def _close_run(self) -> None:
        """Stop the present run's operations, cancel its children and fail its open updates."""
        self.run.close()
        stops, self._stops = self._stops, {}
        for stop in filter(None, (*stops.values(), self._start_delay)):
            stop()
        self._start_delay = None
        for id in list(self._children):
            self._cancel_child(id)
        callers, self._callers = self._callers, {}
        for name, report in callers.values():
            report(self._failure(Unanswered(name, True)))

    def _end(self, state: str, outcome: Outcome) -> None:
        self.state, self.outcome = state, outcome
        self._close_run()
        self._stop_timeout()
        while self._waiting:
            self.receive(*self._waiting.popleft(), from_run=True)
        waiters, self._result_waiters = self._result_waiters, []
        for report in waiters:
            report(outcome)
