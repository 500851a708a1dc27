"""Every command under each driver, and the tools, at a usual size and at ten times that.

Growth is the CPU for each item at the larger size over that at the smaller, so 1 is linear. The
table gets the worst growth for each driver; `python -m benchmarks.wide` prints every command too.
"""

import asyncio
import contextlib
import gc
import inspect
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from temporalio.api.nexus.v1 import EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest

from benchmarks import programs
from benchmarks.programs import echo, echoing, entity, exercise, leaf
from benchmarks.report import show
from yieldwork.dsl import Failure
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Limits, Worker
from yieldwork.testing import Simulation, check_replay, explore, start_server

#: The usual count of a command that stays in the kernel, and of one that goes to the server.
INSIDE, OUTSIDE = 300, 10
WORKFLOWS = [exercise, leaf, entity]


async def _cpu(action: Callable[[], Any], tries: int) -> float:
    samples = []
    for _ in range(tries):
        gc.collect()
        began = time.process_time()
        if inspect.isawaitable(done := action()):
            await done
        samples.append(time.process_time() - began)
    return min(samples)


def _simulation(**options: Any) -> Simulation:
    fakes, limits = {echo: lambda number: number}, Limits(updates=20 * INSIDE)
    return Simulation(fakes=fakes, operations={echoing: leaf}, limits=limits, **options)


async def _commands(client: Client, detail: bool) -> dict[str, float]:
    async def interpret(name: str, count: int) -> None:
        await (await client.interpret(exercise, name, count)).result()

    drivers: dict[str, Any] = {
        "simulation": lambda name, count: _simulation().execute(exercise, name, count),
        "workflow interpreter": lambda name, count: client.execute(exercise, name, count),
        "client interpreter": interpret,
    }
    figures = {}
    for driver, run in drivers.items():
        growth = {}
        for name in programs.PROGRAMS:
            inside = name in programs.INSIDE
            usual = INSIDE if inside or driver == "simulation" else OUTSIDE
            tries = 3 if usual == INSIDE else 1
            await _cpu(lambda: run(name, 2), 1)  # noqa: B023 - each is called at once
            small, large = [
                await _cpu(lambda: run(name, count), tries) / count  # noqa: B023
                for count in (usual, 10 * usual)
            ]
            growth[name] = large / small
            if detail:
                print(
                    f"{driver:<22}{name:<28}{small * 1e6:9.1f} µs{large * 1e6:9.1f} µs", flush=True
                )
        worst = max(growth, key=growth.__getitem__)
        figures[f"worst growth of a command, {driver} ({worst})"] = growth[worst]
    return figures


async def _tools(client: Client) -> dict[str, float]:
    async def replay_check(steps: int) -> float:
        run = await client.start(exercise, "Activity", steps)
        await run.result()
        history = await client.sdk.get_workflow_handle(run.id).fetch_history()
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "run.json").write_text(history.to_json())
            return await _cpu(lambda: check_replay(WORKFLOWS, folder), 3) / steps

    async def exploring(steps: int) -> float:
        def scenario(faults: Any) -> None:
            with contextlib.suppress(Failure):
                _simulation(faults=faults).execute(exercise, "Activity", steps)

        # Both the number of paths and their length grow with the steps.
        return await _cpu(lambda: explore(scenario, depth=1), 3) / steps**2

    return {
        "growth of the replay check": await replay_check(200) / await replay_check(20),
        "growth of explore, for each step of each path": await exploring(50) / await exploring(5),
    }


def _start_up(cache: str) -> dict[str, float]:
    # With bytecode for both sides, as after `pip install`, whatever this environment says.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}

    def seconds(*words: str) -> float:
        samples = []
        for _ in range(10):
            began = time.perf_counter()
            subprocess.run([sys.executable, *words], check=True, capture_output=True, env=env)
            samples.append(time.perf_counter() - began)
        return min(samples)

    sdk = seconds("-c", "import temporalio.client, temporalio.worker")
    ours = {
        "import the simulation": ("-c", "import yieldwork.testing"),
        "import the client and worker": ("-c", "import yieldwork.interpreters.client"),
        "yieldwork --help": ("-m", "yieldwork.cli", "--help"),
    }
    return {
        f"{label}, vs importing the SDK": sdk / seconds(*words) for label, words in ours.items()
    }


async def _measure(detail: bool) -> dict[str, float]:
    logging.disable(logging.WARNING)
    async with await start_server() as server:
        client = Client(server.client)
        queue = EndpointTarget.Worker(namespace=client.sdk.namespace, task_queue=client.task_queue)
        spec = EndpointSpec(name=programs.ENDPOINT, target=EndpointTarget(worker=queue))
        await client.sdk.operator_service.create_nexus_endpoint(
            CreateNexusEndpointRequest(spec=spec)
        )
        async with Worker(
            client, workflows=WORKFLOWS, activities=[echo], operations={echoing: leaf}
        ):
            figures = await _commands(client, detail) | await _tools(client)
    with tempfile.TemporaryDirectory() as cache:
        return figures | _start_up(cache)


def measure(detail: bool = False) -> dict[str, float]:
    """Growth from the usual size to ten times that, and start-up beside the SDK's."""
    return asyncio.run(_measure(detail))


if __name__ == "__main__":
    show(measure(detail=True))
