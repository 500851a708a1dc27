"""A benchmark's worker in a process of its own, so that its CPU and memory can be read."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator

import psutil


@contextlib.asynccontextmanager
async def worker_process(module: str, *words: str) -> AsyncIterator[psutil.Process]:
    """Run `python -m module`, and wait for the line that it prints once it is serving."""
    pipe, command = asyncio.subprocess.PIPE, (sys.executable, "-m", module, *words)
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    try:
        assert process.stdout and await process.stdout.readline()
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        await process.wait()
