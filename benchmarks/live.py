"""A live worker's CPU for each run of a three-activity chain, activities included."""

import asyncio
import contextlib

from benchmarks.contenders import KB_4, NAMES, SMALL, order
from benchmarks.report import in_rounds, show, with_means
from benchmarks.serving import served
from yieldwork.interpreters.sdk.server import start_server

RUNS, ROUNDS = 50, 21


async def _measure() -> dict[str, float]:
    figures = {}
    async with await start_server() as server, contextlib.AsyncExitStack() as stack:
        workers = {n: await stack.enter_async_context(served(server.client, n)) for n in NAMES}
        for label, lines in (("small", SMALL), ("4 KB", KB_4)):
            samples: dict[str, list[float]] = {name: [] for name in NAMES}
            for _ in range(ROUNDS + 1):
                for name, worker in workers.items():
                    before = await worker.ask("cpu")
                    await worker.execute(RUNS, "chain", order(lines), 3)
                    samples[name].append(await worker.ask("cpu") - before)
            cost = {name: each[1:] for name, each in samples.items()}
            figures |= in_rounds(f"live CPU, {label}", cost)
    return with_means("live CPU", figures)


def measure() -> dict[str, float]:
    """Each peer's CPU over ours."""
    return asyncio.run(_measure())


if __name__ == "__main__":
    show(measure())
