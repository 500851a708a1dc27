"""Process CPU to replay five histories. Every contender replays the very same ones."""

import asyncio
import contextlib
import gc
import multiprocessing
import time
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from benchmarks.contenders import KB_4, KB_80, NAMES, SMALL, load, order
from benchmarks.report import in_rounds, show, with_means

FAN_OUT = "fan-out of 200"
#: For each history: its workflow, its arguments, and how many times a sample replays it.
WORK = {
    "chain of 3": ("chain", [order(SMALL), 3], 60),
    "chain of 100": ("chain", [order(SMALL), 100], 5),
    FAN_OUT: ("fan_out", [200], 6),
    "chain of 5, 4 KB": ("chain", [order(KB_4), 5], 30),
    "chain of 5, 80 KB": ("chain", [order(KB_80), 5], 15),
}
ROUNDS = 21
#: Two processes of one contender can differ by 2% for as long as they live, so they are replaced.
SITTINGS = 7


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


def samples(
    names: Sequence[str], histories: Mapping[str, WorkflowHistory]
) -> dict[str, dict[str, list[float]]]:
    """For each history, each contender's CPU in each round."""
    found = {label: {name: [] for name in names} for label in histories}
    spawn = multiprocessing.get_context("spawn")
    for _ in range(SITTINGS):
        with contextlib.ExitStack() as stack:
            # A process each: the guard's hooks are permanent, and would slow the peers too.
            processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
            for label, history in histories.items():
                work = history.workflow_id, history.to_json(), WORK[label][2]
                for name in list(names) * (ROUNDS // SITTINGS):
                    found[label][name].append(processes[name].submit(_sample, name, *work).result())
    return found


def measure() -> dict[str, float]:
    """Each peer's CPU over ours."""
    figures = {}
    for label, cost in samples(NAMES, asyncio.run(record())).items():
        figures |= in_rounds(f"replay CPU, {label}", cost)
    return with_means("replay CPU", figures)


if __name__ == "__main__":
    show(measure())
