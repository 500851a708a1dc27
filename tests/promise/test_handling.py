"""A message's work is done once, or is reported, however the code that handles it comes to stop."""

import pytest

from tests.corpus.steps import LEDGER, Declined, decline, held, step, undoable
from yieldwork.dsl import (
    Activity,
    All,
    Ask,
    Attempt,
    Call,
    Channel,
    Commit,
    ContinueAsNew,
    Expose,
    Failure,
    Program,
    Race,
    Receive,
    Reply,
    Retry,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Timeout,
    Unread,
    Until,
    Update,
    UsageError,
    workflow,
)
from yieldwork.testing import Fake, Simulation

credit, debit, close = Channel("credit", int), Channel("debit", int), Channel("close", None)
withdraw = Update("withdraw", int, int)


def declined(code):
    raise Declined(code)


def crashed(code):
    raise ConnectionError


def declines_credits() -> Program[None]:
    while True:
        yield Activity(decline, (yield from Signal(credit)))


@workflow
def inbox(continues: bool) -> Program[None]:
    yield Spawn(Call(declines_credits))
    yield Signal(close)
    if continues:
        yield ContinueAsNew(False)


@pytest.mark.parametrize("fault", [declined, crashed])
@pytest.mark.parametrize("continues", [False, True])
def test_a_signal_is_listed_if_its_step_fails_while_its_task_is_stopped(fault, continues):
    sim = Simulation(fakes={decline: Fake(fault, takes=5)})
    run = sim.start(inbox, continues, signal=(credit, 7))
    sim.advance(1)
    for _ in range(1 + continues):
        run.send(close)
    run.result()
    assert run.status().unread == (Unread("credit", 7),)


async def test_a_signal_is_listed_if_its_task_fails(driver):
    async with driver(inbox) as stage:
        run = await stage.start(inbox, False)
        await run.send(credit, 7)
        with pytest.raises(Declined):
            await run.result()
        assert (await run.status()).unread == (Unread("credit", 7),)


@workflow
def two_channels(nested: bool) -> Program[None]:
    def post() -> Program[None]:
        while True:
            credits = Timeout(Signal(credit), 600) if nested else Signal(credit)
            _, amount = yield from Race(credits, Signal(debit))
            yield Activity(held, str(amount))
            yield Sleep(5)

    yield Spawn(Call(post))
    yield Signal(close)


@pytest.mark.parametrize("nested", [False, True])
def test_a_race_that_finds_a_signal_waiting_has_finished_with_the_last_one(nested):
    sim = Simulation(fakes={held: Fake(str, takes=5)})
    run = sim.start(two_channels, nested, signal=(credit, 100))
    sim.advance(1)
    run.send(debit, 7)
    sim.advance(11)
    run.send(close)
    run.result()
    assert run.status().unread == (Unread("debit", 7),)


@workflow(signals=[credit])
def lists_one_channel() -> Program[None]:
    yield Sleep(1)
    yield Race(Signal(credit), Signal(debit))


def test_a_race_that_finds_a_signal_waiting_refuses_a_channel_that_is_not_listed():
    with pytest.raises(UsageError, match="debit is not listed"):
        Simulation().start(lists_one_channel, signal=(credit, 1)).result()


@workflow(updates=[withdraw])
def account(funds: int, how: str) -> Program[None]:
    def teller() -> Program[None]:
        nonlocal funds
        while True:
            request = yield from Receive(withdraw)
            yield Activity(held, "pay")
            if request.value > funds:
                yield Reply(request, Declined(1))
            else:
                funds -= request.value
                yield Reply(request, funds)

    if how == "race":
        yield Race(Call(teller), Sleep(60))
    else:
        yield Spawn(Call(teller))
        yield Sleep(60)
    yield ContinueAsNew(lambda: (funds, how)) if how == "late" else ContinueAsNew(funds, how)


def opened(how, seconds):
    sim = Simulation(fakes={held: Fake(str, takes=5)})
    run = sim.start(account, 100, how)
    sim.advance(seconds)
    return sim, run


@pytest.mark.parametrize("how", ["task", "race"])
def test_plain_arguments_that_are_older_than_a_reply_are_a_bug(how):
    _, run = opened(how, 58)
    with pytest.raises(UsageError, match=r"ContinueAsNew\(lambda"):
        run.ask(withdraw, 100)


@pytest.mark.parametrize(("how", "seconds"), [("late", 58), ("task", 10)])
def test_arguments_that_are_taken_after_a_reply_hold_its_change(how, seconds):
    sim, run = opened(how, seconds)
    assert run.ask(withdraw, 70) == 30
    sim.advance(60)
    assert run.ask(withdraw, 30) == 0


def test_a_refusal_does_not_outdate_plain_arguments():
    _, run = opened("task", 58)
    with pytest.raises(Declined):
        run.ask(withdraw, 101)
    assert run.ask(withdraw, 100) == 0


@workflow(updates=[withdraw])
def checked(funds: int) -> Program[int]:
    def check(amount):
        if amount > funds:
            raise ValueError("overdrawn")

    def pay(amount: int) -> Program[int]:
        nonlocal funds
        yield Activity(step, "pay")
        funds -= amount
        return funds

    yield Expose(withdraw, check)
    yield Spawn(Serve(withdraw, pay, limit=1))
    yield Signal(close)
    return funds


@workflow
def withdraws_twice(id: str) -> Program[list[str]]:
    answers = yield from All(*[Attempt(Ask(withdraw, 7, to=id)) for _ in range(2)])
    return sorted(map(repr, answers))


def test_a_check_refuses_with_any_exception_when_it_is_made_again():
    sim = Simulation(fakes={step: Fake(str, takes=1)})
    run = sim.start(checked, 10)
    with pytest.raises(Failure) as alone:
        run.ask(withdraw, 11)
    assert sim.execute(withdraws_twice, run.id) == ["3", repr(alone.value)]
    run.send(close)
    assert run.result() == 3


@workflow(fail_on=[ConnectionError])
def transfers(how: str) -> Program[None]:
    def transfer(amount: int) -> Program[None]:
        yield Activity(step, "a") if how == "no undo" else undoable("a")
        if how == "commit":
            yield Commit()
        done.append(amount)

    done = []
    yield Spawn(Serve(credit, transfer))
    yield Until(lambda: bool(done))
    raise ConnectionError


@pytest.mark.parametrize(("how", "times"), [("return", 1), ("commit", 1), ("no undo", 2)])
async def test_a_run_is_not_retried_once_a_handler_has_committed_undos(driver, how, times):
    async with driver(transfers) as stage:
        run = await stage.start(transfers, how, retry=Retry(attempts=2, first=0.1))
        await run.send(credit, 100)
        with pytest.raises(Failure):
            await run.result()
        assert ["a"] * times == LEDGER
