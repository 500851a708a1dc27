"""With storage, a value that is too large for Temporal passes wherever a small one does."""

import asyncio
import zlib
from compression import zstd
from pathlib import Path

import attrs
import pytest
from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

from tests.drivers import eventually
from tests.storage.stores import ENCRYPTED, connect, files, text
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Attempt,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Failure,
    Inline,
    LimitExceeded,
    Map,
    Program,
    Publish,
    Receive,
    Ref,
    Reply,
    Retry,
    Signal,
    State,
    Stream,
    Update,
    workflow,
)
from yieldwork.interpreters.client import BlockingClient, Limits
from yieldwork.interpreters.protocol.limits import STORED_FROM
from yieldwork.interpreters.sdk.payload_sizes import measure_encoding
from yieldwork.interpreters.workflow import Heartbeat, Worker
from yieldwork.testing import Simulation, check_replay_on_server

BIG = text(2_200_000)
RAN = []
note, swap, seen = Channel("note", str), Update("swap", str, str), State("seen", str)
progress = Heartbeat(str)
ONCE = Retry(attempts=1)


@attrs.define
class Rejected(Failure):
    document: str


def echo(value: str, suffix: str = "") -> str:
    RAN.append(len(value))
    return value + suffix


async def reject(value: str) -> None:
    raise Rejected(value)


async def crash(value: str) -> None:
    raise ValueError(value)


async def resume(value: str) -> bool:
    if activity.info().attempt == 1:
        progress.send(value * 2)
        raise ConnectionError
    return progress.last("") == value * 2


@workflow
def inner(value: str) -> Program[str]:
    return (yield from Activity(echo, value, "!", local=True))


@workflow
def steps(value: str) -> Program[list[bool]]:
    rejected = yield from Attempt(Activity(reject, value))
    crashed = yield from Attempt(Activity(crash, value, retry=ONCE))
    batch = yield from All(*(Activity(echo, value, each) for each in "abc"), batch=3)
    return [
        isinstance(rejected, Rejected) and rejected.document == value,
        isinstance(crashed, ActivityFailed) and crashed.message[:100] == value[:100],
        [*batch] == [value + each for each in "abc"],
        (yield from Activity(resume, value, retry=Retry(first=0.01))),
        (yield from Child(inner, value)) == value + "!",
    ]


@workflow(updates=[swap])
def messages(value: str, continued: bool) -> Program[str]:
    if not continued:
        yield Compensate(undo=Activity(echo, value))
        yield ContinueAsNew((yield from Signal(note)), True, undos="carry")
    yield Publish(seen, value)
    request = yield from Receive(swap)
    yield Reply(request, request.value + "?")
    yield Signal(note)
    raise Rejected(value)


async def test_arguments_results_failures_batches_and_heartbeats(stored):
    RAN.clear()
    async with stored([steps, inner], [echo, reject, crash, resume]) as stage:
        run = await stage.start(steps, BIG)
        assert await run.result() == [True] * 5
    assert len(RAN) == 4  # No call of the batch ran twice for want of room.


async def test_signals_updates_queries_and_what_is_carried(stored):
    RAN.clear()
    async with stored([messages], [echo]) as stage:
        run = await stage.start(messages, BIG, False)
        await run.send(note, BIG + "1")
        assert await run.ask(swap, BIG) == BIG + "?"
        assert await run.read(seen) == BIG + "1"
        await run.send(note, "")
        with pytest.raises(Rejected) as raised:
            await run.result()
        assert "ContinueAsNew" in await run.transcript()
    assert raised.value.document == BIG + "1" and [len(BIG)] == RAN


parts = Stream("parts", str)


def refer(value: str) -> Ref[str]:
    return Ref.of(value)


def wrap(value: str) -> Ref[str]:
    parts.emit(value)
    return refer(value)


async def unwrap(value: Ref[str]) -> str:
    return await value.load_async()


def there_and_back(value: str) -> Program[list[str]]:
    return [
        (yield from Activity(echo, value)),
        (yield from Activity(unwrap, (yield from Activity(wrap, value)))),
    ]


