"""The client interpreter: the kernel in this process, with its work done through a client."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import random
import uuid
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar

from ...codecs.failures import encode_failure
from ...dsl import UndoFailed
from ...dsl.workflows import WorkflowDefinition
from ..local.run import LocalRun, OnOutcome, Stop
from ..protocol.effects import CancelRun, Effect, RunEffect, StartRun
from ..protocol.events import Outcome
from ..protocol.requests import HandleRequests, RunRequest
from ..sdk.remote import drive
from ..transcript import Transcript
from .operations import ClientOperation

if TYPE_CHECKING:
    from .client import Client

R = TypeVar("R")

_LOG = logging.getLogger("yieldwork")
# How long a closing run stays to see its last cancels reach the server.
_SHUTDOWN_WAIT = 5
# The context of whoever started the run or sent a message. The program does not see its variables,
# but the client's interceptors do, as a trace needs.
_CALLER: ContextVar[Context] = ContextVar("yieldwork.caller")


class ClientRun(LocalRun):
    """A run that lasts as long as this process does."""

    durable = False

    def __init__(self, client: Client, definition: WorkflowDefinition, start: StartRun) -> None:
        super().__init__(definition, start, client.codec, client.limits)
        self._client = client
        self._loop = asyncio.get_running_loop()
        self._random = random.Random()
        self._now = datetime.now(UTC)
        self._woken = asyncio.Event()
        self._operations: set[ClientOperation] = set()
        self.begin()
        self.finished = asyncio.create_task(self._main_loop(), name=f"yieldwork {start.id}")

    def now(self) -> datetime:
        return self._now

    def random(self) -> random.Random:
        return self._random

    def history(self) -> tuple[int, int]:
        return 0, 0

    def new_run_id(self) -> str:
        return str(uuid.uuid4())

    def new_context(self) -> Context:
        context = Context()
        context.run(_CALLER.set, copy_context())
        return context

    def perform_in(self, context: Context | None, number: int, effect: Effect) -> None:
        if context is not None:
            at_yield, context = context, context[_CALLER].copy()
            for variable, value in at_yield.items():
                if variable is not _CALLER:
                    context.run(variable.set, value)
        super().perform_in(context, number, effect)

    def later(self, seconds: float, action: Callable[[], None]) -> Stop:
        def fire() -> None:
            action()
            self.wake()

        return self._loop.call_later(seconds, fire).cancel

    def launch(self, effect: Effect, report: OnOutcome) -> Stop:
        queue = self.start.settings.task_queue or ""
        on_done = self._operations.discard
        operation = ClientOperation(self._client, queue, self.run_id, effect, report, on_done)
        self._operations.add(operation)
        return operation.stop

    def wake(self) -> None:
        self._woken.set()

    async def _main_loop(self) -> None:
        while self.outcome is None:
            try:
                await self._woken.wait()
            except asyncio.CancelledError:  # The event loop is closing down.
                self._cancel()
            self._woken.clear()
            self._now = datetime.now(UTC)
            try:
                self.turn()
            except Exception as error:  # Whoever waits for this run must still be answered.
                self.run.bug = error
                self._end("failed", encode_failure(self.codec, error))
        deadline = self._loop.time() + _SHUTDOWN_WAIT
        while self._operations and (left := deadline - self._loop.time()) > 0:
            # Operations may still send their cancels, but nobody waits for their outcomes.
            for operation in self._operations:
                operation.abandon()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([each.task for each in self._operations], timeout=left)

    def _cancel(self) -> None:
        self.receive(CancelRun(self.start.id), lambda _: None)

    async def submit(self, effect: RunEffect, *, from_run: bool = False) -> Outcome:
        """Await an effect on this run, which first handles what it has been sent."""
        if effect.id != self.start.id:  # `progress` reads the run's children too.
            return await self._client.perform(effect, self.start.settings.task_queue or "")
        if effect is not self.start:  # The start's own message comes before the first turn.
            await asyncio.sleep(0)
        answer: asyncio.Future[Outcome] = self._loop.create_future()
        report = functools.partial(_set_if_pending, answer)
        if isinstance(effect, StartRun):
            self.receive_start(effect, report)
        else:
            self.receive(effect, report, from_run)
        self.wake()
        return await answer

    async def drive(self, request: RunRequest[R]) -> R:
        return await drive(request, self.limits, self.submit)

    async def result(self, requests: HandleRequests) -> Any:
        try:
            await asyncio.shield(self.finished)
        except asyncio.CancelledError:
            self._cancel()
            await asyncio.shield(self.finished)
            if isinstance(self.run.main.error, UndoFailed):
                await self._result(requests)  # A failed undo matters more than the interruption.
            elif self.state == "completed":
                _LOG.warning("%s completed despite the cancel; its work stands", self.start.id)
            raise
        return await self._result(requests)

    async def _result(self, requests: HandleRequests) -> Any:
        if (bug := self.run.unwound_bug()) is not None:
            raise bug
        return await self.drive(requests.result())

    async def transcript(self) -> Transcript:
        await asyncio.sleep(0)
        return self.recorder.transcript()


def _set_if_pending(answer: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not answer.done():
        answer.set_result(outcome)
