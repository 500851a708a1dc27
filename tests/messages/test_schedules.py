import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from tests.drivers import eventually
from yieldwork.dsl import CodecError, Now, Program, ServerRefused, UsageError, workflow
from yieldwork.interpreters.workflow import Worker

YEAR = timedelta(days=365)


@workflow
def bills(amount: Decimal) -> Program[Decimal]:
    yield Now()
    return amount * 2


@pytest.fixture
async def name(temporal_client):
    name = f"billing-{uuid.uuid4()}"
    async with Worker(temporal_client, workflows=[bills]):
        yield name
        await temporal_client.schedule_handle(name).delete()


async def status(schedule, fits):
    async def check():
        found = await schedule.status()
        return fits(found) and found

    return await eventually(check)


async def test_a_schedule_starts_runs_with_typed_arguments(temporal_client, name):
    schedule = await temporal_client.schedule(name, bills, Decimal("1.10"), every=1)
    id = (await status(schedule, lambda found: found.recent)).recent[0]
    assert id.startswith(name)
    assert await temporal_client.handle(bills, id).result() == Decimal("2.20")


async def test_scheduling_again_replaces_all_but_the_pause(temporal_client, name):
    client = temporal_client
    schedule = await client.schedule(name, bills, Decimal(1), every=YEAR)
    await schedule.pause("audit")
    await client.schedule(name, bills, Decimal(5), cron="30 9 1 1 *", zone="Asia/Tokyo")
    tokyo = ZoneInfo("Asia/Tokyo")
    await schedule.trigger()
    found = await status(schedule, lambda found: found.recent)
    assert (found.paused, found.note) == (True, "audit")
    assert await client.handle(bills, found.recent[0]).result() == 10
    await schedule.resume()
    found = await status(schedule, lambda found: not found.paused)
    assert f"{found.upcoming[0].astimezone(tokyo):%m-%d %H:%M}" == "01-01 09:30"
    await client.schedule(name, bills, Decimal(5), every=YEAR, paused=True)
    await status(schedule, lambda found: found.paused)


async def test_requests_in_quick_succession_all_take_effect(temporal_client, name):
    schedule = await temporal_client.schedule(name, bills, Decimal(1), every=YEAR)
    await temporal_client.schedule(name, bills, Decimal(2), every=YEAR)
    await schedule.pause()
    await schedule.trigger()
    assert (await status(schedule, lambda found: found.recent)).paused


async def test_a_backfill_starts_what_fell_due(temporal_client, name):
    schedule = await temporal_client.schedule(
        name, bills, Decimal(1), cron="0 9 * * *", paused=True
    )
    await schedule.backfill(datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 3, tzinfo=UTC))
    found = await status(schedule, lambda found: found.started == 2)
    assert found.recent == [f"{name}-2020-01-0{day}T09:00:00Z" for day in (1, 2)]


async def test_a_deleted_schedule_is_gone_and_can_be_made_again(temporal_client, name):
    schedule = await temporal_client.schedule(name, bills, Decimal(1), every=YEAR, paused=True)
    await schedule.delete()
    await schedule.delete()
    for call in (schedule.status, schedule.trigger, schedule.pause, schedule.resume):
        with pytest.raises(ServerRefused, match="no schedule"):
            await call()
    await temporal_client.schedule(name, bills, Decimal(1), every=YEAR)
    assert not (await schedule.status()).paused


@pytest.mark.parametrize(
    ("amount", "options", "error", "text"),
    [
        ("much", {"every": 60}, CodecError, "amount"),
        (Decimal(1), {}, UsageError, "every= or cron="),
        (Decimal(1), {"every": 60, "zone": "UTC"}, UsageError, "only with cron="),
        (Decimal(1), {"every": 60, "delay": 5}, UsageError, "no option delay="),
        (Decimal(1), {"every": 60, "ends": datetime(2040, 1, 1)}, UsageError, "zone"),
        (Decimal(1), {"cron": "often"}, ServerRefused, "(?i)cron"),
    ],
)
async def test_a_bad_schedule_is_refused(temporal_client, amount, options, error, text):
    with pytest.raises(error, match=text):
        await temporal_client.schedule("refused", bills, amount, **options)
