"""A run whose backlog is too large for `ContinueAsNew` starts its program again in place."""

from yieldwork.dsl import (
    Channel,
    ContinueAsNew,
    Patched,
    Program,
    Signal,
    Sleep,
    workflow,
)
from yieldwork.interpreters.client import Limits
from yieldwork.testing import Simulation, check_replay

unread = Channel("unread", str)
go = Channel("go", None)


@workflow(signals=[unread, go])
def restarts_twice(round: int) -> Program[str]:
    if round == 2:
        return "done"
    if round == 0:
        yield Sleep(1)
    else:
        yield Signal(go)
        for letter in "abcdefghijklmnop":  # These fill the task, and start no operation.
            yield Patched(letter * 500)
    yield ContinueAsNew(round + 1)


def test_it_replays_if_only_its_second_restart_had_to_wait_for_another_task(tmp_path):
    sim = Simulation(limits=Limits(payload_bytes=10_000))
    run = sim.start(restarts_twice, 0)
    for _ in range(2):
        run.send(unread, "x" * 9_000)
    sim.advance(2)
    run.send(go)
    assert run.result() == "done"
    sim.record(run).save(tmp_path / "run.json")
    assert check_replay([restarts_twice], tmp_path / "run.json")
