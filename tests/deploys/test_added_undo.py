from tests.corpus.steps import revert, step
from yieldwork.dsl import Activity, All, Compensate, Program, workflow
from yieldwork.testing import Limits, Simulation, check_replay


def fan_out(undoable):
    @workflow(name="fan_out")
    def program() -> Program[None]:
        if undoable:
            yield Compensate(undo=Activity(revert, "a"))
        yield All(*[Activity(step, name) for name in "abcde"])

    return program


def test_adding_an_undo_keeps_the_recorded_window_of_a_later_fan_out(tmp_path):
    sim = Simulation(activities=[step], limits=Limits(pending=2))
    sim.record(sim.start(fan_out(False))).save(tmp_path / "windowed.json")
    assert '"yw.' in (tmp_path / "windowed.json").read_text()
    assert len(check_replay([fan_out(True)], tmp_path)) == 1
