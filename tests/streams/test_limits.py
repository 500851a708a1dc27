"""A stream counts against Temporal's limits, and gives way before its run comes to harm."""

import msgspec
import pytest
from temporalio import client as sdk
from temporalio.service import RPCError, RPCStatusCode

from tests.corpus.steps import undoable
from tests.drivers import DRIVERS, eventually
from tests.streams.programs import (
    ACTIVITIES,
    count,
    counts,
    go,
    numbers,
    read,
    reconfigured,
    texts,
    values,
    write,
)
from yieldwork.dsl import Activity, All, LimitExceeded, Program, Signal, workflow
from yieldwork.interpreters.protocol.limits import Limits
from yieldwork.interpreters.protocol.streams import FLUSH, Emitted, Flush, Source, Usage
from yieldwork.interpreters.sdk import wire
from yieldwork.interpreters.workflow import Worker
from yieldwork.interpreters.workflow.stream_sender import interval


@workflow
def floods(size: int, times: int, steps: int) -> Program[None]:
    yield undoable("a")
    for _ in range(steps):
        yield Activity(write, size, times)


@pytest.mark.parametrize("name", ["simulation", "workflow"])
@pytest.mark.parametrize(
    ("limits", "args", "what"),
    [
        (Limits(history_bytes=1_000_000, payload_bytes=100_000), (20_000, 20, 5), "bytes"),
        (Limits(history_bytes=1_000_000, payload_bytes=100_000), (20_000, 500, 1), "bytes"),
        (Limits(signals=10), (1, 1, 20), "signals"),
    ],
    ids=["bytes", "bytes at once", "signals"],
)
async def test_an_activity_is_refused_while_its_run_can_undo(
    temporal_client, name, limits, args, what
):
    options = {"activities": ACTIVITIES, "limits": limits}
    async with DRIVERS[name](temporal_client, [floods], **options) as stage:
        run = await stage.start(floods, *args)
        with pytest.raises(LimitExceeded, match=f"too few {what} left for what the activity emits"):
            await run.result()
        assert stage.ledger == ["a", "-a"]
        assert 0 < len(await read(run, texts)) < args[1] * args[2]


def test_one_run_takes_a_steady_stream_for_over_a_day():
    limits, usage, seconds = Limits(), Usage(), 0
    while not usage.refusal(limits, 0):
        seconds += interval(usage, limits)
        usage = Usage(usage.events + 4, 0, usage.signals + 1)
    assert seconds > 86_400
    assert interval(Usage(4_096, 0, 1_024), limits) == interval(Usage(), limits) <= 0.1


class Signals(sdk.Interceptor, sdk.OutboundInterceptor):
    """Counts signals. If `lossy`, every other one is delivered and then reported as lost."""

    def __init__(self, lossy=False):
        self.lossy, self.sent = lossy, 0

    def intercept_client(self, next):
        self.next = next
        return self

    async def signal_workflow(self, input):
        await self.next.signal_workflow(input)
        self.sent += 1
        if self.lossy and self.sent % 2:
            raise RPCError("connection reset", RPCStatusCode.UNAVAILABLE, b"")


async def test_a_signal_that_is_repeated_adds_its_items_once(temporal_client):
    client = reconfigured(temporal_client, interceptors=[signals := Signals(lossy=True)])
    async with Worker(client, workflows=[counts], activities=ACTIVITIES):
        assert await values(await client.start(counts, "count", 40), numbers) == list(range(41))
    assert signals.sent >= 2


TOGETHER = []


async def count_together(number: int) -> None:
    TOGETHER.append(number)
    await eventually(lambda: len(TOGETHER) == 40)
    await count(number, number + 1)


@workflow
def side_by_side() -> Program[None]:
    yield All(*(Activity(count_together, number) for number in range(40)))


async def test_activities_of_one_run_share_signals(temporal_client):
    client = reconfigured(temporal_client, interceptors=[signals := Signals()])
    async with Worker(client, workflows=[side_by_side], activities=[count_together]):
        assert sorted(await values(await client.start(side_by_side), numbers)) == list(range(40))
    assert signals.sent < 20


@workflow
def listens() -> Program[None]:
    yield Signal(go)


async def test_an_attempt_that_has_been_overtaken_adds_no_more(temporal_client, id):
    def flush(value, attempt, scheduled="noon"):
        source = Source("numbers", "1", attempt, scheduled)
        return msgspec.json.encode(Flush([Emitted(source, [msgspec.Raw(b"%d" % value)])]))

    async with Worker(temporal_client, workflows=[listens]):
        run = await temporal_client.start(listens, id=id)
        for data in (flush(1, 1), flush(2, 2), flush(3, 1), b"[]", flush(4, 1, "later")):
            await temporal_client.sdk.get_workflow_handle(id).signal(FLUSH, wire.raw(data))
        await run.send(go)
        assert await values(run, numbers) == [1, 2, 4]
        assert (await run.status()).unread == ()
