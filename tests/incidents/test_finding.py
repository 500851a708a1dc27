"""`list(attention=True)`, the error of a stuck run, and the workers' metrics."""

import asyncio
import base64
import dataclasses
import os
import time

import pytest
from temporalio import workflow as sdk_workflow
from temporalio.api.common.v1 import Payload
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.runtime import MetricBuffer, Runtime, TelemetryConfig
from temporalio.worker import Worker as SdkWorker

from tests.corpus.steps import LEDGER, decline
from tests.deploys.live import settled
from tests.drivers import DRIVERS, eventually
from tests.incidents.bank import (
    ACTIVITIES,
    BROKEN,
    Receipt,
    at_signal,
    declined,
    failing,
    go,
    paid,
    until_status,
    waits,
)
from tests.incidents.test_open_runs import pays
from yieldwork.dsl import Activity, Failure, Program, Signal, UsageError, workflow
from yieldwork.interpreters.client import BlockingClient, Client
from yieldwork.interpreters.workflow import Worker


def with_bug(error):
    @workflow(name="buggy")
    def buggy() -> Program[None]:
        yield from ()
        if error:
            raise error

    return buggy


BUGGY = with_bug(KeyError("first"))


def address(client):
    return client.sdk.service_client.config.target_host


async def test_the_list_has_each_kind_of_trouble_until_it_is_mended(server, monkeypatch):
    BROKEN.update(["-retrying", "-refused!", "b"])
    async with server(waits, declined, pays, BUGGY) as stage:
        client = stage.client
        where = {"attention": True, "query": f"TaskQueue = '{client.task_queue}'"}
        retrying = await client.start(declined, ["retrying"])
        refused = await client.start(declined, ["refused"])
        parked, stuck = await client.start(pays, "parked", False), await client.start(BUGGY)
        backs_off = await client.start(pays, "backs off", False)
        healthy, terminated, empty = [await client.start(waits, n) for n in (["h"], ["t"], [])]
        closed = [await client.start(declined, ["undone"]), await client.start(waits, [])]
        await closed[1].send(go)
        for run in (healthy, terminated, empty):
            await at_signal(stage, run)
        await failing(stage, backs_off)
        await asyncio.gather(terminated.terminate(), empty.terminate())

        async def listed(*runs):
            found = {each.id: each async for each in client.list(**where)}
            return found.keys() == {each.id for each in runs} and (found or True)

        found = await eventually(lambda: listed(retrying, refused, parked, stuck, terminated))
        assert (found[stuck.id].state, found[stuck.id].status.error[:8]) == ("stuck", "KeyError")
        assert [(e.name, e.undo) for e in found[retrying.id].status.failing] == [("refund", True)]
        assert [each.parked for each in found[parked.id].status.failing] == [True]
        assert [len(found[each.id].status.owed) for each in (refused, terminated)] == [1, 1]

        with BlockingClient(address(client)) as blocking:
            assert await asyncio.to_thread(blocking.count, **where) == 5
        page = await client.list(**where).page(1)
        assert len(page.runs) == 1 and page.next

        BROKEN.clear()
        await asyncio.gather(refused.undo(), terminated.undo(), parked.retry("pay"))
        await eventually(lambda: listed(stuck))

        described, service = [], client.sdk.workflow_service
        describe = service.describe_workflow_execution

        async def noted(request, **options):
            described.append(request.execution.workflow_id)
            return await describe(request, **options)

        async def only_open_runs_are_described():
            described.clear()
            await listed()
            mended = [*closed, retrying, refused, terminated, parked]
            return described.count(healthy.id) == 1 and not {e.id for e in mended} & {*described}

        monkeypatch.setattr(service, "describe_workflow_execution", noted)
        await eventually(only_open_runs_are_described)
        events = (await client.sdk.get_workflow_handle(stuck.id).fetch_history()).events
        assert not any(e.HasField("workflow_execution_signaled_event_attributes") for e in events)
        await stuck.terminate()


@sdk_workflow.defn(sandboxed=False)
class Plain:
    @sdk_workflow.run
    async def run(self) -> None:
        await sdk_workflow.wait_condition(lambda: False)


async def test_a_terminated_workflow_that_is_not_ours_owes_nothing(temporal_client):
    async with SdkWorker(
        temporal_client.sdk, task_queue=temporal_client.task_queue, workflows=[Plain]
    ):
        run = await temporal_client.start_named("Plain", returns=None)
        await settled(temporal_client, run.id)
        assert (await run.status()).waiting == ()
        await run.terminate()
        assert not (await run.status()).needs_attention


async def test_attention_must_be_true_or_false(temporal_client):
    with pytest.raises(UsageError, match="attention= must be True or False"):
        temporal_client.list(attention="yes")


async def test_status_answers_with_no_worker(temporal_client):
    BROKEN.add("b")
    async with Worker(temporal_client, workflows=[pays], activities=ACTIVITIES):
        run = await temporal_client.start(pays, "parked", False)
        await eventually(lambda: _has(run, lambda it: it.needs_attention))
    began, status = time.monotonic(), await run.status()
    assert time.monotonic() - began < 20  # A query with no worker takes over a minute to fail.
    assert (status.needs_attention, status.waiting) == (True, ("unknown: no worker has answered",))


async def _has(run, check):
    return check(await run.status())


