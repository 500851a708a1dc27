"""Playing each case on a real server and in the simulation, and judging what the two did."""

import asyncio
from collections import Counter
from typing import NamedTuple

from tests.drivers import DRIVERS, SimulatedStage, eventually, operations_of
from tests.limits.scaled import LIMITS, Stuck, unless_stuck
from tests.soak.hostile.cases import generate
from tests.soak.hostile.moves import STANDING, close, digest, echo, finish, note
from tests.soak.hostile.program import ACTIVITIES, SEEN, WORKFLOWS, PlantedBug, hostile
from yieldwork.dsl import Failure
from yieldwork.interpreters.client import Client
from yieldwork.testing import Simulation

_AT_ONCE = 4
# The endings after which work may stand although the run has not completed.
_KEEPS_WORK = ("terminate", "bug", "failed undo", "commit")


class Observed(NamedTuple):
    outcome: str
    #: What the client's messages came to, and what the program saw of its moves.
    answers: Counter
    seen: list[str] | None
    standing: list[str]


async def _flood(run, flood, answers):
    for number in range(flood.count):
        value = str(number).ljust(flood.size)
        try:
            if flood.how == "updates":
                answers[await run.ask(echo, value) == value] += 1
            else:
                await run.send(note, value, key=str(number % 7) if "keyed" in flood.how else None)
        except Failure as failure:
            answers[type(failure).__name__] += 1
    await (run.send(close) if flood.how == "updates" else run.ask(finish))


async def _play(case, start, until, guard):
    answers = Counter()

    async def to_the_end(run):
        await _flood(run, case.flood, answers)
        if case.ending.how in ("cancel", "terminate"):
            await until(lambda: case.id in SEEN)
            await getattr(run, case.ending.how)()
        return await run.result()

    try:
        run = await start(hostile, case, None, id=case.id, task_timeout=60)
        outcome = f"completed: {digest(await guard(to_the_end(run)))}"
    except Failure as failure:
        outcome = type(failure).__name__
    except PlantedBug:
        outcome = "planted bug"
    except Stuck as stuck:
        outcome = "planted bug" if PlantedBug.__name__ in str(stuck) else f"stuck: {stuck}"
    except Exception as error:
        outcome = f"stuck: {error!r:.300}"
    standing = sorted(name for name in STANDING if name.startswith(f"{case.id}/"))
    STANDING.difference_update(standing)
    return Observed(outcome, answers, SEEN.pop(case.id, None), standing)


async def simulate(case):
    operations = operations_of(WORKFLOWS)
    stage = SimulatedStage(Simulation(activities=ACTIVITIES, operations=operations, limits=LIMITS))
    return await _play(case, stage.start, stage.until, lambda work: work)


async def run_on_server(client, case, seconds):
    def guard(work):
        return asyncio.wait_for(unless_stuck(client.sdk, case.id, work), seconds)

    return await _play(case, client.start, lambda check: eventually(check, seconds), guard)


def faults(case, real, simulated):
    """What is wrong with the two runs of a case."""
    found = [
        f"{field}: {ours!r:.400} on the server, {theirs!r:.400} in the simulation"
        for field, ours, theirs in zip(Observed._fields, real, simulated, strict=True)
        if ours != theirs
    ]
    if real.outcome.startswith("stuck"):
        found.append(real.outcome)
    elif real.outcome == "RunTerminated" and case.ending.how != "terminate":
        found.append("the server terminated it")
    elif not real.outcome.startswith("completed") and case.ending.how not in _KEEPS_WORK:
        found += [f"{name} was not undone" for name in real.standing[:3]]
    return found


async def compare(sdk, seeds, seconds=150):
    """Yield each case with what it did on the server and its faults, as soon as it has ended."""
    client, slots = Client(sdk, task_queue="hostile"), asyncio.Semaphore(_AT_ONCE)

    async def one(case):
        async with slots:
            simulated = await asyncio.to_thread(asyncio.run, simulate(case))
            real = await run_on_server(stage.client, case, seconds)
            return case, real, faults(case, real, simulated)

    async with DRIVERS["workflow"](
        client, WORKFLOWS, activities=ACTIVITIES, limits=LIMITS
    ) as stage:
        for each in asyncio.as_completed([asyncio.create_task(one(generate(n))) for n in seeds]):
            yield await each
