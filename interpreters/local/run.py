"""A run that lives in this process, with the part that Temporal's server would play for it.

The client interpreter and the simulation differ only in their clock and in who does the work.
"""

import abc
import functools
import logging
from collections.abc import Callable, Mapping
from contextvars import Context
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.failures import CANCELLED, FailureData
from ...dsl import RunCancelled, RunInfo, RunTimedOut, Unanswered
from ...dsl.variables import Context as ContextVariable
from ...dsl.workflows import WorkflowDefinition
from ..kernel import Run
from ..protocol import effects
from ..protocol.carryover import split_start
from ..protocol.effects import Effect, RunEffect, StartRun
from ..protocol.events import NOTHING, Done, Event, Origin, Outcome
from ..protocol.limits import Limits
from ..protocol.registration import register
from ..protocol.same_start import summarize
from ..protocol.status import NOTE_MEMO, RunDescription, StatusNote
from ..transcript import Recorder
from .cron import Cron
from .receiver import OnOutcome, Receiver, Stop

__all__ = ["OPERATIONS", "Beginning", "LocalRun", "OnOutcome", "Stop", "should_continue"]

_LOG = logging.getLogger("yieldwork")
_LOG.addFilter(ContextVariable.log_filter)
_ADVISED_EVENTS, _ADVISED_BYTES = 4_096, 4 << 20
#: The effects that are launched.
OPERATIONS = effects.RunActivity, effects.CallNexus, RunEffect


def should_continue(events: int, size: int) -> bool:
    """Whether the server advises a run with such a history to continue as new."""
    return events >= _ADVISED_EVENTS or size >= _ADVISED_BYTES


class Beginning(NamedTuple):
    """What one of an id's runs began with."""

    run_id: str
    definition: WorkflowDefinition
    start: StartRun
    origin: Origin
    properties: effects.Properties


