"""`python -m tests.soak.hostile [seed ...]`: 512 hostile programs, or those with these seeds."""

import asyncio
import logging
import sys
from collections import Counter

from temporalio.runtime import Runtime, TelemetryConfig

from tests.limits.scaled import start_scaled_server
from tests.soak.hostile.compare import compare

PROGRAMS = 512


async def main(seeds):
    outcomes, faulty = Counter(), 0
    async with await start_scaled_server() as server:
        async for case, real, faults in compare(server.client, seeds):
            outcomes[real.outcome.partition(":")[0]] += 1
            faulty += bool(faults)
            if faults:
                print(case, *faults, sep="\n    ", flush=True)
    for outcome, count in outcomes.most_common():
        print(f"{count:5} {outcome}")
    print(f"{outcomes.total()} programs, {faulty} with a fault")
    return bool(faulty)


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)  # The programs fail on purpose.
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))
    sys.exit(asyncio.run(main([*map(int, sys.argv[1:])] or range(PROGRAMS))))
