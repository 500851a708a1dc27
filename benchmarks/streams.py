"""A stream of tokens to many readers, and an entity that serves updates without end.

The worker has a process of its own, and each reader a connection of its own. For other sizes:
`python -m benchmarks.streams --tokens 1000 --readers 5 --updates 2000`.
"""

import argparse
import asyncio
import random
import statistics
import sys
import time

from benchmarks.report import show
from benchmarks.worker_process import worker_process
from yieldwork.dsl import (
    Activity,
    ContinueAsNew,
    HistoryFull,
    Program,
    Serve,
    Spawn,
    Stream,
    Update,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.client.server_transport import histories
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import start_server

RATE, SENDERS = 200, 8
#: The bytes in an update's request, and how often each size comes.
SIZES = {20: 90, 5_000: 9, 150_000: 1}

#: Each token's number, and when it was emitted.
stamps = Stream("stamps", tuple[int, float])
#: Answers how many requests the entity has served, and in how many runs.
note = Update("note", str, tuple[int, int])


async def write(count: int) -> None:
    began = time.monotonic()
    for number in range(count):
        await asyncio.sleep(began + number / RATE - time.monotonic())
        stamps.emit((number, time.time()))


@workflow
def answer(count: int) -> Program[None]:
    yield Activity(write, count, timeout=60 + count / RATE)


@workflow(updates=[note])
def entity(served: int, runs: int) -> Program[None]:
    def count(_: str) -> tuple[int, int]:
        nonlocal served
        served += 1
        return served, runs

    yield Spawn(Serve(note, count))
    yield HistoryFull()
    yield ContinueAsNew(lambda: (served, runs + 1))


async def _serve(address: str) -> None:
    client = await Client.connect(address)
    async with Worker(client, workflows=[answer, entity], activities=[write]):
        print("serving", flush=True)
        await asyncio.to_thread(sys.stdin.read)


async def _tokens(address: str, count: int, readers: int) -> dict[str, float]:
    async def read(client: Client, id: str) -> list[float]:
        items = client.handle(answer, id).stream(stamps)
        got = [(item.value[0], time.time() - item.value[1]) async for item in items]
        assert [number for number, _ in got] == list(range(count)), "not in order and once"
        return [1000 * delay for _, delay in got]

    clients = [await Client.connect(address) for _ in range(readers)]
    async with worker_process("benchmarks.streams", "--serve", address):
        run = await clients[0].start(answer, count)
        delays = await asyncio.gather(*(read(client, run.id) for client in clients))
    centiles = statistics.quantiles((each for reader in delays for each in reader), n=100)
    label = f"{count:,} tokens to {readers} readers"
    return {
        f"{label}, median delay, ms": centiles[49],
        f"{label}, 95th percentile, ms": centiles[94],
        f"{label}, history events": len((await anext(histories(clients[0], run.id))).events),
    }


async def _updates(address: str, count: int) -> dict[str, float]:
    sizes = iter(random.Random(0).choices([*SIZES], [*SIZES.values()], k=count))
    replies: list[tuple[int, int]] = []
    resident: dict[int, float] = {}
    async with worker_process("benchmarks.streams", "--serve", address) as worker:
        run = await (await Client.connect(address)).start(entity, 0, 1)

        async def send() -> None:
            for size in sizes:
                replies.append(await run.ask(note, "x" * size))  # A refusal would be raised.
                if len(replies) in (count // 4, count // 2, count):
                    resident[len(replies)] = worker.memory_info().rss / 1e6

        began = time.monotonic()
        await asyncio.gather(*(send() for _ in range(SENDERS)))
        seconds = time.monotonic() - began
    assert sorted(served for served, _ in replies) == list(range(1, count + 1)), "lost or repeated"
    label = f"An entity's {count:,} updates"
    return {
        f"{label}, a second": count / seconds,
        f"{label}, runs": max(runs for _, runs in replies),
        **{f"{label}, worker MB after {done:,}": size for done, size in resident.items()},
    }


def measure(tokens: int = 10_000, readers: int = 20, updates: int = 20_000) -> dict[str, float]:
    """Either part is left out if its size is 0."""

    async def both() -> dict[str, float]:
        async with await start_server() as server:
            address = server.client.service_client.config.target_host
            figures = await _tokens(address, tokens, readers) if tokens else {}
            return figures | (await _updates(address, updates) if updates else {})

    return asyncio.run(both())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    for name in ("--tokens", "--readers", "--updates"):
        parser.add_argument(name, type=int)
    parser.add_argument("--serve", metavar="ADDRESS", help="be the worker")
    options = vars(parser.parse_args())
    if "serve" in options:
        asyncio.run(_serve(options["serve"]))
    else:
        show(measure(**options))
