"""The differences that docs/from-the-sdk.md lists, and the spellings that it gives for them."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, worker
from temporalio import workflow as sdk

from yieldwork.dsl import (
    Activity,
    All,
    Join,
    Patched,
    Program,
    Race,
    Sleep,
    Spawn,
    Timeout,
    Version,
    workflow,
)
from yieldwork.interpreters.workflow import Plugin


@activity.defn
async def left() -> None:
    pass


@activity.defn
async def right() -> None:
    pass


def execute(fn):
    return sdk.execute_activity(fn, start_to_close_timeout=timedelta(minutes=1))


@sdk.defn(sandboxed=False)
class Original:
    @sdk.run
    async def run(self, case: str) -> None:
        match case:
            case "zero_sleep":
                await sdk.sleep(0)
            case "gather":
                await asyncio.gather(execute(left), execute(left))
            case "patched":
                sdk.patched("site:v2")
            case "wait_for":
                await asyncio.wait_for(execute(left), 600)
            case "create_task":
                task = asyncio.create_task(execute(left))
                await execute(right)
                await task
        await execute(right)


@workflow(name="Original")
def differing(case: str) -> Program[None]:
    match case:
        case "zero_sleep":
            yield Sleep(0)
        case "gather":
            yield All(Activity(left), Activity(left), limit=1)
        case "patched":
            yield Version("site:v2", "v1", "v2")
        case "wait_for":
            yield Timeout(Activity(left), 600)
        case "create_task":
            task = yield from Spawn(Activity(left))
            yield Activity(right)
            yield Join(task)
    yield Activity(right)


@workflow(name="Original")
def faithful(case: str) -> Program[None]:
    match case:
        case "zero_sleep":
            yield Sleep(0.001)
        case "gather":
            yield All(Activity(left), Activity(left))
        case "patched":
            yield Patched("site:v2")
        case "wait_for":
            yield Race(Sleep(600), Activity(left))
        case "create_task":
            yield All(Activity(right), Activity(left))
    yield Activity(right)


async def replay(port, history):
    await worker.Replayer(workflows=[], plugins=[Plugin(workflows=[port])]).replay_workflow(history)


@pytest.mark.parametrize("case", ["zero_sleep", "gather", "patched", "wait_for", "create_task"])
async def test_only_the_documented_spelling_keeps_an_sdk_history(case, temporal_client):
    client, queue = temporal_client.sdk, temporal_client.task_queue
    async with worker.Worker(
        client, task_queue=queue, workflows=[Original], activities=[left, right]
    ):
        run = await client.start_workflow(Original.run, case, id=queue, task_queue=queue)
        await run.result()
    history = await run.fetch_history()
    await replay(faithful, history)
    with pytest.raises(sdk.NondeterminismError):
        await replay(differing, history)
