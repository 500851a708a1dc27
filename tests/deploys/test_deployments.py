"""Worker deployment versioning, which the library passes through to the server."""

import pytest
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.service import RPCError
from temporalio.worker import WorkerDeploymentConfig

from tests.deploys import shop
from tests.deploys.live import deployed, parked
from tests.deploys.shop import go
from tests.drivers import eventually
from yieldwork.dsl import Activity, Info, Program, Signal, Status, activity, workflow
from yieldwork.interpreters.workflow import Worker


def build(client, id, versioning, default):
    """A workflow and a worker that say which build ran the last task and the activity."""

    @activity(name="which")
    async def which() -> str:
        return id

    @workflow(name="versioned", versioning=versioning)
    def versioned() -> Program[list[str]]:
        yield Signal(go)
        status = yield from Status((yield from Info()).id)
        return [id, (yield from Activity(which)), status.state]

    config = WorkerDeploymentConfig(WorkerDeploymentVersion(client.task_queue, id), True, default)
    return versioned, deployed(client, versioned, activities=[which], deployment_config=config)


async def make_current(client, id):
    request = SetWorkerDeploymentCurrentVersionRequest(
        namespace=client.sdk.namespace, deployment_name=client.task_queue, build_id=id
    )

    async def accepted():
        try:
            return await client.sdk.workflow_service.set_worker_deployment_current_version(request)
        except RPCError:  # Until the server has seen that build poll.
            return None

    await eventually(accepted, 120)


@pytest.mark.parametrize(
    ("versioning", "default", "ends_on"),
    [
        ("pinned", VersioningBehavior.UNSPECIFIED, "1"),
        ("auto_upgrade", VersioningBehavior.PINNED, "2"),
        (None, VersioningBehavior.PINNED, "1"),
    ],
    ids=["pinned", "auto_upgrade", "the worker's default"],
)
async def test_a_run_stays_on_its_build_or_moves(temporal_client, versioning, default, ends_on):
    client = temporal_client
    (versioned, first), (_, second) = (build(client, id, versioning, default) for id in "12")
    async with first, second:
        await make_current(client, "1")
        run = await parked(client, versioned)
        await make_current(client, "2")

        async def new_runs_go_to_the_second():
            fresh = await client.start(versioned, signal=(go, None))
            return await fresh.result() == ["2", "2", "running"]

        await eventually(new_runs_go_to_the_second, 120)
        await run.send(go)
        assert await run.result() == [ends_on, ends_on, "running"]


async def test_a_workflow_that_names_its_versioning_runs_on_an_unversioned_worker(temporal_client):
    @workflow(versioning="pinned")
    def pinned() -> Program[int]:
        yield Info()
        return 1

    async with deployed(temporal_client, pinned):
        assert await temporal_client.execute(pinned) == 1


async def test_workflows_and_activities_can_have_a_worker_each_in_one_process(temporal_client):
    async with (
        Worker(temporal_client, workflows=[shop.v1]),
        Worker(temporal_client, activities=shop.ACTIVITIES),
    ):
        assert await temporal_client.execute(shop.v1, signal=(go, None)) == "v1"
