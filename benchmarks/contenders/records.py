"""The order as dataclasses, with its activities: for `default` and `ours`."""

from dataclasses import dataclass

from temporalio import activity


@dataclass
class Price:
    cents: int
    currency: str


@dataclass
class Line:
    sku: str
    qty: int
    weight: float
    price: Price
    note: str | None


@dataclass
class Order:
    id: str
    paid: bool
    lines: list[Line]


@activity.defn
async def process(order: Order) -> Order:
    return order


@activity.defn
async def double(number: int) -> int:
    return number * 2
