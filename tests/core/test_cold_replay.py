"""Large results do not trip the SDK's deadlock detector, even with one core for many runs."""

import asyncio
import contextlib
import os
import sys

import attrs

from tests.conftest import ROOT
from tests.drivers import eventually
from yieldwork.dsl import Activity, Channel, Program, Signal, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

RUNS = 20
go = Channel("go", None)


@attrs.frozen
class Price:
    cents: int
    currency: str


@attrs.frozen
class Line:
    sku: str
    prices: list[Price]


async def catalogue() -> list[Line]:
    return [Line(f"sku-{n}", [Price(n, "EUR"), Price(n, "NZD")]) for n in range(11_000)]


@workflow
def hoards() -> Program[int]:
    lines = []
    for _ in range(3):
        lines += yield from Activity(catalogue)
    yield Signal(go)
    return len(lines)


async def serve_on_one_core(address, queue):
    with contextlib.suppress(AttributeError):  # Only Linux lets a process choose its cores.
        core = min(os.sched_getaffinity(0))
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), {core})
    await Worker(await Client.connect(address, task_queue=queue), workflows=[hoards]).run()


async def test_twenty_runs_with_megabyte_results_replay_cold_on_one_core(temporal_client):
    client = temporal_client
    assert len(client.codec.encode(await catalogue(), list[Line])) > 1_000_000

    async def history(run):
        return (await client.sdk.get_workflow_handle(run.id).fetch_history()).events

    async def all_parked():
        described = [await client.sdk.get_workflow_handle(run.id).describe() for run in runs]
        return all(each.history_length >= 22 for each in described)

    async with Worker(client, workflows=[hoards], activities=[catalogue], max_cached_workflows=0):
        runs = [await client.start(hoards) for _ in range(RUNS)]
        await eventually(all_parked, 150)
    for run in runs:
        await run.send(go)
    address = client.sdk.service_client.config.target_host
    words = ["-m", "tests.core.test_cold_replay", address, client.task_queue]
    worker = await asyncio.create_subprocess_exec(sys.executable, *words, cwd=ROOT)
    try:
        assert [await run.result() for run in runs] == [33_000] * RUNS
    finally:
        worker.kill()
        await worker.wait()
    events = [event for run in runs for event in await history(run)]
    assert not any(event.HasField("workflow_task_failed_event_attributes") for event in events)


if __name__ == "__main__":
    asyncio.run(serve_on_one_core(*sys.argv[1:]))
