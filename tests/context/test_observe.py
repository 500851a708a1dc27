"""`Observe` and `Attempt`."""

import time

import pytest

from tests.corpus.steps import Declined, decline, step
from yieldwork.dsl import (
    Activity,
    All,
    Attempt,
    Observe,
    Program,
    RunCancelled,
    Sleep,
    UsageError,
    workflow,
)
from yieldwork.testing import Simulation, check_replay

CALLS = []


def measure(label, *, unit):
    CALLS.append((label, unit, time.time()))


@workflow
def measured() -> Program[None]:
    for label in "ab":
        yield Observe(measure, label, unit="s")
        yield Activity(step, label)


async def test_the_function_may_do_anything_and_no_replay_calls_it(driver):
    CALLS.clear()
    async with driver(measured, max_cached_workflows=0) as stage:
        run = await stage.start(measured)
        await run.result()
        assert "Observe(measure, 'a', unit='s')" in await run.transcript()
    assert [call[:2] for call in CALLS] == [("a", "s"), ("b", "s")]


def test_the_replay_of_a_recording_does_not_call_it(tmp_path):
    sim = Simulation(activities=[step])
    run = sim.start(measured)
    run.result()
    CALLS.clear()
    sim.record(run).save(tmp_path / "run.json")
    check_replay([measured], tmp_path)
    assert CALLS == []


async def test_what_it_raises_is_logged_and_the_run_goes_on(driver, caplog):
    @workflow
    def program() -> Program[str]:
        yield Observe(divmod, 1, 0)
        return "done"

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() == "done"
    assert "raised ZeroDivisionError" in caplog.text


def test_it_takes_only_a_plain_function():
    with pytest.raises(UsageError, match="plain function"):
        Observe(step, "a")
    with pytest.raises(UsageError, match=r"not Observe\(fn\(\*args\)\)"):
        Observe(None)


async def test_attempts_let_the_other_branches_finish(driver):
    @workflow
    def program() -> Program[bool]:
        both = Attempt(Activity(decline, 51)), Attempt(Activity(step, "a"))
        failed, done = yield from All(*both, batch=2)
        return isinstance(failed, Declined) and done == "A"

    async with driver(program) as stage:
        assert await (await stage.start(program)).result()


def test_an_attempt_does_not_swallow_a_cancel():
    @workflow
    def program() -> Program[None]:
        yield Attempt(Sleep(60))

    run = Simulation().start(program)
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
