"""`Map` over many small items, beside the SDK with one activity an item, and batched by hand.

Each contender lists the numbers in pages, doubles each and adds them up. The SDK's workflows are
unsandboxed. Run `python -m benchmarks.maps COUNT` for another size.
"""

import asyncio
import sys
import time
import uuid
from datetime import timedelta
from typing import Any, NamedTuple

from temporalio import activity
from temporalio import workflow as sdk
from temporalio.client import Client as SdkClient
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as SdkWorker

from benchmarks.report import show
from benchmarks.worker_process import worker_process
from yieldwork.dsl import Map, Pages, Program, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.interpreters.workflow import Worker

COUNT, SAMPLE = 1_000_000, 3_000
PAGE, BATCH, IN_FLIGHT = 10_000, 1_000, 100
TIMEOUT = timedelta(minutes=5)


@activity.defn
async def list_page(cursor: tuple[int, int] | None) -> tuple[list[int], tuple[int, int] | None]:
    """The cursor is the next number and the end, which is at first in the task queue's name."""
    start, end = cursor or (0, int(activity.info().task_queue.partition("/")[0]))
    stop = min(start + PAGE, end)
    return list(range(start, stop)), (stop, end) if stop < end else None


@activity.defn
async def double(number: int) -> int:
    return 2 * number


@activity.defn
async def double_all(numbers: list[int]) -> int:
    """A batch by hand. One bad item fails all, and a retry repeats all."""
    return sum([await double(number) for number in numbers])


async def total(numbers: list[int]) -> int:
    return sum(numbers)


@workflow
def ours() -> Program[int]:
    return (yield from Map(double, Pages(list_page), limit=IN_FLIGHT, reduce=total)).value


async def _page(cursor: tuple[int, int] | None) -> tuple[list[int], tuple[int, int] | None]:
    return await sdk.execute_activity(list_page, cursor, start_to_close_timeout=TIMEOUT)


@sdk.defn(name="each")
class OneActivityEach:
    @sdk.run
    async def run(self) -> int:
        numbers, _ = await _page(None)
        slots = asyncio.Semaphore(IN_FLIGHT)

        async def one(number: int) -> int:
            async with slots:
                return await sdk.execute_activity(double, number, start_to_close_timeout=TIMEOUT)

        return sum(await asyncio.gather(*map(one, numbers)))


@sdk.defn(name="by_hand")
class BatchedByHand:
    """Fetches the next page while the batches of this one run, and continues as new as advised."""

    @sdk.run
    async def run(self, cursor: tuple[int, int] | None = None, value: int = 0) -> int:
        numbers, cursor = await _page(cursor)
        while True:
            more = cursor and not sdk.info().is_continue_as_new_suggested()
            following = asyncio.ensure_future(_page(cursor)) if more else None
            batches = (numbers[start : start + BATCH] for start in range(0, len(numbers), BATCH))
            started = (
                sdk.execute_activity(double_all, each, start_to_close_timeout=TIMEOUT)
                for each in batches
            )
            value += sum(await asyncio.gather(*started))
            if following:
                numbers, cursor = await following
            elif cursor:
                sdk.continue_as_new(args=[cursor, value])
            else:
                return value


async def _serve(name: str, address: str, queue: str) -> None:
    client = await SdkClient.connect(address)
    worker: Any
    if name == "ours":
        served = [list_page, double, total]
        worker = Worker(Client(client, task_queue=queue), workflows=[ours], activities=served)
    else:
        worker = SdkWorker(
            client,
            task_queue=queue,
            workflows=[OneActivityEach, BatchedByHand],
            activities=[list_page, double, double_all],
            workflow_runner=UnsandboxedWorkflowRunner(),
        )
    async with worker:
        print("serving", flush=True)
        await asyncio.to_thread(sys.stdin.read)


class Cost(NamedTuple):
    """Seconds for each item, the worker's peak memory, and the largest history of any run."""

    seconds: float
    cpu: float
    resident: int
    events: int
    size: int


async def _cost(name: str, count: int) -> Cost:
    """One run, on a server and a worker of its own."""
    async with await start_server() as server:
        client, id = server.client, f"{count}/{uuid.uuid4()}"
        async with worker_process(
            "benchmarks.maps", name, client.service_client.config.target_host, id
        ) as worker:
            cpu, began, peak = sum(worker.cpu_times()[:2]), time.perf_counter(), 0
            result = asyncio.create_task(client.execute_workflow(name, id=id, task_queue=id))
            while not result.done():
                await asyncio.wait([result], timeout=0.05)
                peak = max(peak, worker.memory_info().rss)
            seconds, cpu = time.perf_counter() - began, sum(worker.cpu_times()[:2]) - cpu
        if result.result() != count * (count - 1):
            raise AssertionError(f"{name} got the wrong sum")
        while (await client.count_workflows("ExecutionStatus = 'Running'")).count:
            await asyncio.sleep(0.1)  # The index lags.
        runs = [each.raw_info async for each in client.list_workflows()]
    events, size = max(r.history_length for r in runs), max(r.history_size_bytes for r in runs)
    return Cost(seconds / count, cpu / count, peak, events, size)


async def _measure(count: int) -> dict[str, float]:
    each = await _cost("each", min(SAMPLE, count // 10))
    by_hand, small = await _cost("by_hand", count), await _cost("ours", count // 10)
    large, label = await _cost("ours", count), f"Map of {count:,}"
    growth = f"{label} over Map of {count // 10:,}"
    return {
        f"{label}, items a second": 1 / large.seconds,
        f"{label}, speed, vs one activity each": each.seconds / large.seconds,
        f"{label}, speed, vs batched by hand": by_hand.seconds / large.seconds,
        f"{label}, worker CPU, vs batched by hand": by_hand.cpu / large.cpu,
        f"{label}, worker's peak memory, MB": large.resident / 1e6,
        f"{label}, largest history, MB": large.size / 1e6,
        f"{growth}, peak memory": large.resident / small.resident,
        f"{growth}, most events": large.events / small.events,
        f"{growth}, largest history": large.size / small.size,
    }


def measure(count: int = COUNT) -> dict[str, float]:
    """Our items a second over each peer's, and how memory and history grow with ten times more."""
    return asyncio.run(_measure(count))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        asyncio.run(_serve(*sys.argv[1:]))
    else:
        show(measure(*map(int, sys.argv[1:])))
