"""Workflows on a virtual clock, with no server and no event loop."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Unpack, overload

from msgspec.structs import replace
lazy from temporalio.worker import Interceptor

from ...codecs import Codec
from ...dsl import (
    Blocked,
    Duration,
    Operation,
    Program,
    RunNotFound,
    StartOptions,
    Update,
    UsageError,
)
from ...dsl.options import OptionsBesideUpdate, ScheduleOptions, check_options, seconds
from ...dsl.workflows import workflow_definition
from ...interpreters.introspection.frames import trim_traceback
from ...interpreters.local.handle import BlockingHandle
from ...interpreters.protocol import requests, starts
from ...interpreters.protocol.events import Outcome
from ...interpreters.protocol.limits import Limits
from ...interpreters.protocol.requests import HandleRequests, RunRequest
from ...interpreters.protocol.schedules import plan_schedule
from ...interpreters.transcript import Transcript, describe_waits
from .fakes import Fake
from .injection import FaultPlan
from .recordings import Recording, record
from .run import SimulatedRun
from .run_logs import transcript_of
from .schedules import SimulatedSchedule
from .server import Server
from .storage import MemoryStore
lazy from .interceptors import require_activity_interceptors

_LIMITS = Limits()
_START = datetime(2030, 1, 1, tzinfo=UTC)
# A run that loops for ever would otherwise keep `result()` from ever returning.
_MOST_ROUNDS = 200_000


class Simulation:
    """Runs workflows with real codecs, retries, timeouts, limits, children and ids.

    `fakes` maps an activity, workflow, Nexus operation or name to a function or a `Fake`. An
    activity runs for real only if it is in `activities`. Children need no listing; `workflows`
    is for those called by name, and `operations` maps an operation to the workflow that serves
    it. `versions` maps a `Version` site to the name to answer there. `seed` decides `Random` and
    `NewId`. `faults` comes from `explore`. `interceptors` are a worker's, of which the parts
    for activities run. `storage=True` stands for a client's `storage=`. A bug in a workflow is
    raised at once, from whichever call let it run.
    """

    def __init__(
        self,
        *,
        fakes: Mapping[Any, Fake | Callable[..., Any]] | None = None,
        activities: Iterable[Callable[..., Any]] = (),
        workflows: Iterable[Callable[..., Any]] = (),
        operations: Mapping[Operation[Any, Any], Callable[..., Any]] | None = None,
        versions: Mapping[str, str] | None = None,
        codec: Codec | None = None,
        limits: Limits = _LIMITS,
        start: datetime = _START,
        seed: int = 0,
        faults: FaultPlan | None = None,
        interceptors: Iterable[Interceptor] = (),
        storage: bool = False,
    ) -> None:
        if faults is not None and not isinstance(faults, FaultPlan):
            raise UsageError("Simulation(faults=) takes what `explore` hands to its scenario")
        if start.utcoffset() is None:
            raise UsageError("Simulation(start=) takes a datetime with a zone")
        if interceptors := tuple(interceptors):
            require_activity_interceptors(interceptors)
        if storage:
            codec, limits = (codec or Codec()).with_ref_store(MemoryStore()), limits.with_storage()
        self._schedules: dict[str, SimulatedSchedule] = {}
        self._server = Server(
            fakes or {},
            list(activities),
            operations or {},
            codec or Codec(),
            limits,
            versions or {},
            start.astimezone(UTC),
            seed,
            faults,
            tuple(interceptors),
        )
        if workflows:
            self._server.add(workflows)

    def __del__(self) -> None:
        # Left to the collector, a suspended generator would run its `finally` at some later time.
        # `weakref.finalize` would keep for ever a simulation that one of its own fakes refers to.
        # `vars` would make a new dict, which the collector takes for the simulation's revival.
        if server := getattr(self, "_server", None):
            server.close()

    @property
    def now(self) -> datetime:
        """The time on the virtual clock."""
        return self._server.clock.now

    @overload
    def start[*Ts, T, A, U](
        self,
        workflow: Callable[[*Ts], Program[T]],
        /,
        *args: *Ts,
        update: tuple[Update[A, U], A],
        **options: Unpack[OptionsBesideUpdate],
    ) -> BlockingHandle[T, U]: ...
    @overload
    def start[*Ts, T](
        self, workflow: Callable[[*Ts], Program[T]], /, *args: *Ts, **options: Unpack[StartOptions]
    ) -> BlockingHandle[T]: ...
    def start(self, workflow: Any, /, *args: Any, **options: Any) -> BlockingHandle[Any]:  # type: ignore[misc]
        """Start a run, or attach to the one with its id, and let it go as far as it can for now."""
        server = self._server
        check_options("start", options, StartOptions)
        server.add([workflow])
        plan = starts.plan(server.codec, workflow, args, options)
        token = f"start-{server.started + 1}"
        has_id = bool(plan.start.id)
        plan = plan.with_defaults(
            lambda: f"{plan.start.name}-{server.started + 1}", "default", token=token
        )
        if has_id:
            server.injector.client_starts(plan)
        created, reply = self._drive_request(starts.start_or_attach(server.codec, plan))
        return self._handle(plan.start.id, plan.signature.returns, reply, not created)

    def execute[*Ts, T](
        self, workflow: Callable[[*Ts], Program[T]], /, *args: *Ts, **options: Unpack[StartOptions]
    ) -> T:
        """Start a run and skip ahead to its result."""
        return self.start(workflow, *args, **options).result()

    def handle[T](self, workflow: Callable[..., Program[T]], id: str) -> BlockingHandle[T]:
        """A handle on the run with this id, such as a child."""
        return self._handle(id, workflow_definition(workflow).signature.returns)

    def schedule[*Ts](
        self,
        id: str,
        workflow: Callable[[*Ts], Program[Any]],
        /,
        *args: *Ts,
        **options: Unpack[ScheduleOptions],
    ) -> SimulatedSchedule:
        """Create or replace a schedule, as a client does. `advance` then starts its runs."""
        server = self._server
        start = plan_schedule(server.codec, server.limits, id, workflow, args, options)
        server.add([workflow])
        schedule, queue = self.schedule_handle(id), start.settings.task_queue or "default"
        schedule.define(replace(start, settings=replace(start.settings, task_queue=queue)), options)
        return schedule

    def schedule_handle(self, id: str) -> SimulatedSchedule:
        """A handle on the schedule with this id."""
        if id not in self._schedules:
            self._schedules[id] = SimulatedSchedule(self._server, id, self._settle)
        return self._schedules[id]

    def advance(self, duration: Duration) -> None:
        """Move the clock on, doing all that falls due on the way."""
        clock = self._server.clock
        end = clock.tick_after(_forward(duration))
        self._run(end, lambda: False)
        clock.move_to(end)

    def after(self, duration: Duration, action: Callable[[], object]) -> None:
        """Call `action`, such as `run.cancel`, once `duration` has passed on the clock.

        What it sends reaches a run in one batch with whatever else falls due at that moment.
        """
        injector = self._server.injector

        def act() -> None:
            try:
                action()
            except RunNotFound:
                # A fault has closed the run early, and the scenario is not there to catch this.
                if not injector.has_injected():
                    raise

        self._server.clock.later(_forward(duration), act)

    def record(self, run: BlockingHandle[Any]) -> Recording:
        """What a run has been given and done so far, for `check_replay` to try on later code."""
        return record(self._find(run.id))

    def _find(self, id: str) -> SimulatedRun:
        if id not in self._server.runs:
            raise RunNotFound(id)
        return self._server.runs[id]

    def _handle(
        self, id: str, returns: Any, reply: Any = None, attached: bool = False
    ) -> BlockingHandle[Any]:
        def transcript() -> Transcript:
            return transcript_of(self._find(id))

        requests = HandleRequests(self._server.codec, id, returns)
        return BlockingHandle(requests, self._drive_request, transcript, reply, attached)

    def _drive_request[T](self, request: RunRequest[T]) -> T:
        __tracebackhide__ = True
        server = self._server
        checked = requests.for_client(request, server.limits)
        outcomes: list[Outcome] = []
        while True:
            try:
                effect = checked.send(outcomes.pop()) if outcomes else next(checked)
            except StopIteration as stop:
                result: T = stop.value
                return result
            server.perform(effect, server.injector.wrap_client_outcome(effect, outcomes.append))
            if not outcomes:
                self._run(None, lambda: bool(outcomes))
            if not outcomes:
                raise Blocked(f"nothing more can happen, and runs are waiting:\n{self._waits()}")
            self._settle()

    def _settle(self) -> None:
        """Let the runs go as far as they can without the clock moving, unless they are at it."""
        if not self._server.running:
            self._run(self._server.clock.tick, lambda: False)

    def _run(self, end: int | None, finished: Callable[[], bool]) -> None:
        """Take rounds up to the tick `end`. A round is what is due, then a task for each run."""
        server, clock, injector = self._server, self._server.clock, self._server.injector
        if server.running:
            raise UsageError("a fake or an `after` action cannot wait for a run or move the clock")
        server.running = True
        try:
            rounds = 0
            while not finished():
                if not server.woken:
                    tick = clock.next_tick()
                    if tick is None and end is None and injector.idle():
                        continue
                    if tick is None or (end is not None and tick > end):
                        return
                    if end is not None and tick > clock.tick:
                        rounds = 0  # The clock is getting there.
                    clock.move_to(tick)
                    clock.run_due()
                for run in list(server.woken):
                    del server.woken[run]
                    run.turn()
                    injector.task_ended(run)
                if (rounds := rounds + 1) == _MOST_ROUNDS:
                    raise Blocked(
                        f"no end after {rounds:,} steps; the runs are at:\n{self._waits()}"
                    )
        except BaseException as error:
            is_bug = any(each.run.bug is error for each in server.runs.values())
            if is_bug or isinstance(error, UsageError):
                trim_traceback(error)
            # A scenario that catches broadly must not hide a bug from `explore`.
            if not isinstance(error, Blocked):
                injector.raised(error)
            raise
        finally:
            server.running = False
            server.loop.close()

    def _waits(self) -> str:
        running = (run for run in self._server.runs.values() if run.outcome is None)
        return "\n".join(
            f"{run.start.id}: {describe_waits(run.run) or f'stuck on {run.run.bug!r}'}"
            for run in running
        )


def _forward(duration: Duration) -> float:
    if seconds(duration) < 0:
        raise UsageError("the clock cannot go back")
    return seconds(duration)
