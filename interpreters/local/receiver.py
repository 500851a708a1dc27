"""The side of a local run that takes requests: starts, signals, updates, queries and the like."""

import abc
import copy
from collections import deque
from collections.abc import Callable
from contextvars import Context

import msgspec

from ...codecs import Codec
from ...codecs.failures import FailureData, encode_failure
from ...dsl import AlreadyStarted, Failure, RunNotFound, RunTerminated, ServerUnavailable
from ..kernel import Playback, Run
from ..protocol import effects
from ..protocol.effects import RunEffect, StartRun
from ..protocol.events import ATTACHED, NOTHING, CancelRequested, Event, Message, Outcome
from ..protocol.limits import stalled_updates
from ..protocol.outcomes import failed_with
from ..protocol.run_log import READ_LOG, RunLog, pack, page_of
from ..protocol.server_limits import UPDATES_IN_FLIGHT
from ..protocol.status import SURVEY, FailingStep, RunDescription, error_text
from ..protocol.streams import ReadStream
from .streams import LocalStreams

type OnOutcome = Callable[[Outcome], None]
type Stop = Callable[[], None]


class PendingActivity(msgspec.Struct):
    """What a server would say of one. `step.attempt` counts the attempts that have failed."""

    step: FailingStep
    started: bool = False
    #: While an attempt is running: the Unix time by which it ends, even if its run is terminated.
    busy_until: float = 0
    #: For the host of an inline program: its outcome if it writes no further checkpoint.
    if_lost: FailureData | None = None


class Receiver(abc.ABC):
    """Answers requests to one workflow id as Temporal's server would."""

    run: Run
    run_id: str
    _cancelled: bool

    def __init__(self, start: StartRun, codec: Codec) -> None:
        self.start, self.codec = start, codec
        self.outcome: Outcome | None = None
        self._streams = LocalStreams()
        self._result_waiters: list[OnOutcome] = []
        self._callers: dict[object, tuple[str, OnOutcome]] = {}
        #: Messages that wait for the run to begin, or for room among its updates in flight.
        self._waiting: deque[tuple[RunEffect, OnOutcome]] = deque()
        #: Set while a start delay or a retry's backoff keeps the run from taking turns.
        self._start_delay: Stop | None = None
        #: The present run's activities by operation number, and those that a termination left.
        self.pending: dict[int, PendingActivity] = {}
        self.left_pending: dict[int, PendingActivity] = {}

    @abc.abstractmethod
    def push(self, event: Event) -> None: ...

    @abc.abstractmethod
    def describe(self, with_input: bool = False) -> RunDescription: ...

    @abc.abstractmethod
    def _end(self, state: str, outcome: Outcome) -> None: ...

    def run_log(self) -> RunLog | None:
        """The log of the run, which has closed, if one was kept."""
        return None

    def _describe_status(self) -> RunDescription:
        found, bug = self.describe(), self.run.bug
        if found.state == "stuck":
            found.error = f"{type(bug).__name__}: {bug} at {self.run.bug_place}"
        if found.open:
            found.retrying = [each.step for each in self.pending.values() if each.step.attempt]
            return found
        found.run_id, found.task_queue = self.run_id, self.start.settings.task_queue or ""
        found.owes_untold = found.state == "terminated"
        if found.state == "failed" and isinstance(self.outcome, FailureData):
            found.error = error_text(self.outcome)
        return found

    def new_context(self) -> Context:
        """The context in which a run begins, or a message arrives."""
        return Context()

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
            case effects.GetStatus():
                return report(msgspec.json.encode(self._describe_status()))
            case effects.GetInput():
                return report(msgspec.json.encode(self.describe(with_input=True)))
            case effects.ReadValue() if effect.name == READ_LOG and (log := self.run_log()):
                return report(page_of(pack(log), int(effect.args[1])))
            case effects.ReadValue() if (
                effect.name == SURVEY and effect.args and (log := self.run_log())
            ):
                run = self.run
                given = run.definition, self.codec, run.admission.limits, run.versions
                return report(Playback(Run, log, *given).survey())
            case ReadStream():
                if (page := self._streams.read(effect, self.run_id, self.run)) is None:
                    return self._waiting.append((effect, report))
                return report(page)
            case effects.ReadValue() if self._start_delay:
                if from_run:
                    return self._waiting.append((effect, report))
                return report(self._failure(ServerUnavailable("the run has not begun")))
            case effects.ReadValue():
                return report(self.run.queries.answer(self._message(effect)))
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
                self.push(self._message(effect))
            case effects.CancelRun():
                if not self._cancelled:
                    self._cancelled = True
                    self.push(CancelRequested(effect.reason))
            case effects.TerminateRun():
                self.left_pending = {n: copy.copy(each) for n, each in self.pending.items()}
                self._end("terminated", self._failure(RunTerminated(effect.id)))
        report(NOTHING)

    def refuse_message(self, effect: effects.SendMessage | effects.AskUpdate) -> Failure | None:
        """Why a server would refuse a message to this run, which is then counted if it does not."""
        return None

    def _message(
        self,
        sent: effects.SendMessage | effects.AskUpdate | effects.ReadValue,
        caller: object = None,
    ) -> Message:
        key = getattr(sent, "key", None)
        return Message(sent.name, sent.args, key, caller, False, sent.bound, self.new_context())

    def _receive_update(self, effect: effects.AskUpdate, report: OnOutcome, from_run: bool) -> None:
        if len(self._callers) >= UPDATES_IN_FLIGHT.default:
            if (
                not from_run
                and not self.run.busy()
                and (names := self.run.mailbox.stalled_updates())
            ):
                return report(self._failure(stalled_updates(names)))
            return self._waiting.append((effect, report))
        request = self._message(effect, caller := object())
        if refusal := self.run.queries.validate_update(request):
            # No newer code will come to this process, so a command that waits for it never ends.
            return None if from_run and failed_with(refusal, ServerUnavailable) else report(refusal)
        if too_many := self.refuse_message(effect):
            return report(self._failure(too_many))
        self._callers[caller] = effect.name, report
        self.push(request)

    def _failure(self, failure: Failure) -> FailureData:
        return encode_failure(self.codec, failure)
