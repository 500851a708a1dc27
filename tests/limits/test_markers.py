"""The patch markers in which a run records what it has decided about its limits."""

import contextlib

import pytest

from tests.drivers import eventually
from tests.limits.programs import ACTIVITIES, take, uses
from tests.limits.scaled import LIMITS
from tests.sagas.gates import replay, worker
from yieldwork.dsl import Activity, LimitExceeded, Program, Sleep, Version, workflow


@workflow
def versioned() -> Program[str]:
    return (yield from Version("pricing", "old", "new"))


async def test_a_patch_activation_callback_decides_only_the_users_patches(temporal_client):
    asked = []

    def refuse(patch):
        asked.append(patch.patch_id)
        return False

    options = {"activities": ACTIVITIES, "patch_activation_callback": refuse}
    async with worker(temporal_client, uses, versioned, **options):
        with pytest.raises(LimitExceeded, match="payload of take"):
            await temporal_client.execute(uses, "payload", 2 * LIMITS.payload_bytes)
        assert await temporal_client.execute(versioned) == "old"
    assert asked == ["pricing:new"]


def marking(*names):
    @workflow(name="marks")
    def marks(refusals: int, sites: int) -> Program[None]:
        for _ in range(refusals):
            with contextlib.suppress(LimitExceeded):
                yield Activity(take, "", id="x" * 2_000)
        for number in range(sites):
            yield Version(f"an earlier change, number {number}", *names)
            yield Sleep(0.001 * (number % 10 == 0))
        yield Version("late", "old", "new")

    return marks


@pytest.mark.parametrize(
    ("refusals", "sites", "names"),
    [(100, 0, ()), (0, 70, ("old", "new")), (0, 70, ("new",))],
    ids=["ours", "the user's", "retired"],
)
async def test_a_version_is_found_after_more_markers_than_the_server_indexes(
    temporal_client, refusals, sites, names
):
    marks = marking(*names)
    async with worker(temporal_client, marks):
        run = await temporal_client.start(marks, refusals, sites)
        await run.result()
    described = await temporal_client.sdk.get_workflow_handle(run.id).describe()
    assert "late:new" not in described.search_attributes["TemporalChangeVersion"]

    async def found():
        return run.id in [each.id async for each in temporal_client.list(version=("late", "new"))]

    await eventually(found, 20)


async def test_such_a_run_replays_after_its_versions_are_retired(temporal_client):
    marks = marking("old", "new")
    async with worker(temporal_client, marks):
        run = await temporal_client.start(marks, 0, 70)
        await run.result()
    for later in (marks, marking("new")):
        await replay(temporal_client, run, later)
