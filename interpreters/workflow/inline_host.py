"""The activity that hosts an inline program: it runs steps, and writes a checkpoint after each."""

import asyncio
import contextlib
import inspect
import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any, NoReturn

import msgspec
from temporalio import activity, worker
from temporalio.client import WorkflowQueryFailedError
from temporalio.common import RawValue
from temporalio.service import RPCError

from ...codecs import Codec
from ...codecs.failures import FailureData
from ...dsl import RunInfo
from ...dsl.workflows import WorkflowDefinition
from ..kernel import InlineCopy
from ..local.segment import Copies, Segment
from ..protocol import journal
from ..protocol.limits import Limits
from ..sdk import wire
from .activities import WorkerActivities
from .heartbeat_room import context_of
from .history_room import SERVER_TIMEOUT, despite_cancels
lazy from ..sdk.checkpoints import Checkpoints, Displaced
lazy from .direct import DirectAttempt, DirectSetting

_LOG = logging.getLogger("yieldwork")
_USES_ITS_TASK = re.compile(r"\b(task_token|raise_complete_async)\b")
_SHUT_DOWN = FailureData("WorkerShutdown", "the worker shut down", retryable=True)
_RATE_LIMITS = "max_activities_per_second", "max_task_queue_activities_per_second"


@activity.defn(name=journal.INLINE)
async def declaration(request: RawValue) -> NoReturn:
    """Gives the SDK the activity's name. `InlineHost` takes each call before any interceptor."""
    raise NotImplementedError


class InlineHost:
    """What the hosting activities of one worker share."""

    def __init__(
        self,
        activities: WorkerActivities,
        workflows: Mapping[str, WorkflowDefinition],
        codec: Codec,
        limits: Limits,
    ) -> None:
        self.activities, self.copies = activities, Copies(workflows, codec, limits)
        #: Whether each activity that has been asked for may run inline.
        self.allowed: dict[str, bool] = {}
        self.running: set[_Hosting] = set()
        self._watching: asyncio.Task[None] | None = None

    def configure(self, config: worker.WorkerConfig) -> None:
        """Take the worker's settings, once every plugin has had its say."""
        self.config = config
        inherited = config["client"].config(active_config=True)["interceptors"]
        own = (each for each in inherited if isinstance(each, worker.Interceptor))
        self.interceptors: Sequence[worker.Interceptor] = [*own, *config["interceptors"]]

    def close(self) -> None:
        """Let go of every program."""
        self.copies.close()
        if self._watching:
            self._watching.cancel()

    def interceptor(self, next: worker.ActivityInboundInterceptor) -> _Hosting:
        """What runs one hosting activity."""
        return _Hosting(next, self)

    def serves(self, name: str) -> bool:
        """Whether a step of this name can run here as it would in an activity of its own."""
        if name not in self.allowed:
            served, _ = self.activities.served.get(name, (None, None))
            executor = self.config.get("activity_executor")
            self.allowed[name] = (
                served is not None
                and (served.returns_awaitable or isinstance(executor, ThreadPoolExecutor))
                and not _uses_its_task(served.fn)
            )
        return self.allowed[name]

    def watch_for_shutdown(self) -> None:
        """Pass the worker's shutdown on to the steps. Only an activity can hear of it."""

        async def watch() -> None:
            await activity.wait_for_worker_shutdown()
            for each in self.running:
                each.worker_shutdown()
            grace = self.config.get("graceful_shutdown_timeout") or timedelta()
            await asyncio.sleep(grace.total_seconds())
            for each in self.running:
                each.stop_for_shutdown()

        self._watching = self._watching or asyncio.create_task(watch())


def _uses_its_task(fn: Callable[..., Any]) -> bool:
    """Whether its source shows that. Any other use is noticed when it happens."""
    try:
        return bool(_USES_ITS_TASK.search(inspect.getsource(fn)))
    except OSError, TypeError:
        return False


