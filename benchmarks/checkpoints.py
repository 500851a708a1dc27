"""A saga with a checkpoint after each step, against the tuned SDK with an activity for each."""

import asyncio
import collections
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from unittest import mock

import psutil
from temporalio.service import WorkflowService

from benchmarks.contenders.sagas import serve
from benchmarks.report import ratio, show
from yieldwork.interpreters.sdk.dev_server import start_server

NAMES = ("tuned", "inline", "local")
#: `interpret` with its own activities and with a worker's, against the first release's.
SCRIPTS, RELEASE = ("release 0.1.0", "interpreted", "interpreted, remote"), "d03fad8"
STEPS, ROUNDS = (3, 10, 50), 7
#: In each round a contender takes about this many steps alone, and twice as many ten at a time.
WORK = 100
MEASURES = ("latency", "runs a second", "worker CPU", "server CPU")
EAGER = ("system.enableEagerWorkflowStart=true", "system.enableActivityEagerExecution=true")
Burst = Callable[[int, int, int], Awaitable[list[float]]]


@contextlib.asynccontextmanager
async def _process(name: str, address: str, path: str) -> AsyncIterator[Burst]:
    pipe, words = asyncio.subprocess.PIPE, ("-m", "benchmarks.contenders.sagas", name, address)
    env = os.environ | {"PYTHONPATH": path} if name.startswith("release") else None
    process = await asyncio.create_subprocess_exec(
        sys.executable, *words, stdin=pipe, stdout=pipe, env=env
    )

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


def _server_cpu(server: psutil.Process) -> float:
    return sum(server.cpu_times()[:2])


async def _measure(names: tuple[str, ...], path: str = "") -> dict[str, float]:
    cost: dict[tuple[int, str, str], list[float]] = collections.defaultdict(list)
    async with await start_server(settings=EAGER) as server, contextlib.AsyncExitStack() as stack:
        (temporal,) = (each for each in psutil.Process().children() if "temporal" in each.name())
        address = server.client.service_client.config.target_host
        bursts = {
            name: await stack.enter_async_context(_process(name, address, path)) for name in names
        }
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
    return {
        f"{name}, {steps} steps, {measure}, vs {names[0]}": ratio(
            cost[steps, measure, names[0]], cost[steps, measure, name]
        )
        for name in names[1:]
        for steps in STEPS
        for measure in MEASURES
    }


async def _counts(name: str) -> dict[str, float]:
    """What Temporal Cloud would bill, and how the cost of a step grows with a run's length."""
    heartbeats: list[int] = []
    send = WorkflowService.record_activity_task_heartbeat

    async def counted(service: Any, request: Any, **options: Any) -> Any:
        heartbeats.append(request.ByteSize())
        return await send(service, request, **options)

    async def cost(steps: int) -> tuple[float, int, int]:
        """Seconds, bytes written, and actions: the start, each activity and each heartbeat."""
        heartbeats.clear()
        queue = str(uuid.uuid4())
        async with serve(name, address, queue, undos=False) as execute:
            began = time.perf_counter()
            await execute(steps)
            seconds = time.perf_counter() - began
        await asyncio.sleep(1)
        size, actions = sum(heartbeats), len(heartbeats)
        async for run in server.client.list_workflows(f"TaskQueue STARTS_WITH '{queue}'"):
            handle = server.client.get_workflow_handle(run.id, run_id=run.run_id)
            events = (await handle.fetch_history()).events
            size += sum(each.ByteSize() for each in events)
            actions += 1 + sum(
                e.HasField("activity_task_scheduled_event_attributes") for e in events
            )
        return seconds, size, actions

    async with await start_server(settings=EAGER) as server:
        address = server.client.service_client.config.target_host
        with mock.patch.object(WorkflowService, "record_activity_task_heartbeat", counted):
            figures = {f"{name}, 10 steps, actions billed": (await cost(10))[2]}
            if name == "tuned":
                return figures
            short, long = await cost(1_000), await cost(10_000)
    return figures | {
        f"{name}, growth from 1,000 to 10,000 steps, {what}": long[at] / short[at] / 10
        for at, what in enumerate(("time", "bytes written"))
    }


def measure() -> dict[str, float]:
    """The first contender's cost over each other's."""
    figures = asyncio.run(_measure(NAMES))
    with tempfile.TemporaryDirectory() as path:
        archive = subprocess.check_output(["git", "archive", "--prefix=yieldwork/", RELEASE])
        subprocess.run(["tar", "-x", "-C", path], input=archive, check=True)
        figures |= asyncio.run(_measure(SCRIPTS, path))
    for name in ("tuned", "inline", "interpreted"):
        figures |= asyncio.run(_counts(name))
    return figures


if __name__ == "__main__":
    show(measure())
