"""`Map` beside the library's other features."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from temporalio.worker import SharedStateManager

from tests.drivers import eventually
from tests.maps import work
from tests.maps.work import SEEN, Rejected, forget, square, total
from yieldwork.dsl import (
    Activity,
    Channel,
    Inline,
    Map,
    Program,
    Ref,
    Signal,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import check_replay_on_server

NEVER = Channel("never", None)


def sum_of_squares(count: int) -> Program[int]:
    first = yield from Activity(square, count)
    return first + (yield from Map(square, range(count), limit=2, reduce=total, undo=forget)).value


@workflow
def inline_then_fails() -> Program[None]:
    raise Rejected((yield from Inline(sum_of_squares, 4)))


async def test_inside_an_inline_program(driver):
    async with driver(inline_then_fails, activities=work.ACTIVITIES) as stage:
        with pytest.raises(Rejected, match="30"):
            await (await stage.start(inline_then_fails)).result()
    assert (SEEN["done"], SEEN["undone"]) == (Counter(range(5)), Counter(range(4)))


@workflow
def plain() -> Program[int]:
    return (yield from sum_of_squares(40))


async def test_in_a_process_pool_and_then_in_the_replay_check(temporal_client, monkeypatch):
    monkeypatch.setattr("yieldwork.interpreters.maps.sizes.needs_own_run", lambda part: True)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, get_context("spawn").Manager() as m:
        shared = SharedStateManager.create_from_multiprocessing(m)
        options = {"activity_executor": pool, "shared_state_manager": shared}
        async with Worker(
            temporal_client, workflows=[plain], activities=work.ACTIVITIES, **options
        ):
            run = await temporal_client.start(plain)
            assert await run.result() == sum(n * n for n in range(41))
    query = f"TaskQueue = '{temporal_client.task_queue}' and ExecutionStatus = 'Completed'"

    async def all_listed():
        return (await temporal_client.sdk.count_workflows(query)).count >= 3

    await eventually(all_listed)
    verdicts = await check_replay_on_server([plain], temporal_client, query)
    assert {each.workflow for each in verdicts} == {"plain", "yieldwork.map", "yieldwork.map.part"}


@workflow
def waits() -> Program[None]:
    yield Map(square, range(5), undo=forget)
    yield Signal(NEVER)


async def test_an_operator_can_undo_the_map_of_a_terminated_run(temporal_client):
    async with Worker(temporal_client, workflows=[waits], activities=work.ACTIVITIES):
        run = await temporal_client.start(waits)

        async def waiting():
            return "Signal(never)" in await run.transcript()

        await eventually(waiting)
        await run.terminate()
        await run.undo()
    assert SEEN["undone"] == Counter(range(5))


async def render(number: int) -> Ref[str]:
    return Ref.of(str(number) * 100_000)


def pad(page: Ref[str]) -> str:
    return page.load()[0] * 300_000


@workflow
def renders() -> Program[list[str]]:
    pages = (yield from Map(render, range(10), limit=2)).results
    return (yield from Map(pad, pages, limit=2)).results


async def test_with_storage_items_may_be_refs_and_results_of_any_size(temporal_client, tmp_path):
    address = temporal_client.sdk.service_client.config.target_host
    client = await Client.connect(address, task_queue=temporal_client.task_queue, storage=tmp_path)
    async with Worker(client, workflows=[renders], activities=[render, pad]):
        assert await client.execute(renders) == [str(n) * 300_000 for n in range(10)]
