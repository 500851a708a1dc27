import contextlib

import pytest
from temporalio.converter import ExternalStorage, InMemoryPayloadCache

from tests.drivers import LiveStage, SimulatedStage
from tests.limits.scaled import converting
from tests.limits.test_encodings import Shelf
from tests.storage.stores import ENCRYPTED, Switch, connect
from yieldwork.interpreters.storage import driver
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(driver, "PATIENCE", 0.1)


@pytest.fixture
def switch(tmp_path):
    made = Switch(tmp_path)
    yield made
    made.down = False


@pytest.fixture(params=["simulation", "client", "encrypted", "cached", "own driver"])
def stored(request, temporal_client, tmp_path):
    """Each way of running with storage: `async with stored(workflows, activities) as stage`.

    "client" is the client interpreter. The last three are durable runs.
    """

    @contextlib.asynccontextmanager
    async def enter(workflows, activities=()):
        if (name := request.param) == "simulation":
            sim = Simulation(workflows=workflows, activities=activities, storage=True)
            yield SimulatedStage(sim)
            return
        if name == "own driver":
            storage = ExternalStorage([Shelf()], payload_size_threshold=100_000)
            client = converting(temporal_client, external_storage=storage)
        else:
            options = {"data_converter": ENCRYPTED} if name == "encrypted" else {}
            if name == "cached":
                options = {"payload_cache": InMemoryPayloadCache()}
            client = await connect(temporal_client, tmp_path, **options)
        async with Worker(client, workflows=workflows, activities=activities):
            yield LiveStage(name, client)

    return enter
