"""Temporal's schedules, on the virtual clock."""

import functools
import itertools
import random
from collections import deque
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from ...dsl import RunCancelled, RunTerminated
from ...dsl.options import Overlap, ScheduleOptions, check_options, seconds
from ...interpreters.local.cron import Cron, next_multiple
from ...interpreters.local.run import Stop
from ...interpreters.protocol.effects import CancelRun, Properties, StartRun, TerminateRun, WatchRun
from ...interpreters.protocol.events import NOTHING, Origin, Outcome
from ...interpreters.protocol.outcomes import failed_with
from ...interpreters.protocol.schedules import ScheduleStatus, cron_lines, no_schedule
from ...interpreters.protocol.status import SCHEDULED_TIME
from .server import Server

# How many past and future runs a server lists.
_LISTED = 10
_INSTANT = timedelta(microseconds=1)


class _Times:
    """The times that a schedule's options name."""

    def __init__(self, options: ScheduleOptions) -> None:
        zone = options.get("zone")
        self._rules: list[Callable[[datetime], datetime | None]] = [
            Cron(line, zone, of_schedule=True).next_after for line in cron_lines(options)
        ]
        if "every" in options:
            every = timedelta(seconds=seconds(options["every"]))
            offset = timedelta(seconds=seconds(options.get("offset", 0)))
            self._rules.append(functools.partial(next_multiple, every=every, offset=offset))
        self._starts, self._ends = options.get("starts"), options.get("ends")

    def after(self, time: datetime) -> Iterator[datetime]:
        time = max(time, self._starts - _INSTANT) if self._starts else time
        while found := [due for rule in self._rules if (due := rule(time))]:
            time = min(found)
            if self._ends and time > self._ends:
                return
            yield time


class SimulatedSchedule:
    """A schedule in a simulation. Each method does what that of a client's `Schedule` does."""

    #: The start that it makes, or `None` while there is no such schedule.
    _start: StartRun | None = None

    def __init__(self, server: Server, id: str, settle: Callable[[], None]) -> None:
        self.id, self._server, self._settle = id, server, settle
        self._random = random.Random(f"{server.seed}/{id}")
        self._stop_timer: Stop = lambda: None
        self._reset()

    def _reset(self) -> None:
        self._paused, self._origin = False, Origin()
        self._note: str | None = None
        self._started: list[str] = []
        self._running: set[str] = set()
        self._buffered: deque[datetime] = deque()

    def define(self, start: StartRun, options: ScheduleOptions) -> None:
        """Create the schedule, or replace all of it but whether it is paused."""
        self._times, self._start, self._options = _Times(options), start, options
        self._paused = options.get("paused", self._paused)
        self._wait_after(self._server.clock.now)

    def trigger(self, *, overlap: Overlap | None = None) -> None:
        """Start a run now, even if paused. `overlap` overrides the schedule's own."""
        self._require_defined()
        check_options("trigger", {"overlap": overlap} if overlap else {}, ScheduleOptions)
        self._fall_due(self._server.clock.now, overlap)
        self._settle()

    def backfill(
        self, starts: datetime, ends: datetime, *, overlap: Overlap = "buffer_all"
    ) -> None:
        """Start the runs that fell due in a span of the past, by default one after another."""
        self._require_defined()
        given = {"starts": starts, "ends": ends, "overlap": overlap}
        check_options("backfill", given, ScheduleOptions)
        for time in itertools.takewhile(ends.__ge__, self._times.after(starts - _INSTANT)):
            self._fall_due(time, overlap)
        self._settle()

    def pause(self, note: str | None = None) -> None:
        """Start no more runs until `resume`."""
        self._require_defined()
        self._paused, self._note = True, note

    def resume(self, note: str | None = None) -> None:
        """Start runs again."""
        self._require_defined()
        self._paused, self._note = False, note

    def delete(self) -> None:
        """Remove the schedule, if it is there. Its runs go on."""
        self._stop_timer()
        self._start = None
        self._reset()

    def status(self) -> ScheduleStatus:
        """Whether the schedule is paused, and its recent and upcoming runs."""
        self._require_defined()
        upcoming = list(itertools.islice(self._times.after(self._server.clock.now), _LISTED))
        recent = self._started[-_LISTED:]
        return ScheduleStatus(self._paused, self._note, len(self._started), recent, upcoming)

    def _require_defined(self) -> StartRun:
        if self._start is None:
            raise no_schedule(self.id)
        return self._start

    def _wait_after(self, last: datetime) -> None:
        self._stop_timer()
        times, clock = self._times.after(last), self._server.clock
        if (due := next(times, None)) is None:
            return
        jitter = seconds(self._options.get("jitter", 0))
        if jitter and (following := next(times, None)):  # It never delays a run past the next.
            jitter = min(jitter, (following - due).total_seconds())

        def fire() -> None:
            self._wait_after(due)
            if not self._paused:
                self._fall_due(due, None)

        wait = (due - clock.now).total_seconds() + self._random.uniform(0, jitter)
        self._stop_timer = clock.later(wait, fire)

    def _fall_due(self, time: datetime, overlap: Overlap | None) -> None:
        overlap = overlap or self._options.get("overlap", "skip")
        if not self._running or overlap == "allow_all":
            return self._start_run(time)
        if overlap == "skip" or (overlap == "buffer_one" and self._buffered):
            return
        stop = {"cancel_other": CancelRun, "terminate_other": TerminateRun}.get(overlap)
        if stop:
            self._buffered.clear()
        self._buffered.append(time)
        for id in sorted(self._running) if stop else ():
            assert stop is not None
            self._server.perform(stop(id), lambda _: None)

    def _start_run(self, time: datetime) -> None:
        start, time = self._require_defined(), time.astimezone(UTC).replace(microsecond=0)
        id = f"{start.id}-{time:%Y-%m-%dT%H:%M:%SZ}"
        added = (
            (SCHEDULED_TIME, "datetime", msgspec.json.encode(time)),
            ("TemporalScheduledById", "keyword", msgspec.json.encode(self.id)),
        )

        def started(outcome: Outcome) -> None:
            if outcome == NOTHING:  # Otherwise that time has had its run.
                self._started.append(id)
                self._running.add(id)
                self._server.perform(WatchRun(id), functools.partial(self._ended, id))

        start = replace(start, id=id, properties=start.properties.merged(Properties(added)))
        self._server.perform(start, started, origin=self._origin)

    def _ended(self, id: str, outcome: Outcome) -> None:
        if id not in self._running:
            return  # The schedule has been deleted since.
        self._running.remove(id)
        if isinstance(outcome, bytes):
            self._origin = Origin(last_result=outcome)
        elif not failed_with(outcome, RunCancelled, RunTerminated):
            self._origin = replace(self._origin, last_failure=outcome)
            if self._options.get("pause_on_failure"):
                self._paused, self._note = True, f"paused due to workflow failure: {id}"
        while self._buffered and not self._running:
            self._start_run(self._buffered.popleft())
