"""The file format in which `Simulation.record` stores a run, and how a run is written to it."""

import json
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ...codecs.failures import FailureData
from ...dsl import UsageError
from ...interpreters.local.run import Beginning, should_continue
from ...interpreters.protocol.effects import Answer, Properties, StartRun
from ...interpreters.protocol.events import NOTHING, Done, Event, Message, Origin
from .run import RunLog, SimulatedRun
from .stacks import Stacks
from .steps import LoggedStep, Step, StepLog

#: The key that tells a recording from a history. Its value is the format's version.
FORMAT_KEY = "yieldwork_recording"
_FORMAT = 1


class _Stored(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Part of the stored format, which later releases must go on reading."""


class RecordedOutcome(_Stored, tag="ended", tag_field="event"):
    """The step of this number, counted from one, gave a result or a failure."""

    step: int
    result: Raw = Raw(NOTHING)
    failure: FailureData | None = None


class RecordedSignal(_Stored, tag="signal", tag_field="event"):
    name: str
    args: tuple[Raw, ...] = ()
    key: str | None = None
    bound: str | None = None


class RecordedUpdate(RecordedSignal, tag="update"):
    pass


class RecordedCancel(_Stored, tag="cancel", tag_field="event"):
    reason: str = ""


class RecordedTask(_Stored):
    """One batch of events, and what the run did about it."""

    time: datetime
    history_events: int
    history_bytes: int
    should_continue: bool = False
    events: list[RecordedOutcome | RecordedSignal | RecordedUpdate | RecordedCancel] = []
    steps: list[Step] = []
    #: Deprecated patch markers, which later code may ask for but need not.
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
    #: Set where it differs from the first run's.
    workflow: str | None = None
    task_queue: str | None = None
    origin: Origin | None = None
    properties: Properties | None = None
    tasks: Annotated[list[RecordedTask], msgspec.Meta(min_length=1)]


class Recording(_Stored, kw_only=True):
    """All that one workflow id was given and did in a simulation. `check_replay` replays it."""

    format: int = msgspec.field(name=FORMAT_KEY)
    workflow: str
    id: str
    task_queue: str
    parent: str | None = None
    runs: Annotated[list[RecordedRun], msgspec.Meta(min_length=1)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. Raises `FileExistsError` if the file holds anything but this run.

        A recording stands for runs in flight, so no option replaces one. Delete it when they end.
        """
        file, text = Path(path), msgspec.json.format(msgspec.json.encode(self), indent=2) + b"\n"
        if file.exists():
            if not self._is_in(file):
                raise FileExistsError(
                    f"{file} holds a different recording; save this one under a new name, "
                    "and delete that one when no run like it is left"
                )
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text)

    def _is_in(self, file: Path) -> bool:
        try:
            return _comparable(Recording.parse(read_text(file))) == _comparable(self)
        except ValueError, msgspec.DecodeError:
            return False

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
    recording = raw_recording(simulated)
    if not recording.runs:
        raise UsageError(f"{recording.id} has yet to run, so there is nothing to record")
    return _without_stacks(recording)


def read_text(file: Path) -> str:
    """The text of a JSON file, in any of the encodings that JSON allows."""
    data = file.read_bytes()
    return data.decode(json.detect_encoding(data))


def _without_stacks(recording: Recording) -> Recording:
    text = msgspec.json.encode(recording)
    carried = [run.carried and msgspec.msgpack.decode(run.carried) for run in recording.runs]
    stacks = Stacks(json.loads(text, parse_int=str), carried)
    stripped = Recording.parse(stacks.cut(text))
    for run, whole, carryover in zip(stripped.runs, recording.runs, carried, strict=True):
        if carryover:
            run.carried = msgspec.msgpack.encode(stacks.cut_within(carryover))
        # The history's size counted the stacks in its payloads. A task sees its own events, but
        # only the steps of earlier tasks.
        cut = 0
        for task, before in zip(run.tasks, whole.tasks, strict=True):
            cut += _payload_bytes(before.events) - _payload_bytes(task.events)
            task.history_bytes -= cut
            cut += _payload_bytes(before.steps) - _payload_bytes(task.steps)
    return stripped


def _payload_bytes(parts: Sequence[object]) -> int:
    results = (each.result for each in parts if isinstance(each, RecordedOutcome))
    args = (arg for each in parts for arg in getattr(each, "args", None) or ())
    return sum(map(len, (*results, *args)))


def _comparable(recording: Recording) -> bytes:
    """What the run was given and did, less what depends on the release that recorded it."""
    stripped = _without_stacks(recording)
    for run in stripped.runs:
        run.carried = None  # It follows from the run before.
        run.origin = run.properties = None  # Earlier releases did not record them.
        for task in run.tasks:
            task.history_events = task.history_bytes = 0
    return msgspec.json.encode(stripped)


def raw_recording(simulated: SimulatedRun) -> Recording:
    """The recording with its stack traces intact, for replay in this process."""
    start = simulated.beginnings[0].start
    return Recording(
        format=_FORMAT,
        workflow=start.name,
        id=start.id,
        task_queue=start.settings.task_queue or "",
        parent=simulated.parent,
        runs=[
            _recorded(run_log, beginning, start)
            for run_log, beginning in zip(simulated.logs, simulated.beginnings, strict=True)
            if run_log.turns
        ],
    )


def _recorded(run_log: RunLog, beginning: Beginning, first_start: StartRun) -> RecordedRun:
    log, tasks, updates = StepLog(), [], {}
    for turn in run_log.turns:
        first = len(log.taken)
        task = RecordedTask(turn.time, *turn.history, should_continue(*turn.history))
        for event in turn.events:
            task.events.append(_stored(event, log))
            if isinstance(event, Message):
                updates[event.caller] = event.name
        for entry in () if turn.stuck else turn.effects:
            number, effect = (0, entry) if isinstance(entry, str) else entry
            log.add(number, effect, 0)
            if isinstance(effect, Answer):
                named = replace(log.taken[-1].step, name=updates[effect.caller])
                log.taken[-1] = LoggedStep(named, 0)
        task.steps = [taken.step for taken in log.taken[first:]]
        task.retired, task.stuck = list(turn.deprecated), turn.stuck
        tasks.append(task)
    name, queue = beginning.start.name, beginning.start.settings.task_queue
    return RecordedRun(
        workflow=None if name == first_start.name else name,
        task_queue=None if queue == first_start.settings.task_queue else queue,
        run_id=run_log.run_id,
        started=run_log.started,
        attempt=run_log.attempt,
        seed=run_log.seed,
        args=tuple(map(Raw, run_log.args)),
        carried=run_log.carried,
        origin=None if beginning.origin == Origin() else beginning.origin,
        properties=None if beginning.properties == Properties() else beginning.properties,
        tasks=tasks,
    )


def _stored(event: Event, log: StepLog) -> RecordedOutcome | RecordedSignal | RecordedCancel:
    if isinstance(event, Done):
        step = log.index[event.number] + 1
        if isinstance(event.outcome, bytes):
            return RecordedOutcome(step, Raw(event.outcome))
        return RecordedOutcome(step, failure=event.outcome)
    if isinstance(event, Message):
        kind = RecordedSignal if event.caller is None else RecordedUpdate
        return kind(
            event.name,
            tuple(map(Raw, event.args)),
            event.key,
            event.bound.decode() if event.bound else None,
        )
    return RecordedCancel(event.reason)
