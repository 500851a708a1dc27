"""Process CPU to replay five histories. Every contender replays the very same ones."""

import asyncio
import contextlib
import gc
import multiprocessing
import statistics
import time
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from benchmarks.contenders import KB_4, KB_80, NAMES, SMALL, load, order
from benchmarks.report import show, versus, with_means

#: For each history: its workflow, its arguments, and how many times a sample replays it.
WORK = {
    "chain of 3": ("chain", [order(SMALL), 3], 60),
    "chain of 100": ("chain", [order(SMALL), 100], 5),
    "fan-out of 200": ("fan_out", [200], 6),
    "chain of 5, 4 KB": ("chain", [order(KB_4), 5], 30),
    "chain of 5, 80 KB": ("chain", [order(KB_80), 5], 6),
}
ROUNDS = 15


async def record() -> dict[str, WorkflowHistory]:
    """The histories, as the plain SDK writes them."""
    from yieldwork.testing import start_server  # Here, so that the peers' processes never load it.

    histories = {}
    async with await start_server() as server, load("default").worker(server.client, "replay"):
        for label, (name, args, _) in WORK.items():
            id = str(uuid.uuid4())
            run = await server.client.start_workflow(name, args=args, id=id, task_queue="replay")
            await run.result()
            histories[label] = await run.fetch_history()
    return histories


async def seconds(replayer: Replayer, history: WorkflowHistory, times: int) -> float:
    """CPU for one replay, leaving out the first, which pays for starting the replayer."""

    async def copies() -> AsyncIterator[WorkflowHistory]:
        for _ in range(times + 1):
            yield history

    gc.collect()
    ends = []
    async with replayer.workflow_replay_iterator(copies()) as results:
        async for result in results:
            if result.replay_failure:
                raise result.replay_failure
            ends.append(time.process_time())
    return (ends[-1] - ends[0]) / times


def _sample(name: str, id: str, history: str, times: int) -> float:
    return asyncio.run(
        seconds(load(name).replayer(), WorkflowHistory.from_json(id, history), times)
    )


def measure() -> dict[str, float]:
    """Each peer's CPU over ours."""
    figures = {}
    with contextlib.ExitStack() as stack:
        # A process each: the guard's hooks are permanent, and would slow the peers too.
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in NAMES}
        for label, history in asyncio.run(record()).items():
            work = history.workflow_id, history.to_json(), WORK[label][2]
            samples: dict[str, list[float]] = {name: [] for name in NAMES}
            for _ in range(ROUNDS):
                for name, process in processes.items():
                    samples[name].append(process.submit(_sample, name, *work).result())
            cost = {name: statistics.median(each) for name, each in samples.items()}
            figures |= versus(f"replay CPU, {label}", cost)
    return with_means("replay CPU", figures)


if __name__ == "__main__":
    show(measure())
