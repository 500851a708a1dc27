"""Calling the function behind one simulated activity, be it a fake or the real one."""

import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

lazy from temporalio.testing import ActivityEnvironment

from ...codecs.failures import FailureData
from ...dsl import CodecError, LimitExceeded, UsageError
from ...dsl.options import seconds
from ...dsl.streams import EMITTER
from ...dsl.variables import BINDINGS
from ...interpreters.protocol.activities import ServedActivity, failure_size, of_attempt
from ...interpreters.protocol.batches import Batch, BatchCall
from ...interpreters.protocol.bindings import bind_received, split_earlier
from ...interpreters.protocol.effects import RunActivity
from ...interpreters.protocol.events import Outcome
from .emitting import SimulatedEmitter
from .fakes import Fake
lazy from ...interpreters.workflow import heartbeats
lazy from ...interpreters.workflow.direct_info import changed_info
lazy from ...interpreters.workflow.sync_calls import Raised, result_or_raise
lazy from .interceptors import intercepted

if TYPE_CHECKING:
    from .run import SimulatedRun


class ActivityCall:
    """What a worker does for each attempt. A mistake in the test itself is raised, not retried."""

    #: The wait that the last attempt's error asked for, in place of the retry policy's.
    retry_after: float | None = None
    #: It is an inline step, whose host makes only its first attempt.
    hosted = False
    #: For a call of a batch: what it is to end with in place of running, if anything.
    intercept: Callable[[BatchCall], FailureData | None] | None = None

    def __init__(
        self,
        served: ServedActivity,
        effect: RunActivity,
        caller: SimulatedRun,
        id: str,
        fake: Fake | None,
    ) -> None:
        self._served, self.effect, self.caller = served, effect, caller
        self._id, self._fake, self._run_id = id, fake, caller.run_id
        self.name = served.signature.name
        #: How long each attempt lasts, in seconds.
        self.takes = seconds(fake.takes) if fake and fake.takes else 0
        self.batched = effect.name != self.name
        #: The last heartbeat details of each call, by its id.
        self._details: dict[str, bytes] = {}
        self._bound, earlier = split_earlier(effect.bound)
        self._earlier = earlier.count if earlier else 0
        if earlier and earlier.heartbeat:
            self._details[id] = earlier.heartbeat

    def __call__(self, attempt: int) -> Outcome:
        self._emitter = SimulatedEmitter(self.caller, self.owner(), self.effect.settings.local)
        outcome, settings = self._emitter.flush(self._outcome(attempt)), self.effect.settings
        if isinstance(outcome, bytes):
            if self.caller.has_room_for(len(outcome), settings.local):
                return outcome
            return self._served.refuse_result(self.effect.name, outcome)
        if self.caller.has_room_for(failure_size(outcome), settings.local):
            return outcome
        last = not settings.retry or settings.retry.wait_after(attempt, outcome.type) is None
        return self._served.refuse_failure(outcome, last)

    def details(self) -> bytes:
        """Its last heartbeat details."""
        return self._details.get(self._id, b"")

    def owner(self) -> tuple[str, str, str]:
        """The workflow id, run id and workflow that the function is told have called it."""
        return self.caller.start.id, self._run_id, self.caller.start.name

    def ended(self) -> None:
        """The activity is over, so the server lets go of its heartbeat details."""
        if self._id in (held := self.caller.heartbeat_bytes):
            # Real activities take no time here, so those that start together count as overlapping.
            self.caller.server.clock.later(0, lambda: held.pop(self._id, None))

    def _outcome(self, attempt: int) -> Outcome:
        if not self.batched:
            return self._call(self.effect.args, attempt + self._earlier, self._id)
        batch = Batch(self.effect.args[0], self._served.limits)
        for index, each in enumerate(batch.calls):
            if batch.room():
                failure = self.intercept(each) if self.intercept else None
                count, id = each.attempt + attempt - 1, f"call-{each.number}"
                if each.heartbeat:
                    self._details.setdefault(id, each.heartbeat)
                outcome = failure or self._call(each.payloads(), count, id)
                if isinstance(outcome, bytes):
                    self._details.pop(id, None)
                batch.add(index, outcome, self._details.get(id, b""))
        return batch.result()

    def _call(self, args: Sequence[bytes], attempt: int, id: str) -> Outcome:
        # As on a worker, it sees the caller's `Context` values, and what it sets stays with it.
        outcome = contextvars.copy_context().run(self._call_once, args, attempt, id)
        return outcome if isinstance(outcome, bytes) else of_attempt(outcome, attempt, id)

    def _call_once(self, args: Sequence[bytes], attempt: int, id: str) -> Outcome:
        served, fake, name = self._served, self._fake, self.name
        if BINDINGS.get():
            BINDINGS.set({})
        bind_received(served.codec, self._bound)
        EMITTER.set(functools.partial(self._emitter.emit, id, attempt))
        try:
            values = served.arguments(args)
            plain = fake and not self.caller.server.interceptors
            value = (
                self._call_fake(values) if plain else self._call_as_activity(values, attempt, id)
            )
        except BaseException as error:
            if _ends_the_test(error):
                raise
            if isinstance(error, _Refused):
                return served.failure(error.refusal)
            if fake and isinstance(error, TypeError) and not _accepts(served.fn, len(args)):
                count = f"{len(args)} argument{'s' * (len(args) != 1)}"
                raise UsageError(f"the fake of {name} cannot take its {count}") from None
            delay = getattr(error, "next_retry_delay", None)
            self.retry_after = delay.total_seconds() if delay else None
            return served.failure(error)
        try:
            return served.result(value)
        except Exception as error:
            if fake and isinstance(error, CodecError):
                raise UsageError(f"the fake of {name} returned the wrong type: {error}") from None
            return served.failure(error)

    def _call_fake(self, values: Sequence[Any]) -> Any:
        value = self._invoke(self._served.fn, values)
        return self.caller.server.loop.wait_for(value) if inspect.isawaitable(value) else value

    def _invoke(self, fn: Callable[..., Any], values: Sequence[Any]) -> Any:
        # A fake may take by position what the real function takes by keyword.
        as_given = not self._served.signature.keywords or (self._fake and _accepts(fn, len(values)))
        return (fn if as_given else self._served.by_position(fn))(*values)

    def _keep_details(self, id: str, details: bytes) -> None:
        limits, others = self._served.limits, {**self._details, id: b""}
        size = len(details) + sum(map(len, others.values()))
        if self.batched:
            size = len(heartbeats.pack_batch({**others, id: details}))
        if refusal := heartbeats.oversize(self._served, size):
            raise refusal
        if not self.effect.settings.local:
            size = limits.stored(size)
            held = self.caller.heartbeat_bytes
            room = limits.heartbeat_bytes - sum(held.values()) + held.get(self._id, 0)
            if size > max(room, heartbeats.small_bytes(limits)):
                raise _Refused(heartbeats.no_room(self._served))
            held[self._id], self._details[id] = size, details

    def _call_as_activity(self, values: Sequence[Any], attempt: int, id: str) -> Any:
        """Run the function where `temporalio.activity.info()` and `heartbeat()` work."""
        settings, start, served = self.effect.settings, self.caller.start, self._served
        environment = ActivityEnvironment()
        converter = environment.payload_converter
        environment.on_heartbeat = lambda *details: self._keep_details(
            id, heartbeats.encode_details(converter, details)
        )
        environment.info = changed_info(
            environment.info,
            activity_type=self.name,
            activity_id=id,
            attempt=attempt,
            heartbeat_details=heartbeats.decode_details(converter, self._details.get(id, b"")),
            heartbeat_timeout=_duration(settings.heartbeat),
            is_local=settings.local,
            schedule_to_close_timeout=_duration(settings.total_timeout),
            start_to_close_timeout=_duration(settings.timeout),
            started_time=self.caller.now(),
            task_queue=settings.task_queue or start.settings.task_queue or "default",
            workflow_id=self.owner()[0],
            workflow_run_id=self.owner()[1],
            workflow_type=self.owner()[2],
        )

        async def wait(work: Awaitable[Any]) -> Any:
            try:
                return await work
            except SystemExit as error:  # Leaving a task, it would stop the event loop.
                return Raised(error)

        loop, token = self.caller.server.loop, heartbeats.CODEC.set(served.codec)
        try:
            if interceptors := self.caller.server.interceptors:
                work = intercepted(interceptors, environment, served, self._invoke, values)
                return result_or_raise(loop.wait_for(environment.run(wait, work)))
            call = functools.partial(environment.run, served.by_position(served.fn), *values)
            # A plain function over an async one may run a loop, and the test may be inside one.
            wraps = served.returns_awaitable and not served.is_async
            value = loop.outside_any_loop(call) if wraps else call()
            if inspect.isawaitable(value):
                value = result_or_raise(loop.wait_for(environment.run(wait, value)))
            return value
        except heartbeats.COMPLETE_ASYNC:
            raise UsageError(
                f"{self.name} is completed from elsewhere, so it needs a fake"
            ) from None
        finally:
            heartbeats.CODEC.reset(token)


class _Refused(BaseException):
    """Stops an attempt whose heartbeat has no room, as the cancel from a worker would."""

    def __init__(self, refusal: LimitExceeded) -> None:
        self.refusal = refusal


def _ends_the_test(error: BaseException) -> bool:
    """Whether this is a mistake in the test, Ctrl-C, or pytest's `fail`, `skip` or time limit."""
    ending = AssertionError, UsageError, KeyboardInterrupt
    return isinstance(error, ending) or hasattr(error, "pytrace")


def _duration(seconds: float | None) -> timedelta | None:
    return timedelta(seconds=seconds) if seconds else None


def _accepts(fn: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(fn).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # A built-in with no signature to read.
        pass
    return True
