"""Where a simulation can go wrong. Each place is offered to `Faults`, which says if it does.

Only what Temporal could do is offered: a step with one attempt never runs twice, and one that is
retried without limit, as an undo is by default, never fails for good.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ...codecs.failures import FailureData, encode_failure
from ...interpreters.kernel import Branch, spec_of
from ...interpreters.local.run import OnOutcome
from ...interpreters.protocol import effects
from ...interpreters.protocol.batches import Batch, BatchCall
from ...interpreters.protocol.effects import AskUpdate, Effect, RunActivity, SendMessage, Settings
from ...interpreters.protocol.events import NOTHING, Outcome
from ..simulation.activity_call import ActivityCall
from ..simulation.attempts import START_TO_CLOSE, Attempts
from ..simulation.injection import Injector
from ..simulation.run import SimulatedRun
from ..simulation.server import Server
from .activity_faults import INJECTED_FAILURE, ActivityFault, FaultyAttempts, gives_up
from .chart import Chart
from .faults import Faults, Injection
from .path_recorder import PathRecorder, title
from .race_delays import Delay, awaited_message, dependent_racers, enclosing_racers, race_of

#: The racing branches that wait for some work, each with its run.
Racers: TypeAlias = dict[Branch, SimulatedRun]


class _Origin(NamedTuple):
    """The run and branch that wait for a run, and whether that wait has a timeout of its own."""

    run: SimulatedRun
    branch: Branch | None
    bounded: bool


class _LateMessages(Delay):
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
        self._delays: list[Delay] = []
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

    def task_ended(self, run: SimulatedRun) -> None:
        stepped, self._stepped = self._stepped, False
        for delay in list(self._delays):
            if (isinstance(delay, _LateMessages) and not self._find_race(delay)) or delay.over():
                self._release(delay)
        if not (stepped or self._faults.exhausted() or self._server.is_fake(run)):
            self._offer_cancel_of_wait(run)

    def idle(self) -> bool:
        if not self._delays:
            return False
        self._release(self._delays[0])
        return True

    # Activities.

    def attempts(self, work: ActivityCall, on_outcome: OnOutcome) -> Attempts:
        run, effect, batch = work.caller, work.effect, None
        if work.batched:
            batch = Batch(effect.args[0], self._server.limits).calls
            work.intercept = functools.partial(self._call_failure, run, work.name, effect.settings)
        fault = self._choose_fault(run, effect, work.name, batch)
        return FaultyAttempts(work, on_outcome, fault) if fault else Attempts(work, on_outcome)

    def _choose_fault(
        self, run: SimulatedRun, effect: RunActivity, name: str, batch: Sequence[BatchCall] | None
    ) -> ActivityFault | None:
        """What is to go wrong with an activity, or with a batch as a whole."""
        self._stepped = True
        if self._faults.exhausted() and not self._delays:
            return None
        branch = self._recorders[run].issuers.get(id(effect))
        branches = self._racers(run, branch)
        fault = ActivityFault(delay=functools.partial(self._delay, branches) if branches else None)
        if batch and all(each.attempt > 1 for each in batch):
            return fault
        if not (step_id := self._faults.step(f"{name}.batch" if batch else name)):
            return fault
        step = f"the undo {step_id}" if branch and branch.in_undo else step_id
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
        if name in self._faults.spared:
            return fault
        if branches and not fault.on_start:
            self._offer_rivals(branches, step_id, step)
        failures = [] if batch else self._failures(name, step_id, step, effect.settings)
        options = [injection for injection, _ in failures]
        options += self._unacknowledged(run, step_id, step, effect.settings)
        if (choice := self._faults.choose(options)) is not None:
            fault.failure = failures[choice][1] if choice < len(failures) else None
            fault.lost = options[choice].kind == "lost"
            fault.repeated = options[choice].kind == "repeat"
        return fault

    def _call_failure(
        self, run: SimulatedRun, name: str, settings: Settings, call: BatchCall
    ) -> FailureData | None:
        """What one call of a batch is to end with, in place of running."""
        key = run.run_id, call.number
        if key not in self._calls:
            step_id = self._faults.unique_name(name)
            failures = self._failures(name, step_id, step_id, settings)
            spared = name in self._faults.spared
            choice = None if spared else self._faults.choose([each for each, _ in failures])
            self._calls[key] = None if choice is None else failures[choice][1]
        failure = self._calls[key]
        if failure is INJECTED_FAILURE and not gives_up(settings, INJECTED_FAILURE.type):
            self._calls[key] = None
        return failure

    def _failures(
        self, name: str, step_id: str, step: str, settings: Settings
    ) -> list[tuple[Injection, FailureData]]:
        how = "for good" if gives_up(settings, INJECTED_FAILURE.type) else "once, and is retried"
        found = [(Injection("fail", f"fail:{step_id}", f"{step} fails {how}"), INJECTED_FAILURE)]
        for failure in self._faults.failures.get(name, ()):
            kind = type(failure).__name__
            key = self._faults.unique_name(f"fail:{step_id}:{kind}")
            encoded = encode_failure(self._server.codec, failure)
            found.append((Injection("fail", key, f"{step} raises {failure!r}"), encoded))
        return found

    def _unacknowledged(
        self, run: SimulatedRun, step_id: str, step: str, settings: Settings
    ) -> list[Injection]:
        """The ways in which a step can take effect without its caller learning of that."""
        lost = f"{step} takes effect and then times out"
        if self._server.is_fake(run):
            # Temporal starts a workflow once, and waits for it for as long as it is allowed to.
            origin = self._origins.get(run)
            return [Injection("lost", f"lost:{step_id}", lost)] if origin and origin.bounded else []
        if not gives_up(settings, START_TO_CLOSE.type):
            lost += ", and is retried"
        found = [Injection("lost", f"lost:{step_id}", lost)]
        # A local activity runs again with its workflow task, whatever its policy says.
        if settings.local or (settings.retry and settings.retry.attempts != 1):
            found.append(Injection("repeat", f"repeat:{step_id}", f"{step} runs twice"))
        return found

    # Cancels.

    def _cancellable(self, run: SimulatedRun) -> SimulatedRun | None:
        """The outermost run that waits for this one, which is the one that a person cancels."""
        while (origin := self._origins.get(run)) and origin.run.outcome is None:
            run = origin.run
        over = run in self._cancelled or run.run.main.cancelled or run.outcome is not None
        return None if over or run.definition.name in self._faults.spared else run

    def _cancel(self, run: SimulatedRun) -> None:
        self._cancelled.add(run)
        cancel = functools.partial(run.receive, effects.CancelRun(run.start.id), lambda _: None)
        self._server.clock.later(0, cancel)

    def _offer_cancel_of_wait(self, run: SimulatedRun) -> None:
        if run.outcome is not None or not (target := self._cancellable(run)):
            return
        commands = (branch.waits_for for branch in run.run.branches() if branch.running)
        titles = (title(each) for each in commands if each is not None and not spec_of(each).nests)
        if name := next(filter(None, titles), None):
            key = self._faults.unique_name(f"cancel:at:{name}")
            where = "it" if target is run else run.definition.name
            words = f"{target.definition.name} is cancelled while {where} is at {name}"
            if self._faults.choose([Injection("cancel", key, words)]) is not None:
                self._cancel(target)

    # Races.

    def _racers(self, run: SimulatedRun, branch: Branch | None) -> Racers:
        """The racing branches that wait for a branch's work, in its run and in those above."""
        found = dict.fromkeys((*enclosing_racers(branch), *dependent_racers(run.run)), run)
        origin = self._origins.get(run)
        return found | self._racers(origin.run, origin.branch) if origin else found

    def _offer_rivals(self, branches: Racers, step_id: str, step: str) -> None:
        if any(delay.slow & branches.keys() for delay in self._delays):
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
            self._delays.append(Delay(*delays[choice]))

    def _delay(self, branches: Racers, work: Callable[[], None]) -> bool:
        for delay in self._delays:
            if delay.slow & branches.keys():
                delay.held.append(work)
                return True
        return False

    def _release(self, delay: Delay) -> None:
        self._delays.remove(delay)
        for work in delay.held:
            self._server.clock.later(0, work)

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
        queues = (each for each in self._delays if isinstance(each, _LateMessages))
        late = next((each for each in queues if each.target is run), None)
        if late is None:
            if run.outcome is not None:
                return False
            step_id = self._faults.unique_name(f"race:{effect.name}")
            message = step_id.removeprefix("race:")
            words = f"the message {message} is late, to let another branch win"
            raced = bool(self._racers(run, None))
            recorder = self._recorders[run]

            def matters() -> bool:
                return recorder.listened.get(effect.name, False) or raced

            if self._faults.choose([Injection("race", step_id, words)], matters) is None:
                return False
            late = _LateMessages(run, effect.name)
            if not self._find_race(late):
                return False
            self._delays.append(late)
        if not waits and isinstance(effect, SendMessage):
            on_outcome(NOTHING)
        late.held.append(lambda: run.receive(effect, on_outcome if waits else lambda _: None))
        return True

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