async def test_a_stuck_run_shows_its_present_bug_after_a_lost_task_and_a_deploy(temporal_client):
    client = temporal_client
    run = await client.start(BUGGY, task_timeout=1)
    request = PollWorkflowTaskQueueRequest(
        namespace=client.sdk.namespace, task_queue=TaskQueue(name=client.task_queue)
    )
    await client.sdk.workflow_service.poll_workflow_task_queue(request)  # And never answer it.
    for bug in (KeyError("first"), ValueError("second")):
        async with Worker(client, workflows=[with_bug(bug)], max_cached_workflows=0):
            text = f"{type(bug).__name__}: {bug}"
            await eventually(lambda t=text: _has(run, lambda it: (it.error or "").startswith(t)))
            assert (await run.status()).state == "stuck"
    async with Worker(client, workflows=[with_bug(None)]):
        await run.result()
        assert (await run.status()).unread == ()


async def test_workers_count_failing_undos_parked_steps_and_bugs(temporal_client):
    buffer, counts = MetricBuffer(100_000), {}
    runtime = Runtime(telemetry=TelemetryConfig(metrics=buffer, logging=None))
    queue = temporal_client.task_queue
    client = await Client.connect(address(temporal_client), runtime=runtime, task_queue=queue)

    def all_counted():
        for each in buffer.retrieve_updates():
            if each.metric.name.startswith("yieldwork"):
                labels = each.attributes
                assert (labels["namespace"], labels["task_queue"]) == ("default", queue)
                key = each.metric.name, labels["workflow_type"], labels.get("activity_type")
                counts[key] = counts.get(key, 0) + each.value
        return len(counts) >= 3

    BROKEN.update(["-a", "b"])
    async with Worker(client, workflows=[declined, pays, BUGGY], activities=[*ACTIVITIES, decline]):
        starts = (declined, ["a"]), (pays, "parked", False), (BUGGY,)
        runs = [await client.start(*each) for each in starts]
        await eventually(all_counted)
        await asyncio.gather(*(each.terminate() for each in runs))
    assert counts.keys() == {
        ("yieldwork_undo_failures", "declined", "refund"),
        ("yieldwork_steps_parked", "pays", "pay"),
        ("yieldwork_stuck_tasks", "buggy", None),
    }


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        metadata = {"encoding": b"binary/reversed"}
        return [
            Payload(metadata=metadata, data=each.SerializeToString()[::-1]) for each in payloads
        ]

    async def decode(self, payloads):
        # The server makes some payloads itself.
        ours = [each.metadata["encoding"] == b"binary/reversed" for each in payloads]
        pairs = zip(payloads, ours, strict=True)
        return [Payload.FromString(each.data[::-1]) if own else each for each, own in pairs]


async def test_with_a_payload_codec_no_reason_value_or_error_is_stored_in_clear(temporal_client):
    converter = dataclasses.replace(DataConverter.default, payload_codec=Reversing())
    options = {"data_converter": converter, "task_queue": temporal_client.task_queue}
    client = await Client.connect(address(temporal_client), **options)
    BROKEN.update(["b", "-secret"])
    async with DRIVERS["workflow"](client, [pays, waits], activities=ACTIVITIES) as stage:
        parked, ended = (
            await stage.start(pays, "parked", False),
            await stage.start(waits, ["secret"]),
        )
        await until_status(stage, parked, lambda it: it.needs_attention)
        await parked.resolve("pay", Receipt("secret", 1), reason="secret")
        await at_signal(stage, ended)
        await ended.terminate()
        await ended.undo(reason="secret", wait=False)
        assert (await failing(stage, ended))[0].error == "ConnectionError: no line to -secret"
        await ended.skip("refund", reason="secret")
        await ended.undo()
        run_id = (await client.sdk.get_workflow_handle(ended.id).describe()).run_id
        await ended.rerun(reason="secret")
        assert "rerun by " in await eventually(ended.transcript)
        for id in (parked.id, f"{ended.id}/undo-1/{run_id}", ended.id):
            events = (await client.sdk.get_workflow_handle(id).fetch_history()).events
            stored = b"".join(each.SerializeToString() for each in events)
            assert b"secret" not in stored and b"no line" not in stored


async def noise() -> str:
    return base64.b64encode(os.urandom(300_000)).decode()


@workflow
def has_large_results() -> Program[None]:
    for name in "abc":
        yield Activity(noise)
        yield paid(name)
    yield Signal(go)


async def test_a_log_of_several_pages_is_read_and_code_that_does_not_fit_undoes_nothing(
    temporal_client,
):
    @workflow(name="has_large_results")
    def changed() -> Program[None]:
        yield paid("other")

    def serving(program):
        options = {"activities": [*ACTIVITIES, noise], "max_cached_workflows": 0}
        return Worker(temporal_client, workflows=[program], **options)

    async with serving(has_large_results):
        run = await temporal_client.start(has_large_results)
        await eventually(lambda: _has(run, lambda it: it.waiting == ("Signal(go)",)))
        await run.terminate()
    async with serving(changed):
        with pytest.raises(Failure, match="does not replay with this code"):
            await run.undo()
    async with serving(has_large_results):
        await run.undo()
    assert LEDGER == ["a", "b", "c", "-c", "-b", "-a"]
