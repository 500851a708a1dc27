import contextlib
from decimal import Decimal

import pytest

from examples.early_return import (
    NotAuthorised,
    Purchase,
    authorisation,
    authorise,
    capture,
    pay,
    payments,
    reverse,
)
from tests.examples.outside import completes, endings
from yieldwork.dsl import Failure
from yieldwork.testing import Fake, Simulation

PURCHASE = Purchase("1", Decimal(25))
ASKING = {"update": (authorisation, None)}


def simulation(**options):
    slow = {authorise: Fake(authorise, takes=1), capture: Fake(capture, takes=60)}
    return Simulation(fakes=slow, activities=[reverse], **options)


def test_the_caller_is_answered_before_the_capture(snapshot):
    run = simulation().start(pay, PURCHASE, **ASKING)
    assert (run.reply, payments) == ("auth-1", {"1": "authorised"})
    run.result()
    assert payments == {"1": "captured"}
    assert run.transcript() == snapshot


def test_a_caller_that_repeats_itself_gets_the_same_answer():
    sim = simulation()
    assert [sim.start(pay, PURCHASE, **ASKING).reply for _ in range(2)] == ["auth-1", "auth-1"]
    assert sim.handle(pay, "pay-1").transcript().count("Activity(authorise") == 1


def test_a_refusal_reaches_the_caller():
    with pytest.raises(NotAuthorised):
        simulation().start(pay, Purchase("1", Decimal(5000)), **ASKING)


def test_under_any_two_faults_a_payment_is_captured_or_reversed():
    def scenario(faults):
        sim = simulation(faults=faults)
        with contextlib.suppress(Failure):
            assert sim.start(pay, PURCHASE, **ASKING).reply == "auth-1"
        captured = completes(sim.handle(pay, "pay-1"))
        assert payments.get("1", "reversed") == ("captured" if captured else "reversed")

    assert endings(scenario) == {"completed", "cancelled", "ActivityFailed"}
