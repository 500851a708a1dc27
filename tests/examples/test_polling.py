from datetime import timedelta

import pytest

from examples.polling import await_export, follow_export, locate, measure, percent, polls
from tests.examples.outside import completes, endings
from yieldwork.dsl import ActivityFailed
from yieldwork.testing import Simulation

MINUTE = timedelta(minutes=1)


@pytest.mark.parametrize("poller", [await_export, follow_export])
def test_the_fourth_poll_finds_the_export(poller, snapshot):
    sim = Simulation(activities=[measure, locate])
    began = sim.now
    run = sim.start(poller, "orders", MINUTE)
    assert (run.result(), sim.now - began) == ("exports/orders.csv", 3 * MINUTE)
    assert run.transcript() == snapshot


def test_retries_give_up_after_a_day():
    def never(export):
        raise ConnectionError

    sim = Simulation(fakes={locate: never})
    began = sim.now
    with pytest.raises(ActivityFailed):
        sim.execute(await_export, "orders", 60 * MINUTE)
    assert timedelta(hours=23) <= sim.now - began <= timedelta(days=1)


def test_a_long_loop_continues_as_new():
    sim = Simulation(fakes={measure: lambda export: 40})
    run = sim.start(follow_export, "orders", MINUTE)
    sim.advance(timedelta(days=1))
    assert "ContinueAsNew" in run.transcript()
    assert run.read(percent) == 40


@pytest.mark.parametrize("poller", [await_export, follow_export])
def test_under_any_two_faults_success_means_that_the_export_is_ready(poller):
    def scenario(faults):
        run = Simulation(activities=[measure, locate], faults=faults).start(
            poller, "orders", 60 * MINUTE
        )
        assert not completes(run) or polls["orders"] >= 4

    assert endings(scenario) >= {"completed", "cancelled"}
