"""`Spawn`, `Join`, `Cancel`, `Until` and `Locked`."""

import pytest

from tests.corpus.steps import OPEN, Declined, decline, held, revert, step, undoable
from tests.drivers import wait_for_line
from tests.sagas.gates import go, held_revert, running
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Cancel,
    Channel,
    Compensate,
    Join,
    Lock,
    Locked,
    Poll,
    Program,
    Race,
    Serve,
    Shield,
    Signal,
    Sleep,
    Spawn,
    TaskCancelled,
    Until,
    Update,
    UsageError,
    workflow,
)
from yieldwork.testing import Fake, Simulation

numbers = Channel("numbers", int)
deposit = Update("deposit", str, str)


async def test_an_activity_raced_against_a_tick_through_join_runs_once(driver):
    @workflow
    def program() -> Program[str]:
        task = yield from Spawn(Activity(held, "a"))
        while True:
            index, value = yield from Race(Join(task), Sleep(0.1))
            if index == 0:
                return value

    async with driver(program) as stage:
        run = await stage.start(program)
        await wait_for_line(stage, run, "race[1] won", times=3)
        OPEN.add("a")
        assert await run.result() == "A"
    assert stage.ledger == ["a"]


async def test_a_tasks_failure_is_raised_at_the_join_that_waits_for_it(driver):
    @workflow
    def program() -> Program[str]:
        try:
            yield Join((yield from Spawn(Activity(decline, 1))))
        except Declined:
            return (yield from Activity(step, "went on"))

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() == "WENT ON"


async def test_returning_cancels_a_task_and_waits_for_it_to_unwind(driver):
    @workflow
    def program() -> Program[int]:
        yield Spawn(undoable("a", held))
        yield Signal(go)
        return 7

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "a")
        await run.send(go)
        await wait_for_line(stage, run, "-> None")
        assert (await run.status()).state == "running"
        OPEN.add("a")
        assert await run.result() == 7
    assert stage.ledger == ["a", "-a"]


async def test_returning_lets_serve_finish_the_request_that_it_has_begun(driver):
    def handle(name, begun):
        begun.append(name)
        yield undoable(name)
        return (yield from Activity(step, "second"))

    @workflow(updates=[deposit])
    def program() -> Program[None]:
        begun = []
        yield Spawn(Serve(deposit, lambda name: handle(name, begun)))
        yield Until(lambda: begun)

    async with driver(program) as stage:
        run = await stage.start(program)
        assert await run.ask(deposit, "first") == "SECOND"
        await run.result()
    assert stage.ledger == ["first", "second"]


def test_a_task_that_had_failed_when_its_scope_returned_still_fails_it():
    @workflow
    def program() -> Program[None]:
        yield Spawn(Race(Activity(held, "a"), Activity(decline, 2)))
        yield Sleep(1)

    with pytest.raises(Declined, match="code=2"):
        Simulation(fakes={held: Fake(str, takes=5)}, activities=[decline]).execute(program)


async def test_a_cancelled_task_gives_back_a_message_that_it_took_all_the_same(driver):
    @workflow
    def program() -> Program[list[int]]:
        task = yield from Spawn(Shield(Signal(numbers)))
        yield Cancel(task)
        try:
            return [(yield from Join(task)), *(yield from Poll(numbers))]
        except TaskCancelled:
            return (yield from Poll(numbers))

    async with driver(program) as stage:
        run = await stage.start(program)
        await run.send(numbers, 1)
        assert await run.result() == [1]


@pytest.mark.parametrize("joined", [False, True])
async def test_a_message_that_passed_from_task_to_task_is_seen_once(driver, joined):
    @workflow
    def program(joined: bool) -> Program[list[int]]:
        first = yield from Spawn(Signal(numbers))
        second = yield from Spawn(Join(first))
        yield Signal(go)
        yield Cancel(first)
        if joined:
            return [(yield from Join(second)), *(yield from Poll(numbers))]
        yield Cancel(second)
        return (yield from Poll(numbers))

    async with driver(program) as stage:
        run = await stage.start(program, joined)
        await run.send(numbers, 1)
        await run.send(go)
        assert await run.result() == [1]


async def test_a_predicate_is_checked_again_for_each_waiter_oldest_first(driver):
    def take(name, tokens, served):
        yield Until(lambda: tokens)
        served.append((name, tokens.pop()))

    @workflow
    def program() -> Program[list[tuple[str, int]]]:
        tokens, served = [], []
        for name in "abc":
            yield Spawn(Call(take, name, tokens, served))
        for token in (1, 2):
            tokens.append(token)
            yield Until(lambda: not tokens)
        return served

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() == [("a", 1), ("b", 2)]


async def test_a_lock_is_fair_and_passes_over_a_waiter_that_was_cancelled(driver):
    @workflow
    def program() -> Program[None]:
        lock, tasks = Lock(), []
        for name in "abcd":
            tasks.append((yield from Spawn(Locked(lock, Activity(step, name)))))
        yield Cancel(tasks.pop(1))
        yield All(*map(Join, tasks))

    async with driver(program) as stage:
        await (await stage.start(program)).result()
    assert stage.ledger == ["a", "c", "d"]


def test_an_undo_that_outlives_its_lock_takes_it_again():
    lock = Lock()

    def failing():
        yield Locked(lock, Compensate(undo=Activity(held_revert, "a")))
        yield Sleep(1)
        raise Declined(1)

    def later():
        yield Sleep(2)
        yield Locked(lock, Activity(revert, "b"))

    @workflow
    def program() -> Program[None]:
        task = yield from Spawn(Call(later))
        try:
            yield Call(failing)
        except Declined:
            yield Join(task)

    order = []
    Simulation(fakes={held_revert: Fake(order.append, takes=5), revert: order.append}).execute(
        program
    )
    assert order == ["a", "b"]


def test_taking_a_lock_inside_itself_is_an_error_and_not_a_hang():
    @workflow
    def program() -> Program[None]:
        lock = Lock()
        yield Locked(lock, All(Locked(lock, Sleep(1))))

    with pytest.raises(UsageError, match="same lock"):
        Simulation().execute(program)
