"""Maps under killed workers and a killed server: `python -m tests.chaos.maps`.

One map runs to its end, and must count every item once. Another is cancelled halfway, and must
leave nothing standing. Each worker process writes what it does to a file of its own.
"""

import argparse
import asyncio
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import attrs
import psutil
from temporalio.runtime import Runtime, TelemetryConfig

from tests.chaos.runner import Report, with_retries
from yieldwork.dsl import Compensate, Map, Pages, Program, Progress, Retry, RunCancelled, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.maps import part
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.interpreters.workflow import Worker

_WORKERS, _PAGE, _LIMIT = 2, 1_000, 16
# What a worker process is told. The ledger is a file descriptor.
_SETTINGS = {}


@attrs.frozen
class Sums:
    """Enough to tell that each number is in it once."""

    count: int
    numbers: int
    squares: int


def _write(kind, number):
    os.write(_SETTINGS["ledger"], f"{kind} {number} {time.time()}\n".encode())


async def list_items(cursor: int | None) -> tuple[list[int], int | None]:
    start, end = cursor or 0, _SETTINGS["items"]
    return list(
        range(start, min(start + _PAGE, end))
    ), start + _PAGE if start + _PAGE < end else None


async def count(number: int) -> Sums:
    await asyncio.sleep(0.01)
    _write("counted", number)
    return Sums(1, number, number * number)


async def add_up(sums: list[Sums]) -> Sums:
    return Sums(*map(sum, zip(*map(attrs.astuple, sums), strict=True)))


def book(number: int) -> None:
    time.sleep(0.01)
    _write("booked", number)


def unbook(number: int) -> None:
    _write("unbooked", number)


RETRY = Retry(attempts=None, first=0.1, cap=1)


@workflow
def counts() -> Program[Sums]:
    return (
        yield from Map(count, Pages(list_items), limit=_LIMIT, reduce=add_up, retry=RETRY)
    ).value


@workflow
def books() -> Program[None]:
    yield Map(book, range(10**9), limit=_LIMIT, undo=unbook, retry=RETRY)


async def serve(address, folder, items, broken):
    logging.disable(logging.ERROR)
    part._HEARTBEAT_SECONDS = 4  # So that a lost worker is noticed sooner.
    if broken:  # Calls that a lost worker may have made are now taken not to have happened.
        listed = part._Part._retry_or_fail

        def forgetful(self, span, outcome, now):
            span.attempt += 1
            listed(self, span, outcome, now)

        part._Part._retry_or_fail = forgetful
        part.Compensate = lambda step, undo, if_unknown: Compensate(step, undo=undo)
    ledger = os.open(Path(folder) / f"{os.getpid()}.ledger", os.O_WRONLY | os.O_CREAT)
    _SETTINGS.update(ledger=ledger, items=int(items))
    runtime = Runtime(telemetry=TelemetryConfig(logging=None))
    async with Worker(
        await Client.connect(address, runtime=runtime),
        workflows=[counts, books],
        activities=[list_items, count, add_up, book, unbook],
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    ):
        await asyncio.to_thread(sys.stdin.read)
        os._exit(0)  # Its runner has gone, and perhaps the server, so it cannot wind down.


