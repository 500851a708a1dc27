"""Runs begun by plain SDK workflows carry on under their ports."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity as sdk_activity
from temporalio import worker
from temporalio import workflow as sdk

from tests.deploys.live import deployed, save, settled
from tests.deploys.shop import go
from tests.drivers import eventually
from yieldwork.dsl import Activity, All, Child, Program, Signal, Sleep, workflow
from yieldwork.testing.replay import check_replay


@sdk_activity.defn
async def double(number: int) -> int:
    return number * 2


def doubled(number):
    return sdk.execute_activity(double, number, start_to_close_timeout=timedelta(seconds=60))


async def plain_chain(number):
    return await doubled(await doubled(number))


def chain(number: int) -> Program[int]:
    return (yield from Activity(double, (yield from Activity(double, number))))


async def plain_gather(number):
    return sum(await asyncio.gather(*map(doubled, range(number))))


def gather(number: int) -> Program[int]:
    return sum((yield from All(*(Activity(double, each) for each in range(number)))))


async def plain_timer(number):
    await asyncio.sleep(0.01)
    return await doubled(number)


def timer(number: int) -> Program[int]:
    yield Sleep(0.01)
    return (yield from Activity(double, number))


async def plain_child(number):
    return await sdk.execute_child_workflow(PlainLeaf.run, number)


def child(number: int) -> Program[int]:
    return (yield from Child(leaf, number))


PLAIN = {"chain": plain_chain, "gather": plain_gather, "timer": plain_timer, "child": plain_child}
PORTED = (("chain", chain), ("gather", gather), ("timer", timer), ("child", child))


@sdk.defn(name="leaf", sandboxed=False)
class PlainLeaf:
    @sdk.run
    async def run(self, number: int) -> int:
        return number + 1


@workflow
def leaf(number: int) -> Program[int]:
    yield Sleep(0)
    return number + 1


@sdk.defn(name="twice", sandboxed=False)
class PlainTwice:
    """Does one thing, waits for a signal, and does it again."""

    signalled = False

    @sdk.signal
    def go(self) -> None:
        self.signalled = True

    @sdk.query
    def waiting(self) -> bool:
        return hasattr(self, "first")

    @sdk.run
    async def run(self, shape: str) -> int:
        self.first = await PLAIN[shape](3)
        await sdk.wait_condition(lambda: self.signalled)
        return await PLAIN[shape](self.first)


@workflow
def twice(shape: str) -> Program[int]:
    first = yield from dict(PORTED)[shape](3)
    yield Signal(go)
    return (yield from dict(PORTED)[shape](first))


@pytest.mark.parametrize(
    ("shape", "result"), [("chain", 48), ("gather", 30), ("timer", 12), ("child", 5)]
)
async def test_a_plain_history_replays_and_a_run_in_flight_finishes(
    temporal_client, tmp_path, shape, result
):
    client, queue = temporal_client, temporal_client.task_queue
    async with worker.Worker(
        client.sdk,
        task_queue=queue,
        workflows=[PlainTwice, PlainLeaf],
        activities=[double],
        max_cached_workflows=0,
    ):
        closed, in_flight = [
            await client.sdk.start_workflow(PlainTwice.run, shape, id=queue + id, task_queue=queue)
            for id in "ab"
        ]
        await closed.signal("go")
        assert await closed.result() == result
        await eventually(lambda: in_flight.query("waiting"))
        await settled(client, in_flight.id)
    for run in closed, in_flight:
        await save(client, run.id, tmp_path / f"{run.id}.json")
    assert len(check_replay([twice, leaf], tmp_path)) == 2
    async with deployed(client, twice, leaf, activities=[double]):
        await in_flight.signal("go")
        assert await in_flight.result() == result
