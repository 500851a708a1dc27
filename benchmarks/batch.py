"""2,000 small activities end to end: `All(batch=)` against `asyncio.gather` on the tuned SDK."""

import asyncio
import time

from benchmarks.report import show, versus
from benchmarks.serving import served
from yieldwork.interpreters.sdk.dev_server import start_server

COUNT, BATCH = 2_000, 100


async def _measure() -> dict[str, float]:
    seconds, events = {}, {}
    async with await start_server() as server:
        for name, more in (("tuned", ()), ("ours", (BATCH,))):
            async with served(server.client, name) as worker:
                await worker.execute(1, "fan_out", 10, *more)
                began = time.perf_counter()
                run = await worker.start("fan_out", COUNT, *more)
                if await run.result() != COUNT * (COUNT - 1):
                    raise AssertionError(f"{name} got the wrong sum")
                seconds[name] = time.perf_counter() - began
                events[name] = (await run.describe()).history_length
    label = f"{COUNT:,} activities in batches of {BATCH}"
    return versus(f"{label}, time", seconds) | versus(f"{label}, events", events)


def measure() -> dict[str, float]:
    """The peer's wall time and history events over ours."""
    return asyncio.run(_measure())


if __name__ == "__main__":
    show(measure())
