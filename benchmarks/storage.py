"""What a growing conversation stores, and what a workflow's worker sees of a large `Ref`.

`python -m benchmarks.storage TURNS MEGABYTES` runs it at another size.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import random
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import attrs
import psutil
from temporalio.api.history.v1 import HistoryEvent

from benchmarks.report import show
from yieldwork.dsl import Activity, Program, Ref, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.interpreters.workflow import Worker

TURNS, TURN_BYTES, MEGABYTES = 200, 40_000, 200
_WORDS = Counter(re.findall(r"[A-Za-z]+[.,]?", " ".join(topics.values())))
_WEIGHTS = list(itertools.accumulate(_WORDS.values()))


def prose(size: int, seed: int) -> str:
    """English words at the frequencies that they have in Python's manual, in a random order.

    No passage repeats, so this compresses less than real text does.
    """
    words = random.Random(seed).choices(list(_WORDS), cum_weights=_WEIGHTS, k=size // 4)
    return " ".join(words)[:size]


@attrs.frozen
class Message:
    role: str
    content: str


def respond(conversation: list[Message]) -> Message:
    return Message("assistant", prose(TURN_BYTES, len(conversation)))


@workflow
def converse(turns: int) -> Program[int]:
    conversation: list[Message] = []
    for _ in range(turns):
        conversation.append((yield from Activity(respond, conversation)))
    return sum(len(each.content) for each in conversation)


def extract(megabytes: int) -> Ref[str]:
    return Ref.of("".join(prose(1_000_000, seed) for seed in range(megabytes)))


def count(document: Ref[str]) -> int:
    return len(document.load())


@workflow
def process(megabytes: int) -> Program[int]:
    return (yield from Activity(count, (yield from Activity(extract, megabytes))))


def _size(folder: str) -> int:
    return sum(each.stat().st_size for each in Path(folder).rglob("*") if each.is_file())


def _passed(event: HistoryEvent) -> Iterator[int]:
    """The size of each argument and result that went to storage."""
    arguments = event.activity_task_scheduled_event_attributes.input.payloads
    results = event.activity_task_completed_event_attributes.result.payloads
    for payload in (*arguments, *results):
        yield from (each.size_bytes for each in payload.external_payloads)


async def _conversation(address: str, folder: str, turns: int) -> dict[str, float]:
    client = await Client.connect(address, storage=folder)
    async with Worker(client, workflows=[converse], activities=[respond]):
        run = await client.start(converse, turns)
        if await run.result() != turns * TURN_BYTES:
            raise AssertionError("the conversation has the wrong length")
    history = await client.sdk.get_workflow_handle(run.id).fetch_history()
    passed = sum(size for event in history.events for size in _passed(event))
    label = f"conversation of {turns} turns"
    return {
        f"{label}, MB passed": passed / 1e6,
        f"{label}, MB stored": _size(folder) / 1e6,
        f"{label}, stored as % of passed": 100 * _size(folder) / passed,
    }


def _serve_workflow(address: str, folder: str, megabytes: int) -> dict[str, float]:
    """Run `process` in a process that has no activities, and watch what that process does."""
    opened: list[str] = []

    def note(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and str(args[0]).startswith(folder):
            opened.append(args[0])

    async def serve() -> dict[str, float]:
        client = await Client.connect(address, storage=folder)
        async with Worker(client, workflows=[process]):
            await client.execute(process, 1)
            before = peak = psutil.Process().memory_info().rss
            began = time.perf_counter()
            running = asyncio.ensure_future(client.execute(process, megabytes))
            while not (await asyncio.wait([running], timeout=0.01))[0]:
                peak = max(peak, psutil.Process().memory_info().rss)
            if running.result() != megabytes * 1_000_000:
                raise AssertionError("the document has the wrong length")
            label = f"{megabytes} MB as a Ref"
            return {
                f"{label}, stored files that the workflow's worker opens": len(opened),
                f"{label}, MB that the workflow's worker grows by": (peak - before) / 1e6,
                f"{label}, seconds to make, store and load": time.perf_counter() - began,
            }

    sys.addaudithook(note)
    return asyncio.run(serve())


async def _ref(address: str, folder: str, megabytes: int) -> dict[str, float]:
    client = await Client.connect(address, storage=folder)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        async with Worker(client, activities=[extract, count]):
            served = other.submit(_serve_workflow, address, folder, megabytes)
            figures = await asyncio.wrap_future(served)
    return figures | {f"{megabytes} MB as a Ref, MB stored": _size(folder) / 1e6}


async def _measure(turns: int, megabytes: int) -> dict[str, float]:
    async with await start_server() as server:
        address = server.client.service_client.config.target_host
        with contextlib.ExitStack() as stack:
            first, second = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
            figures = await _conversation(address, first, turns)
            return figures | await _ref(address, second, megabytes)


def measure(turns: int = TURNS, megabytes: int = MEGABYTES) -> dict[str, float]:
    """The bytes passed and stored, and what the workflow's worker opens and grows by."""
    return asyncio.run(_measure(turns, megabytes))


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:])))
