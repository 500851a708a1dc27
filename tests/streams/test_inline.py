"""A program that runs inline, or in a `Map`, emits as any other does."""

import asyncio

import pytest

from tests.drivers import DRIVERS, eventually
from tests.streams.programs import (
    ACTIVITIES,
    QUICKLY,
    RELEASED,
    count,
    count_sync,
    crash_once,
    hold,
    numbers,
    read,
    reader,
    values,
)
from tests.streams.test_emitting import lookalike
from yieldwork.dsl import Activity, Emit, Failure, Inline, Map, Program, workflow
from yieldwork.interpreters.workflow import stream_sender


def steps(local: bool) -> Program[None]:
    yield Emit(numbers, 0)
    yield Activity(count, 1, 3, local=local)
    yield Emit(numbers, 3)
    yield Activity(count_sync, 4, 6, local=local)
    yield Activity(count, 6, 8)
    yield Emit(numbers, 8)


@workflow
def inlined(local: bool) -> Program[None]:
    yield Inline(steps, local)


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_items_keep_their_order(driver, local):
    async with driver(inlined, activities=ACTIVITIES) as stage:
        assert await values(await stage.start(inlined, local), numbers) == list(range(9))


@workflow(inline=True)
def retried() -> Program[None]:
    yield Activity(crash_once, 0, 2, retry=QUICKLY)
    yield Activity(count, 2, 3)


@pytest.mark.parametrize("name", ["simulation", "workflow"])
async def test_items_name_their_step_and_attempt(temporal_client, name):
    async with DRIVERS[name](temporal_client, [retried], activities=ACTIVITIES) as stage:
        items = await read(await stage.start(retried), numbers)
    assert [(each.value, each.attempt) for each in items] == [(0, 1), (0, 2), (1, 2), (2, 1)]
    assert len({each.step for each in items[:3]}) == 1 and items[0].step != items[3].step


@workflow(inline=True)
def held() -> Program[None]:
    yield Activity(hold, 0, 2)


async def test_a_reader_gets_an_item_while_its_step_runs(temporal_client):
    RELEASED.clear()
    async with DRIVERS["workflow"](temporal_client, [held], activities=ACTIVITIES) as stage:
        items = reader(await stage.start(held), numbers)
        try:
            assert (await anext(items)).value == 0
        finally:
            RELEASED.set()
        assert [each.value async for each in items] == [1]


async def tell(number: int) -> int:
    numbers.emit(number)
    return number


@workflow
def mapped(length: int) -> Program[None]:
    yield Map(tell, range(length))


@pytest.mark.parametrize("name", ["simulation", "workflow"])
async def test_the_steps_of_a_map_emit_to_the_run_that_yielded_it(temporal_client, name):
    async with DRIVERS[name](temporal_client, [mapped], activities=[tell]) as stage:
        assert sorted(await values(await stage.start(mapped, 1_000), numbers)) == [*range(1_000)]


async def test_a_map_of_an_interpreted_run_is_refused_its_items(temporal_client):
    async with DRIVERS["client"](temporal_client, [mapped], activities=[tell]) as stage:
        with pytest.raises(Failure, match="steps of a Map cannot emit"):
            await (await stage.start(mapped, 3)).result()


async def tell_and_stay(number: int) -> None:
    numbers.emit(number)
    await (eventually(RELEASED.is_set) if number == 30 else asyncio.sleep(0))


@workflow
def mapped_and_held() -> Program[None]:
    yield Map(tell_and_stay, range(31), limit=1)


async def test_a_map_checkpoints_a_step_only_once_its_items_are_sent(temporal_client, monkeypatch):
    monkeypatch.setattr(stream_sender, "_INTERVAL", 1_000)
    RELEASED.clear()
    options = {"activities": [tell_and_stay]}
    async with DRIVERS["workflow"](temporal_client, [mapped_and_held], **options) as stage:
        items = reader(await stage.start(mapped_and_held), numbers)
        try:
            async with asyncio.timeout(25):
                assert [(await anext(items)).value for _ in range(30)] == [*range(30)]
        finally:
            RELEASED.set()
        assert [each.value async for each in items] == [30]


@workflow(inline=True)
def resembles() -> Program[bool]:
    return (yield from Activity(lookalike)) == {"yieldwork.items": [], "result": 1}


async def test_an_inline_result_that_looks_like_items_is_left_as_it_is(driver):
    async with driver(resembles, activities=[lookalike]) as stage:
        assert await (await stage.start(resembles)).result()
