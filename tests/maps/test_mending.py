"""An operator's actions on a map, and which workflow steps a map undoes."""

import asyncio
import re
from collections import Counter

import pytest
from temporalio import activity as sdk

from tests.maps.work import SEEN, Rejected, forget, square
from yieldwork.dsl import (
    Activity,
    AlreadyStarted,
    Channel,
    Child,
    Map,
    MapFailed,
    Program,
    Retry,
    RunNotFound,
    Send,
    Sleep,
    UndoFailed,
    workflow,
)
from yieldwork.testing import Fake, Simulation

pytestmark = pytest.mark.usefixtures("both_kinds_of_part")

NOTE = Channel("note", int)
on_workers = pytest.mark.parametrize("driver", ["simulation", "workflow"], indirect=True)


def map_id(transcript):
    return (found := re.search(r"id='(map-[^'/]*)'", transcript)) and found[1]


def map_of(sim, run, suffix=""):
    return sim.handle(fails_later, map_id(run.transcript()) + suffix)


@workflow
def fails_later(count: int, limit: int) -> Program[None]:
    yield Map(square, range(count), undo=forget, limit=limit)
    raise Rejected(0)


async def refund(number: int) -> None:
    SEEN["keys"][number, sdk.info().activity_id] += 1
    if number in SEEN["refused"]:
        raise Rejected(number)
    if number in SEEN["down"]:
        raise ConnectionError
    forget(number)


@workflow
def refunds() -> Program[None]:
    yield Map(square, [1, 2, 3], undo=refund)
    raise Rejected(0)


@on_workers
async def test_an_undo_that_failed_is_run_again_with_the_same_keys(driver):
    SEEN["refused"][2] = 1
    async with driver(refunds, activities=[square, refund]) as stage:
        run = await stage.start(refunds)
        with pytest.raises(UndoFailed):
            await run.result()
        with pytest.raises(UndoFailed, match="refund failed for 1 item"):
            await run.undo()
        SEEN["refused"].clear()
        await run.undo()
        assert not (await run.status()).owed
    assert set(SEEN["undone"]) == {1, 2, 3} and len(SEEN["keys"]) == 3


@on_workers
async def test_an_undo_that_was_under_way_at_a_termination_is_run_again(driver):
    SEEN["down"][2] = 1
    async with driver(refunds, activities=[square, refund]) as stage:
        run = await stage.start(refunds)
        await stage.until(lambda: len(SEEN["keys"]) == 3)
        await run.terminate()
        SEEN["down"].clear()
        await run.undo()
        assert not (await run.status()).owed
    assert set(SEEN["undone"]) == {1, 2, 3} and len(SEEN["keys"]) == 3


async def hold(number: int) -> None:
    square(number)
    if number == 2:
        await asyncio.sleep(2)


@workflow
def holds() -> Program[None]:
    yield Map(hold, [0, 1, 2], undo=forget, limit=1, timeout=3)


@pytest.mark.parametrize("driver", ["workflow"], indirect=True)
async def test_a_server_has_a_terminated_map_undo_its_running_parts(driver):
    async with driver(holds, activities=[hold, forget]) as stage:
        run = await stage.start(holds)
        await stage.until(lambda: 2 in SEEN["done"])
        mapping = stage.handle(holds, map_id(await run.transcript()))
        await mapping.terminate()
        await mapping.undo()
    assert SEEN["undone"] == Counter(range(3))


@workflow
def long_map() -> Program[None]:
    yield Map(square, range(400), undo=refund, limit=10)


def test_a_terminated_map_undoes_what_its_running_parts_had_begun():
    sim = Simulation(fakes={square: Fake(square, takes=1)}, activities=[refund])
    run = sim.start(long_map)
    sim.advance(20.5)
    (mapping := map_of(sim, run)).terminate()
    SEEN["refused"][0] = 1
    with pytest.raises(UndoFailed):
        mapping.undo()
    SEEN["refused"].clear()
    SEEN["undone"].clear()
    mapping.undo()
    assert set(SEEN["done"]) <= set(SEEN["undone"]) and 200 <= SEEN["undone"].total() <= 250
    assert len(SEEN["keys"]) == len(SEEN["undone"]) == SEEN["undone"].total()
    assert not mapping.status().owed


