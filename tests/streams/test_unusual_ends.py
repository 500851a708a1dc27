"""Readers of a run that an operator steps into, and of values that have their own encoding."""

import asyncio

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetActivityRequest

from tests.drivers import eventually
from tests.streams.programs import go
from yieldwork.dsl import Activity, ContinueAsNew, Emit, Program, Retry, Signal, Stream, workflow
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

audio, calls = Stream("audio", bytes), Stream("calls", int)


async def read(run, stream):
    async with asyncio.timeout(20):
        return [item.value async for item in run.stream(stream)]


@workflow
def records(chunk: int) -> Program[None]:
    yield Emit(audio, bytes([chunk]))
    yield Signal(go)
    if not chunk:
        yield ContinueAsNew(1)


def test_a_reader_of_bytes_follows_a_run_that_continues():
    run = Simulation().start(records, 0)
    items = run.stream(audio)
    assert next(items).value == b"\0"
    run.send(go)
    assert next(items).value == b"\1"


@workflow
def moves_away() -> Program[None]:
    yield Emit(calls, 1)
    yield ContinueAsNew(task_queue="unserved")


async def test_a_run_that_is_terminated_before_its_first_task(temporal_client):
    async def has_moved():
        return (await temporal_client.sdk.get_workflow_handle(run.id).describe()).task_queue == (
            "unserved"
        )

    async with Worker(temporal_client, workflows=[moves_away]):
        delayed = await temporal_client.start(moves_away, delay=100)
        run = await temporal_client.start(moves_away)
        await eventually(has_moved)
        await delayed.terminate()
        await run.terminate()
        assert (await read(delayed, calls), await read(run, calls)) == ([], [1])


async def test_the_items_of_an_activity_that_was_reset(temporal_client):
    attempts = []

    async def flaky() -> None:
        attempts.append(activity.info().attempt)
        calls.emit(len(attempts))
        if len(attempts) < 3:
            raise ConnectionError

    @workflow
    def tries() -> Program[None]:
        yield Activity(flaky, retry=Retry(first=0.1, factor=1_000, cap=100))

    async def waits_for_its_third_attempt():
        return [each for each in (await run.status()).failing if each.attempt == 2]

    async with Worker(temporal_client, workflows=[tries], activities=[flaky]):
        run, sdk = await temporal_client.start(tries), temporal_client.sdk
        await eventually(waits_for_its_third_attempt)
        execution = WorkflowExecution(workflow_id=run.id)
        await sdk.workflow_service.reset_activity(
            ResetActivityRequest(namespace=sdk.namespace, execution=execution, type="flaky")
        )
        assert (await read(run, calls), attempts) == ([1, 2, 3], [1, 2, 1])
