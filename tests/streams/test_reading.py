"""A reader gets every item once, through continue-as-new and retries, or is told what it cannot."""

import asyncio
import uuid

import pytest
from temporalio import client as sdk
from temporalio.converter import DataConverter
from temporalio.service import RPCError

from tests.drivers import eventually
from tests.messages.test_privacy import Scrambling
from tests.streams.programs import (
    ACTIVITIES,
    QUICKLY,
    chapter_lines,
    chapters,
    counts,
    go,
    numbers,
    read,
    reader,
    reconfigured,
    texts,
    values,
    write,
)
from yieldwork.codecs import Codec
from yieldwork.codecs.failures import encode_failure
from yieldwork.dsl import (
    Activity,
    Blocked,
    ContinueAsNew,
    Emit,
    Info,
    Program,
    RunNotFound,
    Signal,
    Sleep,
    StreamGap,
    workflow,
)
from yieldwork.interpreters.client import BlockingClient
from yieldwork.interpreters.client.server_transport import histories
from yieldwork.interpreters.local.streams import LocalStreams
from yieldwork.interpreters.protocol.limits import Limits
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation


# The larger texts are more than a run carries to the next, and more than a page holds.
@pytest.mark.parametrize("size", [0, 300_000], ids=["carried", "left behind"])
async def test_a_late_reader_gets_the_items_of_every_run(driver, size):
    async with driver(chapters) as stage:
        run = await stage.start(chapters, 5, size)
        await run.result()
        items = await read(run, texts)
        assert [(each.offset, each.value.strip()) for each in items] == [
            *enumerate(chapter_lines(5))
        ]
        assert await read(run, texts, after=3) == items[4:]


@pytest.mark.parametrize("size", [0, 300_000], ids=["carried", "left behind"])
async def test_a_live_reader_follows_continue_as_new(driver, size):
    async with driver(chapters) as stage:
        run = await stage.start(chapters, 5, size, True)
        items, seen = reader(run, texts), []
        for left in range(5, 0, -1):
            await run.send(go)
            seen += [await anext(items) for _ in range(3 if left % 3 else 0)]
        assert [each.value.strip() for each in seen] == chapter_lines(5)
        assert [each async for each in items] == []


@workflow(fail_on=[OSError])
def fails_twice() -> Program[None]:
    attempt = (yield from Info()).attempt
    yield Emit(numbers, 10 * attempt)
    if attempt < 3:
        raise OSError


async def test_a_stream_goes_on_through_a_retry_of_its_run(driver):
    async with driver(fails_twice) as stage:
        items = await read(await stage.start(fails_twice, retry=QUICKLY), numbers)
    assert [(each.offset, each.value, each.attempt) for each in items] == [
        (0, 10, 1),
        (1, 20, 2),
        (2, 30, 3),
    ]


@workflow
def nearly_too_large(state: str, again: bool) -> Program[str | None]:
    yield Emit(texts, "t" * 900)
    if again:
        yield ContinueAsNew(state, False)
    return (yield from Info()).continued_run_id


def test_items_never_keep_a_run_from_continuing():
    run = Simulation(limits=Limits(payload_bytes=20_000)).start(
        nearly_too_large, "s" * 19_400, True
    )
    assert run.result() is not None
    assert len(list(run.stream(texts))) == 2


@workflow
def waits(first: int) -> Program[None]:
    yield Emit(numbers, first)
    yield Signal(go)
    yield Emit(numbers, first + 1)


@pytest.mark.parametrize("ending", ["cancel", "terminate"])
async def test_a_stream_ends_however_its_run_does(driver, ending):
    async with driver(waits) as stage:
        run = await stage.start(waits, 1)
        items = reader(run, numbers)
        assert (await anext(items)).value == 1
        await getattr(run, ending)()
        assert [each async for each in items] == []


