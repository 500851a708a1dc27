"""Maps under killed workers and a killed server: `python -m tests.chaos.maps`.

One map runs to its end, and must count every item once. Another is cancelled halfway, and must
leave nothing standing. Each worker process writes what it does to a file of its own.
"""

import asyncio
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import attrs

from tests.chaos.harness import Chaos, parser_for, run_and_print, run_worker, with_retries
from yieldwork.dsl import (
    Compensate,
    Map,
    Pages,
    Program,
    Progress,
    Retry,
    RunCancelled,
    workflow,
)
from yieldwork.interpreters.maps import part

_PAGE, _LIMIT = 1_000, 16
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
    part._HEARTBEAT_SECONDS = 4  # So that a lost worker is noticed sooner.
    if broken:  # Calls that a lost worker may have made are now taken not to have happened.
        listed = part._Part._retry_or_fail

        def forgetful(self, span, outcome, now):
            span.attempt += 1
            listed(self, span, outcome, now)

        part._Part._retry_or_fail = forgetful
        part.Compensate = lambda step, undo, if_unknown: Compensate(step, undo=undo)
    ledger = os.open(Path(folder) / f"{os.getpid()}.ledger", os.O_WRONLY | os.O_CREAT)
    _SETTINGS.update(ledger=ledger, items=items)
    await run_worker(
        address,
        workflows=[counts, books],
        activities=[list_items, count, add_up, book, unbook],
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    )


class MapChaos(Chaos):
    async def run(self, items, kills, patience):
        self._items = items
        async with self.running(patience, "the maps had not ended"):
            await self._play(self.client, kills)
        self._audit()
        return self.report

    async def _play(self, client, kills):
        counting, booking = await client.start(counts), await client.start(books)
        for kill in range(kills):
            due = self._items * (kill + 1) // (kills + 2)
            await self._keep_workers()
            while self._entries("counted") < due or not self._entries("booked"):
                await self._keep_workers()
            self._kill_a_worker()
            if kill == kills // 2:
                await self.kill_server()
            if kill == kills - 1:
                await with_retries(booking.cancel)
        endings = [asyncio.create_task(with_retries(run.result)) for run in (counting, booking)]
        while not all(each.done() for each in endings):
            await self._keep_workers()
        numbers, violations = range(self._items), self.violations
        expected = Sums(self._items, sum(numbers), sum(n * n for n in numbers))
        if (found := endings[0].exception() or endings[0].result()) != expected:
            violations.append(f"the map answered {found!r}, not {expected}")
        if (progress := await counting.progress()) != Progress(self._items, 0, self._items):
            violations.append(f"its progress ended at {progress}")
        if not isinstance(endings[1].exception(), RunCancelled):
            violations.append(f"the cancelled map ended with {endings[1].exception()!r}")

    async def _keep_workers(self):
        self.replace_workers(serve, str(self.folder), self._items, self.broken)
        await asyncio.sleep(0.1)

    def _kill_a_worker(self):
        """One that has worked, and of those the last to have booked."""

        def last_booking(pid):
            ledger = self.folder / f"{pid}.ledger"
            text = ledger.read_text() if ledger.exists() else ""
            booked = text.rpartition("booked ")[2].partition("\n")[0]
            return booked.split()[-1:], self.chance.random()

        self.kill(max(self.processes, key=last_booking))
        self.figures["workers killed"] += 1

    def _entries(self, kind):
        return sum(each.read_text().count(kind) for each in self.folder.glob("*.ledger"))

    def _audit(self):
        times = {"counted": {}, "booked": {}, "unbooked": {}}
        for ledger in self.folder.glob("*.ledger"):
            for kind, number, at in map(str.split, ledger.read_text().splitlines()):
                times[kind].setdefault(number, []).append(float(at))
        counted, booked, unbooked = times.values()
        figures, violations = self.figures, self.violations
        figures["items counted"], figures["items booked"] = len(counted), len(booked)
        figures["of those, run more than once"] = sum(
            len(each) > 1 for each in (*counted.values(), *booked.values())
        )
        figures["items undone"] = len(unbooked)
        if len(counted) != self._items:
            violations.append(f"{len(counted)} of {self._items} items were run")
        if standing := [n for n, at in booked.items() if max(unbooked.get(n, [0])) < max(at)]:
            violations.append(f"{len(standing)} items are left standing, such as {standing[0]}")


if __name__ == "__main__":
    parser = parser_for(__doc__, broken="break the rule that is checked", items=100_000, kills=8)
    options = parser.parse_args()
    sys.exit(run_and_print(MapChaos, options, options.items, options.kills))
