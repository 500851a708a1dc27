"""`Race` and `Timeout`, and what becomes of their losers."""

import pytest

from tests.corpus.steps import OPEN, Declined, decline, held, step, undoable
from tests.drivers import wait_for_line
from tests.sagas.gates import alike, go, running
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Channel,
    Compensate,
    Poll,
    Program,
    Race,
    Signal,
    Sleep,
    TimedOut,
    Timeout,
    UndoFailed,
    Until,
    workflow,
)
from yieldwork.testing import Fake, Simulation

left, right = Channel("left", int), Channel("right", int)


async def test_a_failure_wins_a_race_and_the_loser_is_undone(driver):
    def loser(done):
        yield undoable("a")
        done.append(True)
        yield Sleep(3_600)

    def winner(done):
        yield Until(lambda: done)
        yield Activity(decline, 1)

    @workflow
    def program() -> Program[int]:
        done = []
        try:
            yield Race(Call(loser, done), Call(winner, done))
        except Declined as declined:
            return declined.code

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() == 1
    assert stage.ledger == ["a", "-a"]


async def test_a_losers_failed_undo_is_raised_at_the_end_of_the_enclosing_scope(driver):
    def racing():
        yield Race(Compensate(Activity(held, "a"), undo=Activity(decline, 2)), Signal(go))
        yield undoable("b")

    @workflow
    def program() -> Program[bool]:
        try:
            yield Call(racing)
        except UndoFailed as failed:
            return alike(failed, UndoFailed([Declined(2)], None))

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "a")
        await run.send(go)
        await wait_for_line(stage, run, "revert, 'b'")
        OPEN.add("a")
        assert await run.result() is True
    assert stage.ledger == ["b", "a", "-b"]


async def test_a_failure_waits_for_a_bare_loser_and_logs_that_it_succeeded(driver, caplog):
    @workflow
    def program() -> Program[None]:
        yield undoable("a")
        yield Race(Race(Activity(held, "b"), Activity(held, "c")), Signal(go))
        raise Declined(1)

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "b", "c")
        await run.send(go)
        await wait_for_line(stage, run, "race[1] won")
        OPEN.add("b")
        await wait_for_line(stage, run, "-> 'B'")
        OPEN.add("c")
        with pytest.raises(Declined):
            await run.result()
    assert stage.ledger == ["a", "b", "c", "-a"]
    assert "succeeded all the same" in caplog.text


@pytest.mark.parametrize(("fails", "seconds"), [(False, 1), (True, 31)])
def test_success_does_not_wait_for_a_bare_loser_and_failure_waits_30_seconds(fails, seconds):
    @workflow
    def program() -> Program[None]:
        yield Race(Activity(held, "a"), Sleep(1))
        if fails:
            raise Declined(1)

    sim = Simulation(fakes={held: Fake(str, takes=200)})
    run = sim.start(program)
    sim.advance(seconds - 0.5)
    assert run.status().state == "running"
    sim.advance(0.5)
    assert run.status().state == ("failed" if fails else "completed")


async def test_the_earliest_buffered_message_wins_and_no_other_branch_starts(driver):
    @workflow
    def program() -> Program[tuple[int, int]]:
        yield Signal(go)
        return (yield from Race(Activity(step, "never"), Signal(left), Signal(right)))

    async with driver(program) as stage:
        run = await stage.start(program)
        await run.send(right, 1)
        await run.send(left, 2)
        await run.send(go)
        assert await run.result() == (2, 1)
        assert "never" not in await run.transcript()


async def test_an_activity_that_loses_in_the_turn_that_asked_for_it_never_runs(driver):
    @workflow
    def program() -> Program[None]:
        yield Race(undoable("never"), Activity(step, "nor this", local=True), Sleep(0))
        yield Activity(step, "a")

    async with driver(program) as stage:
        await (await stage.start(program)).result()
    assert stage.ledger == ["a"]


async def test_a_timeouts_failed_undo_is_raised_there_however_soon_it_fails(driver):
    def refuse():
        yield from ()
        raise Declined(2)

    def branch():
        yield Compensate(undo=Call(refuse))
        yield Signal(go)

    @workflow
    def program() -> Program[bool]:
        try:
            yield Timeout(Call(branch), 0.01)
        except UndoFailed as failed:
            return alike(failed, UndoFailed([Declined(2)], TimedOut(0.01)))

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() is True


async def test_a_message_held_by_a_loser_that_is_still_unwinding_is_back_at_once(driver):
    @workflow
    def program() -> Program[list[int]]:
        yield Race(All(Race(Signal(left), undoable("a", held)), Sleep(3_600)), Signal(go))
        return (yield from Poll(left))

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "a")
        await run.send(left, 1)
        await run.send(left, 2)
        await run.send(go)
        await wait_for_line(stage, run, "Poll(left)")
        OPEN.add("a")
        assert await run.result() == [1, 2]


def test_a_message_on_its_way_up_through_a_loser_is_back_before_the_program_resumes():
    def nested(command, depth):
        return nested(All(command), depth - 1) if depth else command

    @workflow
    def program(near: int, far: int) -> Program[list[int]]:
        yield Signal(go)
        index, _ = yield Race(nested(Sleep(0), near), nested(Poll(left), far))
        return [1] if index else (yield from Poll(left))

    sim = Simulation()
    for near in range(6):
        for far in range(6):
            run = sim.start(program, near, far)
            run.send(left, 1)
            run.send(go)
            assert run.result() == [1], (near, far)
