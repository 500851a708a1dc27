import contextlib
from datetime import timedelta

import pytest

from examples.subscription import (
    Account,
    UnknownPlan,
    bill,
    change_plan,
    invoices,
    standing,
    subscription,
    unsubscribe,
    write_off,
)
from tests.examples.outside import completes, endings
from yieldwork.dsl import Failure, NotHandled, RunCancelled
from yieldwork.testing import Simulation


def start(**options):
    sim = Simulation(activities=[bill, write_off], **options)
    return sim, sim.start(subscription, Account("acme", "basic"))


def test_a_new_plan_is_billed_from_the_next_period(snapshot):
    sim, run = start()
    sim.advance(timedelta(days=10))
    assert run.ask(change_plan, "pro") == Account("acme", "pro", periods_paid=1)
    sim.advance(timedelta(days=30))
    run.send(unsubscribe)
    assert run.result() == run.read(standing) == Account("acme", "pro", periods_paid=2)
    assert invoices == {"acme-1": 5, "acme-2": 20}
    assert run.transcript() == snapshot


def test_an_unknown_plan_is_refused():
    _, run = start()
    with pytest.raises(UnknownPlan):
        run.ask(change_plan, "gold")
    assert run.read(standing).plan == "basic"


def test_a_cancel_keeps_the_periods_that_were_paid():
    sim, run = start()
    sim.advance(timedelta(days=40))
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
    assert invoices == {"acme-1": 5, "acme-2": 5}


def test_under_any_two_faults_the_customer_pays_for_exactly_the_periods_on_record():
    def scenario(faults):
        sim, run = start(faults=faults)
        with contextlib.suppress(Failure):
            changed = run.ask(change_plan, "pro")
            sim.advance(timedelta(days=40))
            assert run.read(standing).plan == changed.plan == "pro"
            run.send(unsubscribe)
        completes(run)
        try:
            paid = run.read(standing).periods_paid
        except NotHandled:
            paid = 0
        assert [name for name in invoices if invoices[name]] == [
            f"acme-{n + 1}" for n in range(paid)
        ]

    assert endings(scenario) == {"completed", "cancelled", "ActivityFailed"}
