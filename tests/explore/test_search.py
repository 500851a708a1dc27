"""What `explore` covers, and what it says when it cannot pass."""

import contextlib
import gc
import itertools

import pytest

from tests.explore.bank import (
    Books,
    Declined,
    balanced,
    book,
    booking,
    failure_of,
    keys,
    notify,
    unbook,
)
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    Compensate,
    Failure,
    Program,
    Retry,
    UsageError,
    workflow,
)
from yieldwork.testing import BudgetSpent, Simulation, explore


@workflow
def transfer() -> Program[list[str]]:
    return [(yield from booking("debit")), (yield from booking("credit"))]


@workflow
def careless() -> Program[list[str]]:
    yield Compensate(undo=Activity(unbook, "debit", retry=Retry(attempts=2)))
    yield Activity(book, "debit")
    yield Activity(notify)
    return ["debit"]


def test_every_plan_is_tried_once_and_smaller_ones_first():
    assert keys(explore(balanced(transfer), kinds=["fail", "repeat"])) == [
        [],
        ["fail:book"],
        ["repeat:book"],
        ["fail:book#2"],
        ["repeat:book#2"],
        ["fail:book", "fail:unbook"],
        ["fail:book", "repeat:unbook"],
        ["repeat:book", "fail:book#2"],
        ["repeat:book", "repeat:book#2"],
        ["fail:book#2", "fail:unbook"],
        ["fail:book#2", "repeat:unbook"],
        ["fail:book#2", "fail:unbook#2"],
        ["fail:book#2", "repeat:unbook#2"],
    ]


def test_two_explorations_give_the_same_report():
    first, second = explore(balanced(transfer)), explore(balanced(transfer))
    assert (first.paths, first.mermaid()) == (second.paths, second.mermaid())


def test_a_failure_gives_the_plan_the_transcript_and_a_line_to_rerun(snapshot):
    def books_balance(faults):
        books = Books()
        try:
            Simulation(fakes=books.fakes(), faults=faults).execute(careless)
        except Failure:
            if books:
                pytest.fail(f"{books} still stands")

    assert str(failure_of(books_balance, kinds=["fail"])) == snapshot


@pytest.mark.parametrize("options", [{}, {"failures": {unbook: Declined(5)}, "spare": [book]}])
def test_the_last_line_reruns_exactly_that_plan(options):
    calls, inner = [], balanced(careless)

    def scenario(faults):
        calls.append(faults)
        inner(faults)

    first = str(failure_of(scenario, **options))
    calls.clear()
    with pytest.raises(AssertionError) as again:
        eval(first.splitlines()[-1], {"explore": explore, "scenario": scenario, **globals()})
    assert (str(again.value), len(calls)) == (first, 1)


def test_a_plan_that_no_longer_applies_is_refused():
    with pytest.raises(UsageError, match=r"never came to \['fail:notify'\]"):
        explore(balanced(transfer), plan=["fail:notify"])


def test_a_spent_budget_fails_and_says_what_was_covered():
    with pytest.raises(BudgetSpent, match="fewer than 2 faults, and 3 of the 8 plans") as spent:
        explore(balanced(transfer), kinds=["fail", "repeat"], budget=8)
    assert len(spent.value.report.paths) == 8
    assert len(explore(balanced(transfer), kinds=["fail", "repeat"], budget=13).paths) == 13


def test_a_scenario_that_forgets_its_faults_is_told():
    with pytest.raises(UsageError, match="faults=faults"):
        explore(lambda faults: Simulation(fakes=Books().fakes()).execute(transfer))


def test_a_scenario_that_is_async_is_told():
    async def scenario(faults):
        balanced(transfer)(faults)

    with pytest.raises(UsageError, match="plain function"):
        explore(scenario)


def test_a_fake_that_differs_from_pass_to_pass_is_shown():
    numbers = itertools.count()

    def scenario(faults):
        Simulation(fakes={book: lambda _: str(next(numbers))}, faults=faults).execute(transfer)

    with pytest.raises(UsageError, match=r"(?s)not deterministic.*-> '0'.*-> '2'"):
        explore(scenario)


def test_state_left_over_from_an_earlier_pass_is_not_blamed_on_the_workflow():
    undone = []

    def scenario(faults):
        fakes = {book: str, unbook: undone.append}
        with contextlib.suppress(Failure):
            Simulation(fakes=fakes, faults=faults).execute(transfer)
            assert not undone

    with pytest.raises(UsageError, match="not deterministic"):
        explore(scenario)


def test_a_scenario_that_takes_another_course_is_told():
    passes = itertools.count()

    def scenario(faults):
        with contextlib.suppress(Failure):
            sim = Simulation(fakes=Books().fakes(), faults=faults)
            sim.execute(careless if next(passes) == 8 else transfer)

    with pytest.raises(UsageError, match="took another course"):
        explore(scenario)


def test_a_scenario_that_does_not_expect_failures_is_shown_how():
    def scenario(faults):
        Simulation(fakes=Books().fakes(), faults=faults).execute(transfer)

    assert "suppress(Failure)" in str(failure_of(scenario))


@workflow
def buggy_handler() -> Program[None]:
    try:
        yield Activity(notify)
    except ActivityFailed as failure:
        yield Activity(book, failure.reason)


def test_a_bug_in_a_workflow_is_found_though_the_scenario_swallows_it():
    def scenario(faults):
        with contextlib.suppress(Exception):
            Simulation(fakes=Books().fakes(), faults=faults).execute(buggy_handler)

    assert isinstance(failure_of(scenario).__cause__, AttributeError)


def test_a_skip_in_a_scenario_stays_a_skip():
    def scenario(faults):
        balanced(transfer)(faults)
        pytest.skip("not here")

    with pytest.raises(pytest.skip.Exception):
        explore(scenario)


def test_the_collector_is_left_as_it_was_found():
    before = gc.get_threshold()
    failure_of(balanced(careless))
    assert gc.get_threshold() == before


@pytest.mark.parametrize(
    "options",
    [
        {"depth": -1},
        {"kinds": ["flood"]},
        {"kinds": []},
        {"budget": 0},
        {"failures": {book: Declined}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_that_makes_no_sense_is_refused_by_name(options):
    with pytest.raises(UsageError, match=f"explore\\({next(iter(options))}=\\)"):
        explore(balanced(transfer), **options)
