"""What `Map` does under each of the three drivers."""

import asyncio
from collections import Counter

import pytest
from temporalio import activity as sdk

from tests.maps import work
from tests.maps.work import SEEN, Rejected, forget, list_numbers, picky, square, square_async, total
from yieldwork.dsl import (
    ActivityFailed,
    Context,
    Map,
    MapFailed,
    Pages,
    Program,
    Progress,
    Report,
    Retry,
    RunCancelled,
    workflow,
)
from yieldwork.testing import Fake

TENANT = Context("tenant", str)

pytestmark = pytest.mark.usefixtures("both_kinds_of_part")


@workflow
def squares(numbers: list[int]) -> Program[Report[int, int]]:
    return (yield from Map(picky, numbers, limit=4, tolerate=2))


async def test_results_are_in_order_and_failures_have_their_items(driver):
    async with driver(squares, activities=work.ACTIVITIES) as stage:
        run = await stage.start(squares, list(range(20, 0, -1)))
        report = await run.result()
        assert await run.progress() == Progress(18, 2, 20)
    assert report.results == [n * n for n in range(20, 0, -1) if n not in (3, 13)]
    assert [(each.item, each.error) for each in report.failures] == [
        (13, "Rejected"),
        (3, "Rejected"),
    ]
    assert report.count == 18 and set(SEEN["done"].values()) == {1}


@workflow
def sums_pages() -> Program[int]:
    return (yield from Map(square_async, Pages(list_numbers), limit=8, reduce=total)).value


async def test_pages_are_listed_and_reduced(driver):
    async with driver(sums_pages, activities=work.ACTIVITIES) as stage:
        run = await stage.start(sums_pages)
        assert await run.result() == sum(n * n for n in range(250))
        assert await run.progress() == Progress(250, 0, 250)


@workflow
def gives_up() -> Program[None]:
    try:
        yield Map(picky, range(1000), limit=2, tolerate=1, undo=forget)
    except MapFailed as failed:
        first, report = failed.report.failures[0], failed.report
        assert first.failure is failed.__cause__ and first.failure.number == first.item
        assert len(report.results) == report.count
        raise


async def test_past_tolerate_it_stops_and_undoes_exactly_what_was_done(driver):
    async with driver(gives_up, activities=work.ACTIVITIES) as stage:
        with pytest.raises(MapFailed) as raised:
            await (await stage.start(gives_up)).result()
    assert raised.value.report.failures[0].item == 3
    assert SEEN["done"] == SEEN["undone"] and 3 <= len(SEEN["done"]) < 100


@workflow
def regrets() -> Program[None]:
    yield Map(square, Pages(list_numbers), limit=4, undo=forget)
    raise Rejected(0)


async def test_a_later_failure_undoes_a_finished_map(driver):
    async with driver(regrets, activities=work.ACTIVITIES) as stage:
        with pytest.raises(Rejected):
            await (await stage.start(regrets)).result()
    assert SEEN["undone"] == Counter(range(250))


async def unsteady(number: int) -> str:
    info = sdk.info()
    SEEN[number][info.workflow_id, info.workflow_run_id, info.activity_id] += 1
    if number == 7 or (number == 5 and info.attempt < 3):
        raise ConnectionError(number)
    return f"{TENANT.get('')}{info.attempt}"


@workflow
def retries() -> Program[list[str]]:
    with TENANT.bind("t"):
        retry = Retry(attempts=4, first=0.01)
        report = yield from Map(unsteady, range(9), limit=2, tolerate=1, retry=retry)
    [failed] = report.failures
    assert isinstance(failed.failure, ActivityFailed) and failed.item == 7
    return report.results


async def test_each_item_has_its_own_retries_a_steady_id_and_the_callers_context(driver, id):
    async with driver(retries, activities=[unsteady]) as stage:
        results = await (await stage.start(retries, id=id)).result()
    assert results == ["t1"] * 5 + ["t3", "t1", "t1"]
    assert [list(SEEN[n].values()) for n in (4, 5, 7)] == [[1], [3], [4]]
    keys = {key for n in range(9) for key in SEEN[n]}
    assert len(keys) == 9 and {key[0] for key in keys} == {id}


@workflow(id=lambda number: f"square-{number}")
def square_run(number: int) -> Program[int]:
    yield from ()
    if number % 2:
        raise Rejected(number)
    return number * number


@workflow
def of_runs(first: int) -> Program[list[int]]:
    report = yield from Map(square_run, range(first, first + 4), tolerate=2, undo=forget)
    assert [each.failure.number for each in report.failures] == [first + 1, first + 3]
    return report.results


async def test_a_step_may_be_a_workflow_and_keeps_its_declared_id(driver, id):
    first = hash(id) % 2**30 * 4
    async with driver(of_runs, square_run, activities=work.ACTIVITIES) as stage:
        assert await (await stage.start(of_runs, first)).result() == [first**2, (first + 2) ** 2]
        assert await stage.handle(square_run, f"square-{first}").result() == first**2


async def dawdle(number: int) -> None:
    SEEN["done"][number] += 1
    await asyncio.sleep(0.05)


@workflow
def takes_long() -> Program[None]:
    yield Map(dawdle, range(100_000), limit=2, undo=forget)


async def test_a_cancel_undoes_what_was_done_and_progress_shows_it_meanwhile(driver):
    fakes = {dawdle: Fake(lambda number: SEEN["done"].update([number]), takes=0.05)}
    async with driver(takes_long, activities=[dawdle, forget], fakes=fakes) as stage:
        run = await stage.start(takes_long)

        async def begun():
            progress = await run.progress()
            return progress.done > 3 and progress

        assert (await stage.until(begun)).total == 100_000
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
    assert set(SEEN["done"]) <= set(SEEN["undone"]) and len(SEEN["undone"]) < 1_000
    assert set(SEEN["undone"].values()) == {1}
