"""Which faults are injected where: all that Temporal could do, and nothing that it could not."""

import contextlib

import pytest

from tests.explore.bank import Books, Declined, balanced, book, booking, keys, notify, unbook
from yieldwork.dsl import (
    Activity,
    All,
    Ask,
    Call,
    Channel,
    Child,
    Compensate,
    Failure,
    Nexus,
    Now,
    Operation,
    Poll,
    Program,
    Race,
    Retry,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Timeout,
    Update,
    workflow,
)
from yieldwork.testing import Simulation, explore

go = Channel("go", None)
item = Channel("item", int)
ping = Update("ping", None, None)
pay = Operation("bank", "pay", str, str)


def outcomes(program, *, drive=lambda sim, run: None, simulation=(), **options):
    """For each plan of one fault, what the program returned or the name of its failure."""
    found = {}

    def scenario(faults):
        sim = Simulation(faults=faults, **{"fakes": Books().fakes(), **dict(simulation)})
        run = sim.start(program)
        with contextlib.suppress(Failure):
            drive(sim, run)
        try:
            outcome = run.result()
        except Failure as failure:
            outcome = type(failure).__name__
        found[" ".join(fault.key for fault in faults.injected)] = outcome

    explore(scenario, **{"depth": 1, **options})
    return found


def doing(command):
    """A workflow that yields one command, and returns how long that took, however it ended."""

    @workflow
    def does() -> Program[float]:
        start = yield from Now()
        with contextlib.suppress(Failure):
            yield command
        return round(((yield from Now()) - start).total_seconds(), 3)

    return does


def racing(*commands):
    @workflow
    def races() -> Program[int]:
        return (yield from Race(*commands))[0]

    return races


def test_a_step_fails_only_once_its_retries_and_timeouts_have_run_their_course():
    step = Activity(notify, timeout=10, retry=Retry(attempts=5, first=1, factor=2, cap=3))
    assert outcomes(doing(step)) == {
        "": 0,
        "cancel:before:notify": "RunCancelled",
        "cancel:during:notify": 0,
        "fail:notify": 1 + 2 + 3 + 3,
        "lost:notify": 1 + 2 + 3 + 3 + 5 * 10,
        "repeat:notify": 0,
        "lost_then_fail:notify": 1 + 2 + 3 + 3 + 10,
    }


def test_a_total_timeout_ends_attempts_that_have_no_limit():
    step = Activity(notify, timeout=1, total_timeout=1e6, retry=Retry(attempts=None, cap=10))
    found = outcomes(doing(step), kinds=["fail", "lost"])
    assert 1e6 - 11 <= found["fail:notify"] <= 1e6
    assert 1e6 - 11 <= found["lost:notify"] <= 1e6


@pytest.mark.parametrize(("local", "plans"), [(False, [""]), (True, ["", "repeat:notify"])])
def test_a_single_attempt_runs_twice_only_if_it_is_local(local, plans):
    step = Activity(notify, retry=Retry(attempts=1), local=local)
    assert list(outcomes(doing(step), kinds=["repeat"])) == plans


def test_a_step_that_heartbeats_may_still_succeed_after_a_cancel():
    found = outcomes(doing(Activity(notify, heartbeat=5)), kinds=["cancel"])
    assert found == {"": 0, "cancel:before:notify": "RunCancelled", "cancel:during:notify": 0}


@workflow
def undone() -> Program[list[str]]:
    yield Compensate(undo=Activity(unbook, "a"))
    raise Declined(51)


def test_an_undo_with_no_policy_of_its_own_is_only_held_up():
    assert set(outcomes(undone, depth=2).values()) == {"Declined"}
    (_, path) = explore(balanced(undone), kinds=["fail"]).paths
    assert str(path.faults[0]) == "the undo unbook fails once, and is retried"


def test_an_undo_that_is_given_a_failure_ends_the_run_with_undo_failed():
    found = outcomes(undone, kinds=["fail"], failures={unbook: Declined(5)})
    assert found["fail:unbook:Declined"] == "UndoFailed"


def test_each_call_of_a_batch_fails_alone_and_the_whole_is_lost_or_repeated():
    batch = All(Activity(book, "a"), Activity(book, "b"), batch=2)
    found = outcomes(doing(batch), kinds=["fail", "lost", "repeat"])
    assert list(found) == ["", "lost:book.batch", "repeat:book.batch", "fail:book", "fail:book#2"]


def test_what_is_spared_is_neither_broken_nor_cancelled():
    program = doing(All(Activity(notify), Activity(book, "a")))
    found = outcomes(program, spare=[notify, program])
    assert list(found) == ["", "fail:book", "lost:book", "repeat:book", "lost_then_fail:book"]


