"""`Version` through a series of deploys, with runs in flight on a real server."""

import pytest

from tests.deploys import shop
from tests.deploys.live import RETRY, deployed, parked, refusal, settled, stuck
from tests.deploys.shop import go, reserve
from yieldwork.dsl import Activity, ContinueAsNew, Program, Signal, UsageError, Version
from yieldwork.testing import Simulation
from yieldwork.testing.replay import check_replay


async def park_one_under_each(client, *generations):
    runs = []
    for generation in generations:
        async with deployed(client, generation):
            runs.append(await parked(client, generation, task_timeout=RETRY))
    return runs


async def finish_under(client, generation, runs):
    async with deployed(client, generation):
        for run in runs:
            await run.send(go)
        return [await run.result() for run in runs]


@pytest.mark.parametrize(
    ("earlier", "deploy", "followed"),
    [
        pytest.param([shop.v1, shop.v2], shop.v2, ["v1", "v2"], id="added"),
        pytest.param([shop.v1, shop.v2, shop.v3], shop.v3, ["v1", "v2", "v3"], id="extended"),
        pytest.param(
            [shop.v2, shop.v3, shop.v1_retired],
            shop.v1_retired,
            ["v2", "v3", "v3"],
            id="first retired",
        ),
        pytest.param([shop.v3, shop.only_v3], shop.only_v3, ["v3", "v3"], id="all but one retired"),
        pytest.param([shop.only_v2], shop.v1_retired, ["v2"], id="extended after retiring"),
        pytest.param([shop.only_v2], shop.unguarded, ["v2"], id="deleted"),
        pytest.param([shop.only_v3], shop.v3, ["v3"], id="retirement rolled back"),
    ],
)
async def test_each_run_keeps_to_the_branch_it_took(temporal_client, earlier, deploy, followed):
    runs = await park_one_under_each(temporal_client, *earlier)
    assert await finish_under(temporal_client, deploy, runs) == followed


async def test_a_run_that_replayed_under_a_version_survives_its_rollback(temporal_client):
    (run,) = await park_one_under_each(temporal_client, shop.v1)
    async with deployed(temporal_client, shop.v2):
        await temporal_client.sdk.get_workflow_handle(run.id).signal("unheard")
        await settled(temporal_client, run.id)
    assert await finish_under(temporal_client, shop.v1, [run]) == ["v1"]


async def test_a_rollback_holds_runs_of_the_new_branch_until_it_is_back(temporal_client):
    (run,) = await park_one_under_each(temporal_client, shop.v3)
    async with deployed(temporal_client, shop.v2):
        await run.send(go)
        await stuck(run)
    async with deployed(temporal_client, shop.v3):
        assert await run.result() == "v3"


@shop.order
def loops(again: bool) -> Program[list[str]]:
    yield Activity(reserve, "pen")
    yield Signal(go)
    return []


@shop.order
def loops_with_a_version(again: bool) -> Program[list[str]]:
    answers = [(yield from Version("loop", "v1", "v2"))]
    yield Activity(reserve, "pen")
    yield Signal(go)
    answers.append((yield from Version("loop", "v1", "v2")))
    answers.append((yield from Version("later", "v1", "v2")))
    if again:
        yield ContinueAsNew(False)
    return answers


async def test_a_site_has_one_answer_in_a_run_and_a_fresh_one_in_the_next(temporal_client):
    async with deployed(temporal_client, loops):
        once, twice = [await parked(temporal_client, loops, again) for again in (False, True)]
    async with deployed(temporal_client, loops_with_a_version):
        for run in once, twice, twice:
            await run.send(go)
        assert await once.result() == ["v1", "v1", "v2"]
        assert await twice.result() == ["v2", "v2", "v2"]


async def test_a_new_run_takes_the_last_name(driver):
    async with driver(shop.v3, activities=shop.ACTIVITIES) as stage:
        run = await stage.start(shop.v3)
        await run.send(go)
        assert await run.result() == "v3"


@pytest.mark.parametrize("name", ["v1", "v2", "v3"])
def test_a_simulation_can_follow_an_old_name_and_its_recording_keeps_to_it(name, tmp_path):
    sim = Simulation(activities=shop.ACTIVITIES, versions={"screening": name})
    run = sim.start(shop.v3)
    run.send(go)
    assert run.result() == name
    sim.record(run).save(tmp_path / "run.json")
    assert check_replay([shop.v3], tmp_path)
    if name == "v2":
        assert "recorded: Version(screening:v2)" in refusal([shop.unguarded], tmp_path)


def test_a_simulation_refuses_a_name_that_the_site_does_not_have():
    sim = Simulation(activities=shop.ACTIVITIES, versions={"screening": "v0"})
    with pytest.raises(UsageError, match="follows 'v0' at 'screening'"):
        sim.execute(shop.v3)
