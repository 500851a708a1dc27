"""`python -m tests.chaos.scripts`: interpreted sagas end whole or undone, whatever is killed.

Two scripts at a time interpret every saga of a wave, so that one is its owner and the other waits
to be. The odd sagas run their steps in the script, and the even ones on a worker.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import logging
import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from temporalio import activity
from temporalio.runtime import Runtime, TelemetryConfig

from tests.chaos.ledger import Ledger
from tests.chaos.runner import Report, with_retries
from tests.chaos.saga import Refused
from yieldwork.dsl import Activity, All, Compensate, Failure, Patched, Program, Retry, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

_ROOT = Path(__file__).parents[2]
#: The steps of a stage run at once, and only when those of the stage before have finished.
STAGES = (("reserve",), ("charge", "pick"), ("label",), ("ship",), ("confirm",))
FAULTS = "script killed", "script frozen", "worker killed", "server killed", "deploy"
_OPTIONS = {"timeout": 5, "retry": Retry(attempts=None, first=0.1, cap=1)}
_ABANDONED_EVERY, _CANCELLED_SHARE = 10, 0.2


class Bank:
    def __init__(self, ledger):
        self._ledger = ledger

    def _write(self, saga, step, kind):
        self._ledger.write(saga, step, kind, activity.info().activity_id)

    async def apply(self, saga: int, step: str) -> None:
        self._write(saga, step, "began")
        if random.Random(f"{saga}/{step}").random() < 0.03:
            raise Refused(step)
        await asyncio.sleep(random.uniform(0.1, 0.6))
        self._write(saga, step, "done")

    async def reverse(self, saga: int, step: str) -> None:
        await asyncio.sleep(random.uniform(0, 0.2))
        self._write(saga, step, "undone")


def release(deployed):
    """The saga before or after a deploy, which adds a step."""

    def undoable(saga, step):
        undo = Activity.method(Bank.reverse, saga, step, **_OPTIONS)
        return Compensate(Activity.method(Bank.apply, saga, step, **_OPTIONS), undo=undo)

    @workflow(id=lambda saga: f"order-{saga}")
    def order(saga: int) -> Program[list[str]]:
        steps = ["insure"] if deployed and (yield from Patched("insure")) else []
        for stage in [*([steps] if steps else []), *STAGES]:
            yield All(*[undoable(saga, step) for step in stage])
        return [*steps, *itertools.chain(*STAGES)]

    return order


async def _connect(address):
    logging.disable(logging.ERROR)
    runtime = Runtime(telemetry=TelemetryConfig(logging=None))
    return await with_retries(lambda: Client.connect(address, runtime=runtime))


async def _child(address, ledger, role, *sagas):
    """A worker or a script. It lives until it is killed or its standard input closes."""
    client, bank = await _connect(address), Bank(Ledger(ledger))
    activities, order = [bank.apply, bank.reverse], release(role == "deployed")

    async def interpret(saga):
        own = activities if saga % 2 else ()
        patience = 1 if saga % _ABANDONED_EVERY == 0 else 600
        with contextlib.suppress(Failure):
            start = lambda: client.interpret(order, saga, activities=own, abandon_after=patience)  # noqa: E731
            await with_retries((await with_retries(start)).result)

    async with (
        Worker(client, activities=activities) if role == "worker" else contextlib.nullcontext()
    ):
        runs = asyncio.gather(*(interpret(int(each)) for each in sagas))
        await asyncio.to_thread(sys.stdin.read)
        runs.cancel()
        os._exit(0)


class ScriptChaos:
    def __init__(self, folder, seed=0):
        self._folder, self._chance, self._report = folder, random.Random(seed), Report()
        self._ledger, self._processes, self._role = Ledger(folder / "ledger.db"), [], "script"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._address = f"127.0.0.1:{self._port}"
        #: For each frozen script: its process, and the last entry that it could have been amid.
        self._thawed = []

    def _spawn(self, *command):
        quiet = subprocess.DEVNULL
        self._processes.append(
            subprocess.Popen(command, cwd=_ROOT, stdin=subprocess.PIPE, stdout=quiet)
        )
        return self._processes[-1]

    def _start(self, role, sagas=()):
        words = self._address, self._folder / "ledger.db", role, *map(str, sagas)
        return self._spawn(sys.executable, "-m", "tests.chaos.scripts", "child", *words)

    def _start_server(self):
        options = (
            "--headless",
            "--log-level",
            "never",
            "--ip",
            "127.0.0.1",
            "--port",
            str(self._port),
        )
        database = "--db-filename", self._folder / "server.db"
        return self._spawn(shutil.which("temporal"), "server", "start-dev", *options, *database)

    def _kill(self, process):
        if process.returncode is None:
            process.kill()
            process.communicate()

    async def run(self, sagas, faults, patience):
        """Run the sagas in a wave for each of the `faults`."""
        self._ledger.create()
        endings = {}
        try:
            async with asyncio.timeout(patience):
                self._server, self._worker = self._start_server(), self._start("worker")
                self._client = await with_retries(lambda: Client.connect(self._address))
                for number, fault in enumerate(faults):
                    wave = range(sagas * number // len(faults), sagas * (number + 1) // len(faults))
                    endings |= await self._wave(wave, fault)
        except TimeoutError:
            self._report.violations.append(f"the sagas had not all ended after {patience} s")
        finally:
            for process in self._processes:
                self._kill(process)
        self._audit(endings)
        return self._report

    async def _wave(self, wave, fault):
        owner = self._start(self._role, wave)
        while not all(map(self._ledger.entries, wave)):
            await asyncio.sleep(0.02)
        endings = asyncio.gather(*map(self._ending, wave))
        await asyncio.sleep(self._chance.uniform(0, 0.8))
        self._report.figures[fault] += 1
        if fault == "script frozen":
            self._freeze(owner)
        elif fault == "worker killed":
            self._kill(self._worker)
            self._worker = self._start("worker")
        elif fault == "server killed":
            self._kill(self._server)
            self._server = self._start_server()
        else:
            self._kill(owner)
            self._role = "deployed" if fault == "deploy" else self._role
        other = self._start(self._role, [each for each in wave if each % _ABANDONED_EVERY])
        found = dict(zip(wave, await endings, strict=True))
        if fault == "script frozen":
            await self._thaw(owner)
        self._kill(owner)
        self._kill(other)
        return found

    def _freeze(self, owner):
        """Stop it at a moment when it has no lock on the ledger, which would hold everyone up."""
        path = self._folder / "ledger.db"
        while True:
            owner.send_signal(signal.SIGSTOP)
            os.waitpid(owner.pid, os.WUNTRACED)
            with (
                contextlib.suppress(sqlite3.OperationalError),
                contextlib.closing(sqlite3.connect(path, timeout=0.5)) as database,
            ):
                return database.execute("begin immediate").close()
            self._report.figures["freezes put off"] += 1
            owner.send_signal(signal.SIGCONT)
            time.sleep(0.02)

    async def _thaw(self, owner):
        """Let a displaced owner go on, for as long as it takes to finish its steps in flight."""
        self._thawed.append((owner.pid, len(self._entries())))
        owner.send_signal(signal.SIGCONT)
        await asyncio.sleep(2)  # Nothing is to happen, so there is no event to wait for.

    async def _ending(self, saga):
        run = self._client.handle(release(False), f"order-{saga}")
        if self._chance.random() < _CANCELLED_SHARE:
            await asyncio.sleep(self._chance.uniform(0, 1.5))
            await with_retries(run.cancel)
        try:
            return await with_retries(run.result)
        except Failure as failure:
            return failure

    def _entries(self):
        return self._ledger._execute("select saga, step, kind, process from entries order by rowid")

    def _audit(self, endings):
        figures, violations, ledger = self._report.figures, self._report.violations, self._ledger
        for saga, ending in endings.items():
            failed = isinstance(ending, Failure)
            figures[f"undone after {type(ending).__name__}" if failed else "done"] += 1
            if (standing := ledger.standing(saga)) != (set() if failed else set(ending)):
                violations.append(f"order {saga} ended with {ending!r}, and has {sorted(standing)}")
        stage_of = {step: number for number, stage in enumerate(STAGES) for step in stage}
        reached, stale = collections.defaultdict(lambda: -1), collections.Counter()
        for number, (saga, step, kind, process) in enumerate(self._entries()):
            if kind != "began":
                continue
            if any(process == pid and number >= since for pid, since in self._thawed):
                # It may have been frozen between a checkpoint and the steps of that one stage.
                stale[saga] += 1
                figures["steps begun by a displaced owner"] += 1
                if stale[saga] > max(map(len, STAGES)):
                    violations.append(f"a displaced owner went on with order {saga}")
            elif stage_of.get(step, -1) < reached[saga]:
                violations.append(f"order {saga} began {step} again after it had finished")
            reached[saga] = max(reached[saga], stage_of.get(step, -1))
        figures["steps in flight that ran again"] = ledger.count("began", "count(*) > 1")
        figures["undos"] = ledger.count("undone")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sagas", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=2, help="of every kind of fault")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=900, help="seconds before giving up")
    options, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        chaos = ScriptChaos(Path(folder), options.seed)
        report = asyncio.run(chaos.run(options.sagas, FAULTS * options.rounds, options.patience))
    for name, count in report.figures.items():
        print(f"{count:>6,}  {name}")
    print(f"{len(report.violations):>6,}  violations, in {time.monotonic() - began:.0f} s")
    print(*report.violations[:10], sep="\n")
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(asyncio.run(_child(*sys.argv[2:])) if sys.argv[1:2] == ["child"] else main())
