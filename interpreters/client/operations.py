"""One operation of an interpreted run, carried out through the client."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from temporalio.client import ActivityFailureError
from temporalio.common import ActivityIDReusePolicy, RawValue
from temporalio.exceptions import ActivityAlreadyStartedError
from temporalio.service import RPCError

from ...codecs.failures import CANCELLED, FailureData
from ...dsl import AlreadyStarted, RunCancelled, ServerUnavailable
from ..local.run import OnOutcome
from ..protocol import effects
from ..protocol.effects import CallNexus, Effect, RunActivity, RunEffect
from ..protocol.events import Outcome
from ..sdk import wire
from ..sdk.errors import builtin_failure, failure_of, rpc_failure
from ..workflow import builtin

if TYPE_CHECKING:
    from .client import Client

R = TypeVar("R")


class ClientOperation:
    """Sees an effect through to its outcome, even while the event loop cancels every task."""

    def __init__(
        self,
        client: Client,
        task_queue: str,
        run_id: str,
        effect: Effect,
        report: OnOutcome,
        gone: Callable[[ClientOperation], None],
    ) -> None:
        self._client, self._task_queue, self._effect = client, task_queue, effect
        self._id = f"{run_id}/{uuid.uuid4().hex[:12]}"
        self._report, self._gone = report, gone
        self._stopping = asyncio.Event()
        self._begun = self._started = self._unwanted = False
        #: Done once the server has all that it must be told, whatever the outcome turns out to be.
        self.sent: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.task = self._spawn()

    @property
    def urgent(self) -> bool:
        """Whether a run that is closing should stay until this has been sent."""
        return not self._effect.read_only and not isinstance(self._effect, effects.AskUpdate)

    def stop(self) -> None:
        """Abort the operation."""
        self._stopping.set()
        if self._effect.read_only:
            self.abandon()

    def abandon(self) -> None:
        """Stop waiting for the outcome, once the server has been told what it must be."""
        self._unwanted = True
        if self.urgent:
            self.sent.add_done_callback(lambda _: self.task.cancel())
        else:
            self.task.cancel()

    def _spawn(self) -> asyncio.Task[None]:
        task = asyncio.create_task(self._run())
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        # A task that is cancelled before its first step gets no chance to catch that itself.
        if task.cancelled() and not self._unwanted:
            self.task = self._spawn()
        else:
            self._told()
            self._gone(self)

    def _told(self) -> None:
        if not self.sent.done():
            self.sent.set_result(None)

    async def _run(self) -> None:
        outcome: Outcome = CANCELLED
        if self._begun or not self._stopping.is_set():
            self._begun = True
            try:
                outcome = await self._attempt()
            except Exception as error:
                failure = rpc_failure(error) if isinstance(error, RPCError) else None
                outcome = builtin_failure(failure) if failure else failure_of(error)
        self._report(outcome)

    async def _attempt(self) -> Outcome:
        effect = self._effect
        if isinstance(effect, RunActivity):
            return await self._activity(effect)
        if isinstance(effect, CallNexus):
            return await self._nexus(effect)
        assert isinstance(effect, RunEffect)
        return await self._remote(effect)

    async def _remote(self, effect: RunEffect) -> Outcome:
        while True:
            outcome = await self._client.perform(effect, self._task_queue)
            lost = isinstance(outcome, FailureData) and outcome.is_a(ServerUnavailable)
            # Any other operation can be repeated safely, but a signal might arrive twice.
            if not lost or (isinstance(effect, effects.SendMessage) and effect.key is None):
                return outcome
            await asyncio.sleep(1)

    async def _activity(self, effect: RunActivity) -> Outcome:
        sdk, id = self._client.sdk, self._id
        if effect.settings.id:
            id = f"{id.partition('/')[0]}/{effect.settings.id}"
        options = {"task_queue": self._task_queue, **wire.activity_options(effect.settings)}
        reuse = ActivityIDReusePolicy
        policy = reuse.ALLOW_DUPLICATE if effect.settings.id else reuse.REJECT_DUPLICATE
        args = wire.raws(effect.args)
        if not self._started:
            with contextlib.suppress(ActivityAlreadyStartedError):
                await _insist(
                    lambda: sdk.start_activity(
                        effect.name, args=args, id=id, id_reuse_policy=policy, **options
                    )
                )
            self._started = True
        handle = sdk.get_activity_handle(id, result_type=RawValue)

        async def cancel() -> None:
            with contextlib.suppress(RPCError):  # It has ended, or has been asked already.
                await _insist(handle.cancel)

        try:
            return wire.data_of(await self._stoppable(_insist(handle.result), cancel))
        except ActivityFailureError as error:
            return failure_of(error)

    async def _nexus(self, effect: CallNexus) -> Outcome:
        words = effect.endpoint, effect.service, effect.operation
        timeout = msgspec.json.encode(effect.settings.timeout)
        args = (*map(msgspec.json.encode, words), *effect.args, timeout)
        settings = effects.Settings(task_queue=builtin.queue_beside(self._task_queue))
        started = await self._remote(effects.StartRun(self._id, builtin.RELAY, args, settings))
        if isinstance(started, FailureData) and not started.is_a(AlreadyStarted):
            return started
        outcome = await self._stoppable(
            self._remote(effects.WatchRun(self._id)),
            lambda: self._remote(effects.CancelRun(self._id)),
        )
        return (
            CANCELLED
            if isinstance(outcome, FailureData) and outcome.is_a(RunCancelled)
            else outcome
        )

    async def _stoppable(self, result: Awaitable[R], cancel: Callable[[], Awaitable[Any]]) -> R:
        async def cancel_when_asked() -> None:
            await self._stopping.wait()
            await cancel()
            self._told()

        cancelling = asyncio.create_task(cancel_when_asked())
        try:
            return await result
        finally:
            cancelling.cancel()


async def _insist(call: Callable[[], Awaitable[R]]) -> R:
    """Repeat a call while the server is away: giving up would leave a step's outcome unknown."""
    while True:
        try:
            return await call()
        except RPCError as error:
            if not isinstance(rpc_failure(error), ServerUnavailable):
                raise
            await asyncio.sleep(1)
