"""`python -m tests.soak.inline`: many cases in the simulation, and a sample on a real server."""

import argparse
import asyncio
import collections
import logging
import sys
import time
import traceback

from tests.inline.switch import hosted_steps
from tests.soak.inline.compare import CaseWorker, check
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

_AT_ONCE, _SHOWN = 4, 3


def _note_fault(counts, seed):
    counts["faults"] += 1
    print(f"fault in case {seed}", flush=True)
    if counts["faults"] <= _SHOWN:
        traceback.print_exc()


def simulated(seeds):
    counts = collections.Counter()
    for seed in seeds:
        try:
            counts["steps"] += check(seed)
        except Exception:
            _note_fault(counts, seed)
    return counts


async def real(seeds):
    counts, left = collections.Counter(), iter(seeds)

    async def take_cases():
        for seed in left:
            try:
                counts.update(steps=await case_worker.check(seed))
            except Exception:
                _note_fault(counts, seed)

    async with await start_server() as server:
        case_worker = CaseWorker(Client(server.client))
        async with case_worker.worker:
            await asyncio.gather(*(take_cases() for _ in range(_AT_ONCE)))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--real", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    faults, ways = 0, {"simulated": simulated, "on a server": lambda s: asyncio.run(real(s))}
    for (name, play), count in zip(ways.items(), (options.cases, options.real), strict=True):
        if count:
            with hosted_steps() as hosted:
                began, counts = time.monotonic(), play(range(options.first, options.first + count))
            inline = sum(each.startswith("do") for each in hosted)
            faults += counts["faults"]
            print(
                f"{count:,} cases {name}: {counts['faults']} faults; {inline:,} of "
                f"{counts['steps']:,} steps ran inline; {time.monotonic() - began:.0f} s",
                flush=True,
            )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
