"""yieldwork among ordinary Temporal clients, workers and servers."""

import asyncio
import gc
import threading
import uuid

import attrs
import pytest
import temporalio.client
import temporalio.worker
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowFailureError
from temporalio.converter import DataConverter, ExternalStorage, StorageDriver, StorageDriverClaim

from tests.core.plain import Ordinary, Parcel, weigh
from tests.corpus.steps import step
from tests.drivers import eventually
from yieldwork.dsl import Activity, All, Program, Retry, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Plugin, Worker


@workflow
def orders(qty: int) -> Program[str]:
    return (yield from Activity(step, f"{qty} of them"))


@pytest.mark.parametrize(("args", "named"), [(["many"], "qty"), ([], "qty"), ([1, 2], "2 arg")])
async def test_wrong_input_from_a_plain_client_fails_the_run_at_once(temporal_client, args, named):
    async with Worker(temporal_client, workflows=[orders], activities=[step]):
        run = await temporal_client.sdk.start_workflow(
            "orders", args=args, id=str(uuid.uuid4()), task_queue=temporal_client.task_queue
        )
        with pytest.raises(WorkflowFailureError) as failed:
            await run.result()
    assert failed.value.cause.type == "CodecError" and named in failed.value.cause.message
    events = (await run.fetch_history()).events
    assert not any(each.HasField("activity_task_scheduled_event_attributes") for each in events)


async def test_it_runs_in_a_stock_worker_beside_a_sandboxed_workflow(temporal_client):
    sdk, queue = temporal_client.sdk, temporal_client.task_queue
    plugin = Plugin(workflows=[orders], activities=[step])
    async with temporalio.worker.Worker(
        sdk, task_queue=queue, workflows=[Ordinary], plugins=[plugin]
    ):
        assert await temporal_client.execute(orders, 2) == "2 OF THEM"
        parcel = Parcel("a", 1)
        ran = await sdk.execute_workflow(Ordinary.run, parcel, id=queue, task_queue=queue)
        assert tuple(ran) == (True, parcel)


@attrs.frozen
class OurParcel:
    sku: str
    grams: int


@workflow
def weighs(queue: str) -> Program[tuple[OurParcel, Parcel]]:
    by_name = Activity.named("weigh", OurParcel("a", 5), 2, returns=OurParcel, task_queue=queue)
    return (yield from All(by_name, Activity(weigh, Parcel("b", 1), 2, task_queue=queue)))


@pytest.mark.parametrize("way", ["start", "interpret"])
async def test_it_calls_an_activity_on_a_plain_worker(temporal_client, way):
    queue = f"plain-{uuid.uuid4()}"
    plain = temporalio.worker.Worker(temporal_client.sdk, task_queue=queue, activities=[weigh])
    async with plain, Worker(temporal_client, workflows=[weighs]):
        run = await getattr(temporal_client, way)(weighs, queue)
        assert await run.result() == (OurParcel("a", 7), Parcel("b", 3))


class Crowd:
    """Twenty threads that block until an async activity has outlived its heartbeat timeout."""

    def __init__(self):
        self.arrived = threading.Barrier(20)
        self.blocked, self.released = threading.Event(), threading.Event()

    def block(self) -> None:
        self.arrived.wait(60)
        self.blocked.set()
        assert self.released.wait(60)

    async def outlast(self) -> None:
        await eventually(self.blocked.is_set, 60)
        await asyncio.sleep(4)
        self.released.set()


@workflow
def crowded() -> Program[int]:
    once = Retry(attempts=1)
    blocking = [Activity.method(Crowd.block, retry=once) for _ in range(20)]
    return len((yield from All(Activity.method(Crowd.outlast, heartbeat=3, retry=once), *blocking)))


async def test_blocking_activities_need_no_set_up_and_hold_up_no_heartbeat(temporal_client):
    crowd = Crowd()
    async with Worker(
        temporal_client, workflows=[crowded], activities=[crowd.block, crowd.outlast]
    ):
        assert await temporal_client.execute(crowded) == 21


async def test_a_run_of_an_unknown_workflow_waits_for_a_worker_that_has_it(temporal_client):
    run = await temporal_client.start(orders, 1)

    async def stuck():
        return (await run.status()).error

    async with Worker(temporal_client, workflows=[crowded]):
        assert "no workflow orders; it has: crowded" in await eventually(stuck)
    async with Worker(temporal_client, workflows=[orders], activities=[step]):
        assert await run.result() == "1 OF THEM"


@pytest.mark.parametrize("collecting", [True, False])
async def test_the_garbage_collector_is_left_as_it_was(temporal_client, collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        async with Worker(temporal_client, workflows=[orders], activities=[step]):
            await asyncio.gather(*(temporal_client.execute(orders, qty) for qty in range(10)))
        assert gc.isenabled() is collecting
    finally:
        gc.enable()


class Shelf(StorageDriver):
    def __init__(self):
        self.kept = []

    def name(self):
        return "shelf"

    async def store(self, context, payloads):
        first = len(self.kept)
        self.kept += [each.SerializeToString() for each in payloads]
        return [StorageDriverClaim({"at": str(at)}) for at in range(first, len(self.kept))]

    async def retrieve(self, context, claims):
        return [Payload.FromString(self.kept[int(each.claim_data["at"])]) for each in claims]


async def test_payloads_are_fetched_side_by_side_only_where_there_is_external_storage(
    temporal_client,
):
    option, shelf = "max_workflow_task_external_storage_concurrency", Shelf()
    converter = DataConverter(external_storage=ExternalStorage([shelf], payload_size_threshold=0))
    storing = temporalio.client.Client(
        **temporal_client.sdk.config() | {"data_converter": converter}
    )
    for sdk, concurrency in ((temporal_client.sdk, 1), (storing, 5)):
        client = Client(sdk, task_queue=f"{temporal_client.task_queue}-{concurrency}")
        async with Worker(client, workflows=[orders], activities=[step], **{option: 5}) as running:
            assert running.config(active_config=True)[option] == concurrency
            assert await client.execute(orders, 2) == "2 OF THEM"
    assert shelf.kept
