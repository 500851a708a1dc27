"""`python -m tests.soak`: many cases in the simulation, and a sample of them on a real server."""

import argparse
import asyncio
import collections
import logging
import random
import time

from tests.soak.real import Theatre
from tests.soak.simulated import check, for_cases
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.server import start_server

# Hypothesis remembers every example of a session, so the cases come in sessions of this many.
_SESSION = 2_000
_AT_ONCE = 12


def soak(count, seed, sample_size):
    """Judge `count` different cases, and return an even sample of them."""
    seen, sample, chance = set(), [], random.Random(seed)

    def each(case):
        check(case)
        if (key := hash(str(case))) not in seen:
            seen.add(key)
            if len(sample) < sample_size:
                sample.append(case)
            elif (place := chance.randrange(len(seen))) < sample_size:
                sample[place] = case

    while len(seen) < count:
        for_cases(min(_SESSION, count - len(seen) + 10), chance.getrandbits(32), each)
        print(f"{len(seen):,} different cases hold", flush=True)
    return sample


async def compare(sample):
    """Run each case under both interpreters, and count the paces at which they agreed."""
    paces, room = collections.Counter(), asyncio.Semaphore(_AT_ONCE)
    async with await start_server() as server:
        theatre = Theatre(Client(server.client))

        async def one(case, driver):
            async with room:
                paces[driver, await theatre.agrees(case, driver)] += 1

        async with theatre.worker, asyncio.TaskGroup() as group:
            for case in sample:
                for driver in ("workflow", "client"):
                    group.create_task(one(case, driver))
    for (driver, pace), count in sorted(paces.items()):
        print(f"{driver}: {count} agreed with the simulation at {pace} s between events")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--real", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    began = time.monotonic()
    sample = soak(options.cases, options.seed, options.real)
    if sample:
        asyncio.run(compare(sample))
    print(f"passed in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
