"""Workflows and activities that the tests of streams share."""

import asyncio
import threading

from temporalio import activity
from temporalio.client import Client as SdkClient
from temporalio.workflow import unsafe

from tests.corpus.steps import Declined
from yieldwork.dsl import (
    Activity,
    Channel,
    ContinueAsNew,
    Emit,
    Program,
    Retry,
    Signal,
    Stream,
    workflow,
)
from yieldwork.interpreters.client import Client

numbers = Stream("numbers", int)
texts = Stream("texts", str)
go = Channel("go", None)
with unsafe.sandbox_unrestricted():
    #: Set by a test to let `hold` go on.
    RELEASED = threading.Event()
QUICKLY = Retry(attempts=3, first=0.01)


async def count(first: int, last: int) -> int:
    for number in range(first, last):
        numbers.emit(number)
        await asyncio.sleep(0)
    return last


def count_sync(first: int, last: int) -> int:
    for number in range(first, last):
        numbers.emit(number)
    return last


def hold(first: int, last: int) -> int:
    numbers.emit(first)
    assert RELEASED.wait(60)
    return count_sync(first + 1, last)


def crash_once(first: int, last: int) -> int:
    numbers.emit(first)
    if activity.info().attempt == 1:
        raise OSError("connection lost")
    return count_sync(first + 1, last)


async def give_up(first: int, last: int) -> int:
    count_sync(first, last)
    raise Declined(last)


def write(size: int, times: int) -> None:
    for _ in range(times):
        texts.emit("x" * size)


ACTIVITIES = [count, count_sync, hold, crash_once, give_up, write]
_BY_NAME = {each.__name__: each for each in ACTIVITIES}


@workflow
def counts(name: str, last: int, local: bool = False) -> Program[int]:
    """Emits the numbers from 0 to `last`: those at both ends itself, the rest by an activity."""
    yield Emit(numbers, 0)
    yield Activity(_BY_NAME[name], 1, last, local=local, retry=QUICKLY)
    yield Emit(numbers, last)
    return last


@workflow
def writes(size: int, times: int, local: bool = False) -> Program[None]:
    yield Activity(write, size, times, local=local)


@workflow
def chapters(left: int, size: int, stepwise: bool = False) -> Program[None]:
    """Each run emits three texts, except that every third run emits none."""
    if stepwise:
        yield Signal(go)
    for line in range(3 if left % 3 else 0):
        yield Emit(texts, f"{left}.{line}".ljust(size))
    if left > 1:
        yield ContinueAsNew(left - 1, size, stepwise)


def chapter_lines(left):
    return [f"{n}.{line}" for n in range(left, 0, -1) if n % 3 for line in range(3)]


def reconfigured(client, **changes):
    """The same client with other options for the SDK."""
    return Client(SdkClient(**client.sdk.config() | changes), task_queue=client.task_queue)


def reader(run, stream, **options):
    """An async iterator over a stream, for the handle of any stage."""
    if not hasattr(run, "_handle"):
        return run.stream(stream, **options)

    async def items():
        for item in run._handle.stream(stream, **options):
            yield item

    return items()


async def read(run, stream, **options):
    async with asyncio.timeout(120):
        return [item async for item in reader(run, stream, **options)]


async def values(run, stream, **options):
    return [item.value for item in await read(run, stream, **options)]
