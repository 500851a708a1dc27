"""Runs the sagas, kills workers and the server, and audits the ledger afterwards."""

import asyncio
import collections
import contextlib
import random
import subprocess
import sys
from pathlib import Path

import attrs

from tests.chaos.ledger import Ledger
from tests.chaos.saga import order, whole
from yieldwork.dsl import Failure, ServerUnavailable
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

_ROOT = Path(__file__).parents[2]
_WORKERS = 2
_CANCELLED_SHARE = 0.3


@attrs.define
class Report:
    figures: collections.Counter = attrs.Factory(collections.Counter)
    #: Each way in which the promise was broken.
    violations: list[str] = attrs.Factory(list)


async def with_retries(call):
    while True:
        with contextlib.suppress(ServerUnavailable):
            return await call()
        await asyncio.sleep(0.2)


def start_worker(address, ledger, program, seed, broken):
    """`program` is "saga" or the name of a release. The worker writes a line once it is serving."""
    words = address, ledger, program, str(seed), "broken" if broken else "whole"
    command = [sys.executable, "-m", "tests.chaos.worker", *words]
    return subprocess.Popen(command, cwd=_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


class ChaosRunner:
    def __init__(self, folder, *, seed=0, broken=False):
        self._folder, self._seed, self._broken = folder, seed, broken
        self._chance, self._report = random.Random(seed), Report()
        self._ledger = Ledger(folder / "ledger.db")
        self._workers = {}

    async def run(self, sagas, kills, patience):
        """Start the sagas in `kills` waves, killing a busy worker in each and the server in one."""
        self._ledger.create()
        await self._start_server(None)
        try:
            self._address = self._server.client.service_client.config.target_host
            self._client, endings = Client(self._server.client), {}
            async with asyncio.timeout(patience), asyncio.TaskGroup() as group:
                for wave in range(kills):
                    first, end = sagas * wave // kills, sagas * (wave + 1) // kills
                    for saga in range(first, end):
                        cancel = saga > first and self._chance.random() < _CANCELLED_SHARE
                        delay = self._chance.uniform(0, 3) if cancel else None
                        endings[saga] = group.create_task(self._run_saga(saga, delay))
                    await self._kill_a_busy_worker(first)
                    if wave == kills // 2:
                        await self._restart_server()
                while not all(each.done() for each in endings.values()):
                    self._replace_workers()
                    await asyncio.wait(endings.values(), timeout=1)
        except TimeoutError:
            self._report.violations.append(f"the sagas had not all ended after {patience} s")
        finally:
            for worker in self._workers.values():
                self._kill(worker)
            await self._server.shutdown()
        self._audit(endings)
        return self._report

    async def _start_server(self, port):
        database = str(self._folder / "server.db")
        self._server = await start_server(dev_server_database_filename=database, port=port)

    async def _restart_server(self):
        await self._server.shutdown()
        await self._start_server(int(self._address.rpartition(":")[2]))
        self._report.figures["server restarts"] += 1

    def _replace_workers(self):
        for worker in [each for each in self._workers.values() if each.poll() is not None]:
            self._kill(self._workers.pop(worker.pid))  # It started while the server was away.
        while len(self._workers) < _WORKERS:
            ledger = self._folder / "ledger.db"
            worker = start_worker(self._address, ledger, "saga", self._seed, self._broken)
            self._workers[worker.pid] = worker

    def _kill(self, worker):
        worker.kill()
        worker.communicate()

    async def _kill_a_busy_worker(self, since):
        while self._ledger.last_writer(since) not in self._workers:
            self._replace_workers()
            await asyncio.sleep(0.05)
        await asyncio.sleep(self._chance.uniform(0, 1.5))
        self._kill(self._workers.pop(self._ledger.last_writer(since)))
        self._report.figures["workers killed"] += 1

    async def _run_saga(self, saga, cancel_after):
        run = await with_retries(lambda: self._client.start(order, saga, task_timeout=4))
        if cancel_after is not None:
            await asyncio.sleep(cancel_after)
            await with_retries(run.cancel)
        try:
            return await with_retries(run.result)
        except Failure as failure:
            return failure

    def _audit(self, endings):
        figures, violations, ledger = self._report.figures, self._report.violations, self._ledger
        for saga, task in endings.items():
            if task.cancelled():
                violations.append(f"order {saga} never ended")
                continue
            ending = task.result()
            failed = isinstance(ending, Failure)
            figures[f"undone after {type(ending).__name__}" if failed else "done"] += 1
            if (standing := ledger.standing(saga)) != (set() if failed else whole(ending)):
                violations.append(f"order {saga} ended with {ending!r}, and has {sorted(standing)}")
        figures["steps that took effect"] = ledger.count("done")
        figures["of those, run more than once"] = ledger.count("done", "count(*) > 1")
        figures["undos"] = ledger.count("undone")
        if twice := ledger.count("undone", "count(distinct activity) > 1"):
            violations.append(f"{twice} undos were issued more than once")
