"""What can be faked, what a fake sees, and what is said about a wrong one."""

import asyncio
from datetime import timedelta

import attrs
import pytest
from temporalio import activity as sdk

from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    Child,
    Failure,
    Nexus,
    NexusFailed,
    Operation,
    Program,
    Retry,
    RunCancelled,
    RunTimedOut,
    UsageError,
    workflow,
)
from yieldwork.testing import Fake, Simulation


@attrs.frozen
class Quote:
    cents: int


@attrs.define
class NoQuote(Failure):
    reason: str


def quote(item: str) -> Quote:
    return Quote(len(item) * sdk.info().attempt)


class Broker:
    cents = 9

    async def offer(self, item: str) -> Quote:
        return Quote(self.cents)


@workflow
def quoting(item: str) -> Program[Quote]:
    return (yield from Activity(quote, item))


get_quote = Operation("broker", "quote", str, Quote)
CALLEES = {
    "function": (quote, Activity(quote, "tea")),
    "method": (Broker.offer, Activity.method(Broker.offer, "tea")),
    "named activity": ("Quote", Activity.named("Quote", "tea", returns=Quote)),
    "child": (quoting, Child(quoting, "tea")),
    "named child": ("Quoting", Child.named("Quoting", "tea", returns=Quote)),
    "nexus operation": (get_quote, Nexus(get_quote, "tea", endpoint="brokers")),
}
each_callee = pytest.mark.parametrize(("callee", "command"), CALLEES.values(), ids=CALLEES)


def doing(command):
    @workflow
    def does() -> Program[Quote]:
        return (yield command)

    return does


@each_callee
def test_a_fake_gets_the_arguments_and_answers_after_its_time(callee, command):
    sim = Simulation(fakes={callee: Fake(lambda item: Quote(len(item)), takes=7)})
    start = sim.now
    assert sim.execute(doing(command)) == Quote(3)
    assert sim.now - start == timedelta(seconds=7)


@each_callee
def test_a_fake_may_be_async_and_raise_a_failure(callee, command):
    async def refuse(item):
        await asyncio.sleep(0)
        raise NoQuote(item)

    with pytest.raises(NoQuote, match="tea"):
        Simulation(fakes={callee: refuse}).execute(doing(command))


async def test_an_async_fake_works_inside_a_running_loop():
    assert Simulation(fakes={quote: Broker().offer}).execute(quoting, "tea") == Quote(9)


@each_callee
@pytest.mark.parametrize(
    ("fake", "message"),
    [(lambda item: 3, "returned the wrong type"), (lambda: Quote(3), "cannot take its 1 argument")],
    ids=["type", "arity"],
)
def test_a_wrong_fake_is_named_and_not_retried(callee, command, fake, message):
    with pytest.raises(UsageError, match=f"the fake of .* {message}"):
        Simulation(fakes={callee: fake}).execute(doing(command))


@each_callee
def test_a_callee_that_is_neither_faked_nor_listed_is_an_error(callee, command):
    with pytest.raises(UsageError, match="fakes="):
        Simulation().execute(doing(command))


def test_listed_functions_and_methods_run_for_real():
    sim = Simulation(activities=[quote, Broker().offer])
    assert sim.execute(quoting, "tea") == Quote(3)
    assert sim.execute(doing(CALLEES["method"][1])) == Quote(9)


def test_a_fake_takes_the_place_of_a_listed_activity():
    sim = Simulation(activities=[quote], fakes={quote: lambda item: Quote(0)})
    assert sim.execute(quoting, "tea") == Quote(0)


def test_an_assertion_in_a_fake_fails_the_test():
    def fake(item):
        assert item == "coffee"

    with pytest.raises(AssertionError):
        Simulation(fakes={quote: fake}).execute(quoting, "tea")


def test_a_fake_that_moves_the_clock_is_refused_and_not_retried():
    sim = Simulation(fakes={quote: lambda item: sim.advance(1)})
    with pytest.raises(UsageError, match="cannot wait for a run or move the clock"):
        sim.execute(quoting, "tea")


def test_a_type_error_inside_a_fake_is_the_activitys_own():
    with pytest.raises(ActivityFailed, match="TypeError"):
        Simulation(fakes={quote: lambda item: item + 1}).execute(quoting, "tea")


@pytest.mark.parametrize(("options", "calls"), [({}, ["tea"]), ({"heartbeat": 1}, [])])
def test_a_slow_fake_hears_a_cancel_only_with_a_heartbeat(options, calls):
    made = []
    sim = Simulation(fakes={quote: Fake(lambda item: made.append(item) or Quote(1), takes=10)})
    run = sim.start(doing(Activity(quote, "tea", **options)))
    run.cancel()
    sim.advance(60)
    assert (made, run.status().state) == (calls, "completed" if calls else "cancelled")


def test_an_attempt_that_timed_out_is_stopped():
    made = []
    sim = Simulation(fakes={quote: Fake(lambda item: made.append(item) or Quote(1), takes=10)})
    with pytest.raises(ActivityFailed, match="Timeout"):
        sim.execute(doing(Activity(quote, "tea", timeout=2, retry=Retry(attempts=2))))
    sim.advance(60)
    assert made == []


@pytest.mark.parametrize(
    ("callee", "command", "failure"),
    [
        (quoting, Child(quoting, "tea", timeout=5), RunTimedOut),
        (get_quote, Nexus(get_quote, "tea", endpoint="brokers", timeout=5), NexusFailed),
    ],
    ids=["child", "nexus operation"],
)
def test_a_slow_fake_of_a_run_meets_its_timeout(callee, command, failure):
    with pytest.raises(failure):
        Simulation(fakes={callee: Fake(lambda item: Quote(1), takes=6)}).execute(doing(command))


def test_a_faked_child_is_cancelled_with_its_parent():
    sim = Simulation(fakes={quoting: Fake(lambda item: pytest.fail("it ran"), takes=10)})
    sim.start(doing(Child(quoting, "tea", id="child"))).cancel()
    sim.advance(60)
    with pytest.raises(RunCancelled):
        sim.handle(quoting, "child").result()


def test_a_workflow_that_does_not_fit_its_operation_is_refused():
    with pytest.raises(UsageError, match="quoting"):
        Simulation(operations={Operation("broker", "count", str, int): quoting})


def test_async_activities_share_a_loop_that_is_closed_and_is_not_the_current_one():
    left_behind = []

    async def pause() -> None:
        left_behind.append(asyncio.create_task(asyncio.sleep(3_600)))
        await asyncio.to_thread(list)

    @workflow
    def pauses() -> Program[None]:
        yield Activity(pause)
        yield Activity(pause)

    asyncio.set_event_loop(current := asyncio.new_event_loop())
    try:
        Simulation(activities=[pause]).execute(pauses)
        assert asyncio.get_event_loop() is current
    finally:
        asyncio.set_event_loop(None)
        current.close()
    [loop] = {task.get_loop() for task in left_behind}
    assert loop.is_closed() and loop is not current
    assert [task.cancelled() for task in left_behind] == [True, True]
