"""What a simulation says when a run cannot end, and what it leaves behind."""

import gc
import subprocess
import sys
import traceback
import weakref

import pytest

from yieldwork.dsl import (
    Activity,
    Blocked,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Failure,
    Poll,
    Program,
    Race,
    Signal,
    Sleep,
    Until,
    workflow,
)
from yieldwork.testing import Simulation
from yieldwork.testing.simulation import api, busy_loops

go = Channel("go", None)
stop = Channel("stop", None)


def tidy() -> None:
    raise ConnectionError("down")


def line_of(fn, offset):
    return f'File "{__file__}", line {fn.__code__.co_firstlineno + offset}, in {fn.__name__}'


@workflow
def stuck_child() -> Program[None]:
    yield Race(Signal(go), Until(lambda: False))


@workflow
def stuck_parent() -> Program[None]:
    yield Child(stuck_child, id="child")


def test_blocked_gives_each_waiting_line_of_each_run():
    with pytest.raises(Blocked) as blocked:
        Simulation().execute(stuck_parent, id="parent")
    assert str(blocked.value).splitlines()[1:] == [
        "parent: main waits for Child(stuck_child, id='child')",
        f"  {line_of(stuck_parent, 2)}",
        "child: race[0] waits for Signal(go)",
        f"  {line_of(stuck_child, 2)}",
        "race[1] waits for Until(lambda)",
        f"  {line_of(stuck_child, 2)}",
    ]


def test_a_blocked_run_can_still_be_sent_what_it_waits_for():
    run = Simulation().start(stuck_child)
    with pytest.raises(Blocked):
        run.result()
    run.send(go)
    assert run.status().state == "completed"


@workflow
def polls() -> Program[None]:
    while not (yield from Poll(stop)):
        yield Sleep(0)


def test_a_loop_that_never_waits_is_stopped_at_its_line(monkeypatch):
    monkeypatch.setattr(busy_loops, "_MOST_LINES", 500)
    with pytest.raises(Blocked, match="polls loops without ever waiting") as blocked:
        Simulation().start(polls)
    assert __file__ in blocked.value.__notes__[0]


@workflow
def ticks(left: int) -> Program[None]:
    for _ in range(left):
        yield Sleep(1)


def test_a_long_run_that_waits_is_not_taken_for_such_a_loop(monkeypatch):
    monkeypatch.setattr(busy_loops, "_MOST_LINES", 50)
    assert Simulation().execute(ticks, 200) is None


@workflow
def for_ever(wait: int) -> Program[None]:
    yield Sleep(wait)
    yield ContinueAsNew(wait)


@pytest.mark.parametrize("wait", [0, 1])
def test_waiting_for_a_run_that_continues_for_ever_ends_in_an_error(wait, monkeypatch):
    monkeypatch.setattr(api, "_MOST_ROUNDS", 100)
    with pytest.raises(Blocked, match="no end after 100 steps"):
        Simulation().execute(for_ever, wait)


def test_such_a_run_can_be_advanced_as_far_as_is_wanted(monkeypatch):
    monkeypatch.setattr(api, "_MOST_ROUNDS", 100)
    sim = Simulation()
    run = sim.start(for_ever, 1)
    sim.advance(300)
    assert run.transcript().count("ContinueAsNew") == 300


@workflow
def cannot_tidy() -> Program[None]:
    yield Compensate(undo=Activity(tidy))
    raise Failure("no")


def test_an_undo_that_always_fails_ends_in_an_error():
    with pytest.raises(Blocked, match=r"tidy has failed .* ConnectionError: down"):
        Simulation(fakes={tidy: tidy}).execute(cannot_tidy)


def test_a_dropped_simulation_closes_its_generators_and_runs_nothing_that_they_yield():
    @workflow
    def holds() -> Program[None]:
        try:
            yield Signal(go)
        finally:
            yield Activity(tidy)

    sim = Simulation(fakes={tidy: lambda: pytest.fail("it ran")})
    sim.start(holds, id="holds")
    generator = sim._server.runs["holds"].run.root.program
    assert generator.gi_suspended
    del sim
    assert generator.gi_frame is None


def test_a_simulation_that_its_own_actions_refer_to_is_freed_all_the_same():
    @workflow
    def holds() -> Program[None]:
        try:
            yield Signal(go)
        finally:
            yield Activity(tidy)

    sim = Simulation()
    sim.after(5, sim.start(holds).cancel)
    gone = weakref.ref(sim)
    del sim
    gc.collect()
    assert gone() is None


def share(total):
    yield Sleep(1)
    return total / 0


@workflow
def divides() -> Program[float]:
    return (yield from share(1))


def test_a_bug_is_raised_at_once_with_the_users_frames_and_none_of_the_kernels():
    run = Simulation().start(divides)
    with pytest.raises(ZeroDivisionError) as raised:
        run.result()
    frames = traceback.extract_tb(raised.tb)
    ours = [frame.name for frame in frames if frame.filename != __file__]
    assert [frame.name for frame in frames[-2:]] == ["divides", "share"]
    assert ours == ["result", "_drive_request"]
    assert run.status().state == "stuck"


def test_importing_the_package_loads_neither_temporalio_nor_pytest():
    code = (
        "import sys, yieldwork.testing as testing\n"
        "assert not {'temporalio', 'pytest'} & set(sys.modules)\n"
        "assert all(getattr(testing, name) for name in testing.__all__)\n"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
