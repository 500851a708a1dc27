"""An attempt is stopped at its deadline, so that it does not take effect after its undo."""

import dataclasses
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from temporalio import activity as sdk
from temporalio.api.enums.v1 import TimeoutType
from temporalio.testing import ActivityEnvironment

from tests.activities.calling import ONCE, attempts, call, every_way
from tests.corpus.steps import LEDGER
from tests.drivers import DRIVERS, eventually
from tests.sagas.gates import history, worker
from yieldwork.dsl import Activity, ActivityFailed, Program, Sleep, workflow
from yieldwork.interpreters.workflow.deadlines import ServerClock
from yieldwork.testing import Fake, Simulation

#: Set by a test once the workflow has seen the timeout, which is when an undo would begin.
TIMED_OUT = threading.Event()


@pytest.fixture(autouse=True)
def not_timed_out():
    TIMED_OUT.clear()
    yield
    TIMED_OUT.set()


async def waits() -> None:
    try:
        await eventually(TIMED_OUT.is_set)
        LEDGER.append("charged")
    finally:
        LEDGER.append("ended")


def blocks() -> None:
    try:
        TIMED_OUT.wait(30)
        LEDGER.append("charged")
    finally:
        LEDGER.append("ended")


def hands_over() -> None:
    return waits()


def shields() -> None:
    try:
        with sdk.shield_thread_cancel_exception():
            sdk.wait_for_cancelled_sync(30)
            time.sleep(0)
            LEDGER.append("shielded")
        time.sleep(0)
        LEDGER.append("charged")
    finally:
        LEDGER.append("ended")


@sdk.defn(no_thread_cancel_exception=True)
def cooperates() -> None:
    TIMED_OUT.wait(30)
    LEDGER.extend([f"cancelled: {sdk.is_cancelled()}", "ended"])


ACTIVITIES = [waits, blocks, hands_over, shields, cooperates]
# A total timeout also counts the wait in the queue, which a loaded machine makes long.
SECONDS = {"timeout": 1, "total_timeout": 3}


@workflow
def times_out(name: str, way: str, option: str) -> Program[str]:
    def command(**more):
        return Activity.named(name, returns=None, retry=ONCE, **{option: SECONDS[option]}, **more)

    try:
        yield from call(command, way)
    except ActivityFailed as failed:
        yield Sleep(0.05)
        return failed.type
    return "no timeout"


async def ledger_after_timeout(client, driver, *args):
    async with DRIVERS[driver](client, [times_out], activities=ACTIVITIES) as stage:
        run = await stage.start(times_out, *args)
        assert await run.result() == "Timeout"
        TIMED_OUT.set()
        await eventually(lambda: "ended" in LEDGER)
    return LEDGER


@every_way
@pytest.mark.parametrize("name", ["waits", "blocks"])
async def test_an_attempt_does_not_outlive_its_timeout(temporal_client, name, way):
    found = await ledger_after_timeout(temporal_client, "workflow", name, way, "timeout")
    assert found == ["ended"]


@pytest.mark.parametrize(("driver", "name"), [("workflow", "hands_over"), ("client", "blocks")])
async def test_nor_its_total_timeout(temporal_client, driver, name):
    found = await ledger_after_timeout(temporal_client, driver, name, "single", "total_timeout")
    assert found == ["ended"]


@pytest.mark.parametrize(
    ("name", "done"), [("shields", "shielded"), ("cooperates", "cancelled: True")]
)
async def test_the_sdks_ways_to_protect_a_thread_hold(temporal_client, name, done):
    found = await ledger_after_timeout(temporal_client, "workflow", name, "single", "timeout")
    assert found == [done, "ended"]


async def test_history_has_the_servers_own_timeout(temporal_client):
    async with worker(temporal_client, times_out, activities=ACTIVITIES):
        run = await temporal_client.start(times_out, "waits", "single", "timeout")
        await run.result()
    events = (await history(temporal_client, run)).events
    kinds = {
        e.activity_task_timed_out_event_attributes.failure.timeout_failure_info.timeout_type
        for e in events
    }
    assert TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE in kinds


async def test_a_stopped_thread_that_is_still_blocked_holds_up_no_workflow(temporal_client):
    async with worker(temporal_client, times_out, attempts, activities=ACTIVITIES):
        assert await temporal_client.execute(times_out, "blocks", "single", "timeout") == "Timeout"
        assert await temporal_client.execute(attempts, "step", ["a"], "single", 1) == "A"
        assert LEDGER == ["a"]
        TIMED_OUT.set()


@every_way
@pytest.mark.parametrize("option", ["timeout", "total_timeout"])
def test_a_simulated_attempt_is_stopped_too(way, option):
    sim = Simulation(fakes={"waits": Fake(lambda: LEDGER.append("charged"), takes=5)})
    assert sim.execute(times_out, "waits", way, option) == "Timeout"
    sim.advance(10)
    assert LEDGER == []


@pytest.mark.parametrize("year", [2001, 2099])
def test_a_deadline_counts_time_in_transit_and_ignores_a_wrong_clock(year):
    def info(started):
        scheduled = datetime(year, 1, 1, tzinfo=UTC)
        return dataclasses.replace(
            ActivityEnvironment.default_info(),
            scheduled_time=scheduled,
            started_time=scheduled + timedelta(seconds=started),
            start_to_close_timeout=timedelta(seconds=10),
            schedule_to_close_timeout=timedelta(seconds=25),
        )

    clock = ServerClock()
    assert clock.deadline(info(0), now=500) == 509.75
    assert clock.deadline(info(5), now=508) == 514.75  # It took three seconds longer to arrive.
    assert clock.deadline(info(20), now=520) == 524.75
