"""Each workflow has a bug unless it is `mended`. `explore` names the smallest plan to show it."""

import contextlib
import functools
import itertools

import pytest

from tests.explore.bank import Books, append, balanced, book, booking, notify, remove, unbook
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Cancelled,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Failure,
    Join,
    Now,
    Program,
    Race,
    Retry,
    Serve,
    Shield,
    Signal,
    Sleep,
    Spawn,
    TimedOut,
    Timeout,
    Update,
    workflow,
)
from yieldwork.testing import Simulation, explore

approval = Channel("approval", None)
deposit = Update("deposit", str, None)


@workflow
def undo_registered_too_late(mended: bool) -> Program[list[str]]:
    if mended:
        yield Compensate(undo=Activity(unbook, "a"))
    yield Activity(book, "a")
    yield Activity(notify)
    yield Compensate(undo=Activity(unbook, "a"))
    return ["a"]


@workflow
def no_undo_for_a_lost_answer(mended: bool) -> Program[list[str]]:
    undo = Activity(unbook, "a")
    yield Compensate(Activity(book, "a"), undo=undo, if_unknown=undo if mended else None)
    return ["a"]


@workflow
def undo_outside_a_race(mended: bool) -> Program[list[str]]:
    match (yield from Race(booking("a") if mended else Activity(book, "a"), Sleep(3_600))):
        case 0, entry:
            yield Compensate(undo=Activity(unbook, entry))
            return [entry]
    return []


@workflow
def undo_outside_a_timeout(mended: bool) -> Program[list[str]]:
    try:
        return [(yield from Timeout(booking("a") if mended else Activity(book, "a"), 3_600))]
    except TimedOut:
        return []


@workflow
def task_outlasts_its_timeout(mended: bool) -> Program[list[str]]:
    task = yield from Spawn(booking("a") if mended else Activity(book, "a"))
    return [(yield from Timeout(Join(task), 60))]


@workflow
def step_is_not_idempotent(mended: bool) -> Program[list[str]]:
    yield Compensate(undo=Activity(unbook, "a"))
    yield Activity(book if mended else append, "a")
    return ["a"]


@workflow
def undo_is_not_idempotent(mended: bool) -> Program[list[str]]:
    undo = Activity(unbook if mended else remove, "a")
    yield Compensate(Activity(book, "a"), undo=undo, if_unknown=undo if mended else None)
    yield Activity(notify)
    return ["a"]


@workflow
def swallowed_cancel(mended: bool) -> Program[list[str]]:
    yield booking("a")
    try:
        yield Sleep(60)
    except Cancelled:
        if mended:
            raise
        return []
    return ["a"]


@workflow
def cleanup_misses_a_cancel(mended: bool) -> Program[list[str]]:
    caught = BaseException if mended else Exception
    try:
        yield Activity(book, "a")
        yield Activity(notify)
    except caught:
        yield Shield(Activity(unbook, "a", retry=Retry(attempts=None)))
        raise
    return ["a"]


@workflow
def undo_gives_up(mended: bool) -> Program[list[str]]:
    options = {} if mended else {"retry": Retry(attempts=3)}
    yield Compensate(undo=Activity(unbook, "a", **options))
    yield Activity(book, "a")
    yield Activity(notify)
    return ["a"]


@workflow
def expiry_keeps_the_hold(mended: bool) -> Program[list[str]]:
    yield booking("a")
    match (yield from Race(Signal(approval), Sleep(3_600))):
        case 0, _:
            return ["a"]
    if mended:
        raise Failure("expired")
    return []


@workflow
def one_booking() -> Program[str]:
    return (yield from booking("a"))


@workflow
def finished_child_is_not_undone(mended: bool) -> Program[list[str]]:
    child = Child(one_booking)
    yield Compensate(child, undo=Activity(unbook, "a")) if mended else child
    yield Activity(notify)
    return ["a"]


@workflow
def careless_child(mended: bool) -> Program[list[str]]:
    return (yield from Child(no_undo_for_a_lost_answer, mended))


@workflow
def undos_dropped_between_runs(mended: bool, done: list[str]) -> Program[list[str]]:
    done = [*done, (yield from booking(f"entry {len(done)}"))]
    if len(done) < 2:
        yield ContinueAsNew(mended, done, undos="carry" if mended else "commit")
    return done


