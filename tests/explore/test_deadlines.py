"""The `timeout=` or `run_timeout=` of a run passes during each of its steps."""

import contextlib

import pytest

from tests.explore.bank import Books, balanced, book, booking, keys, notify, smallest_plan, unbook
from yieldwork.dsl import (
    Activity,
    Channel,
    Child,
    Commit,
    Compensate,
    Failure,
    Program,
    RunTimedOut,
    Signal,
    workflow,
)
from yieldwork.testing import Simulation, explore

approval = Channel("approval", None)
each_timeout = pytest.mark.parametrize("option", ["timeout", "run_timeout"])


@workflow
def approved_booking() -> Program[list[str]]:
    entry = yield from booking("a")
    yield Signal(approval)
    yield Activity(notify)
    return [entry]


def endings(**options):
    def scenario(faults):
        books, kept = Books(), []
        sim = Simulation(fakes=books.fakes(), faults=faults)
        run = sim.start(approved_booking, **options)
        with contextlib.suppress(Failure):
            run.send(approval)
        with contextlib.suppress(Failure):
            kept = run.result()
        assert books == kept

    report = explore(scenario, depth=1, kinds=["deadline"])
    return {path.faults[0].key: path.endings[0][1] for path in report.paths[1:]}


@each_timeout
def test_a_deadline_passes_during_each_step_and_before_each_message(option):
    assert endings(**{option: 3_600}) == {
        "deadline:book:approved_booking": "RunTimedOut",
        "deadline:approval:approved_booking": "RunTimedOut",
        # The last step finishes, and nothing is left for the cancel to stop.
        "deadline:notify:approved_booking": "completed",
    }


def test_a_run_with_no_timeout_has_no_deadline():
    assert endings() == {}


@workflow
def pays(mended: bool) -> Program[list[str]]:
    entry = yield from booking("a")
    if not mended:
        yield Commit()
    yield Activity(notify)
    yield Activity(notify)
    return [entry]


@workflow
def gives_up_on_its_child(mended: bool, option: str) -> Program[list[str]]:
    try:
        return (yield from Child(pays, mended, **{option: 60}))
    except RunTimedOut:
        return []


@each_timeout
def test_work_that_a_timed_out_child_keeps_is_found(option):
    found = smallest_plan(balanced(gives_up_on_its_child, False, option), kinds=["deadline"])
    assert found == ["deadline:book:pays"]
    assert found in keys(explore(balanced(gives_up_on_its_child, True, option)))


@workflow
def parent_with_a_deadline() -> Program[list[str]]:
    return (yield from Compensate(Child(pays, True), undo=Activity(unbook, "a")))


@workflow
def grandparent() -> Program[list[str]]:
    return (yield from Child(parent_with_a_deadline, timeout=60))


def test_a_slow_step_of_a_child_lets_its_parents_deadline_pass():
    report = explore(balanced(grandparent), kinds=["deadline"])
    path = report.paths[keys(report).index(["deadline:book:parent_with_a_deadline"])]
    assert [ending for _, ending in path.endings] == ["RunTimedOut", "RunTimedOut", "cancelled"]


@pytest.mark.parametrize("spare", [[parent_with_a_deadline], [book, notify]])
def test_what_is_spared_neither_times_out_nor_is_slow(spare):
    assert keys(explore(balanced(grandparent), kinds=["deadline"], spare=spare)) == [[]]
