from typing import Any

from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from benchmarks.contenders.records import Order, double, process
from yieldwork.dsl import Activity, All, Channel, Program, Signal, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Plugin, Worker

converter = DataConverter.default
wake = Channel("wake", None)


@workflow
def chain(order: Order, steps: int) -> Program[str]:
    for _ in range(steps):
        order = yield from Activity(process, order)
    return order.id


@workflow
def fan_out(count: int, batch: int | None = None) -> Program[int]:
    return sum((yield from All(*[Activity(double, n) for n in range(count)], batch=batch)))


@workflow
def parked(order: Order) -> Program[str]:
    order = yield from Activity(process, order)
    yield Signal(wake)
    return order.id


WORKFLOWS = [chain, fan_out, parked]


def worker(sdk: Any, queue: str, **options: Any) -> Worker:
    client = Client(sdk, task_queue=queue)
    return Worker(client, workflows=WORKFLOWS, activities=[process, double], **options)


def replayer() -> Replayer:
    return Replayer(workflows=[], plugins=[Plugin(workflows=WORKFLOWS)])
