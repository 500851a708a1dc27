import asyncio
import contextlib
import json
import subprocess
import sys
import uuid
from datetime import timedelta

import pytest
import pytest_asyncio

from tests.conftest import ROOT
from tests.drivers import eventually
from tests.interpreted import programs
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.journals import read_journal
from yieldwork.interpreters.workflow import Worker


@pytest.fixture(scope="module", autouse=True)
def ledgers(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(programs.FOLDER, str(tmp_path_factory.mktemp("ledgers")))
        yield


def worker_for(client):
    return Worker(
        client,
        workflows=[programs.child],
        activities=[*programs.ACTIVITIES, programs.echo],
        graceful_shutdown_timeout=timedelta(0),
        max_heartbeat_throttle_interval=timedelta(seconds=0.2),
    )


@pytest_asyncio.fixture(scope="module")
async def served(temporal_server, ledgers):
    """A client whose task queue has a worker. That has none of the interpreted programs."""
    client = Client(temporal_server.client, task_queue=f"served-{uuid.uuid4()}")
    async with worker_for(client):
        yield client


def another(client):
    """A client that shares no memory with this one's runs, as in another process."""
    return Client(client.sdk, task_queue=client.task_queue)


def address_of(client):
    return client.sdk.service_client.config.target_host


async def connect(like, **options):
    """A client with a connection of its own."""
    return await Client.connect(address_of(like), **{"task_queue": like.task_queue, **options})


@contextlib.asynccontextmanager
async def script(client, runs, style="waits", *cue):
    """A process that interprets `runs`, which maps ids to the arguments of `script.interpret`.

    One that leaves does so once its run is held, or else once the ledger `cue` says "leave".
    """
    runs = {id: {"task_queue": client.task_queue, **options} for id, options in runs.items()}
    words = "-m", "tests.interpreted.script", address_of(client), style, json.dumps(runs), *cue
    process = await asyncio.create_subprocess_exec(
        sys.executable, *words, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        sys.stderr.write((await process.communicate())[1].decode())


async def ending(process):
    """Its exit status and what it printed. It must have printed no warning or traceback."""
    out, errors = await asyncio.wait_for(process.communicate(), 60)
    assert errors.decode() == ""
    return process.returncode, out.decode()


async def journal_of(client, id):
    """The entries that the server has."""
    described = await client.sdk.get_workflow_handle(id).describe()
    return (await read_journal(client.sdk, described)).entries


async def reached(id, *names):
    await eventually(lambda: set(names) <= set(programs.ledger(id)), 60)
