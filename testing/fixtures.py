"""pytest fixtures for tests on a real server. Installing the library installs them.

A server that cannot be started fails the tests that need it; nothing is skipped.
"""

import asyncio
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from temporalio.testing import WorkflowEnvironment

    from ..interpreters.client import Client


@pytest.fixture(scope="session")
def temporal_server() -> Iterator[WorkflowEnvironment]:
    """One dev server for the session, on loopback and a free port. Its client suits any loop."""
    from ..interpreters.sdk.dev_server import start_server

    server = asyncio.run(start_server())
    yield server
    asyncio.run(server.shutdown())


@pytest.fixture
def temporal_client(temporal_server: WorkflowEnvironment) -> Client:
    """A client of that server, with a task queue of its own."""
    from ..interpreters.client import Client

    return Client(temporal_server.client, task_queue=f"test-{uuid.uuid4()}")
