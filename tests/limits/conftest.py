import uuid

import pytest

from tests.drivers import ENDPOINT, open_endpoint, operations_of
from tests.limits.programs import SERVICES
from tests.limits.scaled import LIMITS, start_scaled_server
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker


@pytest.fixture(scope="package")
async def scaled_server():
    async with await start_scaled_server() as server:
        client = Client(server.client, task_queue=ENDPOINT, limits=LIMITS)
        await open_endpoint(client.sdk)
        async with Worker(client, workflows=SERVICES, operations=operations_of(SERVICES)):
            yield server


@pytest.fixture
def temporal_client(scaled_server):
    """In this package every driver has the lowered limits."""
    return Client(scaled_server.client, task_queue=f"test-{uuid.uuid4()}", limits=LIMITS)
