"""Where a simulation can go wrong. Each place is offered to `Faults`, which says if it does.

Only what Temporal could do is offered: a step with one attempt never runs twice, and one that is
retried without limit, as an undo is by default, never fails for good.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...codecs.failures import FailureData
from ...interpreters.kernel import Branch, spec_of
from ...interpreters.local.run import OnOutcome
from ...interpreters.protocol import effects
from ...interpreters.protocol.batches import BatchCall
from ...interpreters.protocol.effects import AskUpdate, Effect, RunActivity, SendMessage, Settings
from ...interpreters.protocol.events import NOTHING, Outcome
from ...interpreters.protocol.map_batches import calls_in
from ...interpreters.protocol.starts import StartPlan
from ..simulation.activity_call import ActivityCall
from ..simulation.attempts import Attempts
from ..simulation.injection import HostFault, Injector
from ..simulation.run import SimulatedRun
from ..simulation.server import Server
from .activity_faults import (
    INJECTED_FAILURE,
    ActivityFault,
    FaultyAttempts,
    gives_up,
)
from .chart import Chart
from .delays import DeadlineDelay, Delay, Delays, deadline_ahead
from .faults import Faults, Injection
from .inline_faults import InlineFaults
from .message_timing import MessageTiming
from .parked import fail_a_parked_step
from .path_recorder import PathRecorder, title
from .race_delays import RaceDelay, awaited_message, dependent_racers, enclosing_racers, race_of
from .repeated_starts import RepeatedStarts
from .step_endings import StepEndings

#: The racing branches that wait for some work, each with its run.
type Racers = dict[Branch, SimulatedRun]


class _Origin(NamedTuple):
    """The run and branch that wait for a run, and whether that wait has a timeout of its own."""

    run: SimulatedRun
    branch: Branch | None
    bounded: bool


class _LateMessages(RaceDelay):
    """Messages for one run, of which the first is late and the others are behind it."""

    def __init__(self, target: SimulatedRun, name: str) -> None:
        super().__init__(target.run)
        self.target, self.name = target, name


class FaultInjector(Injector):
    """Injects one pass's faults into one simulation."""

    def __init__(self, server: Server, faults: Faults) -> None:
        self._server, self._faults = server, faults
        self._recorders: dict[SimulatedRun, PathRecorder] = {}
        self._origins: dict[SimulatedRun, _Origin] = {}
        self._cancelled: set[SimulatedRun] = set()
        self._delays = Delays(server.clock)
        self._messages = MessageTiming(faults, self._delays)
        self._starts = RepeatedStarts(server, faults)
        self._inline = InlineFaults(faults)
        self._stepped = False
        #: By run id and number, how each batched call that has been met is to end.
        self._calls: dict[tuple[str, int], FailureData | None] = {}

    def has_injected(self) -> bool:
        return bool(self._faults.injected)

    def raised(self, error: BaseException) -> None:
        self._faults.error = self._faults.error or error

    def started(self, run: SimulatedRun, caller: SimulatedRun | None, cause: Effect | None) -> None:
        # A fake is left out of the diagram.
        chart = Chart() if self._server.is_fake(run) else self._faults.chart
        run.recorder = self._recorders[run] = PathRecorder(run.definition.name, chart)
        self._faults.runs.append(run)
        if caller and isinstance(cause, effects.StartRun | effects.CallNexus):
            bounded = bool(cause.settings.timeout or cause.settings.run_timeout)
            issuer = self._recorders[caller].issuers.get(id(cause))
            self._origins[run] = _Origin(caller, issuer, bounded)

    def client_starts(self, plan: StartPlan) -> None:
        self._starts.note(plan)

    def wrap_client_outcome(self, effect: effects.RunEffect, on_outcome: OnOutcome) -> OnOutcome:
        if isinstance(effect, effects.WatchRun):
            return self._starts.follow(effect, on_outcome)
        return on_outcome

    def task_ended(self, run: SimulatedRun) -> None:
        stepped, self._stepped = self._stepped, False
        if self._delays:
            self._messages.task_ended()
            for delay in list(self._delays):
                missed = isinstance(delay, _LateMessages) and not self._find_race(delay)
                if missed or delay.over():
                    self._delays.release(delay)
        if self._faults.exhausted() or self._server.is_fake(run):
            return
        if run.outcome is not None:
            self._starts.offer_after(run)
        elif not stepped:
            self._offer_at_wait(run)

    def idle(self) -> bool:
        if self._delays:
            self._delays.release(self._delays[0])
        elif rerun := self._starts.waiting_rerun():
            # It waits for a message that the scenario sent only to the run before it.
            self._cancel(rerun)
        else:
            return self.has_injected() and fail_a_parked_step(self._server)
        return True

    def _waiting_runs(self, run: SimulatedRun) -> list[SimulatedRun]:
        """A run and the open runs that wait for it, innermost first."""
        found = [run]
        while (origin := self._origins.get(found[-1])) and origin.run.outcome is None:
            found.append(origin.run)
        return found

    # Activities.

    def attempts(self, work: ActivityCall, on_outcome: OnOutcome) -> Attempts:
        run, effect, batch = work.caller, work.effect, None
        if work.batched:
            batch = calls_in(effect.args[0], self._server.limits)
            work.intercept = functools.partial(self._call_failure, run, work.name, effect.settings)
        if self._inline.is_retry(work):
            self._stepped, fault = True, self._inline.fault_of_retry(work)
        else:
            self._stepped |= not work.hosted
            fault = self._choose_fault(run, effect, work.name, batch)
            self._inline.note(work, fault)
        return FaultyAttempts(work, on_outcome, fault) if fault else Attempts(work, on_outcome)

    def hosted_step(
        self, run: SimulatedRun, segment: RunActivity, step: RunActivity
    ) -> HostFault | None:
        self._stepped |= self._inline.begins(segment)  # Later steps are in no workflow task.
        issuers = self._recorders[run].issuers
        issuers[id(step)] = issuers.get(id(segment))
        return self._inline.host_fault(run, step)

    def _choose_fault(
        self, run: SimulatedRun, effect: RunActivity, name: str, batch: Sequence[BatchCall] | None
    ) -> ActivityFault | None:
        """What is to go wrong with an activity, or with a batch as a whole."""
        if self._faults.exhausted() and not self._delays:
            return None
        retried = batch and all(each.attempt > 1 for each in batch)
        step_id = None if retried else self._faults.step(f"{name}.batch" if batch else name)
        if not (step_id or self._faults.may_delay_racers):
            return None
        branch = self._recorders[run].issuers.get(id(effect))
        branches = self._racers(run, branch)
        fault = ActivityFault(delay=functools.partial(self._delay, branches) if branches else None)
        if not step_id:
            return fault
        step = f"the undo {step_id}" if branch and branch.in_undo else step_id
        waiting = self._waiting_runs(run)
        self._messages.step_began(waiting, step_id, fault)
        if target := self._cancellable(run):
            whom = f"{target.definition.name} is cancelled"
            before = Injection("cancel", f"cancel:before:{step_id}", f"{whom} before {step} starts")
            during = Injection("cancel", f"cancel:during:{step_id}", f"{whom} while {step} runs")
            choice = self._faults.choose([before, during])
            if choice == 0:
                self._cancel(target)
                fault.queued = True
                return fault
            if choice == 1:
                self._cancelled.add(target)
                fault.on_start = functools.partial(self._cancel, target)
        if not fault.on_start:
            moment = f"during:{step_id}", f"while {step} runs"
            fault.on_start = self._starts.offer_during(waiting[-1], *moment)
        if name in self._faults.spared:
            return fault
        if branches and not fault.on_start:
            self._offer_rivals(branches, step_id, step)
        endings = StepEndings(step_id, step, effect.settings)
        options = [] if batch else endings.failing(self._faults, name, self._server.codec)
        if not self._server.is_fake(run):
            options += endings.unacknowledged(options)
        elif (origin := self._origins.get(run)) and origin.bounded:
            # Temporal starts a workflow once, and waits for it for as long as it is allowed to.
            options.append(endings.lost())
        if not fault.on_start and (delay := self._offer_slow_step(waiting, step_id, step)):
            self._delays.append(delay)
            fault.delay = delay.hold
        if (choice := self._faults.choose([each for each, _ in options])) is not None:
            chosen, fault.failure = options[choice]
            fault.lost = chosen.kind in ("lost", "lost_then_fail")
            fault.repeated = chosen.kind == "repeat"
        return fault

    def _offer_slow_step(
        self, waiting: list[SimulatedRun], step_id: str, step: str
    ) -> Delay | None:
        """The delay for a step that is to last until a deadline passes or a message comes."""
        if delay := self._offer_deadline(waiting, step_id, f"{step} is slow"):
            return delay
        for run in waiting:
            if delay := self._messages.offer_slow_step(run, step_id, step):
                return delay
        return None

    def _offer_deadline(
        self, waiting: list[SimulatedRun], subject_id: str, slow: str
    ) -> Delay | None:
        """The delay for a step or message, if it is to outlast the timeout of one of these runs."""
        for run in waiting:
            name, settings = run.definition.name, run.start.settings
            # The timeout of a fake is the fault "lost".
            exempt = name in self._faults.spared or self._server.is_fake(run)
            if (
                (settings.timeout or settings.run_timeout)
                and deadline_ahead(run.run)
                and not exempt
            ):
                key = self._faults.unique_name(f"deadline:{subject_id}:{name}")
                words = f"{slow} enough to let the timeout of {name} pass"
                if self._faults.choose([Injection("deadline", key, words)]) is not None:
                    return DeadlineDelay(run.run)
        return None

    def _call_failure(
        self, run: SimulatedRun, name: str, settings: Settings, call: BatchCall
    ) -> FailureData | None:
        """What one call of a batch is to end with, in place of running."""
        key = run.run_id, call.number
        if key not in self._calls:
            step_id = self._faults.unique_name(name)
            endings = StepEndings(step_id, step_id, settings)
            failures = endings.failing(self._faults, name, self._server.codec)
            spared = name in self._faults.spared
            choice = None if spared else self._faults.choose([each for each, _ in failures])
            self._calls[key] = None if choice is None else failures[choice][1]
        failure = self._calls[key]
        if failure is INJECTED_FAILURE and not gives_up(settings, INJECTED_FAILURE.type):
            self._calls[key] = None
        return failure

    # Cancels.

    def _cancellable(self, run: SimulatedRun) -> SimulatedRun | None:
        """The outermost run that waits for this one, which is the one that a person cancels."""
        run = self._waiting_runs(run)[-1]
        over = run in self._cancelled or run.run.main.cancelled or run.outcome is not None
        return None if over or run.definition.name in self._faults.spared else run

    def _cancel(self, run: SimulatedRun) -> None:
        self._cancelled.add(run)
        cancel = functools.partial(run.receive, effects.CancelRun(run.start.id), lambda _: None)
        self._server.clock.later(0, cancel)

    def _offer_at_wait(self, run: SimulatedRun) -> None:
        commands = (branch.waits_for for branch in run.run.branches() if branch.running)
        titles = (title(each) for each in commands if each is not None and not spec_of(each).nests)
        if not (name := next(filter(None, titles), None)):
            return
        outermost = self._waiting_runs(run)[-1]
        moment = f"while {'it' if outermost is run else run.definition.name} is at {name}"
        if self._cancellable(run):
            key = self._faults.unique_name(f"cancel:at:{name}")
            words = f"{outermost.definition.name} is cancelled {moment}"
            if self._faults.choose([Injection("cancel", key, words)]) is not None:
                self._cancel(outermost)
        if repeat := self._starts.offer_during(outermost, f"at:{name}", moment):
            repeat()

    # Races.

    def _racers(self, run: SimulatedRun, branch: Branch | None) -> Racers:
        """The racing branches that wait for a branch's work, in its run and in those above."""
        found = dict.fromkeys((*enclosing_racers(branch), *dependent_racers(run.run)), run)
        origin = self._origins.get(run)
        return found | self._racers(origin.run, origin.branch) if origin else found

    def _offer_rivals(self, branches: Racers, step_id: str, step: str) -> None:
        if self._race_delay(branches):
            return
        options, delays = [], []
        for branch, run in branches.items():
            race = race_of(branch)
            for rival in race:
                if rival is not branch:
                    key = self._faults.unique_name(f"race:{step_id}:{rival.label}")
                    command = rival.command
                    name = None if command is None or spec_of(command).nests else title(command)
                    winner = f"{rival.label}, {name}," if name else rival.label
                    goal = "let its Timeout pass" if command is None else f"let {winner} win"
                    options.append(Injection("race", key, f"{step} is slow enough to {goal}"))
                    delays.append((run.run, race, rival))
        if (choice := self._faults.choose(options)) is not None:
            self._delays.append(RaceDelay(*delays[choice]))

    def _race_delay(self, branches: Racers) -> Delay | None:
        """The delay that makes one of these branches slow."""
        races = (each for each in self._delays if isinstance(each, RaceDelay))
        return next((each for each in races if each.slow & branches.keys()), None)

    def _delay(self, branches: Racers, work: Callable[[], None]) -> bool:
        delay = self._race_delay(branches)
        return delay is not None and delay.hold(work)

    def wrap_reply(self, run: SimulatedRun, effect: AskUpdate, on_outcome: OnOutcome) -> OnOutcome:
        branches = self._racers(run, self._recorders[run].issuers.get(id(effect)))
        if not branches:
            return on_outcome
        step_id = self._faults.unique_name(f"{effect.name}.reply")
        self._offer_rivals(branches, step_id, f"the reply to {effect.name}")

        def answer(outcome: Outcome) -> None:
            if not self._delay(branches, lambda: on_outcome(outcome)):
                on_outcome(outcome)

        return answer

    def delays_message(
        self, run: SimulatedRun, effect: SendMessage | AskUpdate, on_outcome: OnOutcome, waits: bool
    ) -> bool:
        self._messages.message_sent(run)
        late = next((each for each in self._delays if each.recipient is run), None)
        if late is None:
            if run.outcome is not None or not (late := self._offer_late(run, effect.name, waits)):
                return False
            late.recipient = run
            self._delays.append(late)
        if not waits and isinstance(effect, SendMessage):
            on_outcome(NOTHING)
        return late.hold(lambda: run.receive(effect, on_outcome if waits else lambda _: None))

    def _offer_late(self, run: SimulatedRun, name: str, waits: bool) -> Delay | None:
        """The delay for a message, if it is to miss a race or a deadline, or meet a run's end."""
        key = self._faults.unique_name(f"race:{name}")
        message_id = key.removeprefix("race:")
        is_late = f"the message {message_id} is late"
        raced, recorder = bool(self._racers(run, None)), self._recorders[run]

        def matters() -> bool:
            return recorder.listened.get(name, False) or raced

        race = Injection("race", key, f"{is_late}, to let another branch win")
        if self._faults.choose([race], matters) is not None:
            late = _LateMessages(run, name)
            return late if self._find_race(late) else None
        if not waits:  # Its sender could not be told if the run closed before it came.
            return None
        delay = self._offer_deadline(self._waiting_runs(run), message_id, is_late)
        return delay or self._messages.offer_late_message(run, name, message_id)

    def _find_race(self, late: _LateMessages) -> bool:
        """Find the race that a message is to miss. False if it is awaited outside any race."""
        if not late.race:
            late.run = late.target.run
            for branch in late.run.branches():
                if branch.running and awaited_message(branch.waits_for) == late.name:
                    racer = next(iter(self._racers(late.target, branch)), None)
                    late.race = race_of(racer) if racer else []
                    return racer is not None
        return True
