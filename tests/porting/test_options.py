"""The less common options and facts of the SDK's workflows."""

import uuid
from datetime import UTC, datetime

import nexusrpc.handler
import pytest
from temporalio import worker
from temporalio import workflow as sdk
from temporalio.runtime import MetricBuffer, Runtime, TelemetryConfig

from tests.corpus.steps import flaky, step, undoable
from tests.drivers import ENDPOINT, open_endpoint, serves
from tests.porting.histories import events
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Channel,
    Child,
    ContinueAsNew,
    Info,
    NewId,
    Nexus,
    NexusFailed,
    Observe,
    Operation,
    Patched,
    Program,
    Receive,
    Reply,
    Retry,
    RunCancelled,
    RunInfo,
    RunTerminated,
    SearchAttribute,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Update,
    Upsert,
    UsageError,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Plugin, Worker
from yieldwork.testing import Simulation, check_replay

go = Channel("go", None)
served, received = Update("served", None, str), Update("received", None, str)


@workflow
def reads_memo(earlier: str | None) -> Program[list[dict[str, int]]]:
    before = yield from Info()
    assert before.continued_run_id == earlier
    yield Upsert(memo={"gone": None, "count": before.memo["count"] + 1})
    if earlier is None:
        yield ContinueAsNew(before.run_id)
    return [dict(before.memo), dict((yield from Info()).memo)]


async def test_info_has_the_memo_as_it_is_now_and_the_run_before(driver):
    async with driver(reads_memo, max_cached_workflows=0) as stage:
        run = await stage.start(reads_memo, None, memo={"count": 1, "gone": 0})
        assert await run.result() == [{"count": 2}, {"count": 3}]


def test_a_recording_keeps_what_info_answered(tmp_path):
    sim = Simulation()
    run = sim.start(reads_memo, None, memo={"count": 1})
    sim.record(run).save(tmp_path / "run.json")
    assert check_replay([reads_memo], tmp_path)


def test_info_gives_a_search_attribute_with_its_type():
    due, when = SearchAttribute("Due", datetime), datetime(2031, 2, 3, tzinfo=UTC)

    @workflow
    def program() -> Program[datetime | None]:
        return (yield from Info()).attribute(due)

    assert Simulation().execute(program, search_attributes=[due.set(when)]) == when
    assert Simulation().execute(program) is None


async def test_a_run_learns_its_updates_ids_and_why_it_is_cancelled(driver):
    def own_id(_) -> Program[str]:
        return str((yield from Info()).update_id)

    @workflow(updates=[served, received])
    def program() -> Program[None]:
        yield Spawn(Serve(served, own_id))
        request = yield from Receive(received)
        info = yield from Info()
        assert (info.update_id, info.cancel_reason) == (None, None)
        yield Reply(request, request.id)
        try:
            yield Signal(go)
        finally:
            yield Activity(step, str((yield from Info()).cancel_reason))

    async with driver(program) as stage:
        run = await stage.start(program)
        ids = {await run.ask(served), await run.ask(served), await run.ask(received)}
        assert len(ids - {"None", ""}) == 3
        await run.cancel(reason="out of stock")
        with pytest.raises(RunCancelled):
            await run.result()
    assert stage.ledger == ["out of stock"]


async def test_a_retry_learns_the_last_failure(driver):
    @workflow(fail_on=KeyError)
    def program() -> Program[str]:
        if (failure := (yield from Info()).last_failure) is None:
            raise KeyError("sku")
        return str(failure)

    async with driver(program) as stage:
        run = await stage.start(program, retry=Retry(first=0.01))
        assert await run.result() == "KeyError: 'sku'"


async def test_info_can_be_passed_on(driver):
    async def name_of(info: RunInfo) -> str:
        return f"{info.workflow} {info.memo}"

    @workflow
    def program() -> Program[str]:
        return (yield from Activity(name_of, (yield from Info())))

    async with driver(program, activities=[name_of]) as stage:
        assert await (await stage.start(program, memo={"a": 1})).result() == "program {'a': 1}"


@workflow
def waits() -> Program[None]:
    yield undoable("child")
    yield Signal(go)


async def test_a_child_can_be_terminated_with_its_parent(driver):
    id = str(uuid.uuid4())

    @workflow
    def parent() -> Program[None]:
        yield Child(waits, id=id, parent_close="terminate")

    async with driver(parent, waits) as stage:
        run = await stage.start(parent)
        await stage.until(lambda: stage.ledger)
        await run.terminate()
        with pytest.raises(RunTerminated):
            await stage.handle(waits, id).result()
    assert stage.ledger == ["child"]


async def test_a_local_activitys_longer_waits_become_timers(temporal_client):
    @workflow
    def program() -> Program[str]:
        options = {"local": True, "retry": Retry(first=0.05), "local_retry_threshold": 0.01}
        return (yield from Activity(flaky, "a", 2, **options))

    async with Worker(temporal_client, workflows=[program], activities=[flaky]):
        run = await temporal_client.start(program)
        assert await run.result() == "A"
    assert len(await events(temporal_client, run.id, "timer_started")) == 1


