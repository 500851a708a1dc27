"""One segment of an inline program, as its host sees it: a worker's activity, or the simulation's.

The host runs `step`, reports how it ended, and writes `journal()` before it runs the next.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from ...codecs import Codec
from ...dsl import RunInfo
from ...dsl.workflows import WorkflowDefinition
from ..kernel import InlineCopy, Observer
from ..protocol import journal
from ..protocol.effects import RunActivity
from ..protocol.events import Outcome
from ..protocol.limits import Limits
from ..protocol.programs import find_program
from ..protocol.registration import find_workflow
from ..protocol.streams import split_outcome

# A segment starts no step after this long, so that history and `status()` are never far behind.
_LONGEST = timedelta(seconds=1)
# How many programs a host keeps between their segments. Any other is run again from its start.
_KEPT = 100


class Copies:
    """The inline programs that one host has in memory, by run id and number."""

    def __init__(
        self,
        workflows: Mapping[str, WorkflowDefinition],
        codec: Codec,
        limits: Limits,
        observer: Observer | None = None,
    ) -> None:
        self._workflows, self._shared = workflows, (codec, limits, observer)
        self._kept: dict[tuple[str, int], InlineCopy] = {}

    def catch_up(self, info: RunInfo, request: journal.SegmentRequest) -> CatchUp:
        """Begin to bring a program to where its workflow has it."""
        copy = self._kept.pop((info.run_id, request.number), None)
        return CatchUp(copy, request, lambda first: self._begin(first, info))

    def _begin(self, first: journal.Program, info: RunInfo) -> InlineCopy | None:
        if first.module is None:
            found = find_workflow(self._workflows, first.name)
        else:
            found = find_program(first.module, first.name)
        return InlineCopy(found, first, info, *self._shared) if found else None

    def keep(self, run_id: str, number: int, copy: InlineCopy) -> None:
        """Keep a program for its next segment, unless it has ended."""
        if stale := self._kept.pop((run_id, number), None):
            stale.close()
        if not copy.run.closed:
            self._kept[run_id, number] = copy
        if len(self._kept) > _KEPT:
            self._kept.pop(next(iter(self._kept))).close()

    def drop(self, run_id: str, number: int, copy: InlineCopy) -> None:
        """End a program, whether or not it has been kept."""
        if self._kept.get((run_id, number)) is copy:
            del self._kept[run_id, number]
        copy.close()

    def close(self) -> None:
        """End every program's generators."""
        while self._kept:
            self._kept.popitem()[1].close()


class CatchUp:
    """Gives a copy the entries that it lacks. The host fetches any that the request lacks."""

    def __init__(
        self,
        copy: InlineCopy | None,
        request: journal.SegmentRequest,
        begin: Callable[[journal.Program], InlineCopy | None],
    ) -> None:
        self._copy, self._request, self._begin = copy, request, begin
        self._failed = False
        self._tail = self._read(bytes(request.tail))

    def _read(self, data: bytes) -> list[journal.Entry]:
        try:
            return journal.unpack(data).entries
        except journal.JournalError:  # Its workflow is on another release, and goes on as usual.
            self._failed = True
            return []

    def missing(self) -> Iterator[int]:
        """The places from which to fetch entries, each of which must be given to `add`."""
        start = self._request.length - len(self._tail)
        while not self._failed and (have := self._copy.length if self._copy else 0) < start:
            yield have
        if not self._failed:
            self._give(self._tail[have - start :])

    def add(self, page: bytes) -> None:
        """Take the workflow's answer."""
        entries = self._read(page)
        self._failed |= not entries
        self._give(entries)

    def _give(self, entries: list[journal.Entry]) -> None:
        if self._copy is None and entries and isinstance(first := entries[0], journal.Program):
            self._copy, entries = self._begin(first), entries[1:]
        if self._copy:
            self._copy.give(entries)
        self._failed |= not self._copy or self._copy.run.closed

    def result(self) -> InlineCopy | None:
        """The copy, if it has come to the very step that the workflow asked for."""
        if self._copy and not self._copy.is_at(self._request):
            self._copy.close()
            return None
        return self._copy


class Segment:
    """Decides which steps run, and keeps their entries."""

    #: The step to run next, with its activity id. With none, the segment is over.
    step: RunActivity | None = None

    def __init__(
        self,
        copy: InlineCopy | None,
        request: journal.SegmentRequest,
        serves: Callable[[str], bool],
        now: datetime,
    ) -> None:
        self.copy, self._request, self._serves = copy, request, serves
        self._entries: list[bytes] = []
        self._then: journal.Then = "segment" if copy else "stop"
        self._room, self._end = request.room, now + _LONGEST
        if copy:
            self._room += copy.run.undos.owed_bytes
            self._most_undos = copy.run.undos.owed + request.undos
            self._choose(copy, now)

    def _choose(self, copy: InlineCopy, now: datetime) -> None:
        if (wanted := copy.wanted) is None:
            return
        undos = copy.run.undos
        if not (copy.may_run() and self._serves(wanted.name)):
            self._then = "activity"
        elif now < self._end and self._room > undos.owed_bytes and self._most_undos > undos.owed:
            id = journal.step_id(self._request.number, copy.steps)
            settings = wanted.settings
            timeout = min(filter(None, (settings.timeout, settings.total_timeout)))
            self.step = replace(wanted, settings=replace(settings, id=id, timeout=timeout))
            self.entry = journal.Step(name=wanted.name, time=now)

    def ended(self, outcome: Outcome, now: datetime, go_on: bool = True) -> None:
        """Note how the step ended, and choose the next. A failure ends the segment."""
        assert self.copy and self.step
        entry, self.step = self.entry, None
        entry.time = now
        entry.end(split_outcome(outcome)[1])
        if entry.result:
            entry.heartbeat = b""
        self._entries.append(data := journal.encode_entry(entry))
        self._room -= len(data)
        if entry.result:
            self.copy.give([entry])
            if go_on:
                self._choose(self.copy, now)

    def journal(self) -> bytes:
        """The entries so far. While there is a `step`, the last says that it may have begun."""
        if self.step is None:
            return journal.pack(self._entries, self._then)
        return journal.pack([*self._entries, journal.encode_entry(self.entry)])
