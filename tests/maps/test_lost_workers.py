"""A map waits for `fetch` and `reduce`, so it must notice when their worker is lost."""

import asyncio
import uuid

from temporalio import activity as sdk
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest

from yieldwork.dsl import Map, Pages, Program, activity, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

HELPERS = f"helpers-{uuid.uuid4()}"


async def same(number: int) -> int:
    return number


@activity(task_queue=HELPERS)
async def list_attempt(cursor: int | None) -> tuple[list[int], int | None]:
    return [sdk.info().attempt], None


@activity(task_queue=HELPERS)
async def last_attempt(_: list[int]) -> int:
    return sdk.info().attempt


@workflow
def lists() -> Program[int]:
    return (yield from Map(same, Pages(list_attempt))).results[0]


@workflow
def reduces() -> Program[int]:
    return (yield from Map(same, [], reduce=last_attempt)).value


async def test_both_are_tried_again_long_before_their_timeout(temporal_client):
    sdk_client = temporal_client.sdk
    poll = PollActivityTaskQueueRequest(
        namespace=sdk_client.namespace, task_queue=TaskQueue(name=HELPERS)
    )
    async with Worker(temporal_client, workflows=[lists, reduces], activities=[same]):
        runs = [await temporal_client.start(each) for each in (lists, reduces)]
        # All that the server sees of a worker that takes a task and dies.
        taken = [await sdk_client.workflow_service.poll_activity_task_queue(poll) for _ in runs]
        assert {each.activity_type.name for each in taken} == {"list_attempt", "last_attempt"}
        helpers = Client(sdk_client, task_queue=HELPERS)
        async with Worker(helpers, activities=[list_attempt, last_attempt]), asyncio.timeout(60):
            assert [await each.result() for each in runs] == [2, 2]


async def list_slowly(cursor: int | None) -> tuple[list[int], int | None]:
    if (info := sdk.info()).attempt == 1:
        sdk.heartbeat("begun")
        await asyncio.sleep(info.heartbeat_timeout.total_seconds() + 2)
    return [info.attempt], None


@workflow
def waits_for_page() -> Program[list[int]]:
    return (yield from Map(same, Pages(list_slowly))).results


async def test_one_that_declares_no_heartbeat_may_send_its_own_seldom(temporal_client):
    async with Worker(temporal_client, workflows=[waits_for_page], activities=[same, list_slowly]):
        assert await temporal_client.execute(waits_for_page) == [1]
