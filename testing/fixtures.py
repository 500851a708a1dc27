"""pytest fixtures for tests on a real server. Installing the library installs them.

A server that cannot be started fails the tests that need it; nothing is skipped.
"""

import asyncio
import uuid
from collections.abc import Iterator

import pytest
lazy from temporalio.testing import WorkflowEnvironment

lazy from ..interpreters.client import Client
lazy from ..interpreters.sdk.dev_server import start_server


@pytest.fixture(scope="session")
def temporal_server() -> Iterator[WorkflowEnvironment]:
    """One dev server for the session, on loopback and a free port. Its client suits any loop."""

    server = asyncio.run(start_server())
    yield server
    asyncio.run(server.shutdown())


@pytest.fixture
def temporal_client(temporal_server: WorkflowEnvironment) -> Client:
    """A client of that server, with a task queue of its own."""

    return Client(temporal_server.client, task_queue=f"test-{uuid.uuid4()}")
