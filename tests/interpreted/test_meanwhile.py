"""A script is killed, and its steps end, its timers pass or its signals wait while it is gone."""

import time
import uuid

import pytest
import pytest_asyncio

from tests.drivers import eventually
from tests.interpreted import programs
from tests.interpreted.conftest import another, journal_of, reached, script
from tests.interpreted.programs import PATIENCE, job, ledger, release, spare, word
from yieldwork.dsl import Failure, RunCancelled
from yieldwork.interpreters.protocol.interpreted import Turn

SUFFIX, SOON = uuid.uuid4().hex, {"abandon_after": 0.5}
RUNS = {
    "reuses_an_id": {},
    "times_a_step": {},
    "times_a_child": {},
    "times_two_steps": {},
    "times_out": {},
    "leaves_signals": SOON,
    "starts_a_child_twice": SOON,
}
TIMED = [name for name in RUNS if name.startswith("times")]


def id_of(name):
    return f"{name}-{SUFFIX}"


async def resume(client, name):
    run = await another(client).interpret(getattr(programs, name), id_of(name), id=id_of(name))
    return await run.result()


@pytest_asyncio.fixture(scope="module")
async def deadline(served):
    """The time by which the timers of the killed script's runs have passed."""
    runs = {id_of(name): {"workflow": name, **more} for name, more in RUNS.items()}

    async def waits_for_its_child():
        entries = await journal_of(served, id_of("times_a_child"))
        return any(isinstance(each, Turn) and "WatchRun" in each.steps for each in entries)

    async with script(served, runs):
        run = served.handle(programs.leaves_signals, id_of("leaves_signals"))
        await reached(run.id, "round 0")
        for channel, value in [(job, "fails"), (spare, "carried"), (word, "continue")]:
            await run.send(channel, value)
        await reached(run.id, "round 1")
        for channel, value in [(spare, "journaled"), (word, "taken"), (job, "a"), (job, "held")]:
            await run.send(channel, value, key=value)
            await run.send(channel, value, key=value)
        await reached(run.id, "held")
        await reached(id_of("starts_a_child_twice"), "held", "refused")
        await reached(id_of("reuses_an_id"), "held")
        for name in TIMED:
            await reached(id_of(name), "round 0")
        for name in TIMED:
            await served.handle(getattr(programs, name), id_of(name)).send(word, "begin")
        for name in TIMED:
            await reached(id_of(name), "held")
        await eventually(waits_for_its_child)
    yield time.time() + PATIENCE
    for id in runs:
        release(id)


async def finish_step(client, name):
    """Let the step end, and wait until the server has its result."""
    release(id_of(name))
    (activity_id,) = (each for each in ledger(id_of(name)) if "/" in each)
    await client.sdk.get_activity_handle(activity_id).result()
    return activity_id


async def test_a_finished_step_with_an_id_is_not_repeated_and_the_id_is_reused(served, deadline):
    seen = await finish_step(served, "reuses_an_id")
    assert seen.endswith("/pay")
    assert await resume(served, "reuses_an_id") == ["first", "held", "last"]
    assert ledger(id_of("reuses_an_id")) == ["first", seen, "held", "last"]


async def test_a_step_that_finished_comes_before_its_overdue_timer(served, deadline):
    await finish_step(served, "times_a_step")
    await eventually(lambda: time.time() > deadline)
    assert await resume(served, "times_a_step") == "held"


async def test_a_child_that_finished_comes_before_its_overdue_timer(served, deadline):
    release(id := id_of("times_a_child"))
    await served.handle(programs.child, f"{id}-child").result()
    await eventually(lambda: time.time() > deadline)
    assert await resume(served, "times_a_child") == "held"
    assert "return 'held'" in await served.handle(programs.times_a_child, id).transcript()


async def test_no_step_starts_under_a_timeout_that_has_passed(served, deadline):
    await finish_step(served, "times_two_steps")
    await eventually(lambda: time.time() > deadline)
    assert await resume(served, "times_two_steps") == "timed out"
    assert "too late" not in ledger(id_of("times_two_steps"))


async def test_an_overdue_timer_does_not_wait_for_a_step_that_still_runs(served, deadline):
    await eventually(lambda: time.time() > deadline)
    assert await resume(served, "times_out") == "timed out"


async def test_an_abandoned_run_lists_what_it_did_not_handle_and_what_it_owed(served, deadline):
    run = served.handle(programs.leaves_signals, id_of("leaves_signals"))
    with pytest.raises(Failure):
        await run.result()
    status = await run.status()
    assert len(status.owed) == 1
    assert [each.value for each in status.unread] == ["fails", "carried", "journaled", "held"]


async def test_an_abandoned_run_stops_a_child_whose_id_refused_another_start(served, deadline):
    id = id_of("starts_a_child_twice")
    with pytest.raises(RunCancelled):
        await served.handle(programs.starts_a_child_twice, id).result()
    assert ledger(id)[-2:] == ["held stopped", "undo child"]
