"""The commands that act on runs, in this process, which is far quicker than starting one."""

import contextlib
import io
import json
import os
import sys
from typing import NamedTuple

import pytest

from tests.cli import desk
from tests.drivers import eventually
from yieldwork.cli import app, run_commands
from yieldwork.codecs import Codec
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.protocol.incidents import Incidents
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import start_server


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def outcomes(self):
        """Each run's id and outcome, from an action's `--json`."""
        return {each["id"]: each["outcome"] for each in self.records}

    @property
    def complaint(self):
        assert (self.status, self.out) == (2, ""), self
        return self.err


class Operator:
    """Types commands about the runs of one test, whose ids begin with `prefix`."""

    def __init__(self, client, prefix, capsys, monkeypatch):
        self.client, self.prefix = client, prefix
        self._capsys, self._monkeypatch = capsys, monkeypatch
        #: The options that choose this test's runs.
        self.mine = ("--query", f"TaskQueue = '{client.task_queue}'")

    async def __call__(self, *words, stdin=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        self._capsys.readouterr()
        try:
            status = await app.app(list(words), "yieldwork", standalone_mode=False)
        except Exception as error:
            status = app._report(error)
        return Result(status, *self._capsys.readouterr())

    async def start(self, workflow, *names):
        """A run for each name, which is its argument and ends its id, once the index has them."""
        query = self.mine[1]
        total = await self.client.count(query=query) + len(names)
        runs = [await self.client.start(workflow, each, id=self.prefix + each) for each in names]
        await self.indexed(total)
        return runs

    async def parked(self, *names):
        """Orders that have been charged, and whose shipping is parked."""
        desk.broken.update(f"ship {each}" for each in names)
        runs = await self.start(desk.checkout, *names)
        for run in runs:
            await until(run, lambda status: status.needs_attention)
        return runs

    async def unrefunded(self, *names):
        """Orders that have been cancelled, and whose refund has failed three times."""
        desk.broken.update(f"refund {each}" for each in names)
        runs = await self.parked(*names)
        for run in runs:
            await run.cancel()
        for run in runs:
            await until(run, lambda it: any(e.undo and e.needs_attention for e in it.failing))
        return runs

    async def terminated(self, *names):
        """Orders that have been charged, and then terminated."""
        before = await self.client.count(query=self.mine[1], state="terminated")
        runs = await self.parked(*names)
        for run in runs:
            await run.terminate()
        await self.indexed(before + len(names), state="terminated")
        return runs

    async def indexed(self, total, **where):
        async def counted():
            return await self.client.count(query=self.mine[1], **where) == total

        await eventually(counted)


async def until(run, check):
    """Wait for a run's brief status, which no worker can hold up, to pass the check."""

    async def passes():
        return check(await run.transport.drive(Incidents(Codec(), run.id).status(brief=True)))

    await eventually(passes)


@pytest.fixture
async def op(temporal_client, id, capsys, monkeypatch, tmp_path):
    async with operating(temporal_client, f"{id[:12]}-", capsys, monkeypatch, tmp_path) as made:
        yield made


@pytest.fixture
async def alone(capsys, monkeypatch, tmp_path):
    """As `op`, on a server of its own, for commands that would reach other tests' runs."""
    async with (
        await start_server() as server,
        operating(Client(server.client), "", capsys, monkeypatch, tmp_path) as made,
    ):
        yield made


@contextlib.asynccontextmanager
async def operating(temporal_client, prefix, capsys, monkeypatch, tmp_path):
    for name in [each for each in os.environ if each.startswith(("TEMPORAL_", "YIELDWORK_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_client.sdk.service_client.config.target_host)
    monkeypatch.setenv("YIELDWORK_MODULE", desk.__name__)
    # The command's work is handed back, to be awaited on the test's own event loop.
    monkeypatch.setattr(run_commands, "_run", lambda work: work)
    desk.done.clear()
    desk.broken.clear()
    async with Worker(temporal_client, workflows=desk.WORKFLOWS, activities=desk.ACTIVITIES):
        yield Operator(temporal_client, prefix, capsys, monkeypatch)
