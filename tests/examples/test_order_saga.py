from datetime import timedelta
from decimal import Decimal

import attrs
import pytest

from examples import order_saga
from examples.order_saga import (
    ACTIVITIES,
    Approval,
    Declined,
    Expired,
    Order,
    OutOfStock,
    Receipt,
    Shop,
    Undeliverable,
    Withdrawn,
    approval,
    checkout,
)
from tests.examples.outside import completes, endings
from yieldwork.testing import Simulation

ORDER = Order("1", "kettle", Decimal("39.90"), "NZ")
UNDONE = Shop(withdrawn={"1"})


def start(order, approve_after=timedelta(hours=1), **options):
    sim = Simulation(activities=ACTIVITIES, **options)
    run = sim.start(checkout, order)
    sim.after(
        approve_after,
        lambda: run.status().state == "running" and run.send(approval, Approval("ops")),
    )
    return run


def test_an_approved_order_ships(snapshot):
    run = start(ORDER)
    assert run.result() == Receipt(ORDER.total, "parcel-1", "ops")
    assert run.transcript() == snapshot


@pytest.mark.parametrize(
    ("changes", "days", "failure"),
    [
        pytest.param({"item": "piano"}, 1, OutOfStock, id="out_of_stock"),
        pytest.param({}, 4, Expired, id="expired"),
        pytest.param({"total": Decimal(5000)}, 1, Declined, id="declined"),
        pytest.param({"country": "AQ"}, 1, Undeliverable, id="undeliverable"),
    ],
)
def test_a_failed_order_is_undone(changes, days, failure, snapshot):
    run = start(attrs.evolve(ORDER, **changes), timedelta(days=days))
    with pytest.raises(failure):
        run.result()
    assert order_saga.shop == UNDONE
    assert run.transcript() == snapshot


@pytest.mark.parametrize("step", [order_saga.reserve, order_saga.charge, order_saga.ship])
async def test_an_attempt_that_arrives_after_its_undo_does_nothing(step):
    with pytest.raises(Expired):
        start(ORDER, timedelta(days=4)).result()
    with pytest.raises(Withdrawn):
        await step(ORDER)
    assert order_saga.shop == UNDONE


def test_under_any_two_faults_an_order_is_whole_or_undone():
    def scenario(faults):
        whole, shop = completes(start(ORDER, faults=faults)), order_saga.shop
        assert shop.stock == {"kettle": 100 - whole}
        assert [len(each) for each in (shop.holds, shop.payments, shop.parcels)] == [whole] * 3

    declined = {order_saga.charge: Declined("stolen")}
    assert endings(scenario, failures=declined) == {
        "completed",
        "cancelled",
        "ActivityFailed",
        "Declined",
        "Expired",
    }
