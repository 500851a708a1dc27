"""The `Transport` of a durable run, and the fetching of its histories."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from temporalio.client import WorkflowHistory
from temporalio.service import RPCError
from temporalio.worker import Replayer

from ...dsl import RunNotFound, UsageError
from ..protocol.requests import HandleRequests, RunRequest
from ..sdk.errors import rpc_failure
from ..sdk.payload_sizes import measure_encoding
from ..sdk.remote import drive
from ..transcript import Recorder, Transcript
from ..workflow import Plugin

if TYPE_CHECKING:
    from .client import Client

R = TypeVar("R")


class ServerTransport:
    """Sends a handle's requests to the server, for the latest run with one workflow id."""

    def __init__(self, client: Client, workflow: Callable[..., Any] | None, id: str) -> None:
        self._client, self._workflow, self._id = client, workflow, id

    async def drive(self, request: RunRequest[R]) -> R:
        await measure_encoding(self._client.sdk, self._client.limits.encoding)
        return await drive(request, self._client.limits, self._client.perform)

    async def result(self, requests: HandleRequests) -> Any:
        return await self.drive(requests.result())

    async def transcript(self) -> Transcript:
        if self._workflow is None:
            raise UsageError("a transcript needs the workflow's code, and this run has only a name")
        recorder, workflow = Recorder(), self._workflow
        begun = [each async for each in histories(self._client, self._id) if has_begun(each)]
        for name, runs in itertools.groupby(begun, _workflow_type):
            # An earlier run may have continued as another workflow.
            callee, _ = recorder.callees.get(("workflow", name), (None, None))
            workflow = callee if callable(callee) else workflow
            await self._replay(workflow, runs, recorder)
        return recorder.transcript()

    async def _replay(
        self, workflow: Callable[..., Any], runs: Iterable[WorkflowHistory], recorder: Recorder
    ) -> None:
        client = self._client
        plugin = Plugin(
            workflows=[workflow],
            codec=client.codec,
            limits=client.limits,
            observer=lambda _: recorder,
        )
        replayer = Replayer(
            workflows=[],
            plugins=[plugin],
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
