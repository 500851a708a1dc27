import pytest

from tests.corpus import steps
from tests.drivers import DRIVERS
from tests.incidents import bank
from yieldwork.interpreters.sdk import pending


@pytest.fixture(autouse=True)
def working_bank(monkeypatch):
    # The steps of an inline or interpreted run would be given eight seconds to stop.
    monkeypatch.setattr(pending, "LONGEST_WAIT", 1.2)
    steps.reset()
    bank.BROKEN.clear()
    bank.IDS.clear()


def _stage(name, client):
    def stage(*workflows, activities=(), **options):
        served = [*bank.ACTIVITIES, *activities]
        return DRIVERS[name](client, workflows, activities=served, **options)

    return stage


@pytest.fixture(params=list(DRIVERS))
def driver(request, temporal_client):
    return _stage(request.param, temporal_client)


@pytest.fixture(params=["simulation", "workflow"])
def durable(request, temporal_client):
    return _stage(request.param, temporal_client)


@pytest.fixture
def interpreter(temporal_client):
    return _stage("client", temporal_client)


@pytest.fixture
def server(temporal_client):
    return _stage("workflow", temporal_client)
