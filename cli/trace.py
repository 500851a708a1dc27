"""`yieldwork trace`: what a run has done, rebuilt from its history."""

import asyncio
from collections.abc import Sequence
from typing import Any

from temporalio import worker, workflow
from temporalio.client import WorkflowHistory

from ..interpreters.client import Client
from ..interpreters.client.server_transport import has_begun, histories
from ..interpreters.introspection.formatting import printable
from ..interpreters.introspection.frames import Place
from ..interpreters.protocol.interpreted import TERMS_MEMO
from ..interpreters.protocol.registration import find_workflow, register
from ..interpreters.transcript import waiting
from ..testing.replay import ReplaySource, verdicts
from . import loading, runs
from .catalogue import Catalogue, Function
from .connection import Connection, server_errors
from .diagnosis import delays
from .outcomes import Misuse, Status
from .terminal import output, quoted, relative


async def trace(id: str, modules: Sequence[str], connection: Connection) -> Status:
    """Print the run's command stream, then its state."""
    client = await connection.open()
    run = await runs.find(client, id)
    status = run.status
    chain = [each async for each in histories(client, id)]
    name = chain[-1].events[0].workflow_execution_started_event_attributes.workflow_type.name
    workflows = Catalogue.of(modules or [loading.module_declaring(name)]).workflows
    if TERMS_MEMO in chain[-1].events[0].workflow_execution_started_event_attributes.memo.fields:
        return await _trace_interpreted(client, run, workflows)
    waits, options = _WaitsInterceptor(chain[-1]), connection.replay_options()
    options["interceptors"] = [waits]
    sources = [ReplaySource(each.run_id, each) for each in chain]
    results = [each async for each in verdicts(workflows, sources, **options)]

    starts = [each.events[0].event_time.ToDatetime() for each in chain]
    for start, verdict in zip(starts, results, strict=True):
        for line in verdict.transcript.lines:
            timed = line._replace(seconds=line.seconds + (start - starts[0]).total_seconds())
            output(f"{timed}  {relative(line.place)}" if line.place else str(timed))
    output(f"\n{printable(id)}: {status.state}")
    if status.state == "running" and not has_begun(chain[-1]):
        output("no worker has begun it yet; these are the commands that it will begin with")
    if stuck := status.error if run.closed is None else None:
        output(f"its worker reports: {printable(relative(stuck))}")
    differences = [each for verdict in results for each in verdict.differences]
    if differences:
        output("replayed with the code here:")
        for each in differences:
            output(relative(each) + (f"\n  {quoted(each.place)}" if each.place else ""))
    elif stuck:
        output("the code here replays it, so a worker with this code will resume it")
    if status.state == "running" and not any(each.stops_the_run for each in differences):
        for branch, command, places in waits.found:
            output(f"{branch} waits for {printable(command)}")
            for place in places:
                output(f"  {quoted(place)}")
        with server_errors(client):
            async for delay in delays(client, id):
                output(printable(delay))
    return Status.STUCK if stuck else Status.FAILED if differences else Status.OK


async def _trace_interpreted(
    client: Client, run: runs.Run, workflows: Sequence[Function]
) -> Status:
    """Its journal's latest part is not in its history yet, so its handle is asked."""
    found = find_workflow(register(workflows, client.codec), run.workflow)
    if found is None:
        raise Misuse(f"no workflow is named {printable(run.workflow)} in these modules")
    for line in (await client.handle(found.fn, run.id).transcript()).lines:
        output(f"{line}  {relative(line.place)}" if line.place else str(line))
    output(f"\n{printable(run.id)}: {run.status.state}")
    return Status.OK


class _WaitsInterceptor(worker.Interceptor):
    """Notes where the branches wait as a replay ends, before the run is evicted."""

    def __init__(self, history: WorkflowHistory) -> None:
        self.found: list[tuple[str, str, list[Place]]] = []
        self._run_id = history.run_id
        tasks = (each.workflow_task_completed_event_attributes for each in history.events)
        self._last_task = max(each.started_event_id for each in tasks)

    def note(self) -> bool:
        info, kernel = workflow.info(), workflow.instance().kernel
        at_end = info.get_current_history_length() >= self._last_task
        if at_end and info.run_id == self._run_id and not kernel.closed:
            self.found = waiting(kernel)
        return False

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        note = self.note

        class Noting(worker.WorkflowInboundInterceptor):
            async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
                # A condition is the one thing that the SDK calls whenever a run has come to rest.
                noting = asyncio.create_task(workflow.wait_condition(note))
                try:
                    return await self.next.execute_workflow(input)
                finally:
                    noting.cancel()

        return Noting
