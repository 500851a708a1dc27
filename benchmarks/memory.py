"""A worker's memory for each parked run, and its growth over many finished ones."""

import asyncio

from temporalio.client import Client

from benchmarks.contenders import NAMES, SMALL, order
from benchmarks.report import show, versus
from benchmarks.serving import Served, served
from yieldwork.interpreters.sdk.dev_server import start_server

PARKED, FINISHED = 600, 10_000
#: The length of the history of a run that has had its activity and now waits.
EVENTS_WHEN_PARKED = 10


async def _park(worker: Served, runs: int) -> None:
    for _ in range(runs // 20):
        for run in await asyncio.gather(*(worker.start("parked", order(SMALL)) for _ in range(20))):
            while (await run.describe()).history_length < EVENTS_WHEN_PARKED:
                await asyncio.sleep(0.02)


async def _parked(sdk: Client, name: str) -> float:
    async with served(sdk, name) as worker:
        await _park(worker, 200)
        before = await worker.ask("resident")
        await _park(worker, PARKED)
        return (await worker.ask("resident") - before) / PARKED


async def _growth(sdk: Client) -> float:
    # Finished runs leave the cache lazily, so a small one keeps them from looking like growth.
    async with served(sdk, "ours", max_cached_workflows=20) as worker:
        await worker.execute(500, "chain", order(SMALL), 1)
        before = await worker.ask("objects")
        await worker.execute(FINISHED, "chain", order(SMALL), 1)
        return (await worker.ask("objects") - before) / FINISHED


async def _measure() -> dict[str, float]:
    async with await start_server() as server:
        cost = {name: await _parked(server.client, name) for name in NAMES}
        return {
            **versus("resident memory of a parked run", cost),
            f"allocated blocks left by each of {FINISHED:,} runs": await _growth(server.client),
        }


def measure() -> dict[str, float]:
    """Each peer's memory over ours, and what a finished run leaves behind."""
    return asyncio.run(_measure())


if __name__ == "__main__":
    show(measure())
