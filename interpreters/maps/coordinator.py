"""The run that lists a map's items, hands them to parts, and keeps count."""

import bisect
import operator

import msgspec

from ...codecs.failures import decode_cause
from ...codecs.raw import RawJson
from ...dsl import (
    Call,
    Cancel,
    Cancelled,
    Compensate,
    ContinueAsNew,
    Failure,
    Info,
    Program,
    Race,
    RunCancelled,
    Sleep,
    Spawn,
    Task,
    Until,
)
from ..protocol.map_batches import Span
from ..protocol.progress import Reading
from . import calls, records, results, sizes, sources, spans
from .calls import Environment, GetEnvironment
from .failing import FailingItems
from .forms import CHUNK_BYTES, PART, Job, Part, Segment, Tally, size_of
from .part import RunningPart

# It continues as new after so many items, if the server has not advised that before.
_ITEMS_IN_A_RUN = 100_000
# With so many items waiting for another attempt, no new ones are begun.
_MOST_WAITING = 2_000
_DUE = operator.attrgetter("due")


def coordinate(data: RawJson) -> Program[RawJson]:
    """The workflow of a coordinator. It answers a tally, or else undoes its work and raises."""
    job = msgspec.json.decode(data, type=Job)
    environment, info = (yield from GetEnvironment()), (yield from Info())
    coordinator, plan, tally = _Coordinator(job, info.id, environment), job.plan, job.tally
    environment.readings.append(coordinator.reading)
    if plan.undo:
        yield Compensate(undo=calls.call(coordinator.undo))
    while True:
        yield Call(coordinator.dispatch)
        yield from records.store(plan, info.id, tally)
        if coordinator.finished():
            break
        if plan.reduce:
            yield from results.reduce_each(plan.reduce, tally.segments)
        state = calls.encoded(job, f"after {calls.plural(tally.done, 'item')}")
        if not environment.exceeds(len(state)):
            yield ContinueAsNew(state, undos="commit")
        coordinator.make_smaller()
    tally.failures.sort(key=operator.attrgetter("index"))
    if plan.undoing and tally.failures:
        raise results.map_failed(environment.codec, plan, tally)
    tally.waiting = []
    if plan.reduce:
        yield from results.reduce_but_first(plan.reduce, tally.segments)
    tally.segments = [Segment(0, job.index, results.values_in(tally))]
    if plan.reduce:
        last = job.last and not coordinator.stopped()
        yield from results.reduce_each(plan.reduce, tally.segments, again=last)
    return calls.encoded(tally)


def _in_child(id: str, part: Part) -> Program[Tally]:
    argument = calls.encoded(part, calls.plural(spans.count_in(part.spans), "item"))
    data = yield from calls.child(PART, part.plan, argument, id)
    return msgspec.json.decode(data, type=Tally)


