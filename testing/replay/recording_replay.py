"""Replaying a recording: the kernel is given the stored events again, with no server."""

import random
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from ...codecs import Codec
from ...dsl import RunInfo
from ...dsl.workflows import WorkflowDefinition
from ...interpreters.kernel import Run, Suspended
from ...interpreters.protocol.effects import Barrier, Properties
from ...interpreters.protocol.events import NOTHING, CancelRequested, Done, Event, Message, Origin
from ...interpreters.protocol.limits import Limits
from ..simulation import recordings
from ..simulation.recordings import RecordedRun, RecordedTask, Recording
from ..simulation.run import SimulatedRun
from ..simulation.steps import LoggedStep, StepLog
from .comparison import Difference, compare
from .effect_log import EffectLog
from .reads import noting_reads


def _ignore() -> None:
    pass


def differences(simulated: SimulatedRun, on_now: Callable[[], None] = _ignore) -> list[Difference]:
    """How a simulated run differs when its own code is given the same events again.

    `on_now` is called whenever the run reads the time.
    """
    recording, found = recordings.raw_recording(simulated), []
    definitions = {each.run_id: each.definition for each in simulated.beginnings}
    for run in recording.runs:
        given = definitions[run.run_id], simulated.codec, simulated.limits
        # Keeping lines takes most of the time, so it is done only to explain a difference.
        if bare := replay(recording, run, *given, None, on_now):
            found += replay(recording, run, *given, EffectLog()) or bare
    return found


def replay(
    recording: Recording,
    run: RecordedRun,
    definition: WorkflowDefinition,
    codec: Codec,
    limits: Limits,
    effect_log: EffectLog | None,
    on_now: Callable[[], None] = _ignore,
) -> list[Difference]:
    """Give the code one run's events again, and compare. Lines are kept only in a `effect_log`."""
    explain = effect_log is not None
    effect_log, log = effect_log or EffectLog(), StepLog()
    driver = _RecordingDriver(recording, run, effect_log, on_now)
    args = tuple(map(bytes, run.args))
    kernel = Run(
        definition,
        args,
        driver,
        codec=noting_reads(codec, effect_log.value_decoded) if explain else codec,
        limits=limits,
        carryover=run.carried,
        observer=effect_log if explain else None,
    )
    recorded = [LoggedStep(step, at) for at, task in enumerate(run.tasks) for step in task.steps]
    numbers: dict[int, int] = {}
    due = last_completed = 0
    try:
        for position, task in enumerate(run.tasks):
            driver.enter(position, task)
            checked, due, last_completed = due, due + len(task.steps), position - task.stuck
            for event in _events(task, numbers):
                kernel.push(event)
            while kernel.busy():
                effects = kernel.advance()
                if not explain:  # The kernel has no observer to tell.
                    effect_log.turn_ended(effects)
                for number, effect in effects:
                    if type(effect) is Barrier:
                        kernel.push(Done(number, NOTHING))
                for logged in effect_log.effects:
                    numbers[len(log.taken) + 1] = logged.number
                    log.add(*logged)
                effect_log.effects.clear()
            pairs = zip(task.steps, log.taken[checked:], strict=False)
            if len(log.taken) != due or not all(a == b.step or a.matches(b.step) for a, b in pairs):
                break
    except Suspended:
        pass
    finally:
        kernel.close()
    return compare(kernel, recorded, log.taken, last_completed, timed=True)


def _events(task: RecordedTask, numbers: dict[int, int]) -> Iterator[Event]:
    for event in task.events:
        if isinstance(event, recordings.RecordedOutcome):
            yield Done(numbers.get(event.step, 0), event.failure or bytes(event.result))
        elif isinstance(event, recordings.RecordedSignal):
            caller = object() if isinstance(event, recordings.RecordedUpdate) else None
            args, bound = (
                tuple(map(bytes, event.args)),
                event.bound.encode() if event.bound else None,
            )
            yield Message(event.name, args, event.key, caller, bound=bound)
        else:
            yield CancelRequested(event.reason)


class _RecordingDriver:
    """Answers the kernel's questions from a recording, as the SDK would from a history."""

    def __init__(
        self,
        recording: Recording,
        run: RecordedRun,
        effect_log: EffectLog,
        on_now: Callable[[], None],
    ) -> None:
        self._recording, self._run, self._effect_log = recording, run, effect_log
        self._on_now = on_now
        self._random: random.Random | None = None
        #: The patch markers recorded so far, each with whether it must be asked for.
        self._markers: dict[Any, bool] = {}
        self._answers: dict[str, bool] = {}
        self._task = run.tasks[0]

    def enter(self, position: int, task: RecordedTask) -> None:
        self._effect_log.task, self._task = position, task
        self._markers.update(dict.fromkeys(task.retired, False))
        self._markers.update({step.name: True for step in task.steps if step.kind == "Version"})

    reports_unstarted = True

    def properties(self) -> Properties:
        return self._run.properties or Properties()

    def origin(self) -> Origin:
        return self._run.origin or Origin()

    def now(self) -> datetime:
        self._on_now()
        return self._task.time

    def random(self) -> random.Random:
        self._random = self._random or random.Random(self._run.seed)
        return self._random

    def info(self) -> RunInfo:
        recording, run = self._recording, self._run
        return RunInfo(
            recording.id,
            run.run_id,
            run.workflow or recording.workflow,
            run.task_queue or recording.task_queue,
            run.started,
            run.attempt,
            recording.parent,
            *self.history(),
            should_continue=self._task.should_continue,
        )

    def history(self) -> tuple[int, int]:
        return self._task.history_events, self._task.history_bytes

    def replaying(self) -> bool:
        return not self._task.stuck

    def patched(self, name: str) -> bool:
        if name not in self._answers:
            self._answers[name] = self._task.stuck or name in self._markers
            if self._markers.get(name):
                self._effect_log.marker_used(name)
        return self._answers[name]

    def deprecate_patch(self, name: str) -> None:
        self.patched(name)
