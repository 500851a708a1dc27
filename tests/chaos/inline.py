"""`python -m tests.chaos.inline`: inline sagas through kills, freezes, cancels and a deploy."""

import argparse
import asyncio
import collections
import contextlib
import itertools
import os
import random
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from temporalio.api.enums.v1 import TimeoutType

from tests.chaos.inline_saga import ADDED, RELEASES, Refused
from tests.chaos.ledger import Ledger
from tests.chaos.runner import Report, with_retries
from yieldwork.dsl import Failure
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

_ROOT = Path(__file__).parents[2]
_WORKERS, _CANCELLED_SHARE, _TAKEOVER_SECONDS = 2, 0.2, 10
#: Each wave of sagas meets one of these, in turn.
FAULTS = ("kill", "freeze", "deploy", "server", "kill", "freeze", "kill", "kill", "freeze", "kill")


class Entry(NamedTuple):
    step: str
    kind: str
    process: int
    activity: str
    attempt: int
    time: float


class InlineChaos:
    def __init__(self, folder, *, seed=0, broken=False):
        self._folder, self._seed, self._broken = folder, seed, broken
        self._chance, self.report = random.Random(seed), Report()
        self._ledger = Ledger(folder / "ledger.db")
        self._workers, self._release, self._cancelled = {}, "old", set()
        #: For each saga that a killed or frozen worker had: the seconds until its next step.
        self.takeovers = {"kill": [], "freeze": []}

    async def run(self, sagas, faults, patience):
        """Start the sagas in waves, each of which meets a fault and is then left to end."""
        self._ledger.create()
        await self._start_server(None)
        endings = {}
        try:
            self._address = self._server.client.service_client.config.target_host
            self._client = Client(self._server.client)
            async with asyncio.timeout(patience), asyncio.TaskGroup() as group:
                for wave, fault in enumerate(faults):
                    await self._replace_workers()
                    numbers = range(sagas * wave // len(faults), sagas * (wave + 1) // len(faults))
                    tasks = {saga: group.create_task(self._run_saga(saga)) for saga in numbers}
                    endings |= tasks
                    await self._meet(fault, tasks)
                    await asyncio.wait(tasks.values())
                    self.report.figures[f"waves with fault: {fault}"] += 1
                for saga, task in endings.items():
                    await self._audit(saga, task.result())
        except TimeoutError:
            self.report.violations.append(f"the sagas had not all ended after {patience} s")
        finally:
            for pid in list(self._workers):
                self._kill(pid)
            await self._server.shutdown()
        return self.report

    async def _start_server(self, port):
        database = str(self._folder / "server.db")
        self._server = await start_server(dev_server_database_filename=database, port=port)

    def _kill_server(self):
        """The SDK does not tell its process id. It is our child that has our database."""
        listed = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,args="], text=True)
        for pid, parent, command in (line.split(None, 2) for line in listed.splitlines()):
            if int(parent) == os.getpid() and str(self._folder / "server.db") in command:
                return os.kill(int(pid), signal.SIGKILL)
        raise LookupError("the server is not running")

    async def _replace_workers(self):
        rules = "broken" if self._broken else "whole"
        words = self._address, self._folder / "ledger.db", self._release, str(self._seed), rules
        command = [sys.executable, "-c", "from tests.chaos.inline_saga import main; main()", *words]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        wanted = range(_WORKERS - len(self._workers))
        started = [subprocess.Popen(command, cwd=_ROOT, **pipes) for _ in wanted]
        self._workers |= {worker.pid: worker for worker in started}
        for worker in started:
            assert await asyncio.to_thread(worker.stdout.readline), "a worker did not start"

    def _kill(self, pid):
        worker = self._workers.pop(pid)
        worker.kill()
        worker.communicate()

    async def _run_saga(self, saga):
        cancel_at = self._chance.randint(1, 14) if self._chance.random() < _CANCELLED_SHARE else 0
        run = await with_retries(lambda: self._client.start(RELEASES["old"], saga, task_timeout=4))
        result = asyncio.create_task(with_retries(run.result))
        if cancel_at:
            while not result.done() and self._ledger.entries(saga) < cancel_at:
                await asyncio.sleep(0.1)
            self._cancelled.add(saga)
            await with_retries(run.cancel)
        try:
            return await result
        except Failure as failure:
            return failure

    def _entries(self, saga):
        with contextlib.closing(sqlite3.connect(self._folder / "ledger.db", timeout=60)) as ledger:
            query = (
                "select step, kind, process, activity from entries where saga = ? order by rowid"
            )
            rows = [(*row[:3], *row[3].split()) for row in ledger.execute(query, [saga])]
        return [Entry(*row[:4], int(row[4]), float(row[5])) for row in rows]

    async def _busy_worker(self, tasks):
        """A worker that has done a step of some saga, and begun another."""
        while True:
            for saga in tasks:
                last = self._entries(saga)[-3:]
                if [each.kind for each in last] == ["began", "done", "began"]:
                    return last[-1].process
            if all(task.done() for task in tasks.values()):
                return next(iter(self._workers))
            await asyncio.sleep(0.01)

    async def _meet(self, fault, tasks):
        pid = await self._busy_worker(tasks)
        if fault == "server":
            self._kill_server()
            with contextlib.suppress(RuntimeError):
                await self._server.shutdown()
            await self._start_server(int(self._address.rpartition(":")[2]))
        elif fault == "deploy":
            self._release = "new"
            for each in list(self._workers):
                self._kill(each)
            await self._replace_workers()
        else:
            await self._take_away(pid, fault, tasks)

    async def _take_away(self, pid, fault, tasks):
        """Kill a worker, or freeze it, and wait until another has gone on with its inline steps."""
        if fault == "freeze":
            await self._freeze(pid)
        else:
            self._kill(pid)
        since = time.time()
        last = {saga: each[-1] for saga in tasks if (each := self._entries(saga))}
        held = {
            saga
            for saga, entry in last.items()
            if (entry.process, entry.kind, entry.attempt) == (pid, "began", 1)
            and entry.activity.startswith("inline-")
        }
        while held:
            await asyncio.sleep(0.1)
            for saga in list(held):
                if later := [each.time for each in self._entries(saga) if each.time > since]:
                    self.takeovers[fault].append(later[0] - since)
                if later or tasks[saga].done():
                    held.remove(saga)
        if fault == "freeze":
            self._workers[pid].send_signal(signal.SIGCONT)

    async def _freeze(self, pid):
        """Stop a worker at a moment when it does not hold the ledger's lock."""
        with contextlib.closing(sqlite3.connect(self._folder / "ledger.db", timeout=60)) as ledger:
            ledger.execute("begin immediate")
            self._workers[pid].send_signal(signal.SIGSTOP)
            os.waitpid(pid, os.WUNTRACED)

    async def _audit(self, saga, ending):
        figures, entries = self.report.figures, self._entries(saga)
        failed = isinstance(ending, Failure)
        figures[f"undone after {type(ending).__name__}" if failed else "done"] += 1
        figures["done with the step that the deploy added"] += not failed and ADDED in ending
        began = [each for each in entries if each.kind == "began"]
        figures["attempts"] += len(began)
        figures["checkpoints refused"] += sum(each.kind == "refused" for each in entries)
        figures["segments lost"] += await self._segments_lost(saga)
        found = list(problems(entries))
        if (standing := self._ledger.standing(saga)) != set(() if failed else ending):
            found.append(f"it ended with {ending!r}, and has {sorted(standing)}")
        if failed and not isinstance(ending, Refused) and saga not in self._cancelled:
            found.append(f"it was neither refused nor cancelled, and ended with {ending!r}")
        self.report.violations += [f"order {saga}: {each}" for each in found]

    async def _segments_lost(self, saga):
        history = await self._client.sdk.get_workflow_handle(f"order-{saga}").fetch_history()
        ends = (each.activity_task_timed_out_event_attributes for each in history.events)
        kinds = [each.failure.timeout_failure_info.timeout_type for each in ends]
        return kinds.count(TimeoutType.TIMEOUT_TYPE_HEARTBEAT)  # Only a host has that timeout.


def problems(entries):
    """A step is finished once a later one has begun. Only its first attempt can be a host's."""
    first = {}
    for place, entry in enumerate(entries):
        if entry.kind != "began":
            continue
        earlier = entries[:place]
        order = list(first)
        began = first.setdefault(entry.step, entry)
        # A frozen worker goes on with an attempt that it had been given before.
        overtaken = any(e.step == entry.step and e.attempt > entry.attempt for e in earlier)
        if entry.step in order[:-1] and not overtaken:
            yield f"{entry.step} ran again after {order[-1]} had begun"
        if began is not entry and began.activity != entry.activity:
            yield f"{entry.step} ran as {began.activity} and as {entry.activity}"
        own = [each for each in earlier if each.process == entry.process]
        stale = own and own[-1].kind == "refused" and entry.attempt == 1
        if stale and any(each.step == entry.step and each.kind == "began" for each in earlier):
            yield f"{entry.step} began under a host whose checkpoint had been refused"
    counts = collections.Counter((e.step, e.attempt) for e in entries if e.kind == "began")
    yield from (f"{s} had attempt {n} twice" for (s, n), times in counts.items() if times > 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sagas", type=int, default=500)
    parser.add_argument("--waves", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=900, help="seconds before giving up")
    parser.add_argument("--broken", action="store_true", help="have workers write no checkpoints")
    options = parser.parse_args()
    if not 0 < options.waves <= options.sagas:
        parser.error("--waves must be from 1 to --sagas")
    faults, began = list(itertools.islice(itertools.cycle(FAULTS), options.waves)), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        chaos = InlineChaos(Path(folder), seed=options.seed, broken=options.broken)
        report = asyncio.run(chaos.run(options.sagas, faults, options.patience))
    for name, count in sorted(report.figures.items()):
        print(f"{count:>6,}  {name}")
    for fault, took in chaos.takeovers.items():
        median, most = statistics.median(took or [0]), max(took, default=0)
        print(
            f"{len(took):>6,}  takeovers after a {fault}: median {median:.1f} s, most {most:.1f} s"
        )
        # A frozen worker's open polls take tasks, each of which must then time out.
        if fault == "kill" and most > _TAKEOVER_SECONDS:
            report.violations.append(f"a takeover took over {_TAKEOVER_SECONDS} s")
    print(f"{len(report.violations):>6,}  violations, in {time.monotonic() - began:.0f} s")
    print(*report.violations[:10], sep="\n")
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(main())