@workflow
def undos_after_a_batch(mended: bool) -> Program[list[str]]:
    steps = [booking(each) if mended else Activity(book, each) for each in "ab"]
    entries = yield from All(*steps, batch=2)
    for entry in entries:
        yield Compensate(undo=Activity(unbook, entry))
    return list(entries)


@workflow(updates=[deposit])
def handler_has_no_undo(mended: bool) -> Program[None]:
    def handle(entry):
        yield booking(entry) if mended else Activity(book, entry)
        yield Activity(notify)

    yield Serve(deposit, handle)


def refused_deposits_leave_nothing(workflow, mended):
    def scenario(faults):
        books, kept = Books(), []
        run = Simulation(fakes=books.fakes(), faults=faults).start(workflow, mended)
        with contextlib.suppress(Failure):
            run.ask(deposit, "a")
            kept.append("a")
        assert books == kept

    return scenario


def approved(workflow, mended):
    return balanced(workflow, mended, drive=lambda sim, run: run.send(approval))


def from_nothing(workflow, mended):
    return balanced(workflow, mended, [])


BUGS = [
    (undo_registered_too_late, balanced, ["fail"], ["fail:notify"]),
    (no_undo_for_a_lost_answer, balanced, None, ["lost:book"]),
    (undo_outside_a_race, balanced, ["race"], ["race:book:race[1]"]),
    (undo_outside_a_timeout, balanced, ["race"], ["race:book:timeout"]),
    (task_outlasts_its_timeout, balanced, ["race"], ["race:book:timeout"]),
    (step_is_not_idempotent, balanced, None, ["repeat:append"]),
    (undo_is_not_idempotent, balanced, ["fail", "repeat"], ["fail:notify", "repeat:remove"]),
    (swallowed_cancel, balanced, None, ["cancel:during:book"]),
    (cleanup_misses_a_cancel, balanced, None, ["cancel:during:book"]),
    (undo_gives_up, balanced, ["fail"], ["fail:notify", "fail:unbook"]),
    (expiry_keeps_the_hold, approved, None, ["race:approval"]),
    (finished_child_is_not_undone, balanced, ["fail"], ["fail:notify"]),
    (careless_child, balanced, None, ["lost:book"]),
    (undos_dropped_between_runs, from_nothing, ["fail"], ["fail:book#2"]),
    (undos_after_a_batch, balanced, ["fail"], ["fail:book"]),
    (handler_has_no_undo, refused_deposits_leave_nothing, ["fail"], ["fail:notify"]),
]
each_bug = pytest.mark.parametrize(
    ("planted", "scenario", "kinds", "plan"), BUGS, ids=[each[0].__name__ for each in BUGS]
)


@each_bug
def test_the_bug_is_found_by_its_smallest_plan(planted, scenario, kinds, plan):
    with pytest.raises(AssertionError) as found:
        explore(scenario(planted, False), **({"kinds": kinds} if kinds else {}))
    assert str(found.value).endswith(f"explore(scenario, plan={plan})")


@each_bug
def test_the_mended_workflow_passes_every_kind_of_fault(planted, scenario, kinds, plan):
    report = explore(scenario(planted, True), depth=3)
    assert max(len(path.faults) for path in report.paths) >= 2


def test_a_program_that_does_not_replay_is_found_on_a_failure_path():
    # The static check cannot see this counter, and no single run is wrong.
    take = functools.partial(next, itertools.count())

    @workflow
    def keeps_count() -> Program[list[str]]:
        try:
            yield Activity(notify)
        except ActivityFailed:
            if take() % 2:
                yield Sleep(1)
        return []

    with pytest.raises(AssertionError, match=r"(?s)notify fails for good.*does not replay"):
        explore(balanced(keeps_count))


def test_a_run_that_reads_the_time_is_replayed_although_only_its_times_are_new():
    take = functools.partial(next, itertools.count())

    @workflow
    def counts_when_late() -> Program[list[str]]:
        began = yield from Now()
        yield Activity(notify, retry=Retry(attempts=None))
        if (yield from Now()) > began and take() % 2:
            yield Sleep(1)
        return []

    with pytest.raises(AssertionError, match=r"(?s)notify fails once.*does not replay"):
        explore(balanced(counts_when_late), kinds=["fail"])