@workflow
def composed(value: str) -> Program[list[bool]]:
    refs = (yield from Map(refer, ["a", value])).results
    return [
        (yield from Map(unwrap, refs)).results == ["a", value],
        (yield from Inline(there_and_back, value)) == [value, value],
        # This one is large enough to be stored, and small enough to stay inline.
        (yield from Inline(there_and_back, value[:35_000])) == [value[:35_000]] * 2,
    ]


async def test_maps_inline_programs_and_streams(stored):
    async with stored([composed], [echo, refer, wrap, unwrap]) as stage:
        run = await stage.start(composed, BIG)
        assert await run.result() == [True] * 3
        if stage.name != "simulation":
            assert BIG in [item.value async for item in run.stream(parts)]


async def test_a_value_larger_than_a_history_replays_and_leaves_it_small(temporal_client, tmp_path):
    client, value = await connect(temporal_client, tmp_path), "ab" * 27_000_000

    @workflow
    def relay() -> Program[int]:
        return len((yield from Activity(make)))

    def make() -> str:
        return value

    async with Worker(client, workflows=[relay], activities=[make]):
        run = await client.start(relay)
        assert await run.result() == len(value)
    described = await client.sdk.get_workflow_handle(run.id).describe()
    assert described.raw_description.workflow_execution_info.history_size_bytes < 5_000

    async def is_listed():
        return await client.count(query=f"WorkflowId = '{run.id}'")

    await eventually(is_listed)
    [verdict] = await check_replay_on_server([relay], client, f"WorkflowId = '{run.id}'")
    assert f"-> {value[:100]!r}... (54,000,000 characters)\n" in verdict.transcript


async def test_a_blocking_client_and_a_schedule(temporal_client, tmp_path, id):
    client = await connect(temporal_client, tmp_path)
    address = client.sdk.service_client.config.target_host

    def use():
        with BlockingClient(address, task_queue=client.task_queue, storage=tmp_path) as blocking:
            schedule = blocking.schedule(id, inner, BIG, every=3_600, paused=True)
            schedule.delete()
            return blocking.execute(inner, BIG)

    async with Worker(client, workflows=[inner], activities=[echo]):
        assert await asyncio.to_thread(use) == BIG + "!"


async def test_nothing_is_stored_in_clear_and_no_name_reveals_content(temporal_client, tmp_path):
    client = await connect(temporal_client, tmp_path, data_converter=ENCRYPTED)
    secret = "card 4242 " * 5_000
    async with Worker(client, workflows=[inner], activities=[echo]):
        await client.execute(inner, secret, id=f"{client.task_queue}-1")
        first = files(tmp_path, "chunks")
        await client.execute(inner, secret, id=f"{client.task_queue}-1", if_closed="rerun")
    chunks = [zstd.decompress(each.read_bytes()) for each in files(tmp_path, "chunks")]
    assert not any(b"card 42" in each for each in [*chunks, *map(Path.read_bytes, files(tmp_path))])
    # The same value shares no chunk with itself, so a name says nothing of what it holds.
    assert first and sum(map(len, chunks)) > 6 * len(secret)


def test_a_simulation_without_storage_still_refuses():
    with pytest.raises(LimitExceeded, match="storage="):
        Simulation(activities=[echo]).execute(inner, BIG)


def test_a_payload_that_may_stay_in_history_is_counted_there():
    limits = Limits().with_storage()
    # As `bytes`, JSON of this size is a payload of 30,000, which is below the threshold.
    assert 30_000 <= limits.stored(40_000) <= 40_000
    assert limits.stored(10**9) < 1_000


async def test_what_a_codec_may_compress_below_the_threshold_is_counted(temporal_client, tmp_path):
    class Compressing(PayloadCodec):
        async def encode(self, payloads):
            return [Payload(data=zlib.compress(each.SerializeToString())) for each in payloads]

        async def decode(self, payloads):
            return [Payload.FromString(zlib.decompress(each.data)) for each in payloads]

    converter = DataConverter(payload_codec=Compressing())
    client = await connect(temporal_client, tmp_path, data_converter=converter)
    await measure_encoding(client.sdk, client.limits.encoding)
    assert client.limits.stored(10**9) == STORED_FROM
