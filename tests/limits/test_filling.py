"""The ways in which a program or its senders can fill a task, a history or a run's properties."""

import asyncio
import contextlib

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.update.v1 import UpdateRef
from temporalio.api.workflowservice.v1 import PollWorkflowExecutionUpdateRequest
from temporalio.converter import PayloadCodec
from temporalio.service import RPCError

from tests.corpus.steps import OPEN
from tests.drivers import DRIVERS, eventually
from tests.limits.programs import go, listener, note, put, sender, staged, verdict, writer
from tests.limits.scaled import LIMITS, SCALE, SERVER, converting
from tests.sagas.gates import worker
from yieldwork.dsl import LimitExceeded, RunNotFound
from yieldwork.interpreters.protocol import server_limits as server

LARGE = "x" * 95_000
#: More payloads of that size than the server lets a history hold.
TOO_MANY = SERVER[server.HISTORY_BYTES] // len(LARGE) + 3


everywhere = pytest.mark.parametrize("name", DRIVERS)
durable = pytest.mark.parametrize("name", ["simulation", "workflow"])


@everywhere
async def test_properties_and_summaries_that_are_too_large_are_refused(temporal_client, name):
    async with staged(temporal_client, name) as stage:
        for what, amount in {
            "attribute": 3_000,
            "child attribute": 3_000,
            "memo": 120_000,
            "child memo": 120_000,
            "summary": 250_000,
            "timer summary": 250_000,
        }.items():
            assert await verdict(stage, what, amount) == "LimitExceeded", what


@everywhere
@pytest.mark.parametrize("what", ["children's results", "Nexus results"])
async def test_results_that_would_fill_a_history_are_refused(temporal_client, name, what):
    async with staged(temporal_client, name) as stage:
        assert await verdict(stage, what, TOO_MANY) == "LimitExceeded"


@durable
async def test_the_results_of_unjoined_starts_do_not_fill_a_history(temporal_client, name):
    async def started_runs_end(run):
        for number in range(TOO_MANY):
            await stage.until(lambda number=number: ended(f"unjoined{number}"))
        await run.send(go)

    async def ended(id):
        with contextlib.suppress(RunNotFound):
            return await stage.handle(writer, id).result() == LARGE

    async with staged(temporal_client, name) as stage:
        assert await verdict(stage, "unjoined results", TOO_MANY, started_runs_end) == "passed"


@durable
async def test_more_runs_can_be_started_than_a_run_may_have_children(temporal_client, name):
    async with staged(temporal_client, name) as stage:
        assert await verdict(stage, "starts", SERVER[server.PENDING_CHILDREN] + 1) == "passed"


@everywhere
async def test_local_results_that_together_pass_a_tasks_size_complete(temporal_client, name):
    async with staged(temporal_client, name) as stage:
        assert await verdict(stage, "local results", 500_000 // SCALE) == "passed"


async def test_a_task_leaves_room_for_what_arrives_during_it(temporal_client):
    async def send(run):
        await stage.begun("local")
        await run.send(note, LARGE)
        OPEN.add("local")

    async with staged(temporal_client, "workflow") as stage:
        assert await verdict(stage, "full open task", len(LARGE), send) == "passed"


@everywhere
async def test_large_updates_are_refused_at_the_sender(temporal_client, name):
    async with staged(temporal_client, name) as stage:
        run = await stage.start(listener)
        asks = [run.ask(put, "x" * (600_000 // SCALE)) for _ in range(10)]
        refusals = await asyncio.gather(*asks, return_exceptions=True)
        assert {type(each) for each in refusals} == {LimitExceeded}
        await run.send(go)
        assert await run.result() == 0


async def test_the_largest_updates_fit_in_one_task_with_what_arrives_during_it(temporal_client):
    size, count = LIMITS.update_bytes - 2, SERVER[server.UPDATES_IN_FLIGHT]
    ids = [f"update{number}" for number in range(count)]
    run = await temporal_client.start(listener, task_timeout=60)
    handle = temporal_client.sdk.get_workflow_handle(run.id)

    async def admitted(id):
        with contextlib.suppress(RPCError):
            ref = UpdateRef(workflow_execution=WorkflowExecution(workflow_id=run.id), update_id=id)
            request = PollWorkflowExecutionUpdateRequest(
                namespace=temporal_client.sdk.namespace, update_ref=ref
            )
            return await temporal_client.sdk.workflow_service.poll_workflow_execution_update(
                request
            )

    class SignalsMeanwhile(PayloadCodec):
        sent = False

        async def encode(self, payloads):
            return list(payloads)

        async def decode(self, payloads):
            if not self.sent:
                self.sent = True
                await run.send(note, LARGE)
            return list(payloads)

    asks = [asyncio.create_task(handle.execute_update("put", "x" * size, id=id)) for id in ids]
    for id in ids:
        await eventually(lambda id=id: admitted(id))
    async with worker(converting(temporal_client, payload_codec=SignalsMeanwhile()), listener):
        assert await asyncio.gather(*asks) == [size] * count
        await run.send(go)
        assert await run.result() == 1


@durable
@pytest.mark.parametrize("by", ["client", "Send"])
async def test_unread_signals_are_refused_before_they_fill_a_history(temporal_client, name, by):
    async with staged(temporal_client, name) as stage:
        run = await stage.start(listener)
        with pytest.raises(LimitExceeded, match=r"signal note .* no room"):
            for _ in range(TOO_MANY // 6):  # One sender would fill its own history first.
                if by == "Send":
                    await (await stage.start(sender, run.id, 6, len(LARGE))).result()
                for _ in range(6 * (by == "client")):
                    await run.send(note, LARGE)
        await run.cancel()
        await stage.until(lambda: stage.ledger == ["a", "-a"])


async def test_a_run_that_a_plain_client_floods_undoes_its_work_in_time(temporal_client):
    async with staged(temporal_client, "workflow") as stage:
        run = await stage.start(listener)
        handle = temporal_client.sdk.get_workflow_handle(run.id)

        async def idle():
            described = (await handle.describe()).raw_description
            return not (described.HasField("pending_workflow_task") or described.pending_activities)

        with pytest.raises(RPCError, match="completed"):
            for _ in range(TOO_MANY):
                await eventually(idle)
                await handle.signal("note", LARGE)
        with pytest.raises(LimitExceeded, match="history"):
            await run.result()
    assert stage.ledger == ["a", "-a"]
