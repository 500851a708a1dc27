"""Running one attempt of an activity in this process, with no Temporal task behind it.

It goes through the same interceptors as any attempt, in an activity context of its own.
"""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import attrs
from temporalio import activity, exceptions, worker
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.client import Client
from temporalio.common import MetricMeter
from temporalio.converter import DataConverter, PayloadConverter
lazy from temporalio.testing import ActivityEnvironment

from ...codecs.failures import CANCELLED, FailureData
from ...dsl.activities import interruptible
from ..protocol.effects import RunActivity
from ..protocol.events import Outcome
from ..protocol.journal import NEEDS_ACTIVITY
from ..sdk import wire
from ..sdk.errors import failure_of, timed_out
from . import heartbeats
from .activities import WorkerActivities
from .attempt import AttemptStopped
from .direct_info import DirectInfo, changed_info
from .history_room import despite_cancels

_CANCELS = asyncio.CancelledError, exceptions.CancelledError


@attrs.frozen
class DirectSetting:
    """What the attempts of one hosted program share."""

    activities: WorkerActivities
    #: All of the worker's, outermost first.
    interceptors: Sequence[worker.Interceptor]
    client: Client
    #: Of the hosting activity. An attempt has the fields of its run from this.
    info: activity.Info
    headers: Mapping[str, Payload]
    converter: PayloadConverter
    meter: MetricMeter


@functools.cache
def environment_class() -> Any:
    """The SDK's public way to make an activity context. Importing it takes a while."""

    class Environment(ActivityEnvironment):
        """Asks for `info` at each use, since interceptors may change it."""

        get_info: Callable[[], activity.Info]
        info = property(lambda self: self.get_info(), lambda self, _: None)

    return Environment


