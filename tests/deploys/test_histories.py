"""The check over the histories that only a real server makes."""

import dataclasses
import subprocess
import time
import zlib

import pytest
from temporalio import client as sdk
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.converter import DataConverter, PayloadCodec, WithSerializationContext

from tests.corpus import cases
from tests.deploys import shop
from tests.deploys.live import RETRY, deployed, line, parked, refusal, save, stuck
from tests.deploys.shop import go, reserve
from tests.drivers import DRIVERS, eventually
from yieldwork.codecs import Codec
from yieldwork.dsl import (
    Activity,
    All,
    Channel,
    LimitExceeded,
    NewId,
    Program,
    Retry,
    Signal,
    Sleep,
    UsageError,
    unguarded,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.testing import Limits
from yieldwork.testing.replay import check_replay, check_replay_on_server, save_histories


async def listed(client, count):
    """The query for this test's runs, once it finds them all."""
    query = f"TaskQueue = '{client.task_queue}'"

    async def found():
        return len([run async for run in client.sdk.list_workflows(query)]) >= count

    await eventually(found)
    return query


async def test_the_runs_that_a_query_finds_are_checked_and_saved(temporal_client, tmp_path):
    for generation, id in (shop.v1, "../old one"), (shop.v2, "new"):
        async with deployed(temporal_client, generation):
            await parked(temporal_client, generation, id=f"{id} {temporal_client.task_queue}")
    query = await listed(temporal_client, 2)
    assert len(await check_replay_on_server([shop.v3], temporal_client, query)) == 2
    assert len(await check_replay_on_server([shop.v3], temporal_client.sdk, query, limit=1)) == 1
    with pytest.raises(AssertionError, match=r"(?s)1 of 2 runs failed.*old one"):
        await check_replay_on_server([shop.only_v2], temporal_client, query)
    saved = await save_histories(temporal_client, query, tmp_path / "runs")
    assert sorted(saved) == sorted((tmp_path / "runs").iterdir())
    assert "old one" in refusal([shop.only_v2], tmp_path)


async def test_a_query_that_finds_nothing_is_an_error(temporal_client):
    with pytest.raises(UsageError, match="finds no runs"):
        await check_replay_on_server([shop.v1], temporal_client, "WorkflowType = 'none such'")


async def test_the_temporal_commands_export_is_read(temporal_client, tmp_path):
    async with deployed(temporal_client, shop.v1):
        run = await parked(temporal_client, shop.v1)
    address = temporal_client.sdk.service_client.config.target_host
    show = ["temporal", "workflow", "show", "-w", run.id, "--address", address, "-o", "json"]
    (tmp_path / "run.json").write_bytes(subprocess.check_output(show))
    assert [each.id for each in check_replay([shop.v1], tmp_path)] == [run.id]
    assert line("unguarded") in refusal([shop.unguarded], tmp_path)


@pytest.mark.parametrize("remedy", ["rollback", "migration"])
async def test_a_value_that_no_longer_decodes_suspends_a_run_until_it_is_mended(
    temporal_client, tmp_path, remedy
):
    (old, activities), (new, _) = shop.quoting(shop.Quote), shop.quoting(shop.WithRequired)
    shop.DONE.clear()
    async with deployed(temporal_client, old, activities=activities):
        run = await parked(temporal_client, old, task_timeout=RETRY)
    async with deployed(temporal_client, new):
        await run.send(go)
        assert "currency" in (await stuck(run)).error
    file = await save(temporal_client, run.id, tmp_path / "stuck.json")
    assert line("get_quote") in refusal([new], file)
    codec = Codec()
    if remedy == "migration":
        codec.migrate(shop.Quote, shop.WithRequired, lambda q: shop.WithRequired(q.price, "", "E"))
    mended = new if remedy == "migration" else old
    assert check_replay([mended], file, codec=codec)
    client = Client(temporal_client.sdk, task_queue=temporal_client.task_queue, codec=codec)
    async with deployed(client, mended):
        assert await run.result() == 5
    assert shop.DONE == []


@shop.order
def fails_after_go() -> Program[str]:
    yield Activity(reserve, "pen")
    yield Activity(reserve, "ink")
    yield Signal(go)
    raise RuntimeError("late")  # late


async def test_events_that_no_task_has_handled_are_tried_unless_the_run_was_terminated(
    temporal_client, tmp_path
):
    async with deployed(temporal_client, shop.v1):
        run = await parked(temporal_client, shop.v1)
    assert check_replay([fails_after_go], await save(temporal_client, run.id, tmp_path / "1.json"))
    await run.send(go)
    waiting = await save(temporal_client, run.id, tmp_path / "2.json")
    async with deployed(temporal_client, fails_after_go):
        await stuck(run)
    failing = await save(temporal_client, run.id, tmp_path / "3.json")
    for file in waiting, failing:
        assert line("late", __file__) in refusal([fails_after_go], file)
        assert check_replay([shop.v1], file)
    await run.terminate()
    terminated = await save(temporal_client, run.id, tmp_path / "4.json")
    assert check_replay([fails_after_go], terminated)
    assert line("unguarded") in refusal([shop.unguarded], terminated)


@pytest.mark.parametrize("options", [{}, {"delay": 1_000}], ids=["queued", "delayed"])
async def test_a_run_that_no_worker_has_seen_replays(temporal_client, tmp_path, options):
    run = await temporal_client.start(shop.v1, **options)
    await save(temporal_client, run.id, tmp_path / "new.json")
    await run.terminate()
    await save(temporal_client, run.id, tmp_path / "terminated.json")
    assert len(check_replay([shop.unguarded], tmp_path)) == 2


@shop.order
def draws() -> Program[None]:
    yield Activity(reserve, (yield from NewId()))
    yield Activity(reserve, (yield from NewId()))
    yield Signal(go)


async def test_a_reset_run_replays_with_the_seed_it_was_given(temporal_client, tmp_path):
    async with deployed(temporal_client, draws):
        run = await parked(temporal_client, draws)
        history = await temporal_client.sdk.get_workflow_handle(run.id).fetch_history()
        ends = [e for e in history.events if e.HasField("workflow_task_completed_event_attributes")]
        request = ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=ends[1].event_id,
            request_id="reset",
        )
        await temporal_client.sdk.workflow_service.reset_workflow_execution(request)
        await run.send(go)
        await run.result()
    file = await save(temporal_client, run.id, tmp_path / "reset.json")
    assert "RESET_WORKFLOW" in file.read_text()
    assert check_replay([draws], file)
    assert "step 1" in refusal([shop.sleeps_first], file)


