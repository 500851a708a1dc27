"""Calling the function behind one simulated activity, be it a fake or the real one."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from ...codecs.failures import FailureData
from ...dsl import CodecError, UsageError
from ...dsl.options import seconds
from ...interpreters.protocol.activities import ServedActivity
from ...interpreters.protocol.batches import Batch, BatchCall
from ...interpreters.protocol.effects import RunActivity
from ...interpreters.protocol.events import Outcome
from .fakes import Fake

if TYPE_CHECKING:
    from .run import SimulatedRun

T = TypeVar("T")


class ActivityCall:
    """What a worker does for each attempt. A mistake in the test itself is raised, not retried."""

    #: The wait that the last attempt's error asked for, in place of the retry policy's.
    retry_after: float | None = None
    #: For a call of a batch: what it is to end with in place of running, if anything.
    intercept: Callable[[BatchCall], FailureData | None] | None = None
    _details: Sequence[Any] = ()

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
        self.takes = seconds(fake.takes) if fake else 0
        self.batched = effect.name != self.name

    def __call__(self, attempt: int) -> Outcome:
        outcome = self._outcome(attempt)
        local = self.effect.settings.local
        if not isinstance(outcome, bytes) or self.caller.has_room_for(outcome, local):
            return outcome
        return self._served.refuse_result(self.effect.name, outcome)

    def _outcome(self, attempt: int) -> Outcome:
        if not self.batched:
            return self._call(self.effect.args, attempt, self._id)
        batch = Batch(self.effect.args[0], self._served.limits)
        for index, each in enumerate(batch.calls):
            if batch.room():
                failure = self.intercept(each) if self.intercept else None
                count, id = each.attempt + attempt - 1, f"call-{each.number}"
                batch.add(index, failure or self._call(each.payloads(), count, id))
        return batch.result()

    def _call(self, args: Sequence[bytes], attempt: int, id: str) -> Outcome:
        served, fake, name = self._served, self._fake, self.name
        try:
            values = served.arguments(args)
            value = served.fn(*values) if fake else self._call_real(values, attempt, id)
            if inspect.isawaitable(value):
                value = await_in_thread(value)
        except (AssertionError, UsageError):
            raise
        except Exception as error:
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

    def _call_real(self, values: Sequence[Any], attempt: int, id: str) -> Any:
        """Run a real activity where `temporalio.activity.info()` and `heartbeat()` work."""
        from temporalio.testing import ActivityEnvironment

        def beat(*details: Any) -> None:
            self._details = details

        settings, start = self.effect.settings, self.caller.start
        environment = ActivityEnvironment()
        environment.on_heartbeat = beat
        environment.info = dataclasses.replace(
            environment.info,
            activity_type=self.name,
            activity_id=id,
            attempt=attempt,
            heartbeat_details=self._details,
            heartbeat_timeout=_duration(settings.heartbeat),
            is_local=settings.local,
            schedule_to_close_timeout=_duration(settings.total_timeout),
            start_to_close_timeout=_duration(settings.timeout),
            started_time=self.caller.now(),
            task_queue=settings.task_queue or start.settings.task_queue or "default",
            workflow_id=start.id,
            workflow_run_id=self._run_id,
            workflow_type=start.name,
        )
        return environment.run(self._served.fn, *values)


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


def await_in_thread(work: Awaitable[T]) -> T:
    """Await on a loop of its own, in a thread, since the caller may be inside a loop already."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> T:
        return await work

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, wait()).result()
