"""The caller has had no answer, and makes its start again."""

import contextlib

import pytest

from tests.explore.bank import (
    Books,
    append,
    booking,
    keys,
    kinds_tried,
    notify,
    smallest_plan,
    unbook,
)
from yieldwork.dsl import (
    Activity,
    AlreadyStarted,
    Channel,
    Child,
    Compensate,
    Failure,
    Program,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Update,
    workflow,
)
from yieldwork.testing import Simulation, explore

tip = Channel("tip", str)
deposit = Update("deposit", str, None)
REPEATS = ["start", "duplicate"]


def started(program, *args, drive=lambda run: None, **options):
    """The scenario that the books hold what the caller is told in the end."""

    def scenario(faults):
        books, kept = Books(), []
        with contextlib.suppress(Failure):
            run = Simulation(fakes=books.fakes(), faults=faults).start(program, *args, **options)
            drive(run)
            kept = run.result()
        assert books == kept

    return scenario


@workflow(id=lambda amount: "payment")
def pay(amount: int) -> Program[str]:
    return (yield from booking(f"paid {amount}"))


@workflow(id=lambda if_closed: "order")
def checkout(if_closed: str | None) -> Program[list[str]]:
    payment = Child(pay, 100, **({"if_closed": if_closed} if if_closed else {}))
    receipt = yield from Compensate(payment, undo=Activity(unbook, "paid 100"))
    yield Activity(notify)
    return [receipt]


RETRIED = ["fail:notify", "start:checkout:after"]


def test_a_retried_checkout_that_attaches_to_its_refunded_payment_is_found():
    assert smallest_plan(started(checkout, "attach", if_closed="rerun_if_failed")) == RETRIED


@pytest.mark.parametrize(
    ("if_closed", "ending"), [(None, "AlreadyStarted"), ("rerun", "completed")]
)
def test_a_retried_checkout_is_refused_by_default_or_pays_again(if_closed, ending):
    report = explore(started(checkout, if_closed, if_closed="rerun_if_failed"))
    endings = report.paths[keys(report).index(RETRIED)].endings
    assert [each for id, each in endings if id == "order"] == ["ActivityFailed", ending]


def test_the_same_id_with_another_amount_is_never_told_that_it_paid():
    def scenario(faults):
        sim = Simulation(fakes=Books().fakes(), faults=faults)
        run = sim.start(pay, 100)
        with pytest.raises(AlreadyStarted, match="amount"):
            sim.start(pay, 99_900)
        with contextlib.suppress(Failure):
            run.result()
        with pytest.raises(AlreadyStarted, match="amount"):
            sim.start(pay, 99_900)

    assert "start" in kinds_tried(explore(scenario))


@workflow
def appends() -> Program[list[str]]:
    entry = yield from Activity(append, "a")
    yield Sleep(60)
    return [entry]


@pytest.mark.parametrize("policy", ["same", "attach", "fail"])
def test_a_repeat_that_attaches_or_is_refused_leaves_the_caller_its_first_run(policy):
    scenario = started(appends, id="a", if_running=policy, if_closed=policy)
    assert keys(explore(scenario, kinds=REPEATS)) == [
        [],
        ["start:appends:during:append"],
        ["start:appends:after"],
    ]


def test_a_start_with_no_id_or_that_is_spared_is_not_repeated():
    assert keys(explore(started(appends), kinds=REPEATS)) == [[]]
    assert keys(explore(started(appends, id="a"), kinds=REPEATS, spare=[appends])) == [[]]


@workflow(updates=[deposit])
def collects() -> Program[list[str]]:
    def handle(entry):
        yield Activity(append, entry)

    yield Spawn(Serve(deposit, handle))
    yield Spawn(Serve(tip, handle))
    yield Sleep(60)
    return ["a"]


@pytest.mark.parametrize(
    ("program", "careless", "mended", "fault"),
    [
        (appends, {"if_closed": "rerun"}, {"if_closed": "rerun_if_failed"}, "after"),
        (appends, {"if_running": "terminate"}, {}, "during:append"),
        (collects, {"signal": (tip, "a")}, {"signal": (tip, "a"), "key": "k"}, "during:append"),
        (
            collects,
            {"update": (deposit, "a")},
            {"update": (deposit, "a"), "key": "k"},
            "during:append",
        ),
    ],
    ids=["rerun", "terminate", "signal", "update"],
)
def test_a_start_that_does_its_work_twice_is_found_on_request(program, careless, mended, fault):
    scenario = started(program, id="a", **careless)
    assert smallest_plan(scenario, kinds=REPEATS) == [f"duplicate:{program.__name__}:{fault}"]
    assert kinds_tried(explore(started(program, id="a", **mended), kinds=REPEATS)) == {"start"}


@workflow
def waits_for_a_tip() -> Program[list[str]]:
    entry = yield from booking((yield from Signal(tip)))
    return [entry]


def test_a_rerun_is_not_sent_the_first_runs_messages_and_is_cancelled_if_it_needs_them():
    scenario = started(
        waits_for_a_tip, id="a", if_closed="rerun_if_failed", drive=lambda run: run.send(tip, "a")
    )
    report = explore(scenario)
    path = report.paths[keys(report).index(["fail:book", "start:waits_for_a_tip:after"])]
    assert path.endings == (("a", "ActivityFailed"), ("a", "cancelled"))


def test_a_run_that_was_cancelled_is_not_rerun_by_default():
    def scenario(faults):
        sim = Simulation(fakes=Books().fakes(), faults=faults)
        run = sim.start(waits_for_a_tip, id="a", if_closed="rerun_if_failed")
        run.cancel()
        sim.advance(60)
        assert run.status().state == "cancelled"

    assert kinds_tried(explore(scenario)) == {"cancel", "start"}
    assert smallest_plan(scenario, kinds=REPEATS) == ["duplicate:waits_for_a_tip:after"]
