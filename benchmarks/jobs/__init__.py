"""Four whole jobs, each written with yieldwork (`ours`) and with the tuned SDK (`tuned`).

Each side has a process of its own, with its worker and the client that drives the job, as eager
start needs. For a part, at a share of its size: `python -m benchmarks.jobs 0.1 agent payout`.
"""

import asyncio
import importlib
import inspect
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil
from temporalio.runtime import Runtime, TelemetryConfig

from benchmarks.checkpoints import EAGER
from benchmarks.report import ratio
from yieldwork.interpreters.sdk.dev_server import start_server

#: Each job's size, and in how many rounds it is measured.
JOBS = {"checkout": (500, 3), "agent": (100, 3), "entity": (5_000, 1), "payout": (100_000, 3)}
MEASURES = ("wall time", "CPU of worker and server", "bytes stored")


async def run_side(side: str, job: str, size: str, address: str, folder: str) -> None:
    """In a side's process: warm up, wait to be told, do the job, and print its time and CPU."""
    # The SDK's core would write its warnings of large payloads among the figures.
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))
    async with importlib.import_module(f"{__name__}.{side}").serve(job, address, folder) as do:
        await do(3)
        print(flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        wall, cpu = time.perf_counter(), time.process_time()
        await do(int(size))
        print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]), flush=True)
        await asyncio.to_thread(sys.stdin.readline)


async def _cost(side: str, job: str, size: int) -> tuple[float, float, int]:
    async with await start_server(settings=EAGER) as server:
        (temporal,) = (each for each in psutil.Process().children() if "temporal" in each.name())
        sdk, pipe = server.client, asyncio.subprocess.PIPE
        with tempfile.TemporaryDirectory() as folder:
            words = "--side", side, job, str(size), sdk.service_client.config.target_host, folder
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-m", __name__, *words, stdin=pipe, stdout=pipe
            )
            try:
                await process.stdout.readline()
                before = sum(temporal.cpu_times()[:2])
                process.stdin.write(b"\n")
                wall, cpu = json.loads(await process.stdout.readline())
                await asyncio.sleep(0.5)  # The server finishes its background tasks.
                cpu += sum(temporal.cpu_times()[:2]) - before
            finally:
                process.kill()
                await process.wait()
            stored = sum(each.stat().st_size for each in Path(folder).rglob("*") if each.is_file())
        async for run in sdk.list_workflows():
            described = await sdk.get_workflow_handle(run.id, run_id=run.run_id).describe()
            stored += described.raw_info.history_size_bytes
        return wall, cpu, stored


def _lines(side: str, job: str) -> int:
    parts = importlib.import_module(f"{__name__}.{side}").CODE[job]
    return sum(bool(line.strip()) for each in parts for line in inspect.getsourcelines(each)[0])


async def _measure(share: float, jobs: tuple[str, ...]) -> dict[str, float]:
    figures = {}
    for job in jobs:
        size, rounds = JOBS[job]
        costs: dict[str, list[tuple[float, ...]]] = {"tuned": [], "ours": []}
        for _ in range(rounds):
            for side, samples in costs.items():
                samples.append(await _cost(side, job, round(size * share)))
        for index, name in enumerate(MEASURES):
            tuned, ours = ([each[index] for each in costs[side]] for side in costs)
            figures[f"{job}, {name}, vs tuned"] = ratio(tuned, ours)
        figures |= {f"{job}, lines of code, {side}": _lines(side, job) for side in costs}
    return figures


def measure(share: float = 1, jobs: tuple[str, ...] = tuple(JOBS)) -> dict[str, float]:
    """The tuned SDK's cost over ours."""
    return asyncio.run(_measure(share, jobs))