class DirectAttempt(worker.ActivityInboundInterceptor, worker.ActivityOutboundInterceptor):  # type: ignore[misc]
    """Takes the SDK's place at the inner end of the interceptors, in both directions."""

    #: Its last heartbeat details, and the wait that its error asked for.
    details: bytes | None = None
    retry_after: float | None = None
    _stopped_with: FailureData | None = None
    _thread_environment: Any = None

    def __init__(
        self,
        setting: DirectSetting,
        effect: RunActivity,
        now: datetime,
        on_heartbeat: Callable[[], None],
        attempt: int = 1,
        details: bytes = b"",
    ) -> None:
        self._setting, self._effect, self._on_heartbeat = setting, effect, on_heartbeat
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        settings = effect.settings
        self._info = changed_info(
            setting.info,
            DirectInfo,
            activity_id=settings.id,
            activity_type=effect.name,
            attempt=attempt,
            heartbeat_details=heartbeats.decode_details(setting.converter, details),
            heartbeat_timeout=wire.duration(settings.heartbeat),
            retry_policy=wire.retry_policy(settings.retry),
            schedule_to_close_timeout=wire.duration(settings.total_timeout),
            start_to_close_timeout=wire.duration(settings.timeout),
            scheduled_time=now,
            current_attempt_scheduled_time=now,
            started_time=now,
            on_token=lambda: self._loop.call_soon_threadsafe(self.needs_activity),
        )
        self._outbound: worker.ActivityOutboundInterceptor = self
        self._environment = self._new_environment(setting.client)
        self._cancel: activity.ActivityCancellationDetails | None = None
        self._shutting_down = False
        self.task = self._loop.create_task(self._environment.run(self._run))

    def _new_environment(self, client: Client | None) -> Any:
        environment = environment_class()(client)
        environment.get_info = lambda: self._outbound.info()
        environment.on_heartbeat = lambda *details: self._outbound.heartbeat(*details)
        environment.payload_converter = self._setting.converter
        environment.metric_meter = self._setting.meter
        return environment

    async def outcome(self) -> Outcome:
        """Wait for it to end, or for its timeout. `task` goes on if it cannot be stopped."""
        await asyncio.wait([self.task], timeout=self._effect.settings.timeout)
        if not self.task.done():
            return self._stopped_with or timed_out("start to close")
        outcome: Outcome = CANCELLED if self.task.cancelled() else self.task.result()
        interrupted = outcome == CANCELLED or (
            isinstance(outcome, FailureData) and outcome.retryable
        )
        return self._stopped_with if interrupted and self._stopped_with else outcome

    def stop(self, failure: FailureData | None = None, **reason: bool) -> None:
        """Cancel it. If it stops for that, it ends with `failure`."""
        if self._cancel is None:
            self._stopped_with, self._cancel = (
                failure,
                activity.ActivityCancellationDetails(**reason),
            )
            self._tell(lambda each: each.cancel(self._cancel))

    def worker_shutdown(self) -> None:
        """Let it know that the worker is shutting down."""
        self._shutting_down = True
        self._tell(lambda each: each.worker_shutdown())

    def _tell(self, tell: Callable[[Any], None]) -> None:
        tell(self._environment)
        # The thread may be leaving its environment at this moment, which changes a set in there.
        with self._lock, contextlib.suppress(RuntimeError):
            if self._thread_environment:
                tell(self._thread_environment)

    def needs_activity(self) -> None:
        """Stop it, so that it can be run again as a Temporal activity."""
        self.stop(NEEDS_ACTIVITY)

    async def _run(self) -> Outcome:
        setting = self._setting
        chain: worker.ActivityInboundInterceptor = self
        for interceptor in reversed(setting.interceptors):
            chain = interceptor.intercept_activity(chain)
        chain.init(self)
        served, _ = setting.activities.served[self._effect.name]
        executor = None if served.returns_awaitable else setting.activities.threads
        args = wire.activity_args(self._effect)
        try:
            given = worker.ExecuteActivityInput(served.fn, args, executor, setting.headers)
            return wire.data_of(await chain.execute_activity(given))
        except _CANCELS:
            return CANCELLED
        except heartbeats.COMPLETE_ASYNC:  # Ours after a timeout, or else the function's own.
            return self._stopped_with or NEEDS_ACTIVITY
        except Exception as error:
            return self._failure(error)

    def _failure(self, error: Exception) -> FailureData:
        if getattr(error, "category", None) != exceptions.ApplicationErrorCategory.BENIGN:
            activity.logger.warning("Completing activity as failed", exc_info=error)
        if delay := getattr(error, "next_retry_delay", None):
            self.retry_after = delay.total_seconds()
        stock, message = DataConverter.default, Failure()
        stock.failure_converter.to_failure(error, stock.payload_converter, message)
        return failure_of(stock.failure_converter.from_failure(message, stock.payload_converter))

    # As the innermost inbound interceptor.

    def init(self, outbound: worker.ActivityOutboundInterceptor) -> None:
        self._outbound = outbound

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        if inspect.iscoroutinefunction(input.fn):
            return await input.fn(*input.args)
        served, _ = self._setting.activities.served[self._effect.name]
        call = _interruptible if interruptible(served.fn) else _uninterruptible
        self._thread_environment = environment = self._new_environment(None)
        if self._cancel:
            environment.cancel(self._cancel)
        if self._shutting_down:
            environment.worker_shutdown()

        def in_thread() -> Any:
            try:
                return environment.run(call, input.fn, *input.args)
            finally:
                with self._lock:
                    self._thread_environment = None

        run = contextvars.copy_context().run
        return await despite_cancels(self._loop.run_in_executor(input.executor, run, in_thread))

    # As the outermost outbound interceptor.

    def info(self) -> activity.Info:
        return self._info

    def heartbeat(self, *details: Any) -> None:
        try:
            data = heartbeats.encode_details(self._setting.converter, details)
        except AttemptStopped as stopped:
            kind = stopped.timeout
            return self.stop(timed_out(kind) if kind else None, timed_out=bool(kind))
        if data != self.details:
            self.details = data
            self._on_heartbeat()


def _interruptible(fn: Callable[..., Any], *args: Any) -> Any:
    return fn(*args)


@activity.defn(no_thread_cancel_exception=True)
def _uninterruptible(fn: Callable[..., Any], *args: Any) -> Any:
    return fn(*args)