class MapChaos:
    def __init__(self, folder, *, seed=0, broken=False):
        self._folder, self._broken, self._chance = folder, broken, random.Random(seed)
        self._report, self._workers = Report(), []
        #: When each worker was killed, by its ledger's name.
        self._killed = {}

    async def run(self, items, kills, patience):
        self._items = items
        await self._start_server(None)
        try:
            self._address = self._server.client.service_client.config.target_host
            async with asyncio.timeout(patience):
                await self._play(Client(self._server.client), kills)
        except TimeoutError:
            self._report.violations.append(f"the maps had not ended after {patience} s")
        finally:
            for worker in self._workers:
                worker.kill()
                worker.communicate()
            await self._server.shutdown()
        self._audit()
        return self._report

    async def _play(self, client, kills):
        counting, booking = await client.start(counts), await client.start(books)
        for kill in range(kills):
            due = self._items * (kill + 1) // (kills + 2)
            while self._entries("counted") < due or not self._entries("booked"):
                await self._keep_workers()
            self._kill_a_worker()
            if kill == kills // 2:
                await self._kill_the_server()
            if kill == kills - 1:
                await with_retries(booking.cancel)
        endings = [asyncio.create_task(with_retries(run.result)) for run in (counting, booking)]
        while not all(each.done() for each in endings):
            await self._keep_workers()
        numbers, violations = range(self._items), self._report.violations
        expected = Sums(self._items, sum(numbers), sum(n * n for n in numbers))
        if (found := endings[0].exception() or endings[0].result()) != expected:
            violations.append(f"the map answered {found!r}, not {expected}")
        if (progress := await counting.progress()) != Progress(self._items, 0, self._items):
            violations.append(f"its progress ended at {progress}")
        if not isinstance(endings[1].exception(), RunCancelled):
            violations.append(f"the cancelled map ended with {endings[1].exception()!r}")

    async def _start_server(self, port):
        self._database = str(self._folder / "server.db")
        self._server = await start_server(dev_server_database_filename=self._database, port=port)

    async def _kill_the_server(self):
        for child in psutil.Process().children():
            if child.status() != psutil.STATUS_ZOMBIE and self._database in child.cmdline():
                child.kill()
                self._report.figures["servers killed"] += 1
        await self._server.shutdown()
        await self._start_server(int(self._address.rpartition(":")[2]))

    async def _keep_workers(self):
        for worker in [each for each in self._workers if each.poll() is not None]:
            worker.communicate()  # It was killed, or started while the server was away.
            self._workers.remove(worker)
        while len(self._workers) < _WORKERS:
            words = self._address, self._folder, self._items, "broken" * self._broken
            command = [sys.executable, "-m", "tests.chaos.maps", "serve", *map(str, words)]
            root = Path(__file__).parents[2]
            self._workers.append(subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE))
        await asyncio.sleep(0.1)

    def _kill_a_worker(self):
        """One that has worked, and of those the last to have booked."""

        def last_booking(worker):
            ledger = self._folder / f"{worker.pid}.ledger"
            text = ledger.read_text() if ledger.exists() else ""
            return text.rpartition("booked ")[2].partition("\n")[0].split()[
                -1:
            ], self._chance.random()

        worker = max(self._workers, key=last_booking)
        worker.kill()
        worker.wait()
        self._report.figures["workers killed"] += 1

    def _entries(self, kind):
        return sum(each.read_text().count(kind) for each in self._folder.glob("*.ledger"))

    def _audit(self):
        times = {"counted": {}, "booked": {}, "unbooked": {}}
        for ledger in self._folder.glob("*.ledger"):
            for kind, number, at in map(str.split, ledger.read_text().splitlines()):
                times[kind].setdefault(number, []).append(float(at))
        counted, booked, unbooked = times.values()
        figures, violations = self._report.figures, self._report.violations
        figures["items counted"], figures["items booked"] = len(counted), len(booked)
        figures["of those, run more than once"] = sum(
            len(each) > 1 for each in (*counted.values(), *booked.values())
        )
        figures["items undone"] = len(unbooked)
        if len(counted) != self._items:
            violations.append(f"{len(counted)} of {self._items} items were run")
        if standing := [n for n, at in booked.items() if max(unbooked.get(n, [0])) < max(at)]:
            violations.append(f"{len(standing)} items are left standing, such as {standing[0]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=900, help="seconds before giving up")
    parser.add_argument("--broken", action="store_true", help="break the rule that is checked")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chaos = MapChaos(Path(folder), seed=options.seed, broken=options.broken)
        report = asyncio.run(chaos.run(options.items, options.kills, options.patience))
    for name, figure in report.figures.items():
        print(f"{figure:>8,}  {name}")
    print(f"{len(report.violations):>8,}  violations", *report.violations, sep="\n")
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(asyncio.run(serve(*sys.argv[2:])) if sys.argv[1:2] == ["serve"] else main())