class LocalRun(Receiver):
    """One workflow id's run, with those that continue or retry it. It is the kernel's `Driver`."""

    #: Whether a bug suspends the run, or unwinds it.
    durable: bool
    versions: Mapping[str, str] | None = None
    parent: str | None = None
    reports_unstarted = True
    #: The code that no deploy can change while the run lasts.
    fixed_code: tuple[str, ...] = ("workflow",)

    def __init__(
        self, definition: WorkflowDefinition, start: StartRun, codec: Codec, limits: Limits
    ) -> None:
        super().__init__(start, codec)
        self.definition, self.limits = definition, limits
        if start.settings.cron:
            Cron(start.settings.cron, of_schedule=False)  # A bad line is refused before any run.
        #: The settings that the server keeps. The kernel keeps the rest.
        self._settings, self._policy = split_start(start)
        self._properties, self._origin = start.properties, Origin(cron=self._settings.cron)
        self.recorder = Recorder()
        self.state = "running"
        self.attempt = 1
        self.beginnings: list[Beginning] = []
        self._stops: dict[int, Stop] = {}
        #: The awaited children that are running, each with what stops it when this run closes.
        self._children: dict[str, RunEffect] = {}
        self._stop_timeout: Stop = lambda: None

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

    def origin(self) -> Origin:
        return self.beginnings[-1].origin

    def replaying(self) -> bool:
        return False

    def properties(self) -> effects.Properties:
        return self._properties

    def reset_properties(self, properties: effects.Properties) -> None:
        """Replace the search attributes and the memo, between one run and the next."""
        self._properties = properties

    def patched(self, name: str) -> bool:
        return True

    def deprecate_patch(self, name: str) -> None:
        self.patched(name)

    def info(self) -> RunInfo:
        events, size = self.history()
        return RunInfo(
            self.start.id,
            self.run_id,
            self.start.name,
            self.start.settings.task_queue or "",
            self._started,
            self.attempt,
            self.parent,
            events,
            size,
            should_continue=should_continue(events, size),
        )

    def begin(self, origin: Origin | None = None) -> None:
        """Start the first run. A schedule gives it the `origin` that earlier runs have left."""
        settings, self._origin = self._settings, origin or self._origin
        if settings.timeout:
            seconds = (settings.delay or 0) + settings.timeout
            self._stop_timeout = self.later(seconds, self._time_out)
        self._next_run(self.start.args, self._policy, self._cron_wait() or settings.delay)

    def push(self, event: Event) -> None:
        """Give the present run an event."""
        self.run.push(event)
        self.wake()

    def turn(self) -> None:
        """Let the run handle the events that it has been given, as one batch."""
        run = self.run
        while run.busy() and not self._start_delay:
            for number, effect in run.advance():
                self.perform_in(run.contexts.of_effect(number, effect), number, effect)
        for _ in range(len(self._waiting)):
            self.receive(*self._waiting.popleft(), from_run=True)

    def describe(self, with_input: bool = False) -> RunDescription:
        """What the server would say of the run."""
        note = dict(self._properties.memo).get(NOTE_MEMO, NOTHING)
        found = RunDescription(self.start.name, self.state)
        found.note = msgspec.json.decode(note, type=StatusNote | None)
        if with_input:
            found.first_args, found.token = summarize(self.start.args), self.start.token
        return found

    def perform_in(self, context: Context | None, number: int, effect: Effect) -> None:
        """Carry out an effect in the context of the yield that asked for it, if one did."""
        if context is None:
            self.perform(number, effect)
        else:
            context.run(self.perform, number, effect)

    def perform(self, number: int, effect: Effect) -> None:
        """Carry out one effect that the kernel has issued."""
        report = functools.partial(self._report, self.run, number, effect)
        match effect:
            case _ if isinstance(effect, OPERATIONS):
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
                extra = {"workflow_id": self.start.id, **effect.extra}
                _LOG.log(effect.level, "%s", effect.text, extra=extra)
            case effects.Continue():
                self._continue(effect)
            case effects.Close(outcome=FailureData() as failure) if failure == CANCELLED:
                state = "cancelled" if self._cancelled else "failed"
                self._end(state, self._failure(RunCancelled(self.start.id)))
            case effects.Close(outcome=FailureData() as failure):
                self._origin = replace(self._origin, last_failure=failure)
                if not (failure.retryable and self._retry(failure.type)):
                    self._end_or_repeat("failed", failure)
            case effects.Close(outcome=bytes() as result):
                self._origin = replace(self._origin, last_result=result, last_failure=None)
                self._end_or_repeat("completed", result)
            case effects.SetProperties():
                self._properties = self._properties.merged(effect.properties)

    def _report(self, run: Run, number: int, effect: Effect, outcome: Outcome) -> None:
        if type(effect) is StartRun and effect.child == "awaited" and outcome == NOTHING:
            terminate = effect.settings.parent_close == "terminate"
            stop = effects.TerminateRun if terminate else effects.CancelRun
            self._children[effect.id] = stop(effect.id)
            if run.closed:
                self._stop_child(effect.id)
        elif type(effect) is effects.WatchRun:
            self._children.pop(effect.id, None)
        if not run.closed:
            self._stops.pop(number, None)
            self.push(Done(number, outcome))

    def _stop_child(self, id: str) -> None:
        self.launch(self._children.pop(id), lambda _: None)

    def _next_run(
        self, args: tuple[bytes, ...], carried: bytes | None, delay: float | None
    ) -> None:
        self._input, self._cancelled = (args, carried), False
        self.run_id, self._started = self.new_run_id(), self.now()
        last = self.beginnings[-1].run_id if self.beginnings else None
        origin = replace(self._origin, continued_run_id=last)
        self.beginnings.append(
            Beginning(self.run_id, self.definition, self.start, origin, self._properties)
        )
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
            context=self.new_context(),
        )
        if limit := self._settings.run_timeout:
            self._stops[0] = self.later(
                (delay or 0) + limit, lambda: None if self._retry("Timeout") else self._time_out()
            )
        self._start_delay = self.later(delay, self._end_delay) if delay else None
        self.wake()

    def _continue(self, effect: effects.Continue) -> None:
        self._close_run(continued=True)
        if effect.name:
            callee, _ = self.recorder.callees["workflow", effect.name]
            (self.definition,) = register([callee], self.codec).values()
        queue = effect.settings.task_queue or self.start.settings.task_queue
        settings = replace(self.start.settings, task_queue=queue)
        self.start = replace(self.start, name=effect.name or self.start.name, settings=settings)
        no_note = effects.Properties(memo=((NOTE_MEMO, NOTHING),))
        self.reset_properties(self._properties.merged(no_note))
        self.attempt, self._origin = 1, Origin()  # As on a server, this ends a cron schedule.
        self._next_run(effect.args, effect.carried, effect.settings.delay)

    def _cron_wait(self) -> float | None:
        if not (line := self._origin.cron):
            return None
        due = Cron(line, of_schedule=False).next_after(self.now())
        return None if due is None else (due - self.now()).total_seconds()

    def _end_or_repeat(self, state: str, outcome: Outcome) -> None:
        if (wait := self._cron_wait()) is None:
            return self._end(state, outcome)
        self._run_again(1, wait)

    def _run_again(self, attempt: int, wait: float) -> None:
        """As on a server, a retry or a cron's next run begins as the present run did."""
        self._close_run()
        self.attempt = attempt
        self.reset_properties(self.beginnings[-1].properties)
        self._next_run(*self._input, wait)

    def _end_delay(self) -> None:
        self._start_delay = None
        self.wake()

    def _retry(self, error: str) -> bool:
        policy = self._settings.retry
        wait = policy.wait_after(self.attempt, error) if policy and not self._cancelled else None
        if wait is not None:
            self._run_again(self.attempt + 1, wait)
        return wait is not None

    def _time_out(self) -> None:
        self._end("timed_out", self._failure(RunTimedOut(self.start.id)))

    def _close_run(self, continued: bool = False) -> None:
        """Stop the present run's operations, cancel its children and fail its open updates."""
        self.run.close()
        self._streams.run_closed(self.run_id, self.run, continued)
        stops, self._stops = self._stops, {}
        for stop in filter(None, (*stops.values(), self._start_delay)):
            stop()
        self._start_delay = None
        for id in list(self._children):
            self._stop_child(id)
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
