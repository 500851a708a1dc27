"""A contender's worker in a process of its own, which says what it has used when asked."""

import asyncio
import contextlib
import gc
import json
import sys
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

import psutil
from temporalio.client import Client

from benchmarks.contenders import load


class Served:
    """The parent's end."""

    def __init__(self, sdk: Client, queue: str, process: asyncio.subprocess.Process) -> None:
        self.sdk, self.queue, self._process = sdk, queue, process

    async def ask(self, what: str) -> float:
        """`cpu` in seconds, `resident` memory in bytes, or Python's allocated `objects`."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(f"{what}\n".encode())
        return float(await self._process.stdout.readline())

    async def start(self, name: str, *args: Any) -> Any:
        """Start a run, with plain JSON for arguments."""
        id = str(uuid.uuid4())
        return await self.sdk.start_workflow(name, args=args, id=id, task_queue=self.queue)

    async def execute(self, runs: int, name: str, *args: Any, at_once: int = 10) -> None:
        """Run a workflow to its end, many times."""
        numbers = iter(range(runs))

        async def one_by_one() -> None:
            for _ in numbers:
                await (await self.start(name, *args)).result()

        await asyncio.gather(*(one_by_one() for _ in range(at_once)))


@contextlib.asynccontextmanager
async def served(sdk: Client, contender: str, **options: Any) -> AsyncIterator[Served]:
    """Run a contender's worker on a new queue."""
    queue, address = str(uuid.uuid4()), sdk.service_client.config.target_host
    words = ["-m", __name__, contender, address, queue, json.dumps(options)]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, *words, stdin=pipe, stdout=pipe)
    try:
        worker = Served(sdk, queue, process)
        await worker.ask("cpu")
        yield worker
    finally:
        process.kill()
        await process.wait()


def _used(what: str) -> float:
    if what == "cpu":
        return time.process_time()
    gc.collect()
    return psutil.Process().memory_info().rss if what == "resident" else sys.getallocatedblocks()


async def _serve(name: str, address: str, queue: str, options: str) -> None:
    contender = load(name)
    sdk = await Client.connect(address, data_converter=contender.converter)
    async with contender.worker(sdk, queue, **json.loads(options)):
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(_used(line.strip()), flush=True)


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
