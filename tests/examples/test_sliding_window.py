from datetime import timedelta

from examples import sliding_window
from examples.sliding_window import Batch, Progress, fetch, index, indexed, process_all
from tests.examples.outside import completes, endings
from yieldwork.testing import Fake, Simulation


def start(batch, **options):
    sim = Simulation(fakes={index: Fake(index, takes=10)}, activities=[fetch], **options)
    return sim, sim.start(process_all, batch, Progress())


def test_a_failed_record_is_counted_and_the_rest_go_on(snapshot):
    _, run = start(Batch("trees", window=2, page=3))
    assert run.result() == Progress(offset=5, done=4, failed=1)
    assert indexed == {"ash", "birch", "cedar", "elm"}
    assert run.transcript() == snapshot


def test_the_window_stays_exactly_full_from_page_to_page(monkeypatch):
    monkeypatch.setattr(sliding_window, "RECORDS", tuple("abcdefghijkl"))
    sim, run = start(Batch("letters", window=3, page=4))
    for expected in (3, 6, 9, 12):
        sim.advance(timedelta(seconds=10))
        assert len(indexed) == expected
    assert run.result() == Progress(offset=12, done=12)


def test_under_any_two_faults_each_record_is_counted_once(monkeypatch):
    monkeypatch.setattr(sliding_window, "RECORDS", ("ash", "birch", "cedar"))

    def scenario(faults):
        _, run = start(Batch("trees", window=2, page=2), faults=faults)
        if completes(run):
            end = run.result()
            assert (end.done + end.failed, end.in_flight) == (3, ())
            assert end.done <= len(indexed)
            assert end.failed <= len(faults.injected)

    assert endings(scenario) >= {"completed", "cancelled", "ActivityFailed"}
