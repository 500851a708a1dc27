"""While the store is down, runs wait. They lose no attempt and no result."""

import asyncio
import functools
import logging
from contextvars import copy_context
from datetime import timedelta

import attrs
import pytest
from temporalio import activity

from tests.drivers import eventually
from tests.sagas.gates import recorded
from tests.storage.stores import ENCRYPTED, connect, files, text
from yieldwork.dsl import (
    Activity,
    All,
    Attempt,
    Channel,
    Failure,
    Program,
    Ref,
    Retry,
    ServerUnavailable,
    Signal,
    StoredValueError,
    Stream,
    workflow,
)
from yieldwork.interpreters.workflow import Heartbeat, Worker

LARGE = text(100_000)
ONCE = Retry(attempts=1)
go = Channel("go", None)


@attrs.define
class Rejected(Failure):
    document: str


async def error_of(run, containing):
    async def found():
        return containing in ((await run.status()).error or "")

    await eventually(found)


async def test_a_finished_step_keeps_its_outcome_past_all_its_timeouts(temporal_client, switch):
    """The outage lasts until the SDK, on its own clock, has given the attempts up."""
    client, ran = await connect(temporal_client, switch.url, data_converter=ENCRYPTED), []
    given_up = []

    async def note(kind):
        switch.down = True
        ran.append(kind)
        given_up.append(functools.partial(copy_context().run, activity.cancellation_details))

    async def value() -> str:
        await note("value")
        return LARGE

    async def ref() -> Ref[str]:
        await note("ref")
        return Ref.of(LARGE)

    async def failure() -> None:
        await note("failure")
        raise Rejected(LARGE)

    @workflow
    def finishes() -> Program[tuple[str, Ref[str], str]]:
        options = {"retry": ONCE, "timeout": 2, "total_timeout": 4, "heartbeat": 2}
        steps = [Attempt(Activity(each, **options)) for each in (value, ref, failure)]
        plain, stored, rejected = yield from All(*steps)
        return plain, stored, rejected.document

    async with Worker(client, workflows=[finishes], activities=[value, ref, failure]):
        run = await client.start(finishes)
        await eventually(lambda: len(ran) == 3 and all(each() for each in given_up))
        switch.down = False
        plain, stored, document = await run.result()
    assert plain == await stored.load_async() == document == LARGE
    assert len(ran) == 3


@pytest.mark.parametrize("kind", [str, Ref[str]], ids=["value", "ref"])
@pytest.mark.parametrize("options", [{}, {"data_converter": ENCRYPTED}], ids=["plain", "encrypted"])
async def test_an_argument_that_cannot_be_fetched_costs_no_attempt(
    temporal_client, switch, kind, options
):
    client = await connect(temporal_client, switch.url, **options)

    def measure(value: kind, unused: int = 0) -> int:
        return len(value if kind is str else value.load())

    @workflow
    def measures(value: kind) -> Program[int]:
        more = [1] if options else []  # The SDK treats a call that leaves out a default apart.
        return (yield from Activity(measure, value, *more, retry=ONCE))

    async with Worker(client, workflows=[measures]):
        run = await client.start(measures, LARGE if kind is str else Ref.of(LARGE))
        await recorded(client, run, "ACTIVITY_TASK_SCHEDULED")
        switch.down = True
        async with Worker(client, activities=[measure]):
            await error_of(run, "is unavailable: ConnectionError: no route to the store")
            switch.down = False
            assert await run.result() == len(LARGE)


async def test_a_heartbeat_that_cannot_be_stored_does_not_end_the_attempt(temporal_client, switch):
    client = await connect(temporal_client, switch.url)

    async def work() -> int:
        switch.down = True
        while switch.refused < 7:  # With the pauses between tries, this is past its timeout.
            Heartbeat(str).send(LARGE)
            await asyncio.sleep(0.05)
        switch.down = False
        return activity.info().attempt

    @workflow
    def works() -> Program[int]:
        return (yield from Activity(work, heartbeat=2, retry=ONCE))

    throttle = {"max_heartbeat_throttle_interval": timedelta(seconds=0.2)}
    async with Worker(client, workflows=[works], activities=[work], **throttle):
        assert await client.execute(works) == 1


