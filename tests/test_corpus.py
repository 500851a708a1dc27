import pytest

from tests.corpus import cases
from tests.drivers import DRIVERS

CASES = cases()


async def transcript(driver, client, case, **options):
    async with DRIVERS[driver](client, case.workflows, **options) as stage:
        run = await case.play(stage)
        return await run.transcript(), run.id


@pytest.mark.parametrize("name", CASES)
async def test_stream(name, temporal_client, snapshot):
    simulated, _ = await transcript("simulation", temporal_client, CASES[name])
    assert simulated == snapshot


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("driver", "options"),
    [("workflow", {}), ("workflow", {"max_cached_workflows": 0}), ("client", {})],
    ids=["workflow", "uncached", "client"],
)
async def test_a_real_server_agrees_with_the_simulation(name, driver, options, temporal_client):
    simulated, simulated_id = await transcript("simulation", temporal_client, CASES[name])
    real, real_id = await transcript(driver, temporal_client, CASES[name], **options)
    assert real.untimed().replace(real_id, simulated_id) == simulated.untimed()
