"""An order saga: the order is reserved, approved, paid and shipped, or all of that is undone.

Temporal may run an activity twice, and one that timed out may still take effect, even after its
undo. So the shop keys each step by the order's id, and an undo also bars its step from then on.
"""

from datetime import timedelta
from decimal import Decimal

import attrs

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    Channel,
    Compensate,
    Failure,
    Program,
    Race,
    Signal,
    Sleep,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker


@attrs.frozen
class Order:
    id: str
    item: str
    total: Decimal
    country: str


@attrs.frozen
class Approval:
    by: str


@attrs.frozen
class Payment:
    order_id: str
    amount: Decimal


@attrs.frozen
class Receipt:
    paid: Decimal
    tracking: str
    approved_by: str


@attrs.define
class OutOfStock(Failure):
    item: str


@attrs.define
class Expired(Failure):
    order_id: str


@attrs.define
class Declined(Failure):
    reason: str


@attrs.define
class Undeliverable(Failure):
    country: str


@attrs.define
class Withdrawn(Failure):
    """An attempt arrived after its own undo."""

    order_id: str


approval = Channel("approval", Approval)


@workflow(id=lambda order: f"order-{order.id}")
def checkout(order: Order) -> Program[Receipt]:
    # An undo that needs no result goes before its step, and covers every way that the step ends.
    yield Compensate(undo=Activity(release, order.id))
    yield Activity(reserve, order)

    match (yield from Race(Signal(approval), Sleep(timedelta(days=3)))):
        case 0, Approval(by=approver):
            pass
        case _:
            raise Expired(order.id)

    # A refund needs the payment. A charge that timed out gave none, yet may have taken the money.
    payment = yield from Compensate(
        Activity(charge, order),
        undo=lambda payment: Activity(refund, payment),
        if_unknown=Activity(void, order.id),
    )

    yield Compensate(undo=Activity(recall, order.id))
    tracking = yield from Activity(ship, order)
    return Receipt(payment.amount, tracking, approver)


@attrs.define
class Shop:
    """Stands in for a warehouse, a card processor and a courier. The keys are order ids."""

    stock: dict[str, int] = attrs.Factory(lambda: {"kettle": 100})
    holds: dict[str, str] = attrs.Factory(dict)
    payments: dict[str, Payment] = attrs.Factory(dict)
    parcels: dict[str, str] = attrs.Factory(dict)
    withdrawn: set[str] = attrs.Factory(set)

    def require_open(self, order: Order) -> None:
        if order.id in self.withdrawn:
            raise Withdrawn(order.id)


shop = Shop()


@activity
async def reserve(order: Order) -> None:
    shop.require_open(order)
    if order.id not in shop.holds:
        if not shop.stock.get(order.item):
            raise OutOfStock(order.item)
        shop.stock[order.item] -= 1
        shop.holds[order.id] = order.item


@activity
async def release(order_id: str) -> None:
    shop.withdrawn.add(order_id)
    if item := shop.holds.pop(order_id, None):
        shop.stock[item] += 1


@activity(timeout=30)
async def charge(order: Order) -> Payment:
    shop.require_open(order)
    if order.total > 1000:
        raise Declined("over the card's limit")
    return shop.payments.setdefault(order.id, Payment(order.id, order.total))


@activity
async def refund(payment: Payment) -> None:
    await void(payment.order_id)


@activity
async def void(order_id: str) -> None:
    shop.withdrawn.add(order_id)
    shop.payments.pop(order_id, None)


@activity
async def ship(order: Order) -> str:
    shop.require_open(order)
    if order.country == "AQ":
        raise Undeliverable(order.country)
    return shop.parcels.setdefault(order.id, f"parcel-{order.id}")


@activity
async def recall(order_id: str) -> None:
    shop.withdrawn.add(order_id)
    shop.parcels.pop(order_id, None)


ACTIVITIES = (reserve, release, charge, refund, void, ship, recall)


async def main(client: Client) -> None:
    async with Worker(client, workflows=[checkout], activities=ACTIVITIES):
        run = await client.start(checkout, Order("1", "kettle", Decimal("39.90"), "NZ"))
        await run.send(approval, Approval(by="ops"))
        print(await run.result())


if __name__ == "__main__":
    launch(main)