class _Hosting(worker.ActivityInboundInterceptor):
    """One segment."""

    _attempt: DirectAttempt | None = None
    _writing: asyncio.Task[None] | None = None

    def __init__(self, next: worker.ActivityInboundInterceptor, host: InlineHost) -> None:
        self.next, self._host, self._client = next, host, host.config["client"]
        self._info, self._arrived = activity.info(), time.monotonic()
        #: Steps that have timed out and not stopped. They keep the slot, as an activity would.
        self._late: list[asyncio.Task[Any]] = []

    def init(self, outbound: worker.ActivityOutboundInterceptor) -> None:
        pass

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> NoReturn:
        # The SDK does not see our heartbeats, and cancels the activity for want of them. It must
        # report nothing itself, since any failure would lose the last checkpoint.
        self._host.watch_for_shutdown()
        self._host.running.add(self)
        try:
            with contextlib.suppress(Displaced, asyncio.CancelledError):
                await despite_cancels(asyncio.create_task(self._run(input)))
        except Exception:
            _LOG.exception("an inline segment has stopped, and its workflow will take over")
        finally:
            self._host.running.discard(self)
        activity.raise_complete_async()

    def _now(self) -> datetime:
        """By the server's clock, and never ahead of it."""
        return self._info.started_time + timedelta(seconds=time.monotonic() - self._arrived)

    async def _run(self, input: worker.ExecuteActivityInput) -> None:
        info, host, client = self._info, self._host, self._client
        request = msgspec.json.decode(wire.data_of(input.args[0]), type=journal.SegmentRequest)
        converter, meter = activity.payload_converter(), activity.metric_meter()
        setting = DirectSetting(
            host.activities, host.interceptors, client, info, input.headers, converter, meter
        )
        checkpoints = Checkpoints(client, info.task_token, context_of(info), self._heed)
        # The task may have waited in a socket while this process was frozen.
        checkpoints.confirmed -= max(time.time() - info.started_time.timestamp(), 0)
        self._room, run_id = request.room, info.workflow_run_id or ""
        with checkpoints as self._checkpoints:
            copy = await self._catch_up(request)
            try:
                segment = self._segment = Segment(copy, request, host.serves, self._now())
                await self._run_steps(segment, setting)
                if copy:  # First, since the next segment may come before the server's answer.
                    host.copies.keep(run_id, request.number, copy)
                await checkpoints.complete(segment.journal())
            except BaseException:
                if copy:  # It has had outcomes that its workflow will never get.
                    host.copies.drop(run_id, request.number, copy)
                raise
        if self._late:
            await asyncio.wait(self._late)

    async def _catch_up(self, request: journal.SegmentRequest) -> InlineCopy | None:
        if any(map(self._host.config.get, _RATE_LIMITS)):  # Only the SDK can keep those.
            return None
        info = self._info
        id, run_id = info.workflow_id or "", info.workflow_run_id or ""
        run = RunInfo(id, run_id, info.workflow_type or "", info.task_queue, info.started_time)
        catching_up = self._host.copies.catch_up(run, request)
        with contextlib.suppress(RPCError, WorkflowQueryFailedError):
            for start in catching_up.missing():
                asked = wire.raw(msgspec.json.encode((request.number, start)))
                page = await self._client.get_workflow_handle(id, run_id=run_id).query(
                    journal.JOURNAL_QUERY, asked, result_type=RawValue, rpc_timeout=SERVER_TIMEOUT
                )
                catching_up.add(wire.data_of(page))
        return catching_up.result()

    async def _run_steps(self, segment: Segment, setting: DirectSetting) -> None:
        checkpoints = self._checkpoints
        while segment.step and not self._is_to_end():
            if checkpoints.may_have_lapsed():
                await checkpoints.write(segment.journal())
                continue
            step = segment.step
            # If this process hangs for longer than the step may take, the server is to notice.
            checkpoints.deadline = time.monotonic() + (step.settings.timeout or 0)
            attempt = self._attempt = DirectAttempt(setting, step, self._now(), self._keep_details)
            outcome = await attempt.outcome()
            self._attempt, checkpoints.deadline = None, float("inf")
            if not attempt.task.done():
                self._late.append(attempt.task)
            if self._writing:
                await self._writing
            if outcome == journal.NEEDS_ACTIVITY:
                self._host.allowed[step.name] = False
            segment.entry.retry_after = attempt.retry_after
            # This runs the program. If that never yields, its workflow is to find and report it.
            checkpoints.deadline = time.monotonic() + journal.HEARTBEAT_SECONDS
            segment.ended(outcome, self._now(), go_on=not self._is_to_end())
            checkpoints.deadline = float("inf")
            if segment.step:
                await checkpoints.write(segment.journal())
        segment.step = None

    def _is_to_end(self) -> bool:
        checkpoints = self._checkpoints
        return checkpoints.interrupted or checkpoints.displaced or activity.is_worker_shutdown()

    def _keep_details(self) -> None:
        """Put a step's heartbeat details in the journal, at most once a second."""

        async def write(attempt: DirectAttempt) -> None:
            try:
                written = None
                while attempt.details != written and attempt is self._attempt:
                    written = attempt.details
                    await self._checkpoints.write(self._segment.journal())
                    self._heed()
                    await asyncio.wait([attempt.task], timeout=journal.HEARTBEAT_SECONDS / 4)
            except Displaced:
                self._heed()

        if attempt := self._attempt:
            if len(attempt.details or b"") > self._room // 2:
                return attempt.needs_activity()
            self._segment.entry.heartbeat = attempt.details or b""
            if self._writing is None or self._writing.done():
                self._writing = asyncio.create_task(write(attempt))

    def _heed(self) -> None:
        """As outside, only a step that sends heartbeats hears of a cancel."""
        attempt, checkpoints = self._attempt, self._checkpoints
        if attempt and (copy := self._segment.copy):
            if checkpoints.displaced:  # To its workflow it has timed out, and its undo may be next.
                attempt.stop(not_found=True)
            elif checkpoints.cancelled and attempt.details is not None and not copy.is_protected():
                attempt.stop(cancel_requested=True)

    def worker_shutdown(self) -> None:
        if self._attempt:
            self._attempt.worker_shutdown()

    def stop_for_shutdown(self) -> None:
        if self._attempt:
            self._attempt.stop(_SHUT_DOWN, worker_shutdown=True)
