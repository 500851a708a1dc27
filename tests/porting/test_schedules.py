"""Cron starts and schedules, on a server and in the simulation."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.corpus.steps import LEDGER, Declined, reset, revert, step, undoable
from tests.drivers import eventually
from yieldwork.dsl import (
    Activity,
    Compensate,
    Context,
    ContinueAsNew,
    Info,
    Now,
    Observe,
    Program,
    RunCancelled,
    RunTimedOut,
    ServerRefused,
    Sleep,
    UsageError,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

tenant = Context("tenant", str)
HOUR, DAY = 3_600, 86_400


@workflow
def counts() -> Program[int]:
    info = yield from Info()
    failure = type(info.last_failure).__name__
    yield Activity(step, f"{info.last_result} {failure} {info.cron_schedule}")
    if info.last_result is None:
        return 1
    if info.last_failure is None:
        raise Declined(1)
    yield Sleep(600)
    return 0


async def test_a_cron_start_runs_again_with_the_last_result_and_failure(driver):
    async with driver(counts) as stage:
        run = await stage.start(counts, cron="@every 1s", run_timeout=300)
        await stage.until(lambda: len(stage.ledger) == 3)
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
    expected = ["None NoneType", "1 NoneType", "1 Declined"]
    assert stage.ledger == [f"{each} @every 1s" for each in expected]


async def test_continuing_as_new_ends_a_cron_start(driver):
    @workflow
    def program(continued: bool) -> Program[str | None]:
        if not continued:
            yield ContinueAsNew(True)
        return (yield from Info()).cron_schedule

    async with driver(program) as stage:
        assert await (await stage.start(program, False, cron="@every 1s")).result() is None


@workflow
def lasts(seconds: int) -> Program[None]:
    yield undoable(f"{(yield from Now()):%d %H:%M}")
    yield Sleep(seconds)


def simulation():
    reset()
    return Simulation(activities=[step, revert])


def test_a_cron_runs_timeout_counts_from_when_it_is_due_and_undoes():
    sim = simulation()
    sim.start(lasts, HOUR, cron="0 9 * * *", run_timeout=60)
    sim.advance(2 * DAY)
    assert LEDGER == ["01 09:00", "-01 09:00", "02 09:00", "-02 09:00"]
    with pytest.raises(UsageError, match="skip its undos"):
        sim.start(lasts, 1, cron="0 9 * * *", timeout=60)
    with pytest.raises(ServerRefused, match="cron"):
        sim.start(lasts, 1, cron="often")


@workflow
def reports(continued: bool) -> Program[str]:
    info = yield from Info()
    if not continued:
        yield ContinueAsNew(True)
    return f"{info.scheduled} {tenant.get()}"


@workflow
def follows() -> Program[int]:
    return ((yield from Info()).last_result or 0) + 1


SPAN = datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 3, tzinfo=UTC)
TOKYO = {"cron": "30 0 * * *", "zone": "Asia/Tokyo", "paused": True, "timeout": 300}


async def test_a_scheduled_run_knows_its_date_in_its_zone(temporal_client):
    client, sim, id = temporal_client, Simulation(), temporal_client.task_queue
    with tenant.bind("acme"):
        real = await client.schedule(id, reports, False, **TOKYO)
        simulated = sim.schedule(id, reports, False, **TOKYO)
    simulated.backfill(*SPAN)
    ids = simulated.status().recent
    expected = [f"2020-01-0{day} 00:30:00+09:00 acme" for day in (2, 3)]
    assert [sim.handle(reports, each).result() for each in ids] == expected

    async def both_started():
        return (await real.status()).recent == ids

    async with Worker(client, workflows=[reports]):
        await real.backfill(*SPAN, overlap="allow_all")
        await eventually(both_started)
        assert [await client.handle(reports, each).result() for each in ids] == expected
    await real.delete()


async def test_a_scheduled_run_gets_the_last_result(temporal_client):
    client, sim, id = temporal_client, Simulation(), temporal_client.task_queue
    real = await client.schedule(id, follows, **TOKYO)
    sim.schedule(id, follows, **TOKYO).backfill(*SPAN)
    last = sim.schedule_handle(id).status().recent[-1]

    async def last_started():
        return last in (await real.status()).recent

    async with Worker(client, workflows=[follows]):
        await real.backfill(*SPAN)
        await eventually(last_started)
        assert await client.handle(follows, last).result() == 2
    assert sim.handle(follows, last).result() == 2
    await real.delete()


# Far enough ahead that both list the same times. The clocks change on 11 March and 4 November.
@pytest.mark.parametrize(
    ("options", "month", "day"),
    [
        ({"cron": "30 2 * * *", "zone": "America/New_York"}, 3, 8),
        ({"cron": "30 1 * * *", "zone": "America/New_York"}, 11, 1),
        ({"cron": ["*/20 9-10 * * MON-fri", "@monthly"]}, 1, 28),
        ({"cron": "0 0 13 * 5"}, 1, 1),
        ({"cron": "15 0 12 1,15 Feb * 2091-2093"}, 1, 1),
        ({"cron": "@every 1h30m/5m"}, 1, 1),
        ({"every": timedelta(days=7), "offset": HOUR}, 1, 1),
    ],
)
async def test_the_simulation_lists_the_times_that_a_server_does(
    temporal_client, options, month, day
):
    options = {**options, "starts": datetime(2091, month, day, tzinfo=UTC)}
    real = await temporal_client.schedule(temporal_client.task_queue, follows, **options)
    upcoming = (await real.status()).upcoming
    await real.delete()
    assert upcoming == Simulation().schedule("s", follows, **options).status().upcoming != []


@pytest.mark.parametrize(
    ("overlap", "ledger"),
    [
        ("skip", ["01:00", "04:00"]),
        ("buffer_one", ["01:00", "03:30"]),
        ("buffer_all", ["01:00", "03:30"]),
        ("allow_all", ["01:00", "02:00", "03:00", "04:00"]),
        ("terminate_other", ["01:00", "02:00", "03:00", "04:00"]),
        ("cancel_other", ["01:00", "-01:00", "02:00", "-02:00", "03:00", "-03:00", "04:00"]),
    ],
)
def test_overlapping_runs(overlap, ledger):
    sim = simulation()
    ends = sim.now + timedelta(hours=4)
    schedule = sim.schedule("s", lasts, 9_000, every=HOUR, overlap=overlap, ends=ends)
    sim.advance(4 * HOUR)
    assert [each.replace("01 ", "") for each in LEDGER] == ledger
    sim.advance(DAY)
    assert schedule.status().started == {"skip": 2, "buffer_one": 3}.get(overlap, 4)


def test_a_scheduled_runs_timeout_undoes_and_can_pause_the_schedule():
    sim = simulation()
    schedule = sim.schedule("s", lasts, HOUR, cron="@daily", timeout=60, pause_on_failure=True)
    sim.advance(3 * DAY)
    assert (LEDGER, schedule.status().paused) == (["02 00:00", "-02 00:00"], True)
    with pytest.raises(RunTimedOut):
        sim.handle(lasts, "s-2030-01-02T00:00:00Z").result()


def test_a_schedule_is_paused_triggered_resumed_and_deleted():
    sim = simulation()
    schedule = sim.schedule("s", lasts, 0, cron="@daily", jitter=HOUR)
    schedule.pause("audit")
    sim.advance(DAY + 2 * HOUR)
    schedule.trigger()
    schedule.resume()
    sim.advance(DAY)
    schedule.delete()
    sim.advance(DAY)
    triggered, jittered = LEDGER
    assert triggered == "02 02:00" and "03 00:00" < jittered < "03 01:00"
    with pytest.raises(ServerRefused, match="no schedule"):
        schedule.status()


def test_a_last_result_of_an_earlier_type_does_not_stop_the_schedule():
    @workflow(name="follows")
    def changed() -> Program[str]:
        return f"after {(yield from Info()).last_result}"

    sim = Simulation()
    sim.schedule("s", follows, every=HOUR)
    sim.advance(HOUR)
    schedule = sim.schedule("s", changed, every=HOUR)
    sim.advance(HOUR)
    assert sim.handle(changed, schedule.status().recent[-1]).result() == "after 1"


async def test_a_cron_run_that_times_out_undoes_and_the_next_starts_clean(driver):
    @workflow
    def program() -> Program[int]:
        if (yield from Info()).last_failure is not None:
            yield Observe(LEDGER.append, "again")
            return 1
        if (yield from Info()).last_result is None:
            yield Compensate(undo=Activity(revert, "a"))
            yield Sleep(600)
        return 1

    async with driver(program) as stage:
        run = await stage.start(program, cron="@every 1s", run_timeout=0.1)
        await stage.until(lambda: "again" in stage.ledger)
        await run.terminate()
        assert (await run.status()).state == "terminated"
    assert stage.ledger[:2] == ["-a", "again"]
