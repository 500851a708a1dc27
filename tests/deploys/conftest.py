import itertools

import pytest

from tests.deploys import shop
from tests.deploys.live import deployed, parked, save
from yieldwork.testing import Simulation


@pytest.fixture(params=["history", "recording"])
def stored(request, temporal_client, tmp_path):
    """`await stored(workflow)` runs it until it waits for `go`, or to its end, and gives a file."""
    names = (tmp_path / f"run-{number}.json" for number in itertools.count(1))

    async def history(workflow, *, activities=(), needs=(), finish=False):
        async with deployed(temporal_client, workflow, *needs, activities=activities):
            run = await parked(temporal_client, workflow)
            if finish:
                await run.send(shop.go)
                await run.result()
        return await save(temporal_client, run.id, next(names))

    async def recording(workflow, *, activities=(), needs=(), finish=False):
        sim = Simulation(workflows=needs, activities=[*shop.ACTIVITIES, *activities])
        run = sim.start(workflow)
        sim.advance(60)
        if finish:
            run.send(shop.go)
            run.result()
        sim.record(run).save(file := next(names))
        return file

    return history if request.param == "history" else recording
