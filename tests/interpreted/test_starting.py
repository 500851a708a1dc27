"""Only a start that has made a run, or has been let attach to it, may take the run over."""

import asyncio

import pytest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from tests.drivers import eventually
from tests.interpreted import programs
from tests.interpreted.conftest import connect, reached, script
from tests.interpreted.programs import ledger, release, saga
from yieldwork.dsl import AlreadyStarted, Program, Receive, Reply, workflow
from yieldwork.interpreters.protocol.interpreted import resume_queue
from yieldwork.interpreters.protocol.journal import HEARTBEAT_SECONDS


def hold_up(client, method, until):
    """Have each call of one of the service's methods wait for `until()` before it is sent."""
    call = getattr(client.sdk.workflow_service, method)

    async def slow(request, **options):
        await until()
        return await call(request, **options)

    setattr(client.sdk.workflow_service, method, slow)


async def has_no_owner(client, id):
    described = await client.sdk.get_workflow_handle(id).describe()
    pending = described.raw_description.pending_activities
    return any(each.activity_options.task_queue.name == resume_queue(id) for each in pending)


async def test_a_start_that_is_slow_to_be_refused_takes_nothing_over(served, id):
    async with script(served, {id: {"workflow": "saga"}}):
        await reached(id, "held")
    release(id)
    client = await connect(served)
    hold_up(client, "start_workflow_execution", lambda: asyncio.sleep(HEARTBEAT_SECONDS * 1.5))
    with pytest.raises(AlreadyStarted, match="argument id"):
        await client.interpret(saga, "other", id=id)
    request = DescribeTaskQueueRequest(
        namespace=served.sdk.namespace,
        task_queue=TaskQueue(name=resume_queue(id)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    assert not (await served.sdk.workflow_service.describe_task_queue(request)).pollers
    assert await (await served.interpret(saga, id, id=id)).result() == ["a", "b", "held"]
    assert ledger(id) == ["a", "b", "held"]


@workflow(updates=[programs.add])
def answers_once() -> Program[int]:
    request = yield from Receive(programs.add)
    yield Reply(request, request.value + 1)
    return request.value


async def test_a_start_that_misses_its_first_lease_still_answers_its_own_update(served, id):
    client = await connect(served)

    async def missed():
        await eventually(lambda: served.count(query=f"WorkflowId = '{id}'"))
        await eventually(lambda: has_no_owner(served, id))

    hold_up(client, "poll_activity_task_queue", lambda: asyncio.shield(missing))
    missing = asyncio.create_task(missed())
    run = await client.interpret(answers_once, id=id, update=(programs.add, 1))
    assert (run.attached, run.reply, await run.result()) == (False, 2, 1)
