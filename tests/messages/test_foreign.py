import attrs
import pytest
from temporalio.worker import Worker as SdkWorker

from tests.messages import plain
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    Ask,
    Channel,
    Child,
    Failure,
    Join,
    Program,
    Read,
    Retry,
    Send,
    Start,
    State,
    UnknownFailure,
    Update,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation


@attrs.define
class TooHeavy(Failure):
    """Foreign code names no module to break a tie, so no other test may use this name."""

    code: int


@attrs.frozen
class Parcel:
    grams: int


@workflow
def weighs(queue: str, how: str) -> Program[Parcel]:
    options = {"task_queue": queue, "retry": Retry(attempts=2, first=0.01)}
    return (yield from Activity.named("Weigh", Parcel(2), how, returns=Parcel, **options))


@workflow
def ships(queue: str, how: str) -> Program[Parcel]:
    return (yield from Child.named("Ship", Parcel(2), how, returns=Parcel, task_queue=queue))


@workflow
def tallies(queue: str) -> Program[tuple[int, int, int, str]]:
    add = Update("add", int, int)
    run = yield from Start.named("Tally", returns=None, task_queue=queue, update=(add, 2))
    second = yield from Ask(add, 3, to=run)
    try:
        yield Ask(add, -1, to=run)
    except UnknownFailure as failure:
        refusal = failure.name
    total = yield from Read(State("total", int), of=run)
    yield Send(Channel("finish", None), to=run)
    yield Join(run)
    return run.reply, second, total, refusal


@pytest.fixture(params=["start", "interpret"])
async def call(request, temporal_client):
    client, queue = temporal_client, f"{temporal_client.task_queue}-plain"

    async def call(caller, *args):
        return await (await getattr(client, request.param)(caller, queue, *args)).result()

    served = {"workflows": [plain.Ship, plain.Tally], "activities": [plain.weigh]}
    async with (
        SdkWorker(client.sdk, task_queue=queue, **served),
        Worker(client, workflows=[weighs, ships, tallies]),
    ):
        yield call


@pytest.mark.parametrize("caller", [weighs, ships])
async def test_results_and_failures_come_back_typed(call, caller):
    assert await call(caller, "fine") == Parcel(4)
    with pytest.raises(TooHeavy, match="code=7"):
        await call(caller, "namesake")
    with pytest.raises(UnknownFailure) as raised:
        await call(caller, "refuse")
    assert attrs.astuple(raised.value) == ("Unheard", "no", {"code": 7})
    crashed = ActivityFailed if caller is weighs else UnknownFailure
    with pytest.raises(crashed, match="IOException: broke"):
        await call(caller, "crash")


async def test_messages_reach_a_plain_workflow(call):
    assert await call(tallies) == (2, 5, 5, "Unheard")


async def test_a_client_starts_a_plain_workflow_by_name(temporal_client):
    client = temporal_client
    async with SdkWorker(client.sdk, task_queue=client.task_queue, workflows=[plain.Ship]):
        run = await client.start_named("Ship", Parcel(3), "fine", returns=Parcel)
        assert await run.result() == Parcel(6)
        assert await client.handle("Ship", run.id, returns=Parcel).result() == Parcel(6)


@pytest.mark.parametrize(("caller", "name"), [(weighs, "Weigh"), (ships, "Ship")])
def test_a_simulation_fakes_them_by_name(caller, name):
    sim = Simulation(fakes={name: lambda parcel, how: Parcel(parcel.grams + 1)})
    assert sim.execute(caller, "elsewhere", "fine") == Parcel(3)
