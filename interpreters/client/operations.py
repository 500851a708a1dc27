"""One operation of an interpreted run, carried out through the client."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace
from temporalio.client import ActivityExecutionDescription, ActivityFailureError
from temporalio.common import ActivityIDReusePolicy, RawValue
from temporalio.exceptions import ActivityAlreadyStartedError
from temporalio.service import RPCError

from ...codecs.failures import CANCELLED, UNSTARTED, FailureData
from ...dsl import AlreadyStarted, RunCancelled, ServerUnavailable
from ..local.run import OnOutcome
from ..protocol import effects
from ..protocol.effects import CallNexus, Effect, RunActivity, RunEffect
from ..protocol.events import Outcome
from ..protocol.interpreted import ACTIVITY_RELAY
from ..protocol.outcomes import failed_with
from ..protocol.status import error_text
from ..sdk import wire
from ..sdk.describe import describe_if_found
from ..sdk.errors import builtin_failure, failure_of, rpc_failure, with_retries
from ..sdk.pending import retrying
from ..storage.driver import WAITS
from ..workflow import builtin

if TYPE_CHECKING:
    from .client import Client


_LOG = logging.getLogger("yieldwork")
# The seconds until an activity that has not ended is first looked at, and the most between looks.
_FIRST_LOOK, _LAST_LOOK = 2, 10
# The seconds that `catch_up` waits for a request, of which the server cannot be asked.
_CATCH_UP = 2
# A program may give one id to several activities in turn. So each of those has this and its
# operation's number among the errors that its policy does not retry.
_NUMBER_MARK = "yieldwork.Operation"


def operation_id(run_id: str, number: int) -> str:
    """The id of an operation, under every owner. A program would not choose its last part."""
    return f"{run_id}/{run_id[:8]}-{number}"


def activity_id(id: str, effect: RunActivity) -> str:
    """The id of the activity of the operation `id`."""
    return f"{id.partition('/')[0]}/{effect.settings.id}" if effect.settings.id else id


class ClientOperation:
    """Carries out one effect. Its task is restarted if cancelled, as at event loop shutdown."""

    #: For an activity: how many attempts have failed, and the last error.
    failures: tuple[int, str] = 0, ""
    on_failure: Callable[[], None] = staticmethod(lambda: None)
    #: Whether to ask the server about its attempts from time to time.
    watched = False
    #: Whether it may have taken effect before this object began it, as under an earlier owner.
    #: A cancel then cannot make it count as never started.
    tried = False
    ended = _left = False

    def __init__(
        self,
        client: Client,
        task_queue: str,
        id: str,
        effect: Effect,
        report: OnOutcome,
        on_done: Callable[[ClientOperation], object],
    ) -> None:
        self._client, self._task_queue, self._id, self._effect = client, task_queue, id, effect
        self.activity_id = activity_id(id, effect) if isinstance(effect, RunActivity) else id
        self._report, self._on_done = report, on_done
        self._stopping = asyncio.Event()
        self._begun = self._started = self._abandoned = False
        #: Done once the operation has ended, or the request to cancel it has reached the server.
        self.sent: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._spawn()

    @property
    def must_be_sent(self) -> bool:
        """Whether a closing run should wait for `sent` before it drops this operation."""
        return not self._effect.read_only and not isinstance(self._effect, effects.AskUpdate)

    def stop(self) -> None:
        """Abort the operation."""
        self._stopping.set()
        if self._effect.read_only:
            self.abandon()

    def abandon(self) -> None:
        """Stop waiting for the outcome, though not before `sent` if the operation must be sent."""
        self._abandoned = True
        if self.must_be_sent:
            self.sent.add_done_callback(lambda _: self.task.cancel())
        else:
            self.task.cancel()

    def leave(self) -> None:
        """Stop following the operation, and send no cancel."""
        self._abandoned = self._left = True
        self.task.cancel()

    async def catch_up(self) -> None:
        """If the operation has ended on the server, wait until its outcome has been reported."""
        if not isinstance(self._effect, RunActivity | CallNexus | effects.WatchRun):
            await asyncio.wait([self.task], timeout=_CATCH_UP)
            return
        with contextlib.suppress(RPCError):  # It has not been started.
            if await with_retries(self._has_ended_on_the_server):
                await asyncio.wait([self.task])

    async def _has_ended_on_the_server(self) -> bool:
        sdk, effect = self._client.sdk, self._effect
        if isinstance(effect, RunActivity) and self._client.has_standalone_activities:
            found = await sdk.get_activity_handle(self.activity_id).describe()
            return found.close_time is not None and not self._is_earlier(effect, found)
        run = await describe_if_found(sdk, effect.id if isinstance(effect, RunEffect) else self._id)
        return run is not None and run.close_time is not None

    def _spawn(self) -> None:
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        # A task that is cancelled before its first step gets no chance to catch that itself.
        if task.cancelled() and not self._abandoned:
            self._spawn()
        else:
            self._set_sent()
            self._on_done(self)

    def _set_sent(self) -> None:
        if not self.sent.done():
            self.sent.set_result(None)

    async def _run(self) -> None:
        WAITS.set(True)
        outcome: Outcome = UNSTARTED
        if self._begun or self.tried or not self._stopping.is_set():
            self._begun = True
            try:
                outcome = await self._attempt()
            except RPCError as error:
                outcome = builtin_failure(rpc_failure(error))
            except Exception as error:
                outcome = failure_of(error)
        self.ended = True
        if not self._left:
            self._report(outcome)

    async def _attempt(self) -> Outcome:
        if isinstance(self._effect, RunActivity):
            return await self._activity(self._effect)
        if isinstance(self._effect, CallNexus):
            return await self._nexus(self._effect)
        effect = self._effect
        assert isinstance(effect, RunEffect)
        if isinstance(effect, effects.StartRun) and effect.child and not effect.token:
            # By this it knows its own child, if a reply is lost or another owner repeats it.
            effect = replace(effect, token=self._id)
        return await self._run_effect(effect)

    async def _run_effect(self, effect: RunEffect) -> Outcome:
        while True:
            outcome = await self._client.perform(effect, self._task_queue, self._id)
            unavailable = failed_with(outcome, ServerUnavailable)
            # Any other operation can be repeated safely, but a signal might arrive twice.
            if not unavailable or (isinstance(effect, effects.SendMessage) and effect.key is None):
                return outcome
            await asyncio.sleep(1)

    async def _activity(self, effect: RunActivity) -> Outcome:
        watching = asyncio.create_task(self._watch(effect))
        try:
            if self._client.has_standalone_activities:
                return await self._standalone(effect)
            return await self._relayed_activity(effect)
        finally:
            watching.cancel()

    async def _watch(self, effect: RunActivity) -> None:
        await asyncio.sleep(wait := _FIRST_LOOK)
        queue = effect.settings.task_queue or self._task_queue
        with contextlib.suppress(RPCError):
            await self._client.leases.warn_if_unserved(queue, effect.name)
        while self.watched:
            await self.refresh()
            await asyncio.sleep(wait := min(wait * 2, _LAST_LOOK))

    async def refresh(self) -> None:
        """For an activity, bring `failures` up to date."""
        sdk, before = self._client.sdk, self.failures
        with contextlib.suppress(RPCError):  # It has not been started yet, or has ended.
            if self._client.has_standalone_activities:
                found = await sdk.get_activity_handle(self.activity_id).describe()
                if found.attempt > 1 and (last := await found.last_failure()):
                    self.failures = found.attempt - 1, error_text(failure_of(last))
            else:
                for each in await retrying(sdk, await sdk.get_workflow_handle(self._id).describe()):
                    self.failures = each.attempt, each.error
        if self.failures != before:
            self.on_failure()

    async def _relayed_activity(self, effect: RunActivity) -> Outcome:
        queue = effect.settings.task_queue or self._task_queue
        settings = replace(effect.settings, id=self.activity_id, task_queue=queue, local=False)
        outcome = await self._relay(
            ACTIVITY_RELAY, msgspec.json.encode(replace(effect, settings=settings))
        )
        if isinstance(outcome, FailureData):
            return outcome
        result, failure = msgspec.json.decode(outcome, type=tuple[msgspec.Raw, FailureData | None])
        return failure or bytes(result)

    async def _standalone(self, effect: RunActivity) -> Outcome:
        if not self._started:
            with contextlib.suppress(ActivityAlreadyStartedError):
                await with_retries(lambda: self._start_standalone(effect))
            self._started = True
        handle = self._client.sdk.get_activity_handle(self.activity_id, result_type=RawValue)

        async def cancel() -> None:
            with contextlib.suppress(RPCError):  # It has ended, or has been asked already.
                await with_retries(handle.cancel)

        try:
            return wire.data_of(await self._cancellable(with_retries(handle.result), cancel))
        except ActivityFailureError as error:
            failure = failure_of(error)
        if failure == CANCELLED and not self.tried:
            described = await with_retries(handle.describe)
            return failure if described.last_started_time or described.attempt > 1 else UNSTARTED
        return failure

    async def _start_standalone(self, effect: RunActivity) -> None:
        """Raises `ActivityAlreadyStartedError` if this is a repeat."""
        sdk, id, settings = self._client.sdk, self.activity_id, effect.settings
        if settings.id and settings.retry:
            never = *settings.retry.never, f"{_NUMBER_MARK}{self._number}"
            settings = replace(settings, retry=replace(settings.retry, never=never))
        options = {"task_queue": self._task_queue, **wire.activity_options(settings)}
        args = wire.activity_args(effect)
        start = functools.partial(sdk.start_activity, effect.name, args=args, id=id, **options)
        try:
            await start(id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE)
        except ActivityAlreadyStartedError:
            if not self._is_earlier(effect, await sdk.get_activity_handle(id).describe()):
                raise
            await start(id_reuse_policy=ActivityIDReusePolicy.ALLOW_DUPLICATE)

    @property
    def _number(self) -> int:
        return int(self._id.rpartition("-")[2])

    def _is_earlier(self, effect: RunActivity, found: ActivityExecutionDescription) -> bool:
        """Whether the activity that has this one's id is that of an earlier operation."""
        never = found.raw_info.retry_policy.non_retryable_error_types
        marks = (each.removeprefix(_NUMBER_MARK) for each in never if each.startswith(_NUMBER_MARK))
        return bool(effect.settings.id) and int(next(marks, 0)) < self._number

    async def _nexus(self, effect: CallNexus) -> Outcome:
        names = effect.endpoint, effect.service, effect.operation
        timeout = msgspec.json.encode(effect.settings.timeout)
        args = (*map(msgspec.json.encode, names), *effect.args, timeout)
        given = {
            "queue_timeout": effect.settings.queue_timeout,
            "run_timeout": effect.settings.run_timeout,
            "headers": dict(effect.headers),
        }
        if more := {name: value for name, value in given.items() if value}:
            args = (*args, msgspec.json.encode(more))  # Only then, for workers of earlier releases.
        return await self._relay(builtin.RELAY, *args)

    async def _relay(self, workflow: str, *args: bytes) -> Outcome:
        """Have a built-in workflow do what a client cannot."""
        settings = effects.Settings(task_queue=builtin.task_queue_for(self._task_queue))
        started = await self._run_effect(effects.StartRun(self._id, workflow, args, settings))
        if isinstance(started, FailureData) and not started.is_a(AlreadyStarted):
            return started
        outcome = await self._cancellable(
            self._run_effect(effects.WatchRun(self._id)),
            lambda: self._run_effect(effects.CancelRun(self._id)),
        )
        return CANCELLED if failed_with(outcome, RunCancelled) else outcome

    async def _cancellable[R](
        self, result: Awaitable[R], cancel: Callable[[], Awaitable[Any]]
    ) -> R:
        async def cancel_when_asked() -> None:
            await self._stopping.wait()
            await cancel()
            self._set_sent()

        cancelling = asyncio.create_task(cancel_when_asked())
        try:
            return await result
        finally:
            cancelling.cancel()
