"""Scopes, and when their undos run."""

import pytest

from tests.corpus.steps import OPEN, Declined, crash, decline, flaky, held, revert, step, undoable
from tests.drivers import wait_for_line
from tests.sagas.gates import alike, cancel, go, held_decline, held_revert, running
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Call,
    Cancelled,
    Commit,
    Compensate,
    Program,
    Race,
    Retry,
    RunCancelled,
    RunTerminated,
    Signal,
    Sleep,
    UndoFailed,
    workflow,
)


def part(*names):
    for name in names:
        yield undoable(name)


async def test_a_helper_shares_its_callers_scope_and_a_call_has_its_own(driver):
    def committing(name):
        yield undoable(name)
        yield Commit()

    @workflow
    def program() -> Program[None]:
        yield undoable("a")
        yield from committing("b")
        yield undoable("c")
        yield Call(committing, "d")
        yield Call(part, "e", "f")
        raise Declined(1)

    async with driver(program) as stage:
        with pytest.raises(Declined):
            await (await stage.start(program)).result()
    assert stage.ledger == [*"abcdef", "-f", "-e", "-c"]


async def test_a_cancel_during_the_second_of_three_undos_stops_none(driver):
    @workflow
    def program() -> Program[None]:
        yield Compensate(undo=Activity(revert, "a"))
        yield Compensate(undo=Activity(held_revert, "b", heartbeat=30))
        yield Compensate(undo=Activity(revert, "c"))
        raise Declined(1)

    async with driver(program) as stage:
        run = await stage.start(program)
        await stage.begun("-b")
        await cancel(stage, run)
        assert stage.ledger == ["-c"]
        OPEN.add("-b")
        with pytest.raises(Declined):
            await run.result()
    assert stage.ledger == ["-c", "-b", "-a"]


async def test_an_undo_that_fails_for_good_stops_no_other_and_hides_nothing(driver):
    @workflow
    def program() -> Program[None]:
        yield Compensate(undo=Activity(revert, "a"))
        yield Compensate(undo=Activity(decline, 2))
        yield Compensate(undo=Activity(revert, "c"))
        raise Declined(1)

    async with driver(program) as stage:
        with pytest.raises(UndoFailed) as raised:
            await (await stage.start(program)).result()
    assert stage.ledger == ["-c", "-a"]
    assert alike(raised.value, UndoFailed([Declined(2)], Declined(1)))


async def test_a_cancel_that_a_failed_undo_displaced_stays_pending(driver):
    def waiting():
        yield Compensate(undo=Activity(decline, 2))
        yield Signal(go)

    @workflow
    def program() -> Program[None]:
        try:
            yield Call(waiting)
        except UndoFailed as failed:
            yield Compensate(undo=Activity(revert, type(failed.original).__name__))
        yield Activity(step, "never")

    async with driver(program) as stage:
        run = await stage.start(program)
        await wait_for_line(stage, run, "Signal(go)")
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
    assert stage.ledger == [f"-{Cancelled.__name__}"]


async def test_an_undo_with_a_policy_of_its_own_gives_up(driver):
    @workflow
    def program() -> Program[None]:
        yield Compensate(undo=Activity(flaky, "a", 3, retry=Retry(attempts=2, first=0.01)))
        raise Declined(1)

    async with driver(program) as stage:
        with pytest.raises(UndoFailed, match="flaky: ConnectionError"):
            await (await stage.start(program)).result()


async def test_all_lets_every_branch_settle_before_any_undo_and_attaches_later_failures(driver):
    def first():
        yield undoable("a")
        yield Signal(go)
        raise Declined(1)

    @workflow
    def program() -> Program[None]:
        yield All(Call(first), undoable("b", held), Activity(held_decline, "c", 3))

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "b", "c")
        await run.send(go)
        await wait_for_line(stage, run, "raised Declined(code=1")
        OPEN.add("b")
        await wait_for_line(stage, run, "revert, 'b'")
        assert stage.ledger == ["a", "b"]
        OPEN.add("c")
        with pytest.raises(Declined) as raised:
            await run.result()
    assert stage.ledger == ["a", "b", "-b", "-a"]
    assert alike([raised.value, *raised.value.others], [Declined(1), Declined(3)])


async def test_all_undoes_only_after_the_bare_losers_of_its_branches_have_stopped(driver):
    def failing():
        yield undoable("a")
        yield Signal(go)
        raise Declined(1)

    @workflow
    def program() -> Program[None]:
        yield All(Race(Activity(held, "b"), Signal(go)), Call(failing))

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "b")
        await run.send(go)
        await run.send(go)
        await wait_for_line(stage, run, "raised Declined")
        OPEN.add("b")
        with pytest.raises(Declined):
            await run.result()
    assert stage.ledger == ["a", "b", "-a"]


async def test_all_with_a_limit_starts_no_branch_after_a_failure(driver):
    @workflow
    def program() -> Program[None]:
        yield All(undoable("a"), undoable("b"), Activity(decline, 1), undoable("c"), limit=1)

    async with driver(program) as stage:
        with pytest.raises(Declined):
            await (await stage.start(program)).result()
    assert stage.ledger == ["a", "b", "-b", "-a"]


@pytest.mark.parametrize(("answered", "ledger"), [(True, []), (False, ["-maybe"])])
async def test_if_unknown_runs_only_for_a_step_that_gave_no_answer(driver, answered, ledger):
    @workflow
    def program(answered: bool) -> Program[None]:
        lost = Activity(crash, "reset", retry=Retry(attempts=1))
        yield Compensate(
            Activity(decline, 1) if answered else lost,
            undo=Activity(revert, "sure"),
            if_unknown=Activity(revert, "maybe"),
        )

    async with driver(program) as stage:
        with pytest.raises(Declined if answered else ActivityFailed):
            await (await stage.start(program, answered)).result()
    assert stage.ledger == ledger


async def test_if_unknown_covers_a_step_that_outlasts_its_grace(driver):
    @workflow
    def program() -> Program[None]:
        hasty = Activity(held, "a", grace=0)
        yield Compensate(hasty, undo=Activity(revert, "a"), if_unknown=Activity(revert, "maybe"))

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "a")
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        assert stage.ledger == ["-maybe"]


async def test_terminate_runs_no_cleanup_and_no_undo(driver):
    @workflow
    def program() -> Program[None]:
        yield undoable("a")
        try:
            yield Sleep(3_600)
        finally:
            yield Activity(step, "cleanup")

    async with driver(program) as stage:
        run = await stage.start(program)
        await wait_for_line(stage, run, "Sleep")
        await run.terminate()
        with pytest.raises(RunTerminated):
            await run.result()
        assert (await run.status()).state == "terminated"
        assert "cleanup" not in await run.transcript()
    assert stage.ledger == ["a"]
