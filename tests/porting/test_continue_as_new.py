"""Continuing as another workflow, on another queue or with other options."""

from datetime import datetime, timedelta

import pytest
from temporalio import worker
from temporalio.common import WorkerDeploymentVersion

from tests.corpus.steps import Declined, revert, step, undoable
from tests.deploys.test_deployments import make_current
from tests.drivers import eventually
from tests.porting.histories import events
from yieldwork.dsl import (
    Activity,
    Channel,
    ContinueAsNew,
    Info,
    Now,
    Program,
    RunTimedOut,
    Signal,
    UsageError,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation, check_replay

go = Channel("go", None)


@workflow
def second_half(since: datetime) -> Program[str]:
    info, now = (yield from Info()), (yield from Now())
    assert now - since >= timedelta(seconds=0.2)
    yield Signal(go)
    yield Activity(step, f"{info.workflow} on {info.task_queue.rpartition('-')[2]}")
    raise Declined(1)


@workflow
def first_half(queue: str) -> Program[str]:
    yield undoable("a")
    options = {"task_queue": queue, "delay": 0.2, "task_timeout": 20}
    now = yield from Now()
    return (yield from ContinueAsNew(now, workflow=second_half, undos="carry", **options))


async def test_a_run_continues_as_another_workflow_on_another_queue(driver, temporal_client):
    queue = f"{temporal_client.task_queue}-other"
    # It lacks the undo, which must stay on the first queue.
    other = Worker(temporal_client, task_queue=queue, workflows=[second_half], activities=[step])
    async with driver(first_half) as stage, other:
        run = await stage.start(first_half, queue)
        await run.send(go)
        with pytest.raises(Declined):
            await run.result()
        assert "Activity('revert', 'a')" in await run.transcript()
        if stage.name == "workflow":
            (started,) = await events(temporal_client, run.id, "workflow_execution_started")
            assert started.workflow_task_timeout.seconds == 20
    assert stage.ledger == ["a", "second_half on other", "-a"]


def test_a_recording_follows_the_run_to_the_other_workflow(tmp_path):
    sim = Simulation(activities=[step, revert])
    run = sim.start(first_half, "other")
    run.send(go)
    sim.advance(1)
    sim.record(run).save(tmp_path / "run.json")
    check_replay([first_half, second_half], tmp_path)
    with pytest.raises(AssertionError, match="no workflow is named second_half"):
        check_replay([first_half], tmp_path)


async def test_the_next_run_gets_a_timeout_that_undoes(driver):
    @workflow
    def program(continued: bool) -> Program[None]:
        if not continued:
            yield undoable("a")
            yield ContinueAsNew(True, run_timeout=0.1, undos="carry")
        yield Signal(go)

    async with driver(program) as stage:
        with pytest.raises(RunTimedOut):
            await (await stage.start(program, False)).result()
    assert stage.ledger == ["a", "-a"]


async def test_a_pinned_run_can_upgrade_as_it_continues(temporal_client):
    client = temporal_client

    def build(id):
        @workflow(name="pinned", versioning="pinned")
        def pinned(continued: bool) -> Program[str]:
            if not continued:
                yield Signal(go)
                yield ContinueAsNew(True, upgrade=True)
            return id

        config = worker.WorkerDeploymentConfig(WorkerDeploymentVersion(client.task_queue, id), True)
        return pinned, Worker(client, workflows=[pinned], deployment_config=config)

    async def new_runs_go_to_the_second():
        return await client.execute(pinned, True) == "2"

    (pinned, first), (_, second) = map(build, "12")
    async with first, second:
        await make_current(client, "1")
        run = await client.start(pinned, False)
        await eventually(lambda: events(client, run.id, "workflow_task_completed"))
        await make_current(client, "2")
        await eventually(new_runs_go_to_the_second, 120)
        await run.send(go)
        assert await run.result() == "2"


def test_the_other_workflow_must_have_the_same_result_type():
    @workflow
    def program() -> Program[int]:
        return (yield from ContinueAsNew("queue", workflow=first_half))

    with pytest.raises(UsageError, match="cannot continue as first_half"):
        Simulation().execute(program)
