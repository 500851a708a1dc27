"""A live worker's CPU for each run of a three-activity chain, activities included."""

import asyncio
import collections
import contextlib
import itertools

from temporalio.client import Client

from benchmarks.contenders import KB_4, NAMES, SMALL, order
from benchmarks.report import show, versus, with_means
from benchmarks.serving import served
from yieldwork.interpreters.sdk.dev_server import start_server

# The machine's speed drifts, and two processes of one contender differ for as long as they live.
RUNS, ROUNDS, SITTINGS = 20, 12, 5
WORK = {"small": SMALL, "4 KB": KB_4}


async def _sitting(sdk: Client, spent: dict[str, collections.Counter[str]]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        workers = {name: await stack.enter_async_context(served(sdk, name)) for name in NAMES}
        for label, lines in WORK.items():
            for worker in workers.values():
                await worker.execute(RUNS, "chain", order(lines), 3)
            before = {name: await worker.ask("cpu") for name, worker in workers.items()}
            for names in itertools.islice(itertools.cycle(itertools.permutations(NAMES)), ROUNDS):
                for name in names:
                    await workers[name].execute(RUNS, "chain", order(lines), 3)
            for name, worker in workers.items():
                spent[label][name] += await worker.ask("cpu") - before[name]


async def _measure() -> dict[str, float]:
    spent: dict[str, collections.Counter[str]] = {label: collections.Counter() for label in WORK}
    for _ in range(SITTINGS):
        async with await start_server() as server:
            await _sitting(server.client, spent)
    figures = {}
    for label, cost in spent.items():
        figures |= versus(f"live CPU, {label}", cost)
    return with_means("live CPU", figures)


def measure() -> dict[str, float]:
    """Each peer's CPU over ours."""
    return asyncio.run(_measure())


if __name__ == "__main__":
    show(measure())
