"""Where a cancel lands, and where it never does."""

from datetime import timedelta

import pytest

from tests.corpus.steps import OPEN, Declined, crash, endless, held, step, undoable
from tests.drivers import wait_for_line
from tests.sagas.gates import cancel, go, held_decline, running
from yieldwork import dsl
from yieldwork.dsl import Activity, Cancelled, Program, RunCancelled, Signal, Sleep, workflow

poke = dsl.Update("poke", None, None)


@workflow
def sleeper() -> Program[None]:
    yield Sleep(3_600)


def waits(kind):
    """Wait for an hour or for ever, on one kind of command."""
    lock = dsl.Lock()
    match kind:
        case "Activity":
            yield Activity(endless, "a")
        case "Retry":
            yield Activity(crash, "down", retry=dsl.Retry(first=3_600, cap=3_600))
        case "until=":
            yield Sleep(until=(yield dsl.Now()) + timedelta(hours=1))
        case "Join":
            yield dsl.Join((yield dsl.Spawn(Sleep(3_600))))
        case "Locked":
            yield dsl.Spawn(dsl.Locked(lock, Sleep(3_600)))
            yield dsl.Locked(lock, Sleep(3_600))
        case _:
            yield {
                "Sleep": Sleep(3_600),
                "Signal": Signal(go),
                "Receive": dsl.Receive(poke),
                "Until": dsl.Until(lambda: False),
                "Race": dsl.Race(Signal(go), Sleep(3_600)),
                "All": dsl.All(Signal(go), Sleep(3_600)),
                "Timeout": dsl.Timeout(Signal(go), 3_600),
                "Call": dsl.Call(sleeper),
                "Child": dsl.Child(sleeper),
            }[kind]


@workflow(updates=[poke])
def stubborn(kind: str) -> Program[None]:
    while True:
        try:
            yield from waits(kind)
        except Exception:
            continue


async def test_except_exception_swallows_a_cancel_during_no_kind_of_command(driver):
    kinds = (
        "Activity Retry Sleep until= Signal Receive Until Race All Timeout Call Join Locked Child"
    )
    async with driver(stubborn, sleeper) as stage:
        for kind in kinds.split():
            run = await stage.start(stubborn, kind)
            await wait_for_line(stage, run, kind, times=2)
            await run.cancel()
            with pytest.raises(RunCancelled):
                await run.result()
            assert (await run.status()).state == "cancelled"


@pytest.mark.parametrize("during", ["work", "release"])
async def test_cleanup_runs_to_its_end_whenever_the_cancel_comes(driver, during):
    @workflow
    def program() -> Program[None]:
        try:
            yield Activity(held, "work")
        finally:
            yield Activity(held, "release", heartbeat=30)
            yield Activity(step, "released")
        yield Activity(step, "never")

    async with driver(program) as stage:
        run = await stage.start(program)
        OPEN.update({"work"} - {during})
        await running(stage, run, during)
        await cancel(stage, run)
        OPEN.update({"work", "release"})
        with pytest.raises(RunCancelled):
            await run.result()
    assert stage.ledger == ["work", "release", "released"]


async def test_a_run_that_returns_with_a_cancel_pending_completes_and_keeps_its_work(driver):
    @workflow
    def program() -> Program[str]:
        return (yield from undoable("a", held))

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "a")
        await cancel(stage, run)
        OPEN.add("a")
        assert await run.result() == "A"
    assert stage.ledger == ["a"]


async def test_a_step_that_fails_after_a_cancel_raises_its_failure_and_the_cancel_follows(driver):
    @workflow
    def program() -> Program[list[str]]:
        seen = []
        for command in (Activity(held_decline, "a", 1), Sleep(60), Activity(step, "after")):
            try:
                seen.append((yield command))
            except (Declined, Cancelled) as error:
                seen.append(type(error).__name__)
        return seen

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "a")
        await cancel(stage, run)
        OPEN.add("a")
        assert await run.result() == ["Declined", "Cancelled", "AFTER"]


async def test_a_shield_covers_every_step_inside_it(driver):
    def transfer():
        yield undoable("debit", held)
        yield undoable("credit")

    @workflow
    def program() -> Program[None]:
        yield dsl.Shield(dsl.Call(transfer))
        yield Activity(step, "never")

    async with driver(program) as stage:
        run = await stage.start(program)
        await running(stage, run, "debit")
        await cancel(stage, run)
        OPEN.add("debit")
        with pytest.raises(RunCancelled):
            await run.result()
    assert stage.ledger == ["debit", "credit", "-credit", "-debit"]


async def test_a_cancel_reaches_every_scope_and_the_innermost_unwinds_first(driver):
    def nest(names):
        yield undoable(names[0])
        try:
            yield dsl.Race(dsl.All(dsl.Call(nest, names[1:]))) if names[1:] else Signal(go)
        finally:
            yield Activity(step, names[0].upper())

    @workflow
    def program() -> Program[None]:
        yield from nest("abc")

    async with driver(program) as stage:
        run = await stage.start(program)
        await wait_for_line(stage, run, "Signal(go)")
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
    assert stage.ledger == ["a", "b", "c", "C", "-c", "B", "-b", "A", "-a"]
