import uuid

import pytest

from tests.limits.scaled import LIMITS, start_scaled_server
from yieldwork.interpreters.client import Client


@pytest.fixture(scope="package")
async def scaled_server():
    async with await start_scaled_server() as server:
        yield server


@pytest.fixture
def temporal_client(scaled_server):
    """In this package every driver has the lowered limits."""
    return Client(scaled_server.client, task_queue=f"test-{uuid.uuid4()}", limits=LIMITS)
