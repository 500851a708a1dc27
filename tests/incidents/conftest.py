import pytest

from tests.corpus import steps
from tests.drivers import DRIVERS
from tests.incidents import bank


@pytest.fixture(autouse=True)
def working_bank():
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


@pytest.fixture
def server(temporal_client):
    return _stage("workflow", temporal_client)
