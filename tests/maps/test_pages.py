"""Pages that are small and quick are fetched inline, and each is still a step of its own."""

import contextlib
from collections import Counter

import pytest
from temporalio import activity as sdk

from tests.maps.work import SEEN, Rejected, forget, square
from yieldwork.dsl import (
    ActivityFailed,
    Failure,
    LimitExceeded,
    Map,
    Pages,
    Program,
    Retry,
    activity,
    workflow,
)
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
