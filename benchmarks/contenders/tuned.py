from typing import Any

from pydantic import BaseModel
from temporalio import activity, workflow
from temporalio.contrib.pydantic import pydantic_data_converter as converter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from benchmarks.contenders.default import TIMEOUT, FanOut
from benchmarks.contenders.records import double


class Price(BaseModel):
    cents: int
    currency: str


class Line(BaseModel):
    sku: str
    qty: int
    weight: float
    price: Price
    note: str | None


class Order(BaseModel):
    id: str
    paid: bool
    lines: list[Line]


@activity.defn
async def process(order: Order) -> Order:
    return order


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, order: Order, steps: int) -> str:
        for _ in range(steps):
            order = await workflow.execute_activity(process, order, start_to_close_timeout=TIMEOUT)
        return order.id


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


SHARED: Any = {"workflows": [Chain, FanOut, Parked], "workflow_runner": UnsandboxedWorkflowRunner()}


def worker(sdk: Any, queue: str, **options: Any) -> Worker:
    return Worker(sdk, task_queue=queue, activities=[process, double], **SHARED, **options)


def replayer() -> Replayer:
    return Replayer(data_converter=converter, **SHARED)
