"""`interpret(activities=)`: activities that run in the process of their program."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from temporalio import worker
from temporalio.runtime import Runtime

from ...codecs.failures import CANCELLED, UNSTARTED, FailureData
from ..protocol import journal
from ..protocol.activities import serve
from ..protocol.effects import RunActivity
from ..protocol.events import Outcome
from ..protocol.interpreted import Attempted
from ..protocol.status import error_text
from ..sdk.errors import timed_out
from ..sdk.threads import ThreadsUntilExit
from ..workflow.activities import CallInterceptor, WorkerActivities
from ..workflow.direct import DirectAttempt, DirectSetting, environment_class
from .operations import ClientOperation

if TYPE_CHECKING:
    from .client import Client

# As many as a worker runs at once by default.
_SLOTS = 100
# Heartbeat details enter the journal at most so often, and at this many bytes a second.
_DETAILS_SECONDS, _DETAILS_RATE = 2, 100


class OwnActivities(worker.Interceptor):
    """What a worker would have for them. As standalone activities do, they name no workflow."""

    def __init__(self, client: Client, activities: Iterable[Any], task_queue: str) -> None:
        sdk, self._task_queue = client.sdk, task_queue
        self._threads = ThreadsUntilExit(2 * _SLOTS, "activity")
        served = serve(activities, client.codec, client.limits).values()
        private = sdk.data_converter.payload_codec is not None
        self._activities = WorkerActivities(served, sdk, client.limits, private, self._threads)
        theirs = sdk.config(active_config=True)["interceptors"]
        info = dataclasses.replace(
            environment_class().default_info(),
            namespace=sdk.namespace,
            task_queue=task_queue,
            **dict.fromkeys(_OF_A_WORKFLOW),
        )
        self.setting = DirectSetting(
            self._activities,
            [self._activities, *(i for i in theirs if isinstance(i, worker.Interceptor)), self],
            sdk,
            info,
            {},
            sdk.data_converter.payload_converter,
            (sdk.service_client.config.runtime or Runtime.default()).metric_meter,
        )
        self.slots = asyncio.Semaphore(_SLOTS)

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        assert isinstance(next, DirectAttempt)
        return _AtLoopClose(CallInterceptor(next, self._activities), next)

    def serves(self, name: str, task_queue: str | None) -> bool:
        """Whether a call is for one of them."""
        return name in self._activities.served and task_queue in (None, self._task_queue)

    def close(self) -> None:
        """Let the threads go."""
        self._threads.shutdown(wait=False)


class _AtLoopClose(worker.ActivityInboundInterceptor):
    """A closing loop cancels every task. To an attempt that is a shutdown, not an error to log."""

    def __init__(self, next: worker.ActivityInboundInterceptor, attempt: DirectAttempt) -> None:
        super().__init__(next)
        self._attempt = attempt

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        try:
            return await self.next.execute_activity(input)
        except asyncio.CancelledError:
            if self._attempt.task.cancelling():
                self._attempt.stop(worker_shutdown=True)
            raise


_OF_A_WORKFLOW = "workflow_id", "workflow_namespace", "workflow_run_id", "workflow_type"


class OwnOperation(ClientOperation):
    """One such activity with its retries, which no server keeps for it."""

    _running: DirectAttempt | None = None
    _failure: FailureData | None = None
    _on_a_worker = False

    def prepare(
        self,
        own: OwnActivities,
        since: datetime,
        so_far: Attempted,
        note: Callable[[Attempted], None],
        confirm: Callable[[Attempted], Awaitable[None]],
    ) -> None:
        """Call this at once. If it was `tried`, its last attempt was lost with its process."""
        self._own, self._since, self._so_far, self._note = own, since, so_far, note
        self._confirm, self._noted, self._retry_at = confirm, 0.0, 0.0
        if self.tried:
            self._attempt_failed(journal.LOST, None)

    @property
    def must_be_sent(self) -> bool:
        return self._on_a_worker

    def stop(self) -> None:
        super().stop()
        # As on a worker, only an attempt that sends heartbeats hears of a cancel.
        if self._running and self._running.details is not None:
            self._running.stop(cancel_requested=True)

    async def catch_up(self) -> None:
        """Its attempt was lost with its process, so the server has no outcome."""

    async def refresh(self) -> None:
        if self._on_a_worker:
            await super().refresh()

    async def _activity(self, effect: RunActivity) -> Outcome:
        while not self._on_a_worker:
            if self._running is None and (ending := await self._start_attempt(effect)):
                return ending
            assert self._running
            attempt, outcome = self._running, await self._running.outcome()
            self._running = None
            if outcome == journal.NEEDS_ACTIVITY:
                self._on_a_worker = self.tried = True
            elif outcome == CANCELLED and not self._stopping.is_set():  # The loop is closing.
                self._attempt_failed(journal.LOST, attempt)
            elif isinstance(outcome, bytes) or not outcome.retryable or self._stopping.is_set():
                return outcome
            else:
                self._attempt_failed(outcome, attempt)
        return await super()._activity(effect)

    async def _start_attempt(self, effect: RunActivity) -> FailureData | None:
        """Wait for its turn and start it, or answer how the activity has ended instead."""
        if self._failure:
            if self._retry_at < 0:
                return self._failure
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), self._retry_at - time.monotonic())
        waits = self._failure or self._own.slots.locked()
        await self._own.slots.acquire()
        try:
            if waits:  # Meanwhile another process may have become the owner.
                await self._confirm(self._so_far)
        except asyncio.CancelledError:
            self._own.slots.release()
            raise
        left, settings = self._time_left(), effect.settings
        if self._stopping.is_set() or left <= 0:
            self._own.slots.release()
            stopped = CANCELLED if self._failure else UNSTARTED
            return stopped if self._stopping.is_set() else timed_out("schedule to close")
        timeout = min(settings.timeout or left, left)
        own = replace(effect, settings=replace(settings, id=self.activity_id, timeout=timeout))
        now, so_far = datetime.now(UTC), self._so_far
        self._running = DirectAttempt(
            self._own.setting, own, now, self._heartbeat, so_far.count + 1, so_far.heartbeat
        )
        self._running.task.add_done_callback(lambda _: self._own.slots.release())
        return None

    def _time_left(self) -> float:
        assert isinstance(self._effect, RunActivity)
        spent = (datetime.now(UTC) - self._since).total_seconds()
        return (self._effect.settings.total_timeout or float("inf")) - spent

    def _attempt_failed(self, failure: FailureData, attempt: DirectAttempt | None) -> None:
        assert isinstance(self._effect, RunActivity) and self._effect.settings.retry
        details = (attempt and attempt.details) or self._so_far.heartbeat
        self._so_far = replace(self._so_far, count=self._so_far.count + 1, heartbeat=details)
        self._note(self._so_far)
        self._failure, self.failures = failure, (self._so_far.count, error_text(failure))
        retry, asked = self._effect.settings.retry, attempt.retry_after if attempt else None
        wait = retry.wait_after(self._so_far.count, failure.type, asked, self._time_left())
        self._retry_at = -1 if wait is None else time.monotonic() + wait
        self.on_failure()

    def _heartbeat(self) -> None:
        if not (self._running and (details := self._running.details) is not None):
            return
        if self._stopping.is_set():
            self._running.stop(cancel_requested=True)
        pause = max(_DETAILS_SECONDS, len(details) / _DETAILS_RATE)
        if details and time.monotonic() > self._noted + pause:
            self._noted, self._so_far = time.monotonic(), replace(self._so_far, heartbeat=details)
            self._note(self._so_far)
