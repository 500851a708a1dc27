"""One saga, whose every step passes 1 kB and has an undo, written for each contender."""

import asyncio
import contextlib
import json
import statistics
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import temporalio.client
import temporalio.worker
from pydantic import BaseModel
from temporalio import activity
from temporalio import workflow as sdk
from temporalio.contrib.pydantic import pydantic_data_converter

from yieldwork.dsl import Activity, Compensate, Program, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

TIMEOUT = timedelta(minutes=5)
TEXT = "".join(uuid.UUID(int=n**20).hex for n in range(40, 70))
Execute = Callable[[int], Awaitable[int]]


class Model(BaseModel):
    done: int
    text: str


@activity.defn(name="advance")
async def advance_model(order: Model) -> Model:
    return Model(done=order.done + 1, text=order.text)


@activity.defn
async def revert(step: int) -> None: ...


@sdk.defn(name="saga")
class Saga:
    @sdk.run
    async def run(self, order: Model, steps: int, local: bool) -> int:
        execute: Any = sdk.execute_local_activity if local else sdk.execute_activity
        undos = []
        try:
            for step in range(steps):
                undos.append(step)
                order = await execute(advance_model, order, start_to_close_timeout=TIMEOUT)
        except BaseException:
            for step in reversed(undos):
                await sdk.execute_activity(revert, step, start_to_close_timeout=TIMEOUT)
            raise
        return order.done


@contextlib.asynccontextmanager
async def _tuned(address: str, queue: str, local: bool) -> AsyncIterator[Execute]:
    client = await temporalio.client.Client.connect(address, data_converter=pydantic_data_converter)
    runner = temporalio.worker.UnsandboxedWorkflowRunner()

    async def execute(steps: int) -> int:
        args = Model(done=0, text=TEXT), steps, local
        return await client.execute_workflow(
            Saga.run, args=args, id=str(uuid.uuid4()), task_queue=queue, request_eager_start=True
        )

    async with temporalio.worker.Worker(
        client,
        task_queue=queue,
        workflows=[Saga],
        activities=[advance_model, revert],
        workflow_runner=runner,
    ):
        yield execute


@dataclass
class Order:
    done: int
    text: str


async def advance(order: Order) -> Order:
    return Order(order.done + 1, order.text)


def saga(order: Order, steps: int, undos: bool) -> Program[int]:
    for step in range(steps):
        work = Activity(advance, order)
        order = yield from Compensate(work, undo=Activity(revert, step)) if undos else work
    return order.done


@contextlib.asynccontextmanager
async def _ours(address: str, queue: str, how: str, undos: bool) -> AsyncIterator[Execute]:
    client = await Client.connect(address, task_queue=queue)
    (workflow(inline=True) if how == "inline" else workflow)(saga)  # Release 0.1.0 runs this too.
    own = {"activities": [advance, revert]} if how == "interpreted" else {}

    async def execute(steps: int) -> int:
        start: Any = client.start if how == "inline" else client.interpret
        return await (await start(saga, Order(0, TEXT), steps, undos, **own)).result()

    async with Worker(client, workflows=[saga], activities=[advance, revert]):
        yield execute


def serve(
    name: str, address: str, queue: str, undos: bool = True
) -> contextlib.AbstractAsyncContextManager[Execute]:
    """A contender's client and worker, in this process, as eager start needs.

    A history has no room for 10,000 undos, so the longest runs have none.
    """
    if name in ("tuned", "local"):
        return _tuned(address, queue, name == "local")
    return _ours(address, queue, name, undos)


async def _run_bursts(name: str, address: str) -> None:
    """Run the bursts that standard input asks for. This module also runs on release 0.1.0."""

    async def one_by_one(steps: int, runs: object, latencies: list[float]) -> None:
        for _ in runs:
            began = time.perf_counter()
            if await execute(steps) != steps:
                raise AssertionError(f"{name} got the wrong result")
            latencies.append(time.perf_counter() - began)

    async with serve(name, address, str(uuid.uuid4())) as execute:
        while line := await asyncio.to_thread(sys.stdin.readline):
            steps, runs, at_once = map(int, line.split())
            wall, cpu, left, latencies = time.perf_counter(), time.process_time(), range(runs), []
            shared = iter(left)
            await asyncio.gather(*(one_by_one(steps, shared, latencies) for _ in range(at_once)))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(json.dumps([statistics.median(latencies), wall, cpu]), flush=True)


if __name__ == "__main__":
    asyncio.run(_run_bursts(*sys.argv[1:]))
