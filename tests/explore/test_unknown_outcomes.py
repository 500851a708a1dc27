"""A charge that takes effect with no answer is undone, or else reported."""

import contextlib

import pytest

from tests.explore.bank import (
    Books,
    Declined,
    balanced,
    book,
    booking,
    failure_of,
    keys,
    kinds_tried,
    notify,
    smallest_plan,
    unbook,
)
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    Compensate,
    Failure,
    Program,
    Race,
    Retry,
    Sleep,
    workflow,
)
from yieldwork.testing import Simulation, explore

DECLINES = {book: Declined(51)}


def refund(entry):
    return Activity(unbook, entry)


CHARGES = {
    "undo is a command": Compensate(Activity(book, "a"), undo=refund("a")),
    "if_unknown": Compensate(Activity(book, "a"), undo=refund, if_unknown=refund("a")),
    "undo is a function": Compensate(Activity(book, "a"), undo=refund),
}


@workflow
def goes_on_unpaid(charge: str) -> Program[list[str]]:
    try:
        return [(yield from CHARGES[charge])]
    except ActivityFailed, Declined:
        return []


@pytest.mark.parametrize("charge", ["undo is a command", "if_unknown"])
def test_a_charge_in_doubt_is_undone_though_its_failure_is_caught(charge):
    plans = keys(explore(balanced(goes_on_unpaid, charge), failures=DECLINES))
    for fault in ("lost:book", "lost_then_fail:book", "lost_then_fail:book:Declined"):
        assert [fault, "fail:unbook"] in plans


def test_an_undo_that_needs_the_result_is_found_and_told_of_if_unknown():
    scenario = balanced(goes_on_unpaid, "undo is a function")
    assert smallest_plan(scenario) == ["lost:book"]
    assert "Give its Compensate an if_unknown=" in str(failure_of(scenario))


def test_a_charge_in_doubt_that_cannot_be_undone_is_reported():
    standing = set()

    def scenario(faults):
        books, kept = Books(), []
        sim = Simulation(fakes=books.fakes(), faults=faults)
        run = sim.start(goes_on_unpaid, "undo is a function")
        with contextlib.suppress(Failure):
            kept = run.result()
        if books != kept:
            assert run.status().owed
            standing.add(faults.injected[-1].key)

    explore(scenario, failures=DECLINES)
    assert standing == {"lost:book", "lost_then_fail:book", "lost_then_fail:book:Declined"}


@workflow
def undoes_only_after_a_timeout(mended: bool) -> Program[list[str]]:
    try:
        return [(yield from Activity(book, "a"))]
    except ActivityFailed as failure:
        if mended or failure.type == "Timeout":
            yield Compensate(undo=refund("a"))
        raise


@workflow
def takes_a_decline_for_no(mended: bool) -> Program[list[str]]:
    if mended:
        return [(yield from booking("a"))]
    try:
        return [(yield from Activity(book, "a"))]
    except ActivityFailed:
        yield Compensate(undo=refund("a"))
        raise


@pytest.mark.parametrize(
    ("planted", "failures", "fault"),
    [
        (undoes_only_after_a_timeout, {}, "lost_then_fail:book"),
        (takes_a_decline_for_no, DECLINES, "lost_then_fail:book:Declined"),
    ],
)
def test_a_failure_that_follows_a_lost_attempt_is_no_clear_answer(planted, failures, fault):
    options = {"failures": failures, "spare": [planted]}
    assert smallest_plan(balanced(planted, False), **options) == [fault]
    assert [fault] in keys(explore(balanced(planted, True), **options))


@pytest.mark.parametrize(
    "options",
    [
        {"retry": Retry(attempts=1)},
        {"timeout": 10, "total_timeout": 10},
        {"retry": Retry(attempts=None)},
    ],
    ids=["one attempt", "no time for another", "no last attempt"],
)
def test_nothing_fails_after_a_lost_attempt_unless_a_later_one_can_be_the_last(options):
    @workflow
    def notifies() -> Program[list[str]]:
        yield Activity(notify, **options)
        return []

    assert kinds_tried(explore(balanced(notifies), kinds=["lost", "lost_then_fail"])) == {"lost"}


@workflow
def slow_past_its_total_timeout() -> Program[None]:
    with contextlib.suppress(ActivityFailed):
        yield Race(Activity(book, "a", total_timeout=30), Sleep(60))


def test_a_slow_attempt_does_not_take_effect_after_its_deadline():
    books = Books()

    def scenario(faults):
        Simulation(fakes=books.fakes(), faults=faults).execute(slow_past_its_total_timeout)

    explore(scenario, plan=["race:book:race[1]"])
    assert books == []
