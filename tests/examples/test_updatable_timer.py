from datetime import timedelta

import pytest

from examples.updatable_timer import alarm, due, move
from yieldwork.testing import Simulation

DAY = timedelta(days=1)


@pytest.mark.parametrize(
    ("days", "rings"), [(9, 9), (3, 3), (1, 2)], ids=["later", "sooner", "past"]
)
def test_the_alarm_follows_its_deadline(days, rings, snapshot):
    sim = Simulation()
    began = sim.now
    run = sim.start(alarm, began + 7 * DAY)
    sim.advance(2 * DAY)
    run.send(move, began + days * DAY)
    assert run.read(due) == run.result() == began + days * DAY
    assert sim.now == began + rings * DAY
    assert run.transcript() == snapshot
