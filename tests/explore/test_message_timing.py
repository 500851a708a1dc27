"""A scenario's own message arrives during a run's last step, or as it continues as new."""

import contextlib

from tests.explore.bank import Books, book, keys, notify, smallest_plan
from yieldwork.dsl import (
    Activity,
    Channel,
    ContinueAsNew,
    Failure,
    Poll,
    Program,
    Serve,
    Signal,
    Sleep,
    Spawn,
    workflow,
)
from yieldwork.testing import Simulation, explore

tip = Channel("tip", str)


def accepted_tips_are_booked(planted, mended, tips):
    def scenario(faults):
        books, accepted = Books(), []
        run = Simulation(fakes=books.fakes(), faults=faults).start(planted, mended)
        with contextlib.suppress(Failure):
            for each in tips:
                run.send(tip, each)
                accepted.append(each)
        with contextlib.suppress(Failure):
            run.result()
            assert books == accepted

    return scenario


def book_buffered_tips():
    while tips := (yield from Poll(tip)):
        for each in tips:
            yield Activity(book, each)


@workflow
def takes_one_tip(mended: bool) -> Program[None]:
    yield Activity(book, (yield from Signal(tip)))
    if mended:
        yield from book_buffered_tips()


def test_a_slow_last_step_lets_in_a_message_that_would_have_been_refused():
    found = smallest_plan(
        accepted_tips_are_booked(takes_one_tip, False, "ab"), spare=[takes_one_tip]
    )
    assert found == ["message:during:book:takes_one_tip"]
    assert found in keys(explore(accepted_tips_are_booked(takes_one_tip, True, "ab")))


def test_no_step_waits_for_a_message_that_nobody_sends():
    scenario = accepted_tips_are_booked(takes_one_tip, False, "a")
    assert keys(explore(scenario, kinds=["message"])) == [[]]


@workflow
def pays_out_at_closing_time(mended: bool) -> Program[None]:
    yield Sleep(3_600)
    yield from book_buffered_tips()
    yield Activity(notify)
    if mended:
        yield from book_buffered_tips()


def test_a_late_message_arrives_during_the_last_step():
    found = smallest_plan(accepted_tips_are_booked(pays_out_at_closing_time, False, "a"))
    assert found == ["message:tip:during:notify"]
    assert found in keys(explore(accepted_tips_are_booked(pays_out_at_closing_time, True, "a")))


def test_later_messages_stay_behind_a_late_one():
    scenario = accepted_tips_are_booked(pays_out_at_closing_time, True, "ab")
    plans = keys(explore(scenario, depth=1, kinds=["message"]))
    assert plans == [[], ["message:tip:during:notify"], ["message:tip#2:during:notify"]]


@workflow
def two_shifts(mended: bool, first: bool = True) -> Program[None]:
    if not (first or mended):
        yield Poll(tip)  # Whatever is here is taken to be left over from the first shift.
    yield Sleep(3_600)
    yield from book_buffered_tips()
    if first:
        yield ContinueAsNew(mended, False)


def test_a_message_arrives_as_a_run_continues():
    scenario = accepted_tips_are_booked(two_shifts, False, "a")
    assert smallest_plan(scenario) == ["message:tip:continue"]
    assert ["message:tip:continue"] in keys(
        explore(accepted_tips_are_booked(two_shifts, True, "a"))
    )


@workflow
def counts_too_soon(mended: bool, counted: list[str] | None = None) -> Program[list[str]]:
    if counted is not None:
        return [*counted, *(yield from Poll(tip))]
    tips = []
    yield Spawn(Serve(tip, tips.append))
    yield Sleep(3_600)
    so_far = list(tips)
    yield Activity(notify)
    yield ContinueAsNew(lambda: (mended, tips if mended else so_far))


def test_a_message_is_handled_during_the_last_step_before_a_continue():
    def tips_are_counted(mended):
        def scenario(faults):
            run = Simulation(fakes=Books().fakes(), faults=faults).start(counts_too_soon, mended)
            with contextlib.suppress(Failure):
                run.send(tip, "a")
                assert run.result() == ["a"]

        return scenario

    found = smallest_plan(tips_are_counted(False))
    assert found == ["message:tip:during:notify"]
    assert found in keys(explore(tips_are_counted(True)))
