import pytest

from examples.nexus_call import OPERATIONS, NoRoomsIn, Stay, free_room, plan_trip, rooms, take_room
from tests.examples.outside import endings
from yieldwork.dsl import Failure, UndoFailed
from yieldwork.testing import Simulation


def start(city, **options):
    sim = Simulation(operations=OPERATIONS, activities=[take_room, free_room], **options)
    return sim, sim.start(plan_trip, Stay("1", city))


def test_the_caller_gets_the_result_of_the_serving_workflow(snapshot):
    _, run = start("Oslo")
    assert run.result() == rooms["1"] == "room-1"
    assert run.transcript() == snapshot


def test_the_caller_gets_a_typed_failure(snapshot):
    _, run = start("Atlantis")
    with pytest.raises(NoRoomsIn, match="Atlantis"):
        run.result()
    assert run.transcript() == snapshot


def test_under_any_two_faults_a_room_is_kept_only_for_a_trip_or_with_a_warning():
    def scenario(faults):
        sim, run = start("Oslo", faults=faults)
        try:
            room = run.result()
        except UndoFailed:
            return
        except Failure:
            room = None
        sim.advance(86_400)
        assert rooms.get("1") == room

    assert endings(scenario) >= {"completed", "cancelled", "UndoFailed"}
