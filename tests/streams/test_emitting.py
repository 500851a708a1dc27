"""Items get from a workflow and every kind of activity to a reader, under every driver."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import attrs
import pytest
from temporalio.worker import SharedStateManager

from tests.corpus.steps import Declined
from tests.drivers import DRIVERS
from tests.streams.programs import (
    ACTIVITIES,
    RELEASED,
    count,
    count_sync,
    counts,
    numbers,
    read,
    reader,
    texts,
    values,
    writes,
)
from yieldwork.dsl import (
    Activity,
    All,
    Attempt,
    CodecError,
    Emit,
    LimitExceeded,
    Program,
    Stream,
    UsageError,
    workflow,
)
from yieldwork.interpreters.protocol.limits import Limits
from yieldwork.interpreters.workflow import Worker, stream_sender
from yieldwork.testing import Simulation, check_replay, explore


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
@pytest.mark.parametrize("name", ["count", "count_sync"])
async def test_an_activitys_items_come_before_what_follows_it(driver, name, local):
    async with driver(counts, activities=ACTIVITIES) as stage:
        run = await stage.start(counts, name, 300, local)
        items = await read(run, numbers)
        assert [(each.value, each.offset) for each in items] == [(n, n) for n in range(301)]
        assert [each.step is None for each in items] == [True, *[False] * 299, True]
        assert await run.result() == 300
        assert await values(run, numbers, after=297) == [298, 299, 300]
        assert await values(run, numbers, after=300) == await values(run, texts) == []


@workflow
def in_batches(sync: bool) -> Program[None]:
    calls = (Activity(count_sync if sync else count, 10 * n, 10 * n + 10) for n in range(12))
    yield All(*calls, batch=6)


@pytest.mark.parametrize("sync", [False, True], ids=["async", "sync"])
async def test_each_call_of_a_batch_emits_as_a_step_of_its_own(driver, sync):
    async with driver(in_batches, activities=ACTIVITIES) as stage:
        by_step = {}
        for item in await read(await stage.start(in_batches, sync), numbers):
            by_step.setdefault(item.step, []).append(item.value)
        assert sorted(by_step.values()) == [list(range(10 * n, 10 * n + 10)) for n in range(12)]


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_what_an_activity_emits_before_its_failure_is_kept(driver, local):
    async with driver(counts, activities=ACTIVITIES) as stage:
        run = await stage.start(counts, "give_up", 4, local)
        assert await values(run, numbers) == [0, 1, 2, 3]
        with pytest.raises(Declined):
            await run.result()


@pytest.mark.parametrize("driver_name", ["simulation", "workflow"])
@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_items_name_their_attempt(temporal_client, driver_name, local):
    async with DRIVERS[driver_name](temporal_client, [counts], activities=ACTIVITIES) as stage:
        items = await read(await stage.start(counts, "crash_once", 3, local), numbers)
    crashed = [] if local else [(1, 1)]
    expected = [(0, 1), *crashed, (1, 2), (2, 2), (3, 1)]
    assert [(each.value, each.attempt) for each in items] == expected


@pytest.mark.parametrize("cached", [1000, 0], ids=["cached", "uncached"])
async def test_a_reader_gets_an_item_while_its_activity_runs(temporal_client, cached):
    RELEASED.clear()
    options = {"activities": ACTIVITIES, "max_cached_workflows": cached}
    async with DRIVERS["workflow"](temporal_client, [counts], **options) as stage:
        items = reader(await stage.start(counts, "hold", 4), numbers)
        try:
            assert [(await anext(items)).value for _ in range(2)] == [0, 1]
        finally:
            RELEASED.set()
        assert [each.value async for each in items] == [2, 3, 4]


async def test_an_activity_in_a_process_pool_emits(temporal_client):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as pool, spawn.Manager() as manager:
        options = {
            "activities": [count_sync],
            "activity_executor": pool,
            "shared_state_manager": SharedStateManager.create_from_multiprocessing(manager),
        }
        async with Worker(temporal_client, workflows=[counts], **options):
            run = await temporal_client.start(counts, "count_sync", 50)
            assert await values(run, numbers) == list(range(51))


@attrs.frozen
class Price:
    amount: Decimal


prices = Stream("prices", Price)


def misprice() -> None:
    prices.emit("free")


def lookalike() -> dict[str, list[int] | int]:
    return {"yieldwork.items": [], "result": 1}


@workflow
def typed() -> Program[list[str]]:
    yield Emit(prices, Price(Decimal("1.10")))
    assert (yield from Activity(lookalike)) == {"yieldwork.items": [], "result": 1}
    refused = [(yield from Attempt(Activity(misprice)))]
    for stream, value in ((prices, "free"), (texts, "x" * 2_100_000)):
        try:
            yield Emit(stream, value)
        except (CodecError, LimitExceeded) as error:
            refused.append(error)
    return [f"{type(each).__name__}: {each}" for each in refused]


async def test_a_value_keeps_its_type_and_one_that_does_not_fit_is_refused(driver):
    async with driver(typed, activities=[misprice, lookalike]) as stage:
        run = await stage.start(typed)
        assert await values(run, prices) == [Price(Decimal("1.10"))]
        by_activity, by_emit, too_large = await run.result()
        for each in (by_activity, by_emit):
            assert each.startswith("CodecError") and "stream prices" in each
        assert too_large.startswith("LimitExceeded: an item of stream texts")
        with pytest.raises(CodecError, match="item 0 of stream prices"):
            await read(run, Stream("prices", int))


@pytest.mark.parametrize(
    ("size", "times", "local", "problem"),
    [(30_000, 1, False, "an item of stream texts"), (1_000, 30, True, "go with a result")],
)
async def test_an_activity_is_refused_what_no_payload_holds(driver, size, times, local, problem):
    async with driver(writes, activities=ACTIVITIES, limits=Limits(payload_bytes=20_000)) as stage:
        with pytest.raises(LimitExceeded, match=problem):
            await (await stage.start(writes, size, times, local)).result()


def test_misuse_says_what_to_write():
    @workflow
    def wrong() -> Program[None]:
        numbers.emit(1)
        yield from ()

    with pytest.raises(UsageError, match=r"a workflow yields Emit\(numbers, value\)"):
        Simulation().execute(wrong)
    with pytest.raises(UsageError, match="Emit takes a declared Stream"):
        Emit("numbers", 1)
    run = Simulation(activities=ACTIVITIES).start(counts, "count", 2)
    with pytest.raises(UsageError, match="takes a declared Stream"):
        run.stream("numbers")
    with pytest.raises(UsageError, match="after= takes an item's offset"):
        run.stream(numbers, after="1")


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
def test_a_recording_of_a_run_with_items_replays(tmp_path, local):
    sim = Simulation(activities=ACTIVITIES)
    run = sim.start(counts, "count", 5, local)
    run.result()
    sim.record(run).save(tmp_path / "run.json")
    check_replay([counts], tmp_path)


def test_explore_shows_a_reader_the_items_of_a_repeated_attempt():
    attempts = set()

    def scenario(faults):
        run = Simulation(activities=ACTIVITIES, faults=faults).start(counts, "count_sync", 3)
        items = list(run.stream(numbers))
        assert [each.offset for each in items] == list(range(len(items)))
        attempts.add(tuple(each.attempt for each in items if each.step))

    explore(scenario)
    assert {(1, 1), (1, 1, 2, 2)} <= attempts


async def emit_when_stopped() -> None:
    numbers.emit(1)
    try:
        await asyncio.Future()
    finally:
        numbers.emit(2)


@workflow
def stopped() -> Program[None]:
    yield Activity(emit_when_stopped, heartbeat=4)


async def test_an_activity_that_is_cancelled_still_flushes(temporal_client, monkeypatch):
    monkeypatch.setattr(stream_sender, "_INTERVAL", 1_000)
    options = {"activities": [emit_when_stopped]}
    async with DRIVERS["workflow"](temporal_client, [stopped], **options) as stage:
        run = await stage.start(stopped)
        items = reader(run, numbers)
        assert (await anext(items)).value == 1
        await run.cancel()
        assert [each.value async for each in items] == [2]
