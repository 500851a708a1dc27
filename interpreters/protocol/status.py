"""What a run says about itself beyond Temporal's own status: a note in its memo, and a query.

These are stored, so a field may be added, with a default, and no more.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from ...dsl import Owed, RunStatus, Unread
from .events import Outcome

#: The memo field that holds a `StatusNote`.
NOTE_MEMO = "yieldwork.status"
#: The query that takes an `Inspect`, and the update that passes over an unreadable signal.
INSPECT, SKIP = "__yieldwork_inspect", "__yieldwork_skip"

#: The search attributes in which the SDK lists a run's patch markers, and a schedule its due time.
CHANGE_VERSION, SCHEDULED_TIME = "TemporalChangeVersion", "TemporalScheduledStartTime"


class UnreadSignal(msgspec.Struct, frozen=True):
    """A signal's name and the JSON of its arguments."""

    name: str
    args: tuple[str, ...]


class StatusNote(msgspec.Struct, omit_defaults=True):
    """Written only by a run that has something to report, so reading it needs no worker."""

    #: What the run waits for that no worker so far could read or run.
    error: str | None = None
    timed_out: bool = False
    owed: list[tuple[str, str]] = []
    #: The first of `unread_count` signals. `Inspect` gives the rest.
    unread: list[UnreadSignal] = []
    unread_count: int = 0


class RunDescription(msgspec.Struct, omit_defaults=True):
    """The result of `GetStatus` and of `GetInput`."""

    workflow: str
    state: Any
    error: str | None = None
    note: StatusNote | None = None
    #: For `GetInput`: the id's first arguments, unless they are gone, and that start's token.
    first_args: tuple[str, ...] | None = None
    token: str | None = None

    @property
    def open(self) -> bool:
        return self.state in ("running", "stuck")

    def status(self) -> RunStatus:
        """As users see it."""
        note = self.note or StatusNote()
        return RunStatus(
            "timed_out" if note.timed_out and not self.open else self.state,
            self.error or (note.error if self.open else None),
            tuple(Unread(each.name, _value(each.args)) for each in note.unread),
            tuple(Owed(*each) for each in note.owed),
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