class _Coordinator:
    """Keeps parts going until the job is finished or this run should continue as new."""

    def __init__(self, job: Job, id: str, environment: Environment) -> None:
        self._job, self._id, self._environment = job, id, environment
        self._plan, self._tally = job.plan, job.tally
        self._running: dict[str, sizes.Running] = {}
        self._tasks: dict[str, Task[None]] = {}
        #: What each running part was given.
        self._given: dict[str, Part] = {}
        #: Those of the running parts that have no run of their own.
        self._here: dict[str, RunningPart] = {}
        self._fetching = False
        self._error: BaseException | None = None
        #: Counts the parts and pages that have come back.
        self._changes = 0
        self._first_index, self._new_values = job.index, 0
        #: Its state was too large to continue as new with, so it must first get some work done.
        self._owes_a_part = False
        self._failing = FailingItems(job, environment, self._given, self._changed)

    def _changed(self) -> None:
        self._changes += 1

    def reading(self) -> Reading:
        job, tally = self._job, self._tally
        ended = tally.done + len(tally.failures)
        out = sum(each.items for each in self._running.values())
        left = spans.count_in(job.fresh + tally.waiting) + out
        total = None if job.source.more else ended + left
        here = [each.reading() for each in self._here.values()]
        done = tally.done + sum(each.done for each in here)
        failed = len(tally.failures) + sum(each.failed for each in here)
        return Reading(done, failed, total, [id for id in self._running if id not in self._here])

    def stopped(self) -> bool:
        """Whether more items have failed than the job tolerates."""
        return len(self._tally.failures) > self._job.tolerate and not self._plan.undoing

    def finished(self) -> bool:
        job = self._job
        return self.stopped() or not (job.fresh or job.source.more or job.tally.waiting)

    def make_smaller(self) -> None:
        """Have the next `dispatch` shrink the state, or raise if it cannot."""
        if not self._job.fresh and not self._tally.waiting:
            values, failures = size_of(results.values_in(self._tally)), self._tally.failures
            raise results.too_large(self._plan, values, len(msgspec.json.encode(failures)))
        self._owes_a_part = True

    def dispatch(self) -> Program[None]:
        while not self._error and not self.stopped():
            changes, full = self._changes, (yield from self._is_full())
            now = yield from calls.now()
            self._failing.report()
            while (not full or self._owes_a_part) and (part := self._next_part(now, full)):
                yield from self._start(part, now, full)
            ahead = sizes.items_ahead(self._plan, self._tally.pace)
            if not full and not self._fetching and self._has_fewer_than(ahead):
                self._fetching = True
                yield Spawn(calls.call(self._fetch, ahead))
            idle = not (self._running or self._fetching) and changes == self._changes
            if idle and (self.finished() or (full and not self._owes_a_part)):
                return
            # Each record costs a run, so for now only full ones are worth starting.
            yield from records.store(self._plan, self._id, self._tally, CHUNK_BYTES)
            yield from self._wait(changes, full)
        for task in list(self._tasks.values()):
            yield Cancel(task)
        yield Until(lambda: not self._running)
        if self._error and not (self.stopped() and isinstance(self._error, RunCancelled)):
            raise self._error

    def undo(self) -> Program[None]:
        """Undo the job. Parts are left over only if this is the replay of a terminated run."""
        for id, part in self._given.items():
            if id in self._here:
                self._tally.to_undo += self._here[id].to_undo()
                continue
            try:  # The server has cancelled it.
                data = yield from calls.join(id)
            except Failure as failure:
                self._list_for_undo(part, failure)
            else:
                self._tally.to_undo += msgspec.json.decode(data, type=Tally).to_undo
        yield from records.store(self._plan, self._id, self._tally)
        if (undo := records.undo_run(self._plan, self._id, self._tally)) is not None:
            yield undo

    def _list_for_undo(self, part: Part, failure: Failure) -> None:
        """A part that failed leaves all its items in doubt, unless it never began."""
        if self._plan.undo and not isinstance(failure, RunCancelled):
            self._tally.to_undo += spans.unlisted(part.spans)

    def _is_full(self) -> Program[bool]:
        job = self._job
        # The last few items are not worth another run.
        many = job.index - self._first_index >= _ITEMS_IN_A_RUN and job.source.more
        large = self._new_values > sizes.UNREDUCED_BYTES
        return many or large or (yield from Info()).should_continue

    def _wait(self, changes: int, full: bool) -> Program[None]:
        """Wait for a part or a page, or until an item is due and there is room for it."""
        changed = Until(lambda: self._changes != changes)
        waiting = self._tally.waiting
        if waiting and self._free() and (not full or self._owes_a_part):
            wait = max(waiting[0].due - (yield from calls.now()), 0.001)
            yield Race(changed, Sleep(wait, summary="retrying items"))
        else:
            yield changed

    def _free(self) -> int:
        if self._plan.rate and self._running:  # One part at a time can keep to a rate exactly.
            return 0
        return self._plan.limit - sum(each.places for each in self._running.values())

    def _has_fewer_than(self, count: int) -> bool:
        """Whether it has fewer new items than this, and can list more."""
        job = self._job
        few = job.source.more and spans.count_in(job.fresh) < count
        return few and spans.bytes_in(job.fresh) < CHUNK_BYTES

    def _next_part(self, now: float, full: bool) -> Part | None:
        """Take the items for another part, if there is room for one and it is worth starting."""
        job, tally, plan = self._job, self._tally, self._plan
        if not (free := self._free()):
            return None
        least = sizes.least_part(plan, tally.pace, min(sizes.share_of(plan), free))
        due = bisect.bisect_right(tally.waiting, now + 0.001, key=_DUE)
        if not (ready := spans.count_in(tally.waiting[:due])):
            many = spans.count_in(tally.waiting) >= _MOST_WAITING
            backlog = many or spans.bytes_in(tally.waiting) > CHUNK_BYTES
            few = self._has_fewer_than(least)
            if not job.fresh or backlog or (self._running and few and not full):
                return None
        left, last = ready or spans.count_in(job.fresh), ready or not job.source.more
        elsewhere = sizes.unfinished(self._running.values(), tally.pace, now)
        share, size = sizes.next_part(
            plan, tally.pace, free, left, elsewhere, None if last else least
        )
        taken = spans.take_chunk(tally.waiting if ready else job.fresh, min(size, ready or size))
        share, tolerate = min(share, spans.count_in(taken)), job.tolerate - len(tally.failures)
        return Part(plan, tolerate, share, tally.pace, taken)

    def _start(self, part: Part, now: float, full: bool) -> Program[None]:
        id = f"{self._id}/part-{self._job.parts}"
        self._job.parts, self._owes_a_part = self._job.parts + 1, False
        self._running[id] = sizes.Running(part.limit, spans.count_in(part.spans), now)
        self._given[id] = part
        if not full and not sizes.needs_own_run(part):
            self._here[id] = RunningPart(part, self._environment)
        task = yield from Spawn(calls.call(self._run_part, id, part))
        if id in self._running:
            self._tasks[id] = task

    def _run_part(self, id: str, part: Part) -> Program[None]:
        try:
            # A part that is cancelled still answers what it has done, unless it never began.
            tally = yield from (self._here[id].run() if id in self._here else _in_child(id, part))
        except Cancelled:
            self._forget(id)
            raise
        except Failure as failure:
            self._error = self._error or failure
            self._list_for_undo(part, failure)
        else:
            self._add(tally)
        # Not in a `finally`, which also runs when a replay is closed: `undo` needs the parts then.
        self._forget(id)

    def _forget(self, id: str) -> None:
        self._failing.part_ended(id)
        del self._running[id], self._given[id]
        self._tasks.pop(id, None)
        self._here.pop(id, None)
        self._changes += 1

    def _add(self, part: Tally) -> None:
        tally = self._tally
        tally.done, tally.pace = tally.done + part.done, part.pace
        tally.failures += part.failures
        tally.last_error = part.last_error or tally.last_error
        tally.to_undo += part.to_undo
        if self._plan.reduce:
            self._new_values += size_of(results.values_in(part))
        tally.segments = results.merged(tally.segments + part.segments)
        tally.waiting = sorted(tally.waiting + part.waiting, key=_DUE)
        try:
            if part.error:
                raise decode_cause(self._environment.codec, part.error)
            results.require_room(self._environment, self._plan, tally)
        except Failure as failure:
            self._error = self._error or failure

    def _fetch(self, wanted: int) -> Program[None]:
        try:
            if page := (yield from sources.next_items(self._job.source, wanted)):
                self._job.fresh.append(Span(self._job.index, page))
                self._job.index += len(page)
        except Failure as failure:
            self._error = self._error or failure
        finally:
            self._fetching, self._changes = False, self._changes + 1
