"""One test of a three-step saga: in the simulation, and on a dev server that is already warm.

The test starts the saga, whose third step fails, and checks that the first two were undone.
"""

import asyncio
import statistics
import time

import attrs

from benchmarks.report import show
from yieldwork.dsl import Activity, Compensate, Failure, Program, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

ROUNDS = 100


@attrs.frozen
class Booking:
    trip: str
    part: str


@attrs.define
class SoldOut(Failure):
    part: str


async def book(trip: str, part: str) -> Booking:
    return _book(trip, part)


async def unbook(booking: Booking) -> None:
    undone.append(booking.part)


def _book(trip: str, part: str) -> Booking:
    if part == "car":
        raise SoldOut(part)
    return Booking(trip, part)


undone: list[str] = []


@workflow
def trip(id: str) -> Program[None]:
    for part in ("flight", "hotel", "car"):
        yield Compensate(Activity(book, id, part), undo=lambda booking: Activity(unbook, booking))


def _check() -> None:
    if undone != ["hotel", "flight"]:
        raise AssertionError(undone)
    undone.clear()


def simulated() -> None:
    sim = Simulation(fakes={book: _book, unbook: lambda booking: undone.append(booking.part)})
    try:
        sim.execute(trip, "t1")
    except SoldOut:
        _check()


async def real(client: Client) -> None:
    try:
        await client.execute(trip, "t1")
    except SoldOut:
        _check()


async def _measure() -> dict[str, float]:
    on_server, in_simulation = [], []
    async with await start_server() as server:
        client = Client(server.client)
        async with Worker(client, workflows=[trip], activities=[book, unbook]):
            for _ in range(ROUNDS):
                began = time.perf_counter()
                await real(client)
                between = time.perf_counter()
                for _ in range(50):
                    simulated()
                on_server.append(between - began)
                in_simulation.append((time.perf_counter() - between) / 50)
    ratio = statistics.median(on_server) / statistics.median(in_simulation)
    return {"a saga's test, simulation vs a warm server and worker": ratio}


def measure() -> dict[str, float]:
    """The server's wall time over the simulation's."""
    return asyncio.run(_measure())


if __name__ == "__main__":
    show(measure())
