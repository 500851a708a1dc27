"""How many paths `explore` covers in a second of CPU, for a five-step saga at depth 2.

Each path makes a `Simulation`, runs the saga, checks an invariant and replays the run, unless
a run with the same events and commands has been replayed already.
"""

import contextlib
import time

import attrs

from yieldwork.dsl import Activity, Compensate, Failure, Program, workflow
from yieldwork.testing import Faults, Simulation, explore

ROUNDS = 10
STEPS = ("flight", "hotel", "car", "insurance", "payment")


@attrs.frozen
class Booking:
    trip: str
    part: str


def book(booking: Booking) -> str:
    raise NotImplementedError("only its fake runs")


def unbook(booking: Booking) -> None:
    raise NotImplementedError("only its fake runs")


@workflow
def travel(trip: str) -> Program[list[str]]:
    references = []
    for part in STEPS:
        booking = Booking(trip, part)
        yield Compensate(undo=Activity(unbook, booking))
        references.append((yield from Activity(book, booking)))
    return references


def scenario(faults: Faults) -> None:
    booked: set[Booking] = set()

    def fake_book(booking: Booking) -> str:
        booked.add(booking)
        return booking.part.upper()

    sim = Simulation(fakes={book: fake_book, unbook: booked.discard}, faults=faults)
    expected = 0
    with contextlib.suppress(Failure):
        expected = len(sim.execute(travel, "trip-1"))
    assert len(booked) == expected


def measure() -> dict[str, float]:
    """Paths a second, in the best of a few rounds so that a busy neighbour counts for little."""
    best = 0.0
    for _ in range(ROUNDS):
        start = time.process_time()
        paths = len(explore(scenario).paths)
        best = max(best, paths / (time.process_time() - start))
    return {"explore, five-step saga, paths a second": best}


if __name__ == "__main__":
    for label, rate in measure().items():
        print(f"{label:<44}{rate:8,.0f}")
