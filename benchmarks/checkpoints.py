"""A saga with a checkpoint after each step, against the tuned SDK with an activity for each."""

import asyncio
import collections
import contextlib
import json
import statistics
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable

import psutil

from benchmarks.report import ratio, show
from yieldwork.interpreters.sdk.dev_server import start_server

NAMES = ("tuned", "inline", "local", "interpreted", "interpreted, remote")
STEPS, ROUNDS = (3, 10, 50), 7
#: In each round a contender takes about this many steps alone, and twice as many ten at a time.
WORK = 100
MEASURES = ("latency", "runs a second", "worker CPU", "server CPU")
EAGER = ("system.enableEagerWorkflowStart=true", "system.enableActivityEagerExecution=true")
Burst = Callable[[int, int, int], Awaitable[list[float]]]


@contextlib.asynccontextmanager
async def _process(name: str, address: str) -> AsyncIterator[Burst]:
    pipe, words = asyncio.subprocess.PIPE, ("-m", "benchmarks.checkpoints", name, address)
    process = await asyncio.create_subprocess_exec(sys.executable, *words, stdin=pipe, stdout=pipe)

    async def burst(steps: int, runs: int, at_once: int) -> list[float]:
        """The median latency, the wall time and the process's CPU."""
        process.stdin.write(f"{steps} {runs} {at_once}\n".encode())
        return json.loads(await process.stdout.readline())

    try:
        await burst(3, 20, 10)
        yield burst
    finally:
        process.kill()
        await process.wait()


async def _serve(name: str, address: str) -> None:
    from benchmarks.contenders.sagas import serve

    async def one_by_one(steps: int, runs: object, latencies: list[float]) -> None:
        for _ in runs:
            began = time.perf_counter()
            if await execute(steps) != steps:
                raise AssertionError(f"{name} got the wrong result")
            latencies.append(time.perf_counter() - began)

    async with serve(name, address, str(uuid.uuid4())) as execute:
        while line := await asyncio.to_thread(sys.stdin.readline):
            steps, runs, at_once = map(int, line.split())
            wall, cpu, left, latencies = time.perf_counter(), time.process_time(), range(runs), []
            shared = iter(left)
            await asyncio.gather(*(one_by_one(steps, shared, latencies) for _ in range(at_once)))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(json.dumps([statistics.median(latencies), wall, cpu]), flush=True)


def _server_cpu(server: psutil.Process) -> float:
    return sum(server.cpu_times()[:2])


async def _measure(names: tuple[str, ...]) -> dict[str, float]:
    cost: dict[tuple[int, str, str], list[float]] = collections.defaultdict(list)
    async with await start_server(settings=EAGER) as server, contextlib.AsyncExitStack() as stack:
        (temporal,) = (each for each in psutil.Process().children() if "temporal" in each.name())
        address = server.client.service_client.config.target_host
        bursts = {name: await stack.enter_async_context(_process(name, address)) for name in names}
        for steps in STEPS:
            for _ in range(ROUNDS):
                for name, burst in bursts.items():
                    latency, *_ = await burst(steps, max(WORK // steps, 3), 1)
                    before = _server_cpu(temporal)
                    _, wall, cpu = await burst(steps, max(2 * WORK // steps, 20), 10)
                    await asyncio.sleep(0.2)  # The server finishes its background tasks.
                    sample = latency, wall, cpu, _server_cpu(temporal) - before
                    for measure, value in zip(MEASURES, sample, strict=True):
                        cost[steps, measure, name].append(value)
        figures = {
            f"{name}, {steps} steps, {measure}, vs tuned": ratio(
                cost[steps, measure, "tuned"], cost[steps, measure, name]
            )
            for name in names[1:]
            for steps in STEPS
            for measure in MEASURES
        }
        return figures


def measure() -> dict[str, float]:
    """The tuned SDK's cost over each other contender's."""
    return asyncio.run(_measure(NAMES))


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(_serve(*sys.argv[1:]))
    else:
        show(measure())
