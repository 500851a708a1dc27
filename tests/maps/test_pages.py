"""Pages that are small and quick are fetched inline, and each is still a step of its own."""

import asyncio
import contextlib
from collections import Counter

import pytest
from temporalio import activity as sdk

from tests.drivers import eventually
from tests.maps.work import SEEN, Rejected, forget, square
from yieldwork.dsl import (
    ActivityFailed,
    Context,
    Failure,
    LimitExceeded,
    Map,
    Pages,
    Program,
    Retry,
    RunCancelled,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Fake, Simulation, explore

PAGES = 60


@activity(retry=Retry(attempts=2, first=0.01))
def list_pairs(cursor: int | None) -> tuple[list[int], int | None]:
    """Two numbers in each page. The first attempt at every twentieth page crashes."""
    page, attempt = cursor or 0, sdk.info().attempt
    SEEN["fetched"][page, attempt] += 1
    if page % 20 == 19 and attempt == 1:
        raise ConnectionError
    return pair(cursor)


def pair(cursor, pages=PAGES):
    page = cursor or 0
    return [2 * page, 2 * page + 1], page + 1 if page + 1 < pages else None


@workflow
def squares() -> Program[list[int]]:
    return (yield from Map(square, Pages(list_pairs), undo=forget)).results


def simulation(fetch, **options):
    return Simulation(fakes={list_pairs: fetch, square: square, forget: forget}, **options)


async def test_each_page_is_fetched_once_and_has_its_own_attempts(driver):
    async with driver(squares, activities=[list_pairs, square, forget]) as stage:
        run = await stage.start(squares)
        assert await run.result() == [n * n for n in range(2 * PAGES)]
    again = [(19, 2), (39, 2), (59, 2)]
    assert SEEN["fetched"] == Counter([(page, 1) for page in range(PAGES)] + again)


@pytest.mark.parametrize(
    "options",
    [{"max_cached_workflows": 0}, {"max_activities_per_second": 1_000}],
    ids=str,
)
async def test_on_workers_with_other_settings(temporal_client, options):
    served = [list_pairs, square, forget]
    async with Worker(temporal_client, workflows=[squares], activities=served, **options):
        assert await temporal_client.execute(squares) == [n * n for n in range(2 * PAGES)]


async def test_on_a_worker_that_has_only_the_activities(temporal_client):
    activities = Worker(temporal_client, activities=[list_pairs, square, forget])
    async with activities, Worker(temporal_client, workflows=[squares]):
        assert await temporal_client.execute(squares) == [n * n for n in range(2 * PAGES)]


TENANT = Context("tenant", str)


async def list_names(cursor: int | None) -> tuple[list[str], int | None]:
    """The fourth page is larger than a payload."""
    page = cursor or 0
    return [TENANT.get() * (1_000_000 if page == 3 else 1)], page + 1 if page < 5 else None


async def length(name: str) -> int:
    return len(name)


@workflow
def lengths() -> Program[list[int]]:
    return (yield from Map(length, Pages(list_names))).results


async def test_a_later_page_has_the_context_and_may_be_stored(temporal_client, tmp_path):
    address = temporal_client.sdk.service_client.config.target_host
    client = await Client.connect(address, storage=tmp_path, task_queue=temporal_client.task_queue)
    async with Worker(client, workflows=[lengths], activities=[list_names, length]):
        with TENANT.bind("acme"):
            assert await client.execute(lengths) == [4, 4, 4, 4_000_000, 4, 4]


async def list_until_stuck(cursor: int | None) -> tuple[list[int], int | None]:
    if cursor == 3:
        SEEN["stuck"][cursor] += 1
        await asyncio.Future()
    return pair(cursor)


@workflow
def gets_stuck() -> Program[None]:
    yield Map(square, Pages(list_until_stuck), undo=forget)


async def test_a_cancel_reaches_a_later_page(temporal_client):
    served = [list_until_stuck, square, forget]
    async with Worker(temporal_client, workflows=[gets_stuck], activities=served):
        run = await temporal_client.start(gets_stuck)
        await eventually(lambda: SEEN["stuck"] and SEEN["done"])
        await run.cancel()
        with pytest.raises(RunCancelled):
            await asyncio.wait_for(run.result(), 60)
    assert SEEN["undone"].keys() >= SEEN["done"].keys()


def test_many_small_pages_take_few_workflow_tasks():
    sim = simulation(lambda cursor: pair(cursor, 2_000))
    assert len(sim.execute(squares)) == 4_000
    assert sum(len(log.turns) for run in sim._server.runs.values() for log in run.logs) < 200


def test_the_items_of_a_slow_page_do_not_wait_for_the_next():
    sim = simulation(Fake(pair, takes=10))
    sim.start(squares)
    for fetched in range(1, 4):
        sim.advance(10.1)
        assert len(SEEN["done"]) == 2 * fetched


@pytest.mark.parametrize(
    "error, raised", [(Rejected(5), Rejected), (ConnectionError(), ActivityFailed)]
)
def test_a_later_page_that_fails_has_all_that_was_done_undone(error, raised):
    def fetch(cursor):
        if cursor == 5:
            raise error
        return pair(cursor)

    with pytest.raises(raised):
        simulation(fetch).execute(squares)
    assert SEEN["done"] and SEEN["undone"] == SEEN["done"]


def test_a_later_page_that_is_too_large_is_named():
    def fetch(cursor):
        return ([10**17] * 200_000, None) if cursor == 5 else pair(cursor)

    with pytest.raises(LimitExceeded, match="page 6 of list_pairs is too large"):
        simulation(fetch).execute(squares)


def test_no_fault_loses_a_page_or_lists_one_twice():
    def scenario(faults):
        SEEN.clear()
        results = None
        with contextlib.suppress(Failure):
            results = simulation(lambda cursor: pair(cursor, 4), faults=faults).execute(squares)
        assert results in (None, [n * n for n in range(8)])
        assert set(SEEN["done"]) - set(SEEN["undone"]) == set(range(8) if results else ())

    paths = explore(scenario, depth=1).paths
    assert any("crash" in fault.key for path in paths for fault in path.faults)