async def test_an_offset_that_the_stream_has_not_reached_is_refused(driver):
    async with driver(waits) as stage:
        run = await stage.start(waits, 1)
        with pytest.raises(StreamGap, match="use after=None"):
            await read(run, numbers, after=5)
        await run.cancel()


async def test_a_reader_keeps_to_its_run_when_the_id_is_run_again(temporal_client, id):
    async with Worker(temporal_client, workflows=[waits]):
        run = await temporal_client.start(waits, 1, id=id)
        items = run.stream(numbers)
        assert (await anext(items)).value == 1
        await run.send(go)
        await run.result()
        again = await temporal_client.start(waits, 7, id=id, if_closed="rerun")
        await again.send(go)
        assert [each.value async for each in items] == [2]
        assert await values(again, numbers) == [7, 8]


async def test_a_reader_whose_next_runs_have_been_replaced_is_told(temporal_client, id):
    async with Worker(temporal_client, workflows=[chapters]):
        run = await temporal_client.start(chapters, 4, 0, True, id=id)
        items = run.stream(texts)
        await run.send(go)
        assert [(await anext(items)).offset for _ in range(3)] == [0, 1, 2]
        for _ in range(3):
            await run.send(go)
        await run.result()
        await temporal_client.execute(chapters, 4, 0, id=id, if_closed="rerun")
        with pytest.raises(StreamGap, match="the id was run again"):
            await anext(items)


class Forgetful(sdk.Interceptor, sdk.OutboundInterceptor):
    """Asks for a run that the server lacks in place of any named one. Deleting one takes long."""

    kept = None

    def intercept_client(self, next):
        self.next = next
        return self

    async def query_workflow(self, input):
        if input.run_id not in (None, self.kept):
            input.run_id = str(uuid.uuid4())
        return await self.next.query_workflow(input)


async def test_items_of_a_run_that_the_server_no_longer_keeps_are_reported(temporal_client, id):
    client = reconfigured(temporal_client, interceptors=[forgetful := Forgetful()])
    async with Worker(client, workflows=[chapters]):
        run = await client.start(chapters, 2, 100_000, id=id)
        await run.result()
        forgetful.kept = (await client.sdk.get_workflow_handle(id).describe()).run_id
        with pytest.raises(StreamGap, match="from 0 up to 2 were in runs that the server") as gap:
            await read(run, texts)
        assert [each.offset for each in await read(run, texts, after=gap.value.after)] == [3, 4, 5]


async def test_a_query_that_meets_a_workflow_task_is_repeated_at_once(temporal_client):
    refused = []

    class Watching(sdk.Interceptor):
        def intercept_client(self, next):
            return Refusals(next)

    class Refusals(sdk.OutboundInterceptor):
        async def query_workflow(self, input):
            try:
                return await self.next.query_workflow(input)
            except RPCError as error:
                refused.append(error.message)
                raise

    # With no worker the first task stays pending, and the server holds only one query for it.
    client = reconfigured(temporal_client, interceptors=[Watching()])
    run = await client.start(counts, "count", 3)
    readers = asyncio.gather(*(values(run, numbers) for _ in range(4)))
    await eventually(lambda: len(refused) > 6)
    async with Worker(client, workflows=[counts], activities=ACTIVITIES):
        assert await readers == [[0, 1, 2, 3]] * 4
    assert "query buffer is full" in refused[0]


async def test_an_unknown_run_is_not_waited_for(temporal_client, id):
    with pytest.raises(RunNotFound):
        await read(temporal_client.handle(waits, id), numbers)


async def test_readers_add_no_history_and_fifty_items_add_little(temporal_client):
    async def events(name, last, readers):
        run = await temporal_client.start(counts, name, last)
        await asyncio.gather(*(read(run, numbers) for _ in range(readers)))
        await run.result()
        return len((await anext(histories(temporal_client, run.id))).events)

    async with Worker(temporal_client, workflows=[counts], activities=ACTIVITIES):
        assert await events("count", 1, readers=20) == await events("count", 1, readers=0) == 11
        assert await events("count_sync", 51, readers=20) <= 11 + 3 * 4


