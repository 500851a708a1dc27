"""The `Transport` of a durable run, and the fetching of its histories."""

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import UTC
from typing import TYPE_CHECKING, Any

from temporalio.client import WorkflowExecution, WorkflowHistory
from temporalio.service import RPCError
from temporalio.worker import Replayer

from ...dsl import Failure, NotHandled, Program, RunNotFound, UsageError
from ...dsl import workflow as declare
from ...dsl.workflows import workflow_definition
from ..protocol.actions import undo_run_id
from ..protocol.effects import ReadValue, RunEffect
from ..protocol.events import Outcome
from ..protocol.requests import HandleRequests, RunRequest
from ..protocol.status import SURVEY
from ..sdk.errors import rpc_failure, typed_errors
from ..sdk.journals import is_interpreted, read_journal
from ..sdk.payload_sizes import measure_encoding
from ..sdk.remote import drive
lazy from ..kernel import Observer, Playback, Run
lazy from ..transcript import Recorder, Transcript, followed_by
lazy from ..workflow import Plugin
lazy from ..workflow.builtin_host import abandoned
lazy from ..workflow.run_logs import RunLogs
lazy from .journaled_run import transcript_of

if TYPE_CHECKING:
    from .client import Client


class ServerTransport:
    """Sends a handle's requests to the server, for the latest run with one workflow id."""

    def __init__(self, client: Client, workflow: Callable[..., Any] | None, id: str) -> None:
        self._client, self._workflow, self._id = client, workflow, id

    async def drive[R](self, request: RunRequest[R]) -> R:
        await measure_encoding(self._client.sdk, self._client.limits.encoding)
        return await drive(request, self._client.limits, self.perform)

    async def perform(self, effect: RunEffect) -> Outcome:
        """Carry out one effect."""
        asks_owed = type(effect) is ReadValue and effect.name == SURVEY and effect.args
        if asks_owed and self._workflow:
            # A worker's code may fit where ours fails.
            with contextlib.suppress(Failure, RPCError):
                return await self._survey_here(self._workflow)
        return await self._client.perform(effect)

    async def _survey_here(self, workflow: Callable[..., Any]) -> bytes:
        """What a closed run owes. The server refuses to query one that was stuck at its end."""
        client = self._client
        logs = RunLogs(client.sdk, functools.partial(self._plugin, workflow))
        log, definition = await logs.read(self._id, None), workflow_definition(workflow)
        if not (log.info.workflow == definition.name or definition.dynamic):
            raise NotHandled(f"{self._id} is a run of {log.info.workflow}")
        definition = workflow_definition(abandoned) if log.recorded else definition
        return Playback(Run, log, definition, client.codec, client.limits).survey()

    def _plugin(self, workflow: Callable[..., Any], observer: Observer) -> Plugin:
        codec, limits = self._client.codec, self._client.limits
        return Plugin(workflows=[workflow], codec=codec, limits=limits, observer=lambda _: observer)

    async def result(self, requests: HandleRequests) -> Any:
        return await self.drive(requests.result())

    async def transcript(self) -> Transcript:
        if self._workflow is None:
            raise UsageError("a transcript needs the workflow's code, and this run has only a name")
        recorder, workflow = Recorder(), self._workflow
        with typed_errors(self._id):
            described = await self._client.sdk.get_workflow_handle(self._id).describe()
            if is_interpreted(described):
                stored = await read_journal(self._client.sdk, described)
                given = self._client.codec, self._client.limits
                own = transcript_of(workflow_definition(workflow), self._id, stored, *given)
                return await self._with_undo_runs(own, described)
        found = [each async for each in histories(self._client, self._id)]
        found += [each async for each in _undo_histories(self._client, described)]
        for name, runs in itertools.groupby(filter(has_begun, found), _workflow_type):
            # An earlier run may have continued as another workflow.
            callee, _ = recorder.callees.get(("workflow", name), (None, None))
            workflow = callee if callable(callee) else workflow
            await self._replay(workflow, runs, recorder)
        return recorder.transcript()

    async def _with_undo_runs(self, own: Transcript, run: WorkflowExecution) -> Transcript:
        """An interpreted run's transcript, followed by those of its undo runs."""
        found = [each async for each in _undo_histories(self._client, run) if has_begun(each)]
        if not found:
            return own

        @declare(name=run.workflow_type)
        def stand_in() -> Program[None]:
            yield from abandoned()

        await self._replay(stand_in, found, recorder := Recorder())
        later = (found[0].events[0].event_time.ToDatetime(UTC) - run.start_time).total_seconds()
        return followed_by(own, recorder.transcript(), later)

    async def _replay(
        self, workflow: Callable[..., Any], runs: Iterable[WorkflowHistory], recorder: Recorder
    ) -> None:
        client = self._client
        replayer = Replayer(
            workflows=[],
            plugins=[self._plugin(workflow, recorder)],
            data_converter=client.sdk.data_converter,
            namespace=client.sdk.namespace,
        )

        async def each_run() -> AsyncIterator[WorkflowHistory]:
            for history in runs:
                yield history

        replayed = await replayer.replay_workflows(each_run(), raise_on_replay_failure=False)
        # A stuck run fails here as it does on its worker, and its last line says so.
        stuck = recorder.lines and recorder.lines[-1].text.startswith("bug: ")
        if replayed.replay_failures and not stuck:
            cause = next(iter(replayed.replay_failures.values()))
            raise UsageError(f"run {self._id} does not replay with this code: {cause}") from cause


def _workflow_type(history: WorkflowHistory) -> str:
    return history.events[0].workflow_execution_started_event_attributes.workflow_type.name


async def _undo_histories(
    client: Client, described: WorkflowExecution
) -> AsyncIterator[WorkflowHistory]:
    """The histories of a run's undo runs."""
    id = described.id
    with contextlib.suppress(RunNotFound):
        for number in itertools.count(1) if described.close_time else ():
            async for history in histories(client, undo_run_id(id, described.run_id, number)):
                yield history


def has_begun(history: WorkflowHistory) -> bool:
    """Whether a run has had a task. The SDK's replayer never returns from one that has not."""
    return any(each.HasField("workflow_task_scheduled_event_attributes") for each in history.events)


async def histories(client: Client, id: str) -> AsyncIterator[WorkflowHistory]:
    """The histories of the latest run of `id` and of those that it continues, oldest first."""
    found = []
    run_id = None
    while True:
        try:
            found.append(await client.sdk.get_workflow_handle(id, run_id=run_id).fetch_history())
        except RPCError as error:
            failure = rpc_failure(error, id)
            if found and isinstance(failure, RunNotFound):
                break  # Earlier runs have passed their retention.
            raise failure from None
        started = found[-1].events[0].workflow_execution_started_event_attributes
        if not (run_id := started.continued_execution_run_id):
            break
    for history in reversed(found):
        yield history