echo, stall = Operation("Headers", "echo", str, str), Operation("porting", "stall", None, None)


@nexusrpc.handler.service_handler
class Headers:
    @nexusrpc.handler.sync_operation
    async def echo(self, context: nexusrpc.handler.StartOperationContext, name: str) -> str:
        return context.headers[name]


@pytest.mark.parametrize("method", ["start", "interpret"])
async def test_a_nexus_call_carries_headers(temporal_client, method):
    @workflow
    def program() -> Program[str]:
        options = {"headers": {"tenant": "acme"}, "queue_timeout": 60}
        return (yield from Nexus(echo, "tenant", endpoint=ENDPOINT, **options))

    client = temporal_client
    await open_endpoint(client.sdk)
    handler = worker.Worker(client.sdk, task_queue=ENDPOINT, nexus_service_handlers=[Headers()])
    async with handler, Worker(client, workflows=[program]):
        run = await getattr(client, method)(program)
        assert await run.result() == "acme"
    if method == "start":
        (scheduled,) = await events(client, run.id, "nexus_operation_scheduled")
        assert scheduled.schedule_to_start_timeout.seconds == 60


@serves(stall)
@workflow
def stalls() -> Program[None]:
    yield Sleep(600)


async def test_a_nexus_call_has_a_timeout_from_its_start(driver):
    @workflow
    def program() -> Program[None]:
        yield Nexus(stall, None, endpoint=ENDPOINT, run_timeout=0.2)

    async with driver(program, stalls) as stage:
        with pytest.raises(NexusFailed, match="start to close"):
            await (await stage.start(program)).result()


async def test_the_sdks_metrics_are_recorded_once(temporal_client):
    def count():
        sdk.metric_meter().create_counter("orders").add(1)

    @workflow
    def program() -> Program[None]:
        yield Observe(count)
        yield Sleep(0.01)

    buffer = MetricBuffer(10_000)
    client = await Client.connect(
        temporal_client.sdk.service_client.config.target_host,
        task_queue=temporal_client.task_queue,
        runtime=Runtime(telemetry=TelemetryConfig(metrics=buffer)),
    )
    async with Worker(client, workflows=[program], max_cached_workflows=0):
        await client.execute(program)
    assert [each.value for each in buffer.retrieve_updates() if each.metric.name == "orders"] == [1]


@sdk.defn(sandboxed=False, name="Ported")
class Original:
    @sdk.run
    async def run(self) -> str:
        sdk.deprecate_patch("old-step")
        if sdk.patched("new-step"):
            await sdk.sleep(0.01)
        return str(sdk.uuid7())


@workflow(name="Ported")
def ported() -> Program[str]:
    yield Patched("old-step", deprecated=True)
    if (yield from Patched("new-step")):
        yield Sleep(0.01)
    return (yield from NewId(version=7))


async def test_patches_and_ids_of_version_7_are_the_sdks(temporal_client, tmp_path):
    client, queue = temporal_client.sdk, temporal_client.task_queue
    async with worker.Worker(client, task_queue=queue, workflows=[Original]):
        run = await client.start_workflow(Original.run, id=queue, task_queue=queue)
        made = await run.result()
    (tmp_path / "run.json").write_text((await run.fetch_history()).to_json())
    assert f"return '{made}'" in check_replay([ported], tmp_path)[0].transcript


def test_a_simulation_can_play_a_run_from_before_a_patch():
    assert "Sleep" in Simulation().start(ported).transcript()
    assert "Sleep" not in Simulation(versions={"new-step": "old"}).start(ported).transcript()


async def test_a_workflow_may_yield_nothing(driver):
    @workflow
    def add(a: int, b: int = 2) -> int:
        return a + b

    @workflow
    def caller() -> Program[list[int]]:
        return [(yield from add(1)), (yield from Call(add, 2)), (yield from Child(add, 3, 3))]

    async with driver(add, caller) as stage:
        assert await (await stage.start(add, 1)).result() == 3
        assert await (await stage.start(caller)).result() == [3, 4, 6]


def test_one_that_forgets_its_yield_is_still_refused():
    @workflow
    def forgets() -> None:
        Activity(step, "a")

    with pytest.raises(UsageError, match="yield"):
        Plugin(workflows=[forgets])


@pytest.mark.parametrize(("limit", "batches", "warned"), [(2, 10, True), (10, 4, False)])
def test_a_limit_under_the_batch_size_is_explained(caplog, limit, batches, warned):
    @workflow
    def program() -> Program[None]:
        yield All(*[Activity(step, "a") for _ in range(20)], batch=5, limit=limit)

    sim = Simulation(activities=[step])
    (run,) = sim.record(sim.start(program)).runs
    assert sum(each.kind == "Activity" for task in run.tasks for each in task.steps) == batches
    assert ("for 2 batches at a time, write limit=10" in caplog.text) == warned
