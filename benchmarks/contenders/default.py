import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from temporalio.converter import DataConverter
    from temporalio.worker import Replayer, Worker

    from benchmarks.contenders.records import Order, double, process

converter = DataConverter.default
TIMEOUT = timedelta(minutes=5)


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, order: Order, steps: int) -> str:
        for _ in range(steps):
            order = await workflow.execute_activity(process, order, start_to_close_timeout=TIMEOUT)
        return order.id


@workflow.defn(name="fan_out")
class FanOut:
    @workflow.run
    async def run(self, count: int) -> int:
        start = workflow.start_activity
        calls = [start(double, n, start_to_close_timeout=TIMEOUT) for n in range(count)]
        return sum(await asyncio.gather(*calls))


@workflow.defn(name="parked")
class Parked:
    def __init__(self) -> None:
        self.woken = False

    @workflow.signal
    def wake(self) -> None:
        self.woken = True

    @workflow.run
    async def run(self, order: Order) -> str:
        order = await workflow.execute_activity(process, order, start_to_close_timeout=TIMEOUT)
        await workflow.wait_condition(lambda: self.woken)
        return order.id


WORKFLOWS = [Chain, FanOut, Parked]


def worker(sdk: Any, queue: str, **options: Any) -> Worker:
    activities = [process, double]
    return Worker(sdk, task_queue=queue, workflows=WORKFLOWS, activities=activities, **options)


def replayer() -> Replayer:
    return Replayer(workflows=WORKFLOWS)
