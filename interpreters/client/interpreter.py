"""`client.interpret`: owning a run whenever it has no other owner, until it closes."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace
from temporalio.service import RPCError

from ...codecs.failures import FailureData
from ...dsl import ServerUnavailable, UndoFailed
from ...dsl.workflows import WorkflowDefinition
from ..protocol import effects, starts
from ..protocol.effects import Properties, RunEffect
from ..protocol.events import Outcome
from ..protocol.interpreted import NO_OWNER, TERMS_MEMO, Terms
from ..protocol.journal import HEARTBEAT_SECONDS
from ..protocol.outcomes import failed_with
from ..protocol.requests import HandleRequests, RunRequest
from ..protocol.starts import StartPlan
from ..protocol.status import SURVEY
from ..protocol.streams import ReadStream
from ..sdk import remote
from ..sdk.checkpoints import Displaced
from ..sdk.describe import describe_if_found, memo_field
from ..sdk.errors import with_retries
from ..sdk.journals import is_interpreted, read_journal
from ..storage.driver import WAITS
from ..transcript import Transcript
from ..workflow import builtin
from . import sigterm
from .journal_writer import JournalWriter
from .leases import Taken
from .own_activities import OwnActivities
from .run import ClientRun
from .server_transport import ServerTransport

if TYPE_CHECKING:
    from .client import Client


_LOG = logging.getLogger("yieldwork")
# After waiting so long for its next lease, an owner looks for it where any process could take it.
_OWN_QUEUE_SECONDS = 1
# How long a process that is exiting waits for the server to answer, or to take its run back.
_EXITING_SECONDS = 8
# A run that has ended here still answers these. Only the server knows of undo runs and reruns.
_AFTER_THE_END = effects.WatchRun, effects.ReadValue, effects.AskUpdate, ReadStream


class Interpreter:
    """The `Transport` of an interpreted run. It uses the server unless this is the owner."""

    #: The run, while this process is its owner, and after it has ended here.
    run: ClientRun | None = None
    _owning: asyncio.Task[None] | None = None
    #: While the event loop is closing, what ends `_owning` if the server does not answer.
    _leaving: asyncio.Task[None] | None = None
    #: The wait for the result was cancelled; a lease has been taken.
    _cancelled = _has_owned = False
    #: How many calls wait for `_owning`, and so will raise its error.
    _waiting = 0

    def __init__(
        self,
        client: Client,
        definition: WorkflowDefinition,
        plan: StartPlan,
        activities: Iterable[Any],
        abandon_after: float,
    ) -> None:
        self._client, self._definition, self._plan = client, definition, plan
        self._id, self._queue = plan.start.id, plan.start.settings.task_queue or ""
        self._abandon_after, self._owner = abandon_after, client.leases.new_owner()
        self._own = OwnActivities(client, activities, self._queue) if activities else None
        self._server = ServerTransport(client, definition.fn, self._id)
        loop = asyncio.get_running_loop()
        #: Done once this process has taken a turn.
        self._begun: asyncio.Future[None] = loop.create_future()
        #: Set while the run with this id is one that the start has accepted, and once it returns.
        self._accepted, self._started = asyncio.Event(), asyncio.Event()
        #: A lease that this process has taken over from itself, after it was given up for lost.
        self._taken: Taken | None = None

    async def start(self) -> tuple[bool, Any]:
        """Start the holder or attach to it. Answers whether it is new, and the start's reply."""
        client, start = self._client, self._plan.start
        sizes = client.limits.plain_payload_bytes, client.limits.history_bytes
        terms = msgspec.json.encode(Terms(self._owner, self._abandon_after, *sizes))
        # The owner keeps the timeouts, the retries and the delay.
        settings = replace(start.settings, **dict.fromkeys(_KEPT_BY_THE_OWNER))
        holder = replace(
            start,
            settings=replace(settings, task_queue=builtin.task_queue_for(self._queue)),
            properties=start.properties.merged(Properties(memo=((TERMS_MEMO, terms),))),
        )

        async def perform(effect: RunEffect) -> Outcome:
            # A start sends its update to a run that it has accepted, and needs an owner to answer.
            if isinstance(effect, effects.AskUpdate):
                self._accepted.set()
            elif isinstance(effect, effects.StartRun):  # That run has closed.
                self._accepted.clear()
            return await client.perform(effect)

        owning = asyncio.create_task(self._own_until_closed(), name=f"yieldwork {self._id}")
        self._owning = owning
        owning.add_done_callback(self._ended)
        request = starts.start_or_attach(client.codec, self._plan._replace(start=holder))
        try:
            created, reply = await remote.drive(request, client.limits, perform)
        except BaseException:
            if self.run is None:
                owning.cancel()
            raise
        finally:
            self._started.set()
        if created:
            await _first_of(self._begun, owning)
        else:
            self._accepted.set()
        return created, reply

    def _ended(self, task: asyncio.Task[None]) -> None:
        sigterm.ACTIVE.discard(self)
        if self._leaving:
            self._leaving.cancel()
        if self._own:
            self._own.close()
        if not task.cancelled() and (error := task.exception()) and not self._waiting:
            _LOG.error("this process cannot go on with %s: %s", self._id, error)

    async def _own_until_closed(self) -> None:
        WAITS.set(True)
        with self._client.holders.in_use():
            while taken := self._taken or await self._wait_to_own():
                self._taken = None
                try:
                    await self._be_owner(taken)
                    return
                except Displaced:
                    self.run = None
                    sigterm.ACTIVE.discard(self)

    async def _wait_to_own(self) -> Taken | None:
        """A process that is exiting does not wait for another owner to finish."""
        try:
            async with asyncio.timeout(_EXITING_SECONDS if self._leaving else None):
                return await self._wait_for_lease()
        except TimeoutError:
            return None

    async def _be_owner(self, taken: Taken) -> None:
        client, start, stored = self._client, self._plan.start, None
        writer = JournalWriter(client.sdk, client.limits, self._next_lease)
        writer.hold(taken)
        run: ClientRun | None = None
        try:
            # If the answer to a lease's end was lost, the next is not marked as resumed.
            had_owned, self._has_owned = self._has_owned, True
            if taken.lease.resumed or had_owned:
                holder = client.sdk.get_workflow_handle(self._id, run_id=taken.run_id)
                described = await with_retries(holder.describe)
                stored = await with_retries(lambda: read_journal(client.sdk, described))
                start = replace(start, args=stored.args or start.args)
            run = ClientRun(client, self._definition, start, self._own, self._abandon_after)
            run.take_over(writer, stored, self._owner)
        except BaseException:
            writer.release()
            if run and run.beginnings:
                run.run.close()
            raise
        self.run = client.owned[self._id] = run
        run.on_interrupt = self._interrupt
        sigterm.ACTIVE.add(self)
        if self._cancelled or self._leaving:  # The journal may not have that cancel.
            run.cancel()
        try:
            await run.run_to_end(
                lambda: None if self._begun.done() else self._begun.set_result(None)
            )
            await run.despite_interrupts(self._await_close)
        finally:
            if client.owned.get(self._id) is run:
                del client.owned[self._id]

    def _interrupt(self) -> None:
        if self._leaving:
            self._leaving.cancel()
        self._leaving = asyncio.create_task(self._leave_if_unanswered())

    async def _leave_if_unanswered(self) -> None:
        await self._until_unanswered()
        _LOG.warning(
            "the server does not answer, so %s is left as its journal has it; interpret() resumes "
            "it, or workers undo it after abandon_after=",
            self._id,
        )
        if self.run:
            self.run.given_up, self.run = True, None
        assert self._owning
        self._owning.cancel()

    async def _until_unanswered(self) -> None:
        """Return once the server has refused a look at the run, or is silent for too long."""
        holder = self._client.sdk.get_workflow_handle(self._id)
        with contextlib.suppress(TimeoutError, RPCError):
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS / 2)
                await asyncio.wait_for(with_retries(holder.describe), _EXITING_SECONDS)

    async def _next_lease(self) -> Taken:
        """The lease that follows one that this process has ended."""
        taken = await self._wait_for_lease()
        if taken is None or taken.lease.resumed:
            self._taken = taken
            raise Displaced
        return taken

    async def _wait_for_lease(self) -> Taken | None:
        """The next lease that this process can get, or `None` if the run closes first."""
        leases, spawn = self._client.leases, asyncio.create_task
        waits: list[asyncio.Future[Any]] = [own := leases.expect(self._owner)]
        waits.append(spawn(self._client.holders.serve_if_needed(self._id)))
        try:
            if self._has_owned:
                await asyncio.wait([own], timeout=_OWN_QUEUE_SECONDS)
            else:
                waits.append(accepted := spawn(self._until_accepted()))
                await _first_of(own, accepted)
                if accepted.done():
                    accepted.result()
            if not own.done():
                taking, closing = spawn(self._take_over()), spawn(self._until_beyond_resuming())
                waits += [taking, closing]
                await _first_of(own, taking, closing)
                if not own.done():
                    return taking.result() if taking.done() else closing.result()
            return own.result()
        finally:
            for each in waits:
                each.cancel()

    async def _until_accepted(self) -> None:
        """Wait until the start can no longer be refused. It may have other arguments than the run.

        A run that it has made counts only after a while, when its first lease has been missed.
        """
        while not self._accepted.is_set():
            try:
                await asyncio.wait_for(self._accepted.wait(), HEARTBEAT_SECONDS)
            except TimeoutError:
                if self._started.is_set() or await self._has_made_the_run():
                    self._accepted.set()

    async def _has_made_the_run(self) -> bool:
        """A start with an update returns only once that is answered, so this asks the server."""
        found = await with_retries(lambda: describe_if_found(self._client.sdk, self._id))
        terms = found and await memo_field(found, TERMS_MEMO, Terms)
        return bool(terms and terms.owner == self._owner)

    async def _take_over(self) -> Taken:
        while True:
            taken = await self._client.leases.take_over(self._id)
            if self._has_owned or self._accepted.is_set():
                return taken
            await self._until_accepted()  # The holder offers another when that one times out.

    async def _until_beyond_resuming(self) -> None:
        await self._started.wait()  # Until then the id may be that of a run to be replaced.
        sdk = self._client.sdk
        described = await with_retries(sdk.get_workflow_handle(self._id).describe)
        if is_interpreted(described) and described.close_time is None:
            if not self._has_owned:  # A holder that cannot read its journal offers no lease.
                await with_retries(lambda: read_journal(sdk, described))
            await self._watch()

    async def _await_close(self) -> None:
        serving = asyncio.create_task(self._client.holders.serve_if_needed(self._id))
        try:
            await self._watch()
        finally:
            serving.cancel()

    async def _watch(self) -> None:
        watch = effects.WatchRun(self._id)
        while failed_with(await self._client.perform(watch), ServerUnavailable):
            await asyncio.sleep(1)

    # As a `Transport`.

    async def _perform(self, effect: RunEffect) -> Outcome:
        run = self.run if effect.id == self._id else None
        asks_owed = isinstance(effect, effects.ReadValue) and effect.name == SURVEY
        if run and run.outcome is not None and isinstance(effect, _AFTER_THE_END) and not asks_owed:
            return await run.submit(effect)
        if run and run.outcome is not None:
            await self._finished()  # The holder closes a moment later.
        outcome = await self._server.perform(effect)
        while self._lacks_only_this_owner(outcome):
            await asyncio.sleep(0.1)
            outcome = await self._server.perform(effect)
        return outcome

    def _lacks_only_this_owner(self, outcome: Outcome) -> bool:
        refused = isinstance(outcome, FailureData) and NO_OWNER in outcome.message
        return refused and self._owning is not None and not self._owning.done()

    async def drive[R](self, request: RunRequest[R]) -> R:
        return await remote.drive(request, self._client.limits, self._perform)

    async def _finished(self) -> None:
        assert self._owning
        await asyncio.wait([self._owning])

    async def result(self, requests: HandleRequests) -> Any:
        self._waiting += 1
        try:
            await self._finished()
        except asyncio.CancelledError:
            self._cancelled = self._has_owned
            if (run := self.run) is None:
                raise
            run.cancel()
            assert self._owning
            unanswered = asyncio.create_task(self._until_unanswered())
            try:
                await _first_of(self._owning, unanswered)
            finally:
                unanswered.cancel()
            if not self._owning.done() or self._owning.cancelled():
                raise  # If the process goes on, it undoes the run once the server is back.
            run = self.run or run
            if isinstance(run.run.main.error, UndoFailed):
                await self._result(requests)  # A failed undo matters more than the interruption.
            elif run.state == "completed":
                _LOG.warning("%s completed despite the cancel; its work stands", self._id)
            raise
        finally:
            self._waiting -= 1
        return await self._result(requests)

    async def _result(self, requests: HandleRequests) -> Any:
        assert self._owning
        if not self._owning.cancelled() and (error := self._owning.exception()):
            raise error
        if self.run and (bug := self.run.run.unwound_bug()) is not None:
            raise bug
        return await self.drive(requests.result())

    async def transcript(self) -> Transcript:
        run = self.run
        if run and run.outcome and (run.state == "terminated" or run.run.status.debts):
            await self._finished()
            run = None  # Only the server knows of its undo runs.
        if run is None:
            return await self._server.transcript()
        await run.submit(effects.GetStatus(self._id))  # It first handles what it has.
        return run.recorder.transcript()


_KEPT_BY_THE_OWNER = "timeout", "run_timeout", "retry", "delay", "cron"


async def _first_of(*waits: asyncio.Future[Any]) -> None:
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
