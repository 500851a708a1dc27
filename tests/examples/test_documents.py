import pytest

from examples import documents
from examples.documents import ACTIVITIES, Summary, Totals, index_library
from yieldwork.dsl import Failure, MapFailed
from yieldwork.testing import Simulation, explore


def simulation(faults=None):
    documents.index.clear()
    return Simulation(activities=ACTIVITIES, storage=True, faults=faults)


def test_an_unreadable_document_is_reported_and_the_rest_are_indexed():
    assert simulation().execute(index_library, 1) == Summary(Totals(4, 400_012), ["damaged.txt"])
    assert documents.index["cedar.txt"]["moths"] == 100_000


def test_one_failure_too_many_leaves_the_index_as_it_was():
    with pytest.raises(MapFailed, match="Unreadable"):
        simulation().execute(index_library, 0)
    assert documents.index == {}


def test_whatever_goes_wrong_the_index_has_all_that_was_counted_or_nothing(monkeypatch):
    monkeypatch.setattr(documents, "LIBRARY", {"a": b"one", "b": b"two words", "c": b"\xff"})

    def scenario(faults):
        try:
            summary = simulation(faults).execute(index_library, 1)
        except Failure as failure:
            assert documents.index == {} or type(failure).__name__ == "UndoFailed"
        else:
            assert len(documents.index) == summary.totals.documents == 2

    explore(scenario, depth=1)
