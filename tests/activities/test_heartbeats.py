"""An activity's own heartbeats: their details, their size, and what it means when they stop."""

import asyncio
import contextlib
from decimal import Decimal

import attrs
import pytest
import temporalio.client
from temporalio import activity as sdk

from tests.activities.calling import ONCE, attempts, outcome
from tests.corpus.steps import LEDGER, revert
from tests.drivers import DRIVERS
from tests.sagas.gates import worker
from yieldwork.dsl import Activity, All, Compensate, LimitExceeded, Program, Retry, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Heartbeat


@attrs.frozen
class Cursor:
    row: int
    total: Decimal


cursor = Heartbeat(Cursor)


def copies(row: int) -> str:
    """Its second attempt fails without a heartbeat, which must not lose the first one's."""
    if sdk.info().attempt == 1:
        assert cursor.last(None) is None
        cursor.send(Cursor(row, Decimal("1.10")))
    if sdk.info().attempt < 3:
        raise ConnectionError
    return repr(cursor.last(None))


async def copies_async(row: int) -> str:
    return copies(row)


async def untyped() -> str:
    if sdk.info().attempt == 1:
        sdk.heartbeat((1, 2), b"raw", None)
        raise ConnectionError
    return repr(list(sdk.info().heartbeat_details))


@workflow
def copies_rows(batch: int | None) -> Program[list[str]]:
    retry = Retry(attempts=3, first=0.01)
    calls = [Activity(fn, row, retry=retry) for fn in (copies, copies_async) for row in (1, 2)]
    return list((yield from All(*calls, batch=batch)))


@pytest.mark.parametrize("batch", [None, 4])
async def test_typed_details_come_back_to_the_call_that_sent_them(driver, batch):
    async with driver(copies_rows, activities=[copies, copies_async]) as stage:
        found = await (await stage.start(copies_rows, batch)).result()
    assert found == [repr(Cursor(row, Decimal("1.10"))) for row in (1, 2, 1, 2)]


@pytest.mark.parametrize("way", ["single", "batched"])
async def test_untyped_details_come_back_as_the_sdk_converts_them(driver, way):
    async with driver(attempts, activities=[untyped]) as stage:
        assert await outcome(stage, "untyped", way=way, count=2) == "[[1, 2], b'raw', None]"


async def stalls(row: int) -> int:
    if last := cursor.last(None):
        return last.row
    cursor.send(Cursor(row, Decimal(0)))
    try:
        await asyncio.Future()
    finally:
        LEDGER.append(row)


@workflow
def stalled(batch: int | None) -> Program[list[int]]:
    calls = [Activity(stalls, row, heartbeat=1, retry=Retry(first=0.01)) for row in (1, 2)]
    return list((yield from All(*calls, batch=batch)))


@pytest.mark.parametrize(("name", "batch"), [("workflow", None), ("workflow", 2), ("client", None)])
async def test_a_stalled_attempt_is_stopped_and_the_next_resumes(temporal_client, name, batch):
    async with DRIVERS[name](temporal_client, [stalled], activities=[stalls]) as stage:
        async with asyncio.timeout(60):  # The attempt's own timeout is five minutes.
            assert await (await stage.start(stalled, batch)).result() == [1, 2]
        assert set(LEDGER) == {1, 2}


async def checkpoints(size: int, hold: bool) -> int:
    if details := sdk.info().heartbeat_details:
        return len(details[0])
    sdk.heartbeat("x" * size)
    if hold:
        await asyncio.Future()
    raise ConnectionError


@workflow
def checkpointing(count: int, size: int, hold: bool) -> Program[list[int]]:
    yield Compensate(undo=Activity(revert, "first"))
    retry = ONCE if hold else Retry(first=0.01 if count == 1 else 600)
    step = Activity(checkpoints, size, hold, retry=retry, grace=0)
    return list((yield from All(*[step] * count)))


async def test_a_lone_activity_keeps_large_details(driver):
    async with driver(checkpointing, activities=[checkpoints]) as stage:
        assert await (await stage.start(checkpointing, 1, 1_900_000, False)).result() == [1_900_000]


@pytest.mark.parametrize("way", ["single", "local", "batched"])
async def test_details_over_the_payload_limit_are_refused(driver, way):
    async with driver(attempts, activities=[checkpoints]) as stage:
        _, failure = await outcome(stage, "checkpoints", 2_200_000, False, way=way, count=3)
    assert failure.startswith("LimitExceeded") and "heartbeat details of checkpoints" in failure


@pytest.mark.parametrize(
    ("name", "hold"), [("simulation", False), ("workflow", False), ("workflow", True)]
)
async def test_details_that_together_are_too_large_fail_the_run_cleanly(
    temporal_client, name, hold
):
    async with DRIVERS[name](temporal_client, [checkpointing], activities=[checkpoints]) as stage:
        with pytest.raises(LimitExceeded, match="heartbeat details of checkpoints"):
            await (await stage.start(checkpointing, 14, 700_000, hold)).result()
    assert LEDGER == ["-first"]


async def test_workers_that_send_details_together_share_the_room(temporal_client):
    async with contextlib.AsyncExitStack() as stack:
        for number in range(4):
            config = temporal_client.sdk.service_client.config
            connected = await temporalio.client.Client.connect(config.target_host)
            client = Client(connected, task_queue=temporal_client.task_queue)
            options = {"max_concurrent_activities": 5, "identity": f"worker-{number}"}
            await stack.enter_async_context(
                worker(client, checkpointing, activities=[checkpoints], **options)
            )
        with pytest.raises(LimitExceeded, match="heartbeat details of checkpoints"):
            await temporal_client.execute(checkpointing, 14, 1_500_000, True)
    assert LEDGER == ["-first"]


def counts(rows: int) -> int:
    if sdk.info().attempt > 1:
        return sdk.info().heartbeat_details[0]
    for row in range(rows):
        sdk.heartbeat(row)
    raise ConnectionError


async def counts_async(rows: int) -> int:
    for row in range(rows if sdk.info().attempt == 1 else 0):
        sdk.heartbeat(row)
        await asyncio.sleep(0)
    return counts(0)


@workflow
def counts_rows() -> Program[list[int]]:
    calls = [Activity(fn, 2_000, retry=Retry(first=0.01)) for fn in (counts, counts_async)]
    return list((yield from All(*calls)))


async def test_the_last_of_many_quick_heartbeats_reaches_the_next_attempt(driver):
    async with driver(counts_rows, activities=[counts, counts_async]) as stage:
        assert await (await stage.start(counts_rows)).result() == [1_999, 1_999]
