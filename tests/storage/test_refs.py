"""`Ref[T]`: made and loaded in activities and clients, and only passed on by workflows."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import attrs
import pytest
from temporalio.worker import SharedStateManager

from tests.storage.stores import ENCRYPTED, connect, files, text
from yieldwork.codecs import Codec
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    AlreadyStarted,
    Channel,
    CodecError,
    NonDeterminism,
    Program,
    Ref,
    RunCancelled,
    Signal,
    StoredValueError,
    UsageError,
    workflow,
)
from yieldwork.interpreters.client import BlockingClient
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation, explore


@attrs.frozen
class Line:
    price: Decimal


@attrs.frozen
class Invoice:
    lines: Ref[list[Line]]


extra = Channel("extra", Ref[list[Line]])
LINES = [Line(Decimal("9.50"))] * 3
CONSTANT = Ref.of("text")


def double(lines: Ref[list[Line]]) -> Invoice:
    return Invoice(Ref.of(lines.load() * 2))


async def join(invoice: Invoice, more: Ref[list[Line]]) -> Ref[list[Line]]:
    return Ref.of(await invoice.lines.load_async() + more.load())


def make(size: int) -> Ref[str]:
    return Ref.of(text(size))


def measure(value: Ref[str]) -> int:
    return len(value.load())


@workflow
def bill(lines: Ref[list[Line]]) -> Program[Ref[list[Line]]]:
    invoice, _ = yield from All(Activity(double, lines), Activity(double, lines), batch=2)
    (joined,) = yield from All(Activity(join, invoice, (yield from Signal(extra))), batch=2)
    return joined


@workflow
def relay(size: int) -> Program[int]:
    return (yield from Activity(measure, (yield from Activity(make, size))))


@workflow
def keep(value: Ref[str]) -> Program[Ref[str]]:
    yield from ()
    return value


async def test_a_ref_goes_from_a_client_through_activities_and_back(stored):
    async with stored([bill], [double, join]) as stage:
        run = await stage.start(bill, Ref.of(LINES))
        await run.send(extra, Ref.of(LINES))
        result = await run.result()
        assert await result.load_async() == result.load() == LINES * 3
        # The same under every driver and codec, so it can stand in a snapshot.
        assert "bill(Ref(de08b8f4, 52 bytes))" in await run.transcript()


async def test_the_worker_of_the_workflow_never_reads_the_store(temporal_client, tmp_path):
    client = await connect(temporal_client, tmp_path)
    # The workflow's worker has no storage at all.
    async with (
        Worker(temporal_client, workflows=[relay]),
        Worker(client, activities=[make, measure]),
    ):
        assert await client.execute(relay, 3_000_000) == 3_000_000


async def test_a_process_pool_makes_and_loads_refs(temporal_client, tmp_path):
    client = await connect(temporal_client, tmp_path, data_converter=ENCRYPTED)
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(1, spawn) as pool:
        shared = SharedStateManager.create_from_multiprocessing(manager)
        options = {"activity_executor": pool, "shared_state_manager": shared}
        async with Worker(client, workflows=[relay], activities=[make, measure], **options):
            assert await client.execute(relay, 100) == 100


async def test_a_start_with_an_equal_ref_attaches_even_if_encrypted(temporal_client, tmp_path, id):
    client = await connect(temporal_client, tmp_path, data_converter=ENCRYPTED)

    @workflow
    def many(values: list[Ref[str]]) -> Program[None]:
        yield from ()

    for flow, wrap in ((keep, Ref.of), (many, lambda value: [Ref.of(value)] * 100)):
        own = f"{id}-{flow.__name__}"
        await client.start(flow, wrap("a"), id=own)
        assert (await client.start(flow, wrap("a"), id=own)).attached
        with pytest.raises(AlreadyStarted):
            await client.start(flow, wrap("b"), id=own)


async def test_the_store_is_never_touched_from_the_event_loop(temporal_client, switch):
    client = await connect(temporal_client, switch.url)
    loop = asyncio.get_running_loop()

    async def nothing():
        pass

    # This returns only if the loop goes on during each read and write.
    switch.before = lambda *_: asyncio.run_coroutine_threadsafe(nothing(), loop).result(20)

    async def grow(value: Ref[str], plain: str) -> tuple[Ref[str], str]:
        return Ref.of(await value.load_async() + "!"), plain

    @workflow(name="grows")
    def grows(value: Ref[str], plain: str) -> Program[tuple[Ref[str], str]]:
        return (yield from Activity(grow, value, plain))

    async with Worker(client, workflows=[grows], activities=[grow]):
        result, _ = await client.execute(grows, Ref.of("a"), text(100_000))
    assert await result.load_async() == "a!"
    assert switch.threads and threading.current_thread() not in switch.threads


async def test_a_blocking_client_loads_and_names_what_is_missing(temporal_client, tmp_path):
    client = await connect(temporal_client, tmp_path)
    address = client.sdk.service_client.config.target_host

    def use():
        with BlockingClient(address, task_queue=client.task_queue, storage=tmp_path) as blocking:
            result = blocking.execute(keep, Ref.of("a"))
            assert result.load() == "a"
        [manifest] = files(tmp_path, "values")
        manifest.unlink()
        with pytest.raises(StoredValueError, match=f"{manifest.name} is missing from {tmp_path}"):
            result.load()

    async with Worker(client, workflows=[keep]):
        await asyncio.to_thread(use)


def wraps(value):
    return type(value).of(value)  # Written so that the static check does not see it first.


def loads(value):
    return len(value.load())


@pytest.mark.parametrize("use", [loads, wraps], ids=["load", "of"])
def test_workflow_code_may_not_make_or_load_one(use):
    @workflow
    def peeks(value: Ref[str]) -> Program[None]:
        use(value)
        yield from ()

    with pytest.raises(NonDeterminism, match=r"test_refs.py:\d+: .*Ref.* only passes a `Ref` on"):
        Simulation(storage=True).execute(peeks, Ref.of("a"))


def test_the_static_check_finds_a_ref_that_a_workflow_makes():
    @workflow
    def makes() -> Program[int]:
        return (yield from Activity(measure, Ref.of("a")))

    with pytest.raises(UsageError, match="only passes a `Ref` on"):
        Simulation(workflows=[makes], storage=True)


def test_workflow_code_may_not_store_one_that_was_made_outside():
    @workflow
    def sends() -> Program[int]:
        return (yield from Activity(measure, CONSTANT))

    with pytest.raises(CodecError, match="a workflow cannot store"):
        Simulation(activities=[measure], storage=True).execute(sends)


async def test_without_storage_a_ref_is_refused(temporal_client):
    with pytest.raises(CodecError, match="result of make: a Ref needs storage"):
        Simulation(activities=[make]).execute(relay, 10)
    with pytest.raises(CodecError, match="a Ref needs storage"):
        await temporal_client.start(keep, Ref.of("a"))


def test_a_value_is_checked_against_the_declared_type():
    with pytest.raises(CodecError, match=r"expected Decimal.* at \$.load\(\)\[0\].price"):
        Simulation(storage=True).start(bill, Ref.of([Line(1.5)]))
    with pytest.raises(UsageError, match="not a supported type"):
        Codec().encoder(Ref[threading.Thread])
    with pytest.raises(CodecError, match="not a Ref"):
        Codec().decode(b'{"sha256":1}', Ref[str])


def test_a_fake_takes_and_gives_refs():
    fakes = {make: lambda size: Ref.of("x" * size), measure: lambda ref: ref.load().count("x")}
    assert Simulation(fakes=fakes, storage=True).execute(relay, 5) == 5


def test_explore_reaches_the_steps_that_make_and_load_one():
    outcomes = []

    def scenario(faults):
        sim = Simulation(activities=[make, measure], storage=True, faults=faults)
        try:
            outcomes.append(sim.execute(relay, 10))
        except RunCancelled:
            outcomes.append("cancelled")
        except ActivityFailed as failed:
            outcomes.append(failed.activity)

    explore(scenario)
    assert set(outcomes) == {10, "make", "measure", "cancelled"}


@workflow
def holds_pages(pages: Ref[list[Ref[str]]]) -> Program[None]:
    yield from ()


async def test_a_ref_of_refs_is_the_same_argument_wherever_those_are_stored(stored, id):
    async with stored([holds_pages]) as stage:
        await (await stage.start(holds_pages, Ref.of([Ref.of("page")]), id=id)).result()
        assert (await stage.start(holds_pages, Ref.of([Ref.of("page")]), id=id)).attached