async def test_a_blocking_client_reads(temporal_client):
    def use():
        address = temporal_client.sdk.service_client.config.target_host
        with BlockingClient(address, task_queue=temporal_client.task_queue) as client:
            starts = client.start, client.interpret
            return [[n.value for n in go(counts, "count", 3).stream(numbers)] for go in starts]

    async with Worker(temporal_client, workflows=[counts], activities=ACTIVITIES):
        assert await asyncio.to_thread(use) == [[0, 1, 2, 3]] * 2


@workflow
def confides(again: bool) -> Program[None]:
    yield Emit(texts, "x" * 40)
    yield Activity(write, 40, 1)
    yield Activity(write, 40, 1, local=True)
    if again:
        yield ContinueAsNew(False)


async def test_no_item_is_stored_in_clear(temporal_client):
    client = reconfigured(temporal_client, data_converter=DataConverter(payload_codec=Scrambling()))
    async with Worker(client, workflows=[confides], activities=ACTIVITIES):
        run = await client.start(confides, True)
        assert await values(run, texts) == ["x" * 40] * 6
    events = [event async for each in histories(client, run.id) for event in each.events]
    assert any(each.HasField("workflow_execution_signaled_event_attributes") for each in events)
    assert not any(b"x" * 40 in each.SerializeToString() for each in events)


@workflow
def daily() -> Program[None]:
    for day in range(2):
        yield Sleep(86_400)
        yield Emit(numbers, day)
    yield Signal(go)


def test_a_simulated_reader_moves_the_clock_to_each_item_and_no_further():
    sim = Simulation()
    began, items = sim.now, sim.start(daily).stream(numbers)
    assert [(next(items).value, (sim.now - began).days) for _ in range(2)] == [(0, 1), (1, 2)]
    with pytest.raises(Blocked, match="Signal"):
        next(items)


def _note_queries(monkeypatch, expired=()):
    """The runs that readers ask from now on. Those in `expired` are gone, as after retention."""
    asked, read = [], LocalStreams.read

    def noted(self, effect, *args):
        asked.append(effect.run_id)
        gone = effect.run_id in expired
        return (
            encode_failure(Codec(), RunNotFound(effect.id)) if gone else read(self, effect, *args)
        )

    monkeypatch.setattr(LocalStreams, "read", noted)
    return asked


@workflow
def pages(number: int, count: int, size: int) -> Program[None]:
    yield Emit(texts, str(number).ljust(size))
    if number + 1 < count:
        yield ContinueAsNew(number + 1, count, size)


@pytest.mark.parametrize("size", [1_000, 40_000])
def test_a_reader_finds_its_place_among_many_runs_with_few_queries(size, monkeypatch):
    sim = Simulation()
    run = sim.start(pages, 0, 1_000, size)
    run.result()
    asked = _note_queries(monkeypatch)
    for after in range(0, 999, 7):
        asked.clear()
        assert int(next(run.stream(texts, after=after)).value) == after + 1
        assert len(set(asked) - {None}) < 10
    asked.clear()
    assert [int(each.value) for each in run.stream(texts)] == [*range(1_000)]
    assert len(asked) < 2_000


@pytest.mark.parametrize("gone", [range(1), range(37), range(99), range(50, 51)])
def test_a_gap_ends_at_the_first_run_that_is_kept(gone, monkeypatch):
    sim = Simulation()
    run = sim.start(pages, 0, 100, 40_000)
    run.result()
    ids = [each.run_id for each in sim.record(run).runs]
    _note_queries(monkeypatch, {ids[number] for number in gone})
    got = []
    with pytest.raises(StreamGap) as gap:
        got.extend(each.offset for each in run.stream(texts))
    got.extend(each.offset for each in run.stream(texts, after=gap.value.after))
    assert got == [number for number in range(100) if number not in gone]