@pytest.mark.parametrize("action", ["skip", "fail"])
def test_an_action_leaves_items_that_first_fail_after_it(action):
    def undo(number):
        SEEN["tried"][number] += 1
        if number == 0 or (SEEN["acted"] and SEEN["tried"][number] == 1 and number % 5 == 0):
            raise ConnectionError
        forget(number)

    sim = Simulation(fakes={square: square, forget: Fake(undo, takes=1)})
    run = sim.start(fails_later, 400, 10)
    sim.advance(0.1)
    undoing = map_of(sim, run, "/undo")
    while not undoing.status().failing:
        sim.advance(0.5)
    getattr(undoing, action)("items")
    SEEN["acted"][action] = 1
    with pytest.raises(Rejected if action == "skip" else UndoFailed):
        run.result()
    assert SEEN["undone"] == Counter(range(1, 400))


def test_an_action_reaches_an_item_whose_next_attempt_is_running():
    def undo(number):
        SEEN["tried"][number] += 1
        raise ConnectionError

    sim = Simulation(fakes={square: square, forget: Fake(undo, takes=10)})
    run = sim.start(fails_later, 1, 1)
    sim.advance(15)
    (undoing := map_of(sim, run, "/undo")).skip("items")
    assert not undoing.status().failing
    with pytest.raises(Rejected):
        run.result()
    assert SEEN["tried"][0] == 2


@workflow
def tries_thrice() -> Program[None]:
    yield Map(square, [1], undo=forget, retry=Retry(attempts=3, first=30), total_timeout=100)


def test_retry_begins_the_policy_of_the_items_again():
    def down(number):
        SEEN["tried"][number] += 1
        raise ConnectionError

    sim = Simulation(fakes={square: down, forget: forget})
    run = sim.start(tries_thrice)
    sim.advance(60)
    map_of(sim, run).retry("items")
    with pytest.raises(MapFailed):
        run.result()
    assert (SEEN["tried"][1], SEEN["undone"][1]) == (2 + 3, 1)


@workflow
def idles() -> Program[None]:
    yield Sleep(0)


@workflow(id=lambda number: f"pays-{number}")
def pays(number: int) -> Program[None]:
    yield Activity(square, number)
    if number == 1:
        yield Send(NOTE, number, to="nobody")
    elif number == 2:
        yield Child(idles, id="taken")
        yield Child(idles, id="taken")
    elif number == 3:
        raise Rejected(number)


@workflow
def maps_runs() -> Program[None]:
    yield Child(pays, 4)
    report = yield from Map(pays, [1, 2, 3, 4], undo=forget, tolerate=4)
    kinds = [type(each.failure) for each in report.failures]
    assert kinds == [RunNotFound, AlreadyStarted, Rejected, AlreadyStarted]
    raise Rejected(0)


def test_a_workflow_step_is_undone_after_a_failure_of_the_library_but_not_a_refused_start():
    with pytest.raises(Rejected):
        Simulation(workflows=[pays], activities=[square, forget]).execute(maps_runs)
    assert SEEN["undone"] == Counter([1, 2])


def test_an_undo_whose_own_run_was_terminated_is_run_again():
    sim = Simulation(fakes={square: square, forget: Fake(forget, takes=10)})
    run = sim.start(fails_later, 6, 1)
    sim.advance(15)
    map_of(sim, run, "/undo").terminate()
    with pytest.raises(UndoFailed):
        run.result()
    run.undo()
    assert set(SEEN["undone"]) == set(range(6)) and not run.status().owed
