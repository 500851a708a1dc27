"""Each verb of the command line at a usual size and ten times that, for `benchmarks.wide`.

A verb runs in a process of its own, which loads the library and then reports the CPU that the verb
took. The worker is in this process, so its work is not counted.
"""

import asyncio
import functools
import importlib
import json
import os
import pkgutil
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from yieldwork import cli, dsl
from yieldwork.dsl import Activity, Program, workflow
from yieldwork.interpreters.client import Client, Handle
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import start_server

MODULE, ROOT = "benchmarks.verbs", Path(__file__).parent.parent
PARK = dsl.Retry(attempts=1, then="park")
notes = dsl.Channel("notes", int)
reverse = dsl.Update("reverse", list[int], list[int])
held = dsl.State("held", list[int])

_GENERATED = """
async def step_{0}(number: int) -> int:
    return number

@workflow
def flow_{0}(number: int) -> Program[int]:
    return (yield from Activity(step_{0}, number))
"""


async def echo(number: int) -> int:
    return number


async def ship() -> int:
    raise ConnectionError


@workflow
def chain(steps: int) -> Program[None]:
    for number in range(steps):
        yield Activity(echo, number)


@workflow(updates=[reverse])
def holder(numbers: list[int]) -> Program[None]:
    yield dsl.Publish(held, numbers)
    yield dsl.Serve(reverse, lambda given: given[::-1])


@workflow
def order(parcels: int) -> Program[None]:
    yield dsl.Compensate(undo=Activity(echo, 0))
    yield dsl.Spawn(dsl.Serve(notes, lambda _: None))
    yield dsl.All(*[Activity(ship, retry=PARK) for _ in range(parcels)])


async def _parked(client: Client, id: str, parcels: int = 1) -> Handle[None]:
    run = await client.start(order, parcels, id=id)
    while sum(each.parked for each in (await run.status()).failing) < parcels:
        await asyncio.sleep(0.05)
    return run


async def _command_lines(client: Client, folder: Path, size: int) -> AsyncIterator[list[str]]:
    """The words of each verb, once what it acts on is in place."""
    header = "from yieldwork.dsl import Activity, Program, workflow\n"
    (code := folder / "generated.py").write_text(
        header + "".join(map(_GENERATED.format, range(10 * size)))
    )
    yield ["check", str(code)]
    yield ["worker", str(code), "--task-queue", "generated"]

    id = f"chain-{size}"
    yield ["run", f"{MODULE}:chain", str(10 * size), "--id", id, "--task-queue", client.task_queue]
    yield ["trace", id, MODULE]
    while not await client.count(query=f"WorkflowId = '{id}'"):
        await asyncio.sleep(0.05)
    yield ["replay", MODULE, "--query", f"WorkflowId = '{id}'"]

    id = f"holder-{size}"
    (numbers := folder / "numbers.json").write_text(json.dumps(list(range(100 * size))))
    yield ["start", f"{MODULE}:holder", f"@{numbers}", "--id", id]
    yield ["ask", id, "reverse", f"@{numbers}"]
    yield ["read", id, "held"]
    yield ["status", (await _parked(client, f"wide-{size}", size)).id]

    async def batch(name: str, terminated: bool = False) -> list[str]:
        ids = [f"{name}-{size}-{number}" for number in range(size)]
        for run in await asyncio.gather(*map(functools.partial(_parked, client), ids)):
            if terminated:
                await run.terminate()
        (file := folder / name).write_text("\n".join(ids))
        return ["--ids", str(file), "--yes", "--rate", "1000"]

    runs, query = await batch("listed"), f"WorkflowId STARTS_WITH 'listed-{size}-'"
    while await client.count(query=query) < size:
        await asyncio.sleep(0.05)
    yield ["list", "--query", query]
    yield ["send", "notes", "1", "--key", "once", *runs]
    yield ["resolve", "ship", "1", *runs]
    yield ["retry", *await batch("retried")]
    yield ["fail", "ship", *await batch("failed")]
    yield ["cancel", *await batch("cancelled")]
    yield ["skip", "echo", *await batch("skipped", terminated=True)]
    runs = await batch("undone", terminated=True)
    yield ["undo", *runs]
    yield ["rerun", *runs]

    storage, address = str(folder / "storage"), client.sdk.service_client.config.target_host
    converter = (await Client.connect(address, storage=storage)).sdk.data_converter
    for number in range(size):  # Values that no run refers to.
        await converter.encode([f"{number} " * 50_000])
    yield ["prune", "--storage", storage, "--older-than", "0s", "--yes"]
    yield ["new", str(folder / "shop")]


async def _cpu(words: list[str], address: str) -> float:
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TEMPORAL_", "YIELDWORK_"))}
    env |= {"TEMPORAL_ADDRESS": address, "YIELDWORK_MODULE": MODULE}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", MODULE, *words, cwd=ROOT, env=env, stdout=pipe, stderr=pipe
    )
    if words[0] == "worker":  # It is stopped once it has said that it serves.
        assert process.stderr
        await process.stderr.readline()
        process.terminate()
    out, err = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"{words} exited with {process.returncode}: {(out + err).decode()}")
    return float(out.splitlines()[-1])


async def _times(size: int) -> dict[str, float]:
    """On a server of its own, since `prune` reads every run that there is."""
    async with await start_server() as server:
        client, address = Client(server.client), server.client.service_client.config.target_host
        async with Worker(client, workflows=[chain, holder, order], activities=[echo, ship]):
            with tempfile.TemporaryDirectory() as folder:
                lines = _command_lines(client, Path(folder), size)
                return {words[0]: await _cpu(words, address) async for words in lines}


async def growth(usual: int, detail: bool) -> dict[str, float]:
    """The worst growth of any verb's CPU for each workflow, step, run or value."""
    small, large = await _times(usual), await _times(10 * usual)
    for verb in small if detail else ():
        print(f"{'yieldwork ' + verb:<50}{small[verb] * 1e3:9.1f} ms{large[verb] * 1e3:9.1f} ms")
    worst = max(small, key=lambda verb: large[verb] / small[verb])
    return {f"worst growth of a verb ({worst})": large[worst] / small[worst] / 10}


def _timed_verb() -> int:
    for module in pkgutil.iter_modules(cli.__path__):
        if module.name != "__main__":
            importlib.import_module(f"{cli.__name__}.{module.name}")
    began = time.process_time()
    status = cli.main()
    print(time.process_time() - began)
    return status


if __name__ == "__main__":
    sys.exit(_timed_verb())
