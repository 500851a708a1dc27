"""`python -m tests.soak`: many cases in the simulation, and a sample of them on a real server."""

import argparse
import asyncio
import collections
import logging
import multiprocessing
import os
import random
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from tests.soak.real import CaseWorker
from tests.soak.simulated import for_cases, session
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

# Hypothesis remembers every example of a session, so the cases come in sessions of this many.
_SESSION = 2_000
_AT_ONCE = 16


async def soak(count, seed, jobs):
    """Judge `count` different cases."""
    seen, chance, loop = set(), random.Random(seed), asyncio.get_running_loop()

    async def job(pool):
        while len(seen) < count:
            size = min(_SESSION, count - len(seen) + 10)
            seen.update(await loop.run_in_executor(pool, session, chance.getrandbits(32), size))
            print(f"{len(seen):,} different cases hold", flush=True)

    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        await asyncio.gather(*(job(pool) for _ in range(jobs)))


def sample(count, seed):
    """Different cases from the same source. Hypothesis begins with the plainest, so the last."""
    found = {}
    for_cases(3 * count + 10, seed, lambda case: found.setdefault(str(case), case))
    return list(found.values())[-count:]


async def compare(cases):
    """Run each case under both interpreters, and return how many went wrong."""
    paces, room = collections.Counter(), asyncio.Semaphore(_AT_ONCE)
    faults = []
    async with await start_server() as server:
        case_worker = CaseWorker(Client(server.client))

        async def one(case, driver):
            async with room:
                try:
                    paces[driver, await case_worker.agrees(case, driver)] += 1
                except Exception:
                    faults.append(case)
                    traceback.print_exc()

        async with case_worker.worker, asyncio.TaskGroup() as group:
            for case in cases:
                for driver in ("workflow", "client"):
                    group.create_task(one(case, driver))
    for (driver, pace), count in sorted(paces.items()):
        print(
            f"{driver}: {count} agreed with the simulation at {pace} s between events", flush=True
        )
    return len(faults)


async def both(options):
    work = [soak(options.cases, options.seed, options.jobs)]
    if options.real:
        work.append(compare(sample(options.real, options.seed)))
    return sum(filter(None, await asyncio.gather(*work)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--real", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    began = time.monotonic()
    faults = asyncio.run(both(options))
    print(f"{faults} faults, in {time.monotonic() - began:.0f} s")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