class Sealing(PayloadCodec, WithSerializationContext):
    """Compresses, and opens a payload only for the run that it was made for."""

    def __init__(self, key=b""):
        self.key = key

    def with_context(self, context):
        return Sealing(getattr(context, "workflow_id", "").encode())

    async def encode(self, payloads):
        metadata = {"encoding": b"binary/sealed", "key": self.key}
        return [
            Payload(metadata=metadata, data=zlib.compress(p.SerializeToString())) for p in payloads
        ]

    async def decode(self, payloads):
        assert all(each.metadata["key"] == self.key for each in payloads)
        return [Payload.FromString(zlib.decompress(each.data)) for each in payloads]


def sealing(client):
    converter = dataclasses.replace(DataConverter.default, payload_codec=Sealing())
    config = {**client.sdk.config(), "data_converter": converter}
    return Client(sdk.Client(**config), task_queue=client.task_queue), converter


async def test_arguments_are_compared_through_the_payload_codec(temporal_client, tmp_path):
    client, converter = sealing(temporal_client)
    async with deployed(client, shop.v2):
        run = await parked(client, shop.v2)
    file = await save(client, run.id, tmp_path / "sealed.json")
    assert check_replay([shop.v3], file, data_converter=converter)
    assert 'from "pen" to "ink"' in refusal([shop.swapped], file, data_converter=converter)
    assert "is a payload codec missing?" in refusal([shop.v3], file)


@pytest.mark.parametrize(("name", "runs"), [("children", 3), ("continued", 2), ("account", 1)])
async def test_the_check_takes_the_payload_codec_from_the_client(temporal_client, name, runs):
    (client, _), case = sealing(temporal_client), cases()[name]
    async with DRIVERS["workflow"](client, case.workflows) as stage:
        await case.play(stage)
    assert await check_replay_on_server(case.workflows, client, await listed(client, runs))


numbers = Channel("numbers", int)


@workflow
def meets_its_limits() -> Program[int]:
    yield All(*(Activity(reserve, str(each)) for each in range(5)))
    try:
        yield Activity(reserve, "x" * 2_000)
    except LimitExceeded:
        return (yield from Signal(numbers))
    return 0


async def test_decisions_about_limits_and_bad_messages_replay_under_other_limits(
    temporal_client, tmp_path
):
    limits = Limits(pending=2, payload_bytes=1_000)
    client = Client(temporal_client.sdk, task_queue=temporal_client.task_queue, limits=limits)
    async with deployed(client, meets_its_limits):
        run = await client.start(meets_its_limits)
        await client.sdk.get_workflow_handle(run.id).signal("numbers", "many")
        await run.send(numbers, 7)
        assert await run.result() == 7
    file = await save(client, run.id, tmp_path / "limits.json")
    # Two markers each: a full window, a refused argument, a skipped signal, a full last task.
    assert file.read_text().count('"core_patch"') == 8
    assert check_replay([meets_its_limits], file)


async def flaky() -> None:
    raise OSError


@workflow
def works_locally() -> Program[None]:
    slow = Retry(attempts=2, first=100)
    yield All(Activity(reserve, "a", local=True), Sleep(0.01), Activity(reserve, "b"))
    yield Activity(flaky, local=True, retry=slow, timeout=1)


async def test_a_local_activity_that_waits_between_attempts_replays(temporal_client, tmp_path):
    async with deployed(temporal_client, works_locally, activities=[flaky]):
        run = await temporal_client.start(works_locally)

        async def backing_off():
            file = await save(temporal_client, run.id, tmp_path / "run.json")
            return '"startToFireTimeout": "100s"' in file.read_text()

        await eventually(backing_off)
    assert check_replay([works_locally], tmp_path)


async def test_a_task_that_is_too_slow_is_not_reported_as_a_missing_step(temporal_client, tmp_path):
    pauses = []

    @workflow
    def computes() -> Program[None]:
        with unguarded():
            for seconds in pauses:
                time.sleep(seconds)
        yield Sleep(0.01)

    async with deployed(temporal_client, computes):
        run = await temporal_client.start(computes)
        await run.result()
    file = await save(temporal_client, run.id, tmp_path / "run.json")
    pauses += [0.1] * 50
    text = refusal([computes], file)
    assert "deadlock" in text and "differs" not in text
