"""How many paths `explore` covers in a second of CPU, at depth 2, for two sagas.

Each path makes a `Simulation`, runs the saga, checks an invariant and replays the run, unless
a run with the same events and commands has been replayed already.
"""

import contextlib
import time
from collections.abc import Callable

import attrs

from yieldwork.dsl import Activity, All, Call, Compensate, Failure, Program, workflow
from yieldwork.testing import Faults, Simulation, explore

STEPS = ("flight", "hotel", "car", "insurance", "payment")
LEGS = tuple(f"leg {number}" for number in range(1, 13))
GUESTS = ("Ada", "Ben", "Cy")


@attrs.frozen
class Booking:
    trip: str
    part: str


def book(booking: Booking) -> str:
    raise NotImplementedError("only its fake runs")


def unbook(booking: Booking) -> None:
    raise NotImplementedError("only its fake runs")


def reserve(booking: Booking) -> Program[str]:
    yield Compensate(undo=Activity(unbook, booking))
    return (yield from Activity(book, booking))


@workflow
def travel(trip: str) -> Program[list[str]]:
    references = []
    for part in STEPS:
        references.append((yield from reserve(Booking(trip, part))))
    return references


@workflow
def tour(trip: str) -> Program[list[str]]:
    """Twelve steps, of which the sixth books for three guests at once."""
    references: list[str] = []
    for part in LEGS:
        if part == LEGS[5]:
            seats = [Booking(trip, f"{part}, {guest}") for guest in GUESTS]
            references += yield from All(*[Call(reserve, seat) for seat in seats])
        else:
            references.append((yield from reserve(Booking(trip, part))))
    return references


def all_or_nothing(saga: Callable[[str], Program[list[str]]]) -> Callable[[Faults], None]:
    """A scenario that checks that the saga leaves every part booked, or none."""

    def scenario(faults: Faults) -> None:
        booked: set[Booking] = set()

        def fake_book(booking: Booking) -> str:
            booked.add(booking)
            return booking.part.upper()

        sim = Simulation(fakes={book: fake_book, unbook: booked.discard}, faults=faults)
        expected = 0
        with contextlib.suppress(Failure):
            expected = len(sim.execute(saga, "trip-1"))
        assert len(booked) == expected

    return scenario


def _rate(saga: Callable[[str], Program[list[str]]], rounds: int) -> float:
    """The best of a few rounds, so that a busy neighbour counts for little."""
    best = 0.0
    for _ in range(rounds):
        start = time.process_time()
        paths = len(explore(all_or_nothing(saga)).paths)
        best = max(best, paths / (time.process_time() - start))
    return best


def measure() -> dict[str, float]:
    """Paths a second."""
    return {
        "explore, five-step saga, paths a second": _rate(travel, 10),
        "explore, twelve-step saga with a fan-out, paths a second": _rate(tour, 3),
    }


if __name__ == "__main__":
    for label, rate in measure().items():
        print(f"{label:<60}{rate:8,.0f}")
