"""A simulated run as a file, and its replay against later code with no server."""

from __future__ import annotations

import os
import random
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ..codecs import Codec
from ..codecs.failures import FailureData
from ..dsl import RunInfo, UsageError
from ..dsl.workflows import WorkflowDefinition
from ..interpreters.kernel import Run, Suspended
from ..interpreters.local.run import should_continue
from ..interpreters.protocol.effects import Answer, Barrier
from ..interpreters.protocol.events import NOTHING, CancelRequested, Done, Event, Message
from ..interpreters.protocol.limits import Limits
from .comparison import Difference, compare
from .steps import Step, StepLog, Taken
from .witness import Witness

if TYPE_CHECKING:
    from .simulated import Journal, SimulatedRun

#: The key that tells a recording from a history. Its value is the format's version.
FORMAT_KEY = "yieldwork_recording"
_FORMAT = 1
# The part of a stack's entry, as JSON, that differs from one checkout to the next.
_FRAME = re.compile(rb'File \\+"[^"]*", line \d+, ')


class _Stored(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Part of the stored format, which later releases must go on reading."""


class _Ended(_Stored, tag="ended", tag_field="event"):
    """The step of this number, counted from one, gave a result or a failure."""

    step: int
    result: Raw = Raw(NOTHING)
    failure: FailureData | None = None


class _Signal(_Stored, tag="signal", tag_field="event"):
    name: str
    args: tuple[Raw, ...] = ()
    key: str | None = None


class _Update(_Signal, tag="update"):
    pass


class _Cancel(_Stored, tag="cancel", tag_field="event"):
    pass


class _Task(_Stored):
    """One batch of events, and what the run did about it."""

    time: datetime
    history_events: int
    history_bytes: int
    should_continue: bool = False
    events: list[_Ended | _Signal | _Update | _Cancel] = []
    steps: list[Step] = []
    #: Marks that later code may ask for, but need not.
    retired: list[str] = []
    #: A bug ended it, so nothing that it did counts.
    stuck: bool = False


class RecordedRun(_Stored, kw_only=True):
    """One run, up to its close or to where it continues as new."""

    run_id: str
    started: datetime
    attempt: int = 1
    seed: str
    args: tuple[Raw, ...] = ()
    carried: bytes | None = None
    tasks: Annotated[list[_Task], msgspec.Meta(min_length=1)]


class Recording(_Stored, kw_only=True):
    """All that one workflow id was given and did in a simulation. `check_replay` replays it."""

    format: int = msgspec.field(name=FORMAT_KEY)
    workflow: str
    id: str
    task_queue: str
    parent: str | None = None
    runs: Annotated[list[RecordedRun], msgspec.Meta(min_length=1)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. Raises `FileExistsError` if the file holds anything else.

        A recording stands for runs in flight, so no option replaces one. Delete it when they end.
        """
        file, text = Path(path), msgspec.json.format(msgspec.json.encode(self), indent=2) + b"\n"
        if file.exists():
            if file.read_bytes().splitlines() != text.splitlines():
                raise FileExistsError(
                    f"{file} holds a different recording; save this one under a new name, "
                    "and delete that one when no run like it is left"
                )
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text)

    @classmethod
    def parse(cls, text: str | bytes) -> Recording:
        """The recording in `text`. Raises `ValueError` if there is none that this release reads."""
        compact = msgspec.json.format(text, indent=-1)
        version = msgspec.json.decode(compact, type=dict[str, Raw]).get(FORMAT_KEY)
        if version is not None and version != Raw(b"%d" % _FORMAT):
            found = bytes(version).decode()
            raise ValueError(f"the recording has format {found}; this release reads {_FORMAT}")
        return msgspec.json.decode(compact, type=cls)


def record(simulated: SimulatedRun) -> Recording:
    """The recording of a simulated run so far, with the runs that it continues."""
    recording = _recording(simulated)
    if not recording.runs:
        raise UsageError(f"{recording.id} has yet to run, so there is nothing to record")
    # A stack can travel on inside any value, so it is cut alike wherever it stands.
    return Recording.parse(_FRAME.sub(b"", msgspec.json.encode(recording)))


def _recording(simulated: SimulatedRun) -> Recording:
    start = simulated.start
    return Recording(
        format=_FORMAT,
        workflow=simulated.definition.name,
        id=start.id,
        task_queue=start.settings.task_queue or "",
        parent=simulated.parent,
        runs=[_recorded(journal) for journal in simulated.journals if journal.turns],
    )


def differences(simulated: SimulatedRun) -> list[Difference]:
    """How a simulated run differs when its own code is given the same events again."""
    recording, found = _recording(simulated), []
    given = simulated.definition, simulated.codec, simulated.limits
    for run in recording.runs:
        # Keeping lines takes most of the time, so it is done only to explain a difference.
        if bare := replay(recording, run, *given, None):
            found += replay(recording, run, *given, Witness()) or bare
    return found