@workflow
def waits(value: str) -> Program[str]:
    yield Signal(go)
    return value


async def test_a_run_whose_value_is_missing_says_so_and_goes_on_once_it_is_back(
    temporal_client, tmp_path, caplog
):
    caplog.set_level(logging.CRITICAL)
    client = await connect(temporal_client, tmp_path)
    run = await client.start(waits, LARGE, task_timeout=1)
    [manifest] = files(tmp_path, "values")
    moved = manifest.rename(tmp_path / "moved")
    async with Worker(client, workflows=[waits]):
        await recorded(client, run, "WORKFLOW_TASK_FAILED")
        await error_of(run, f"the stored value {manifest.name} is missing from {tmp_path}")
        moved.rename(manifest)
        await run.send(go)
        assert await run.result() == LARGE
    for each in files(tmp_path, "chunks"):
        each.write_bytes(b"other")
    with pytest.raises(StoredValueError, match="has been altered"):
        await run.result()


async def test_a_client_is_told_of_an_outage_and_a_run_waits(temporal_client, switch):
    client = await connect(temporal_client, switch.url)
    run = await client.start(waits, LARGE, task_timeout=1)
    switch.down = True
    with pytest.raises(ServerUnavailable, match="the storage switch"):
        await client.start(waits, LARGE)
    async with Worker(client, workflows=[waits]):
        await recorded(client, run, "WORKFLOW_TASK_FAILED")
        await error_of(run, "is unavailable")
        switch.down = False
        await run.send(go)
        assert await run.result() == LARGE


async def test_an_interpreted_run_waits_to_send_an_argument(temporal_client, switch):
    client = await connect(temporal_client, switch.url)

    def measure(value: str) -> int:
        return len(value)

    @workflow
    def measures() -> Program[int]:
        return (yield from Activity(measure, LARGE, retry=ONCE))

    async with Worker(client, activities=[measure]):
        switch.down = True
        run = await client.interpret(measures)
        await eventually(lambda: switch.refused > 3)  # A client's own call gives up after two.
        switch.down = False
        assert await run.result() == len(LARGE)


async def test_an_attempt_that_resumes_keeps_its_heartbeat_details(temporal_client, switch):
    client, progress = await connect(temporal_client, switch.url), Heartbeat(int)

    async def work(value: str) -> int:
        if activity.info().attempt == 1:
            progress.send(7)
            switch.down = True
            raise ConnectionError
        return progress.last(0)

    @workflow
    def works() -> Program[int]:
        return (yield from Activity(work, LARGE, retry=Retry(attempts=2, first=0.01)))

    async with Worker(client, workflows=[works], activities=[work]):
        run = await client.start(works)
        await eventually(lambda: switch.refused > 3)
        switch.down = False
        assert await run.result() == 7


async def test_items_wait_out_an_outage_on_their_way_to_the_run_and_to_a_reader(
    temporal_client, switch
):
    client, ran = await connect(temporal_client, switch.url), []
    receipts = Stream("receipts", str)

    async def pay() -> None:
        switch.down = not ran
        ran.append(None)
        receipts.emit(LARGE)

    @workflow
    def pays() -> Program[None]:
        yield Activity(pay, retry=ONCE)
        yield Signal(go)

    async def outlast_its_patience():
        refused = switch.refused
        await eventually(lambda: switch.refused > refused + 6)
        switch.down = False

    async with Worker(client, workflows=[pays], activities=[pay]):
        run = await client.start(pays)
        await outlast_its_patience()
        assert (await anext(run.stream(receipts))).value == LARGE
        switch.down = True
        reading = asyncio.ensure_future(anext(run.stream(receipts)))
        await outlast_its_patience()
        assert (await reading).value == LARGE
        await run.send(go)
        await run.result()
    assert len(ran) == 1