def test_a_run_is_cancelled_while_it_waits():
    assert outcomes(doing(Sleep(60))) == {"": 60, "cancel:at:Sleep 1m": "RunCancelled"}


def test_one_fault_lets_any_branch_win():
    program = racing(Activity(notify), booking("a"), Sleep(86_400))
    assert set(outcomes(program, kinds=["race"]).values()) == {0, 1, 2}


def test_a_message_that_nobody_sends_is_not_invented():
    assert set(outcomes(racing(Activity(notify), Signal(go)), kinds=["race"]).values()) == {0}


def test_a_rival_that_cannot_win_does_not_hold_a_step_for_ever():
    def ticks():
        while True:
            yield Sleep(1)

    @workflow
    def ticking() -> Program[int]:
        yield Spawn(Call(ticks))
        return (yield from Race(Activity(notify), Signal(go)))[0]

    assert outcomes(ticking, kinds=["race"]) == {"": 0, "race:notify:race[1]": 0}


def test_a_local_activity_is_no_slower_than_its_timeout_allows():
    program = racing(Activity(notify, local=True, timeout=5), Sleep(60))
    assert set(outcomes(program, kinds=["race"]).values()) == {0}


@pytest.mark.parametrize(
    "drive",
    [lambda sim, run: run.send(go), lambda sim, run: sim.after(5, lambda: run.send(go))],
    ids=["sent at once", "sent later"],
)
def test_a_late_message_loses_to_a_timer(drive):
    found = outcomes(racing(Signal(go), Sleep(60)), drive=drive, kinds=["race"])
    assert found == {"": 0, "race:go": 1}


def test_a_later_message_to_a_run_that_a_fault_has_closed_is_dropped():
    def drive(sim, run):
        sim.after(5, lambda: run.send(go))
        sim.advance(10)
        reached.append(run.status().state)

    reached = []
    outcomes(doing(Signal(go)), drive=drive)
    assert reached[-1] == "cancelled"


@workflow
def collects() -> Program[list[int]]:
    yield Sleep(1)
    index, first = yield from Race(Signal(item), Sleep(60))
    yield Signal(go)
    return [-1 if index else first, *(yield from Poll(item))]


def test_late_messages_keep_their_order_and_only_those_in_a_race_are_late():
    def drive(sim, run):
        run.send(item, 1)
        run.send(item, 2)
        run.send(go)

    found = outcomes(collects, drive=drive, kinds=["race"])
    assert found == {"": [1, 2], "race:item": [-1, 1, 2], "race:item#2": [1, 2]}


@workflow
def pays(entry: str) -> Program[str]:
    return (yield from booking(entry))


@pytest.mark.parametrize(
    "command", [Child(pays, "a"), Nexus(pay, "a", endpoint="bank")], ids=["child", "nexus"]
)
def test_a_slow_step_in_another_run_loses_its_caller_the_race(command):
    simulation = {"operations": {pay: pays}}
    found = outcomes(racing(command, Sleep(60)), simulation=simulation, kinds=["race"])
    assert found == {"": 0, "race:book:race[1]": 1}


def test_a_cancel_during_a_childs_step_goes_to_its_parent():
    report = explore(balanced(parent), depth=1, kinds=["cancel"])
    path = report.paths[keys(report).index(["cancel:before:book"])]
    assert [ending for _, ending in path.endings] == ["cancelled", "cancelled"]


@workflow
def parent() -> Program[list[str]]:
    return [(yield from Child(pays, "a"))]


@pytest.mark.parametrize(("options", "lost"), [({}, {}), ({"timeout": 90}, {"lost:pays": 90})])
def test_a_faked_child_starts_once_and_times_out_only_if_it_has_a_timeout(options, lost):
    simulation = {"fakes": {pays: str.upper}}
    program = doing(Child(pays, "a", **options))
    found = outcomes(program, simulation=simulation, kinds=["fail", "lost", "repeat"])
    assert found == {"": 0, "fail:pays": 0, **lost}


@workflow(updates=[ping])
def answers() -> Program[None]:
    yield Serve(ping, lambda _: None)


def test_a_slow_reply_lets_a_timeout_pass():
    def scenario(faults):
        sim = Simulation(faults=faults)
        sim.start(answers, id="answers")
        took.add(sim.execute(program))

    took, program = set(), doing(Timeout(Ask(ping, None, to="answers"), 30))
    explore(scenario, kinds=["race"])
    assert took == {0, 30}
