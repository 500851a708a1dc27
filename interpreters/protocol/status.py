"""What a run says about itself beyond Temporal's own status: a note in its memo, and a query.

These are stored, so a field may be added, with a default, and no more.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from ...codecs.failures import FailureData
from ...dsl import Failing, Owed, RunStatus, Unread
from .actions import numbered
from .events import Outcome

#: The memo field that holds a `StatusNote`.
NOTE_MEMO = "yieldwork.status"
#: The query that takes an `Inspect`, and the update that passes over an unreadable signal.
INSPECT, SKIP = "__yieldwork_inspect", "__yieldwork_skip"
#: The query that answers a `Survey`. Given the ids of the activities that a terminated run had
#: started, it says what that run owes.
SURVEY = "__yieldwork_survey"
#: The rule whose marker lets a search find the runs that have closed owing something.
OWED_RULE = "owed"
_ERROR_LENGTH = 500

#: The search attributes in which the SDK lists a run's patch markers, and a schedule its due time.
CHANGE_VERSION, SCHEDULED_TIME = "TemporalChangeVersion", "TemporalScheduledStartTime"


class UnreadSignal(msgspec.Struct, frozen=True):
    """A signal's name and the JSON of its arguments."""

    name: str
    args: tuple[str, ...]


class FailingStep(msgspec.Struct, frozen=True, omit_defaults=True):
    """The stored form of `Failing`."""

    id: str
    name: str
    attempt: int
    error: str
    undo: bool = False
    parked: bool = False


class Survey(msgspec.Struct, omit_defaults=True):
    """What only a run's kernel knows."""

    waiting: list[str] = []
    failing: list[FailingStep] = []
    #: The channels whose first message no worker can read.
    unreadable: list[str] = []
    owed: list[tuple[str, str]] = []
    #: The operation number of each pending activity, by its id.
    numbers: dict[str, int] = {}


class StatusNote(msgspec.Struct, omit_defaults=True):
    """Written only by a run that has something to report, so reading it needs no worker."""

    #: What the run waits for that no worker so far could read or run.
    error: str | None = None
    timed_out: bool = False
    owed: list[tuple[str, str]] = []
    #: The first of `unread_count` signals. `Inspect` gives the rest.
    unread: list[UnreadSignal] = []
    unread_count: int = 0
    #: The first of the failing steps that the kernel keeps and that need attention.
    failing: list[FailingStep] = []
    #: In an undo run: a hexadecimal number with a bit for each debt that it has done or skipped.
    settled: str = ""


class RunDescription(msgspec.Struct, omit_defaults=True):
    """The result of `GetStatus` and of `GetInput`."""

    workflow: str
    state: Any
    error: str | None = None
    note: StatusNote | None = None
    #: For `GetInput`: the id's first arguments, unless they are gone, and that start's token.
    first_args: tuple[str, ...] | None = None
    token: str | None = None
    #: The activities that the server is retrying.
    retrying: list[FailingStep] = []
    waiting: list[str] = []
    #: Whether its next task has found no worker, so that a query would find none either.
    unserved: bool = False
    #: These are set once it has closed.
    run_id: str = ""
    task_queue: str = ""
    #: Whether it may owe more than its note says, which only replaying it can tell.
    owes_untold: bool = False
    started_activities: list[str] = []

    @property
    def open(self) -> bool:
        return self.state in ("running", "stuck")

    @property
    def may_owe(self) -> bool:
        return not self.open and (self.owes_untold or bool(self.note and self.note.owed))

    def add(self, survey: Survey) -> None:
        """Take in what the run's kernel has said, which is more than its note has room for."""
        self.waiting = survey.waiting
        if survey.failing:
            self.note = msgspec.structs.replace(self.note or StatusNote(), failing=survey.failing)

    def _failing(self) -> list[FailingStep]:
        steps = {each.id: each for each in (self.note.failing if self.note else ())}
        for each in self.retrying:
            # An operator's retry begins the server's count again.
            earlier = steps[each.id].attempt if each.id in steps else 0
            steps[each.id] = msgspec.structs.replace(each, attempt=earlier + each.attempt)
        return list(steps.values()) if self.open else []

    def status(self) -> RunStatus:
        """As users see it."""
        note = self.note or StatusNote()
        timed_out, ids = note.timed_out and not self.open, numbered([n for n, _ in note.owed])
        return RunStatus(
            "timed_out" if timed_out else self.state,
            None if timed_out else self.error or (note.error if self.open else None),
            tuple(Unread(each.name, _value(each.args)) for each in note.unread),
            tuple(Owed(*each, id) for each, id in zip(note.owed, ids, strict=True)),
            tuple(self.waiting),
            tuple(Failing(*msgspec.structs.astuple(each)) for each in self._failing()),
        )


class Inspect(msgspec.Struct, omit_defaults=True):
    """Asks about one sender's key, and for the unread signals from an index on."""

    update: bool = False
    name: str = ""
    key: str | None = None
    unread_from: int | None = None


class Inspection(msgspec.Struct, omit_defaults=True):
    """The answer to `Inspect`."""

    key_seen: bool = False
    reply: Outcome | None = None
    unread: list[UnreadSignal] = []
    #: If updates wait and none is being handled or served: their names.
    stalled_updates: list[str] = []


def error_text(failure: FailureData) -> str:
    """A failure in one line."""
    return f"{failure.type}: {failure.message}".removesuffix(": ")[:_ERROR_LENGTH]


def first_that_fit(signals: Iterable[UnreadSignal], room: int) -> list[UnreadSignal]:
    """The leading signals that together take at most `room` bytes."""
    kept = []
    for each in signals:
        if (room := room - len(msgspec.json.encode(each))) < 0:
            break
        kept.append(each)
    return kept


def plain_data(data: bytes) -> Any:
    """The value in some JSON. Another SDK's bytes that are not JSON are given as text."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return data.decode(errors="replace")


def _value(args: Sequence[str]) -> Any:
    values = [plain_data(text.encode()) for text in args]
    return values[0] if len(values) == 1 else values or None
