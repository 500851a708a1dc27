"""`client.list(attention=True)` among many open runs, before and after many healthy ones close."""

import argparse
import asyncio
import logging
import time

from benchmarks.report import show
from yieldwork.dsl import Activity, Channel, Compensate, Failure, Program, Retry, Signal, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.interpreters.workflow import Worker

OPEN = 10_000
# One open run in so many has an undo that keeps failing.
_TROUBLED_EVERY, _AT_ONCE = 100, 20
_never = Channel("never", None)


async def refund() -> None:
    raise ConnectionError("the bank is down")


@workflow
def order(fate: str) -> Program[None]:
    if fate == "troubled":
        soon_then_never = Retry(attempts=None, first=0.01, factor=100, cap=86_400)
        yield Compensate(undo=Activity(refund, retry=soon_then_never))
        raise Failure
    if fate == "open":
        yield Signal(_never)


async def _start(client: Client, fates: list[str]) -> None:
    left = iter(fates)

    async def start_some() -> None:
        for fate in left:
            await client.start(order, fate)

    await asyncio.gather(*(start_some() for _ in range(_AT_ONCE)))


async def _seconds_to_list(client: Client, open_runs: int, closed: int, troubled: int) -> float:
    """The least time of three listings, once the runs and the index have settled."""
    while (await client.count(state="completed"), await client.count(state="running")) != (
        closed,
        open_runs,
    ) or await client.count(attention=True) != troubled:
        await asyncio.sleep(1)
    times = []
    for _ in range(3):
        began = time.perf_counter()
        if await client.count(attention=True) != troubled:
            raise AssertionError("the listing has changed")
        times.append(time.perf_counter() - began)
    return min(times)


async def _measure(count: int) -> dict[str, float]:
    fates = ["open" if number % _TROUBLED_EVERY else "troubled" for number in range(count)]
    troubled, label = fates.count("troubled"), f"Listing attention among {count:,} open runs"
    async with await start_server() as server:
        client = Client(server.client)
        async with Worker(client, workflows=[order], activities=[refund], max_cached_workflows=0):
            await _start(client, fates)
            alone = await _seconds_to_list(client, count, 0, troubled)
            await _start(client, ["completes"] * count)
            beside = await _seconds_to_list(client, count, count, troubled)
    return {f"{label}, s": alone, f"The same, beside {count:,} completed runs, s": beside}


def measure(count: int = OPEN) -> dict[str, float]:
    """Wall time, with one run in a hundred found."""
    logging.getLogger("temporalio.activity").disabled = True
    return asyncio.run(_measure(count))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open", type=int, default=OPEN)
    show(measure(parser.parse_args().open))
