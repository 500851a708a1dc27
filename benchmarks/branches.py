"""How the cost of a saga grows from 500 to 5,000 branches, in the simulation.

Run `python -m benchmarks.branches`. A growth of 1 is linear: it is the cost of a branch among
5,000 over that of one among 500.
"""

import contextlib
import gc
import time
import tracemalloc

from yieldwork.dsl import (
    Activity,
    All,
    Command,
    Compensate,
    Failure,
    Join,
    Lock,
    Locked,
    Program,
    Race,
    Sleep,
    Spawn,
    workflow,
)
from yieldwork.interpreters.client import Limits
from yieldwork.testing import Fake, Simulation

SIZES = (500, 5_000)
SHAPES = ("all", "undone", "race", "tasks", "locked")
ROUNDS = 3
# Temporal's own history has no room for 5,000 steps and their undos.
LIMITS = Limits(history_events=1_000_000)


def book(number: int) -> int:
    return number


def release(number: int) -> None:
    pass


def booking(number: int) -> Command[int]:
    return Compensate(Activity(book, number), undo=lambda held: Activity(release, held))


@workflow
def wide(shape: str, size: int) -> Program[None]:
    steps = [booking(number) for number in range(size)]
    if shape == "race":
        yield Race(*steps, Sleep(0.5))
    elif shape == "tasks":
        tasks = []
        for step in steps:
            tasks.append((yield from Spawn(step)))
        yield All(*map(Join, tasks))
    elif shape == "locked":
        lock = Lock()
        yield All(*(Locked(lock, step) for step in steps))
    else:
        yield All(*steps)
        if shape == "undone":
            raise Failure


def _run(shape: str, size: int) -> None:
    sim = Simulation(fakes={book: Fake(book, takes=1), release: release}, limits=LIMITS)
    with contextlib.suppress(*[Failure] * (shape == "undone")):
        sim.execute(wide, shape, size)


def _seconds(shape: str, size: int) -> float:
    gc.collect()
    # The small size ends before Python's first full collection, and so would never pay for one.
    gc.disable()
    try:
        began = time.process_time()
        _run(shape, size)
        return time.process_time() - began
    finally:
        gc.enable()


def _peak_bytes(shape: str, size: int) -> int:
    gc.collect()
    tracemalloc.start()
    try:
        _run(shape, size)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure() -> dict[str, float]:
    """CPU time and peak memory for each branch, and how they grow."""
    figures = {}
    for shape in SHAPES:
        _run(shape, 10)
        times = [min(_seconds(shape, size) for _ in range(ROUNDS)) / size for size in SIZES]
        peaks = [_peak_bytes(shape, size) / size for size in SIZES]
        figures[f"{shape}: µs a branch of 5,000"] = times[1] * 1e6
        figures[f"{shape}: growth in time"] = times[1] / times[0]
        figures[f"{shape}: KB a branch of 5,000"] = peaks[1] / 1e3
        figures[f"{shape}: growth in memory"] = peaks[1] / peaks[0]
    return figures


if __name__ == "__main__":
    for name, figure in measure().items():
        print(f"{name:<34} {figure:8.2f}")
