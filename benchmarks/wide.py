"""Every command under each driver, the tools and the verbs, at a usual size and ten times that.

Growth is the CPU for each item at the larger size over that at the smaller, so 1 is linear. The
table gets the worst growth for each driver; `python -m benchmarks.wide` prints every command too,
and takes `--only PART...` and `--scale 0.2` for a shorter run.
"""

import argparse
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
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from temporalio.api.nexus.v1 import EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.worker import Replayer

from benchmarks import programs, verbs
from benchmarks.programs import (
    ACTIVITIES,
    WORKFLOWS,
    echo,
    echoing,
    exercise,
    exercise_inline,
    leaf,
    wake_newest_first,
)
from benchmarks.report import show
from yieldwork.dsl import Failure
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Limits, Plugin, Worker
from yieldwork.testing import Simulation, check_replay, explore, start_server

#: The usual count of a command that stays in the kernel, and of one that goes to the server.
INSIDE, OUTSIDE = 300, 10
WAITERS = 10_000
PARTS = ("commands", "waiters", "tools", "verbs", "start-up")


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
    return Simulation(
        fakes={echo: lambda number: number},
        activities=[programs.store, programs.load],
        operations={echoing: leaf},
        limits=Limits(updates=20 * INSIDE),
        storage=True,
        **options,
    )


async def _commands(client: Client, scale: float, detail: bool) -> dict[str, float]:
    async def interpret(name: str, count: int) -> None:
        await (await client.interpret(exercise, name, count)).result()

    drivers: dict[str, Any] = {
        "simulation": lambda *args: _simulation().execute(exercise, *args),
        "simulation, inline": lambda *args: _simulation().execute(exercise_inline, *args),
        "workflow interpreter": lambda *args: client.execute(exercise, *args),
        "inline run": lambda *args: client.execute(exercise_inline, *args),
        "client interpreter": interpret,
    }
    figures = {}
    for driver, run in drivers.items():
        growth = {}
        for name in programs.PROGRAMS:
            inside = name in programs.INSIDE or driver.startswith("simulation")
            usual, tries = (
                max(1, round(scale * (INSIDE if inside else OUTSIDE))),
                3 if inside else 1,
            )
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


async def _waiters(client: Client) -> dict[str, float]:
    """A task that trips the deadlock detector fails, and then the history says so."""
    run = await client.start(wake_newest_first, WAITERS)
    sdk_run = client.sdk.get_workflow_handle(run.id)
    async for event in sdk_run.fetch_history_events(wait_new_event=True):
        if event.HasField("workflow_task_failed_event_attributes"):
            await run.terminate()
            raise RuntimeError(event.workflow_task_failed_event_attributes.failure.message)
    await run.result()
    history = await sdk_run.fetch_history()
    plugin = Plugin(workflows=[wake_newest_first])
    live = await _cpu(lambda: client.execute(wake_newest_first, WAITERS), 1)
    replay = await _cpu(
        lambda: Replayer(workflows=[], plugins=[plugin]).replay_workflow(history), 1
    )
    label = f"{WAITERS:,} Until waiters woken newest first, CPU seconds of the 2 allowed"
    return {f"{label}, live": live, f"{label}, on replay": replay}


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
        began = time.perf_counter()
        subprocess.run([sys.executable, *words], check=True, capture_output=True, env=env)
        return time.perf_counter() - began

    client = "from yieldwork.interpreters.client import Client"
    worker = "from yieldwork.interpreters.workflow import Worker"
    commands = {
        "sdk": ("-c", "import temporalio.client, temporalio.worker"),
        "import the simulation": ("-c", "import yieldwork.testing"),
        "import the client": ("-c", client),
        "import the client and worker": ("-c", f"{client}; {worker}"),
        "yieldwork --help": ("-m", "yieldwork.cli", "--help"),
    }
    rounds = [{label: seconds(*words) for label, words in commands.items()} for _ in range(10)]
    best = {label: min(each[label] for each in rounds) for label in commands}
    sdk = best.pop("sdk")
    return {f"{label}, vs importing the SDK": sdk / ours for label, ours in best.items()}


async def _measure(parts: Collection[str], scale: float, detail: bool) -> dict[str, float]:
    logging.disable(logging.WARNING)
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        async with await start_server() as server:
            address = server.client.service_client.config.target_host
            client = await Client.connect(address, storage=f"{folder}/storage")
            namespace = client.sdk.namespace
            queue = EndpointTarget.Worker(namespace=namespace, task_queue=client.task_queue)
            spec = EndpointSpec(name=programs.ENDPOINT, target=EndpointTarget(worker=queue))
            await client.sdk.operator_service.create_nexus_endpoint(
                CreateNexusEndpointRequest(spec=spec)
            )
            async with Worker(
                client, workflows=WORKFLOWS, activities=ACTIVITIES, operations={echoing: leaf}
            ):
                if "commands" in parts:
                    figures |= await _commands(client, scale, detail)
                if "waiters" in parts:
                    figures |= await _waiters(client)
                if "tools" in parts:
                    figures |= await _tools(client)
        if "verbs" in parts:
            figures |= await verbs.growth(max(1, round(scale * OUTSIDE)), detail)
        return figures | (_start_up(f"{folder}/bytecode") if "start-up" in parts else {})


def measure() -> dict[str, float]:
    """Growth from the usual size to ten times that, and start-up beside the SDK's."""
    return asyncio.run(_measure(PARTS, 1, detail=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the usual sizes")
    options = parser.parse_args()
    show(asyncio.run(_measure(options.only, options.scale, detail=True)))
