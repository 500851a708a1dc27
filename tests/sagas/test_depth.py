"""Nothing in the kernel recurses as deep as the program."""

import pytest

from tests.corpus.steps import Declined, revert, step, undoable
from tests.sagas.gates import go
from yieldwork import dsl
from yieldwork.dsl import Call, Program, RunCancelled, Signal, Sleep, workflow
from yieldwork.testing import Simulation

DEPTH = 10_000


def descend(depth, bottom):
    if depth:
        return (yield from Call(descend, depth - 1, bottom)) + 1
    yield undoable("a")
    yield from bottom()
    return 0


def wait():
    yield Signal(go)


def fail():
    yield Signal(go)
    raise Declined(1)


WRAPPERS = [
    lambda inner: dsl.Race(inner, dsl.Until(bool)),
    dsl.All,
    lambda inner: dsl.Timeout(inner, 3_600),
    lambda inner: dsl.Locked(dsl.Lock(), inner),
    lambda inner: dsl.Compensate(inner, undo=Sleep(0)),
]


@workflow
def deep(kind: str, fails: bool) -> Program[int]:
    bottom = fail if fails else wait
    if kind == "calls":
        return (yield from descend(DEPTH, bottom))
    command = Call(descend, 0, bottom)
    for level in range(DEPTH):
        command = (
            dsl.Shield(command) if kind == "shields" else WRAPPERS[level * 5 // DEPTH](command)
        )
    yield command
    yield Sleep(1)
    return DEPTH


@pytest.mark.parametrize("ending", ["returns", "fails", "is cancelled"])
@pytest.mark.parametrize("kind", ["calls", "commands", "shields"])
def test_ten_thousand_levels_unwind(kind, ending):
    undone = []
    sim = Simulation(fakes={step: str, revert: undone.append})
    run = sim.start(deep, kind, ending == "fails")
    if ending == "is cancelled":
        run.cancel()
    if run.status().state == "running":
        run.send(go)
    if ending == "returns":
        assert run.result() == DEPTH
    else:
        with pytest.raises(Declined if ending == "fails" else RunCancelled):
            run.result()
    assert undone == ["a"] * (ending != "returns")
