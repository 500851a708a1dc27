"""Runs the sagas, kills workers and the server, mends the runs, and audits the ledger."""

import asyncio
import collections
import contextlib
import json
import random
import subprocess
import sys
from pathlib import Path

import attrs

from tests.chaos.ledger import Ledger
from tests.chaos.saga import order, whole
from yieldwork.dsl import Failure, RunTerminated, ServerUnavailable
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

_ROOT = Path(__file__).parents[2]
_WORKERS = 2
_CANCELLED_SHARE = 0.3
# One saga in so many is terminated, once it has up to so many entries. A whole one has 14 or more.
_TERMINATED_EVERY, _TERMINATED_BY = 20, 13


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
        self._workers, self._targets = {}, set()

    async def run(self, sagas, kills, patience):
        """Start the sagas in `kills` waves, killing a busy worker in each and the server in one.

        From the last third of the waves on, one undo is broken.
        """
        self._ledger.create()
        await self._start_server(None)
        try:
            self._address = self._server.client.service_client.config.target_host
            self._client, endings = Client(self._server.client), {}
            async with asyncio.timeout(patience), asyncio.TaskGroup() as group:
                for wave in range(kills):
                    first, end = sagas * wave // kills, sagas * (wave + 1) // kills
                    if wave == kills * 2 // 3:
                        self._ledger.set_outage("reserve")
                    for saga in range(first, end):
                        cancel = saga > first and self._chance.random() < _CANCELLED_SHARE
                        delay = self._chance.uniform(0, 3) if cancel else None
                        endings[saga] = group.create_task(self._run_saga(saga, delay))
                        if saga % _TERMINATED_EVERY == 1:
                            point = self._chance.randint(1, _TERMINATED_BY)
                            group.create_task(self._terminate_one(saga, point, endings))
                    await self._kill_a_busy_worker(first)
                    if wave == kills // 2:
                        await self._restart_server()
                await self._mend(endings)
        except TimeoutError:
            self._report.violations.append(f"the sagas had not all been mended after {patience} s")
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

    async def _terminate_one(self, saga, entries, endings):
        """Terminate a saga once it has so many entries. If it ends first, take another at once."""
        while self._ledger.entries(saga) < entries and not endings[saga].done():
            await asyncio.sleep(0.1)
        while saga is not None:
            self._targets.add(saga)
            await with_retries(self._client.handle(order, f"order-{saga}").terminate)
            if isinstance(await asyncio.shield(endings[saga]), RunTerminated):
                return
            left = (n for n, task in endings.items() if not task.done() and n not in self._targets)
            saga = next(
                (n for n in left if n % _TERMINATED_EVERY != 1 and self._ledger.entries(n)), None
            )

    async def _yieldwork(self, *words):
        """Run the command, and answer its lines of JSON. If it fails with none, answer `None`."""
        self._replace_workers()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "yieldwork.cli", *words, "--json", "--address", self._address),
            cwd=self._folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        try:
            lines = (await process.communicate())[0].splitlines()
        finally:
            if process.returncode is None:
                process.kill()
        return None if process.returncode and not lines else [json.loads(line) for line in lines]

    async def _mend(self, endings):
        """Do what a person on call would: wait for the list to show the trouble, and act on it."""
        figures = self._report.figures

        def all_ended_or_in(listed):
            ids = {each["id"] for each in listed}
            return all(task.done() or f"order-{saga}" in ids for saga, task in endings.items())

        while not all_ended_or_in(listed := await self._yieldwork("list", "--attention") or []):
            await asyncio.sleep(0.5)
        figures["runs listed as needing attention"] = len(listed)
        self._ledger.set_outage(None)
        while True:
            for action, query in (("undo", "Terminated"), ("retry", "Running")):
                chosen = "--attention", "--query", f"ExecutionStatus = '{query}'", "--yes"
                outcomes = await self._yieldwork(action, *chosen) or []
                # One that is unfinished has outlasted the command's wait, and goes on.
                acted = sum(each["outcome"] in ("done", "unfinished") for each in outcomes)
                figures[f"runs mended by {action}"] += acted
                figures["actions refused, and repeated"] += sum(
                    e["outcome"] == "failed" for e in outcomes
                )
            await asyncio.wait(endings.values(), timeout=3)
            if all_ended_or_in([]) and await self._yieldwork("list", "--attention") == []:
                return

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
        ended = {saga: task.result() for saga, task in endings.items() if not task.cancelled()}
        # An undo that was under way at a termination has no known outcome, so `undo` repeats it.
        cut_short = {saga for saga, ending in ended.items() if isinstance(ending, RunTerminated)}
        if twice := sum(times > 1 + (saga in cut_short) for saga, _, times in ledger.undone_by()):
            violations.append(f"{twice} undos were issued more than once")