def _recorded(journal: Journal) -> RecordedRun:
    log, tasks, updates = StepLog(), [], {}
    for turn in journal.turns:
        first = len(log.taken)
        task = _Task(turn.time, *turn.history, should_continue(*turn.history))
        for event in turn.events:
            task.events.append(_stored(event, log))
            if isinstance(event, Message):
                updates[event.caller] = event.name
        for deed in () if turn.stuck else turn.deeds:
            if isinstance(deed, str):
                log.patched(deed, 0)
                continue
            log.add(*deed, 0)
            if isinstance(deed[1], Answer):
                log.taken[-1] = Taken(replace(log.taken[-1].step, name=updates[deed[1].caller]), 0)
        task.steps = [taken.step for taken in log.taken[first:]]
        task.retired, task.stuck = list(turn.retired), turn.stuck
        tasks.append(task)
    return RecordedRun(
        run_id=journal.run_id,
        started=journal.started,
        attempt=journal.attempt,
        seed=journal.seed,
        args=tuple(map(Raw, journal.args)),
        carried=journal.carried,
        tasks=tasks,
    )


def _stored(event: Event, log: StepLog) -> _Ended | _Signal | _Cancel:
    if isinstance(event, Done):
        step = log.index[event.number] + 1
        if isinstance(event.outcome, bytes):
            return _Ended(step, Raw(event.outcome))
        return _Ended(step, failure=event.outcome)
    if isinstance(event, Message):
        kind = _Signal if event.caller is None else _Update
        return kind(event.name, tuple(map(Raw, event.args)), event.key)
    return _Cancel()


def replay(
    recording: Recording,
    run: RecordedRun,
    definition: WorkflowDefinition,
    codec: Codec,
    limits: Limits,
    witness: Witness | None,
) -> list[Difference]:
    """Give the code one run's events again, and compare. Only a `witness` gives lines."""
    explain = witness is not None
    witness, log = witness or Witness(), StepLog()
    world = _Playback(recording, run, witness)
    args = tuple(map(bytes, run.args))
    recorder = witness if explain else None
    kernel = Run(
        definition,
        args,
        world,
        codec=codec,
        limits=limits,
        carryover=run.carried,
        observer=recorder,
    )
    recorded = [Taken(step, at) for at, task in enumerate(run.tasks) for step in task.steps]
    numbers: dict[int, int] = {}
    due = settled = 0
    try:
        for position, task in enumerate(run.tasks):
            world.enter(position, task)
            checked, due, settled = due, due + len(task.steps), position - task.stuck
            for event in _events(task, numbers):
                kernel.push(event)
            while kernel.busy():
                for number, effect in kernel.advance():
                    if type(effect) is Barrier:
                        kernel.push(Done(number, NOTHING))
                    witness.performed(number, effect, position)
                for deed in witness.deeds:
                    numbers[len(log.taken) + 1] = deed.number
                    deed.add_to(log)
                witness.deeds.clear()
            pairs = zip(task.steps, log.taken[checked:], strict=False)
            if len(log.taken) != due or not all(a == b.step or a.matches(b.step) for a, b in pairs):
                break
    except Suspended:
        pass
    finally:
        kernel.close()
    return compare(kernel, recorded, log.taken, settled, timed=True)


def _events(task: _Task, numbers: dict[int, int]) -> Iterator[Event]:
    for event in task.events:
        if isinstance(event, _Ended):
            yield Done(numbers.get(event.step, 0), event.failure or bytes(event.result))
        elif isinstance(event, _Signal):
            caller = object() if isinstance(event, _Update) else None
            yield Message(event.name, tuple(map(bytes, event.args)), event.key, caller)
        else:
            yield CancelRequested()


class _Playback:
    """Answers the kernel's questions from a recording, as the SDK would from a history."""

    def __init__(self, recording: Recording, run: RecordedRun, witness: Witness) -> None:
        self._recording, self._run, self._witness = recording, run, witness
        self._random: random.Random | None = None
        self._position = 0
        #: The marks recorded so far, each with whether it must be asked for.
        self._marks: dict[Any, bool] = {}
        self._answers: dict[str, bool] = {}
        self._task = run.tasks[0]

    def enter(self, position: int, task: _Task) -> None:
        self._position, self._task = position, task
        self._marks.update(dict.fromkeys(task.retired, False))
        self._marks.update({step.name: True for step in task.steps if step.kind == "Version"})

    def now(self) -> datetime:
        return self._task.time

    def random(self) -> random.Random:
        self._random = self._random or random.Random(self._run.seed)
        return self._random

    def info(self) -> RunInfo:
        recording, run = self._recording, self._run
        return RunInfo(
            recording.id,
            run.run_id,
            recording.workflow,
            recording.task_queue,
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
            self._answers[name] = self._task.stuck or name in self._marks
            if self._marks.get(name):
                self._witness.claimed(name, self._position)
        return self._answers[name]

    def deprecate_patch(self, name: str) -> None:
        self.patched(name)
