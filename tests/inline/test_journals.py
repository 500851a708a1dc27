"""Journals under payload codecs and storage, damaged ones, and hosts that lack something."""

import asyncio
import base64
import contextlib
import re

import pytest
from temporalio import activity as sdk
from temporalio import worker as sdk_worker

from tests.deploys.live import stuck
from tests.drivers import eventually
from tests.inline.histories import checkpoint_of, history_of, scheduled
from tests.limits.scaled import converting
from tests.storage.stores import ENCRYPTED, Switch, connect, files, text
from yieldwork.dsl import (
    Activity,
    Channel,
    Compensate,
    Context,
    Failure,
    Inline,
    Program,
    Ref,
    Retry,
    Signal,
    workflow,
)
from yieldwork.interpreters.local import segment
from yieldwork.interpreters.protocol import journal
from yieldwork.interpreters.protocol.stored_keys import keys_in
from yieldwork.interpreters.sdk.checkpoints import Checkpoints
from yieldwork.interpreters.workflow import Heartbeat, Worker

go = Channel("go", None)
tenant = Context("tenant", str)


class Steps:
    """Activities that note their calls. `wait` lasts until `open` is set."""

    def __init__(self):
        self.calls, self.open = [], asyncio.Event()
        self.all = [self.echo, self.wait]

    async def echo(self, value: str) -> str:
        self.calls.append(value)
        return value

    async def wait(self, value: str) -> str:
        self.calls.append(value)
        await self.open.wait()
        return value


def echo(value, **options):
    return Activity.method(Steps.echo, value, **options)


def wait(value, **options):
    return Activity.method(Steps.wait, value, **options)


def in_clear(secret, data):
    """Whether it is there, as it is or in base64."""
    parts = re.findall(rb"[A-Za-z0-9+/]{16,}", data)
    decoded = (base64.b64decode(each + b"A" * (-len(each) % 4)) for each in parts)
    return secret.encode() in data or any(secret.encode() in each for each in decoded)


@pytest.mark.parametrize("encrypted", [False, True])
async def test_a_payload_codec_covers_checkpoints_and_segments(temporal_client, encrypted):
    secrets = ["the-argument", "the-context", "the-result", "the-details", "the-error"]
    codec = ENCRYPTED.payload_codec if encrypted else None
    client, finish = converting(temporal_client, payload_codec=codec), asyncio.Event()

    async def gives() -> str:
        return "the-result"

    async def beats() -> None:
        if sdk.info().attempt == 1:
            sdk.heartbeat("the-details")
            await finish.wait()
            raise ConnectionError("the-error")

    @workflow(inline=True)
    def private(argument: str) -> Program[None]:
        yield Activity(gives)
        yield Activity(beats, retry=Retry(first=0.01))
        yield Activity(gives)

    async with Worker(client, workflows=[private], activities=[gives, beats]):
        with tenant.bind("the-context"):
            run = await client.start(private, "the-argument")

        async def has_details():
            handle = client.sdk.get_workflow_handle(run.id)
            for each in (await handle.describe()).raw_description.pending_activities:
                payloads = each.heartbeat_details.payloads
                if encrypted:
                    payloads = await codec.with_context(sdk_context).decode(payloads)
                return any(b'"heartbeat"' in payload.data for payload in payloads)

        sdk_context = type("Context", (), {"workflow_id": run.id})
        await eventually(has_details)
        stored = await checkpoint_of(client, run)
        finish.set()
        await run.result()
    stored += b"".join(each.SerializeToString() for each in (await history_of(client, run)).events)
    assert [each for each in secrets if in_clear(each, stored)] == ([] if encrypted else secrets)


async def make(seed: int) -> Ref[str]:
    return Ref.of(text(2_000, seed))


async def measure(value: Ref[str]) -> int:
    return len(value.load())


@pytest.mark.parametrize("options", [{}, {"data_converter": ENCRYPTED}], ids=["plain", "encrypted"])
async def test_refs_pass_through_a_journal_where_pruning_sees_them(
    temporal_client, tmp_path, options, hosted
):
    client, finish = await connect(temporal_client, tmp_path, **options), asyncio.Event()

    async def beats() -> None:
        Heartbeat(Ref[str]).send(Ref.of(text(2_000, 3)))
        await finish.wait()

    @workflow(inline=True)
    def passes() -> Program[int]:
        first = yield from Activity(make, 1)
        size = yield from Activity(measure, first)
        yield Activity(make, 2)
        yield Activity(beats)
        return size

    async with Worker(client, workflows=[passes], activities=[make, measure, beats]):
        run = await client.start(passes)

        async def all_are_found():
            events = (await history_of(client, run)).events
            history = b"".join(each.SerializeToString() for each in events)
            return len(keys_in(await checkpoint_of(client, run) + history)) == 3

        try:
            await eventually(all_are_found, 10)
        finally:
            finish.set()
        assert await run.result() == 2_000
    assert hosted == ["make", "measure", "make", "beats"]


async def test_a_large_checkpoint_is_stored_and_waits_out_an_outage(temporal_client, tmp_path):
    switch, steps, large = Switch(tmp_path), Steps(), text(40_000)
    client = await connect(temporal_client, switch.url)

    async def breaks_the_store() -> str:
        steps.calls.append("large")
        switch.down = True
        return large

    @workflow(inline=True)
    def stores() -> Program[bool]:
        value = yield from Activity(breaks_the_store, retry=Retry(attempts=1))
        yield wait("next")
        return value == large

    async with Worker(client, workflows=[stores], activities=[breaks_the_store, *steps.all]):
        run = await client.start(stores)
        await eventually(lambda: switch.refused > 2)
        assert steps.calls == ["large"]
        switch.down = False
        await eventually(lambda: "next" in steps.calls)
        assert len(await checkpoint_of(client, run)) < 1_000 and files(tmp_path)
        steps.open.set()
        assert await run.result()
    assert steps.calls == ["large", "next"]


@workflow(inline=True)
def three() -> Program[str]:
    yield Compensate(echo("a"), undo=echo("-a"))
    yield Compensate(wait("b", retry=Retry(attempts=2, first=0.01)), undo=echo("-b"))
    return (yield from echo("c"))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda data: data.replace(b'"format":1', b'"format":2'), "has format 2, and this release"),
        (lambda data: data.replace(b'"time"', b'"tine"'), "the run's journal is damaged"),
        (lambda data: data.replace(b'"echo"', b'"other"'), "its journal has Activity other"),
    ],
    ids=["later", "damaged", "of other code"],
)
async def test_a_journal_that_cannot_be_used_stops_the_run(
    temporal_client, monkeypatch, change, problem
):
    steps, whole = Steps(), segment.Segment.journal
    steps.open.set()
    monkeypatch.setattr(segment.Segment, "journal", lambda self: change(whole(self)))
    async with Worker(temporal_client, workflows=[three], activities=steps.all):
        run = await temporal_client.start(three)
        assert problem in str((await stuck(run)).error)
        assert await scheduled(temporal_client, run) == [journal.INLINE]
        await run.terminate()
    assert not any(each.startswith("-") for each in steps.calls)


async def test_a_host_that_cannot_read_the_journal_costs_no_attempt(temporal_client, monkeypatch):
    steps, catch_up = Steps(), segment.Copies.catch_up
    steps.open.set()

    def from_a_later_release(self, info, request):
        request.tail = bytes(request.tail).replace(b'"format":1', b'"format":2')
        return catch_up(self, info, request)

    monkeypatch.setattr(segment.Copies, "catch_up", from_a_later_release)
    async with Worker(temporal_client, workflows=[three], activities=steps.all):
        assert await (run := await temporal_client.start(three)).result() == "c"
    assert await scheduled(temporal_client, run) == [journal.INLINE, "echo", "wait", "echo"]


@contextlib.contextmanager
def silent(monkeypatch):
    """Hosts send no heartbeat between checkpoints, as if they were frozen."""
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "is_due", lambda *_: False)
        yield


async def test_a_displaced_host_stops_its_step_and_the_run_goes_inline_again(
    temporal_client, monkeypatch, hosted
):
    steps, ended = Steps(), []

    async def wait(value: str) -> str:
        steps.calls.append(value)
        try:
            return value if sdk.info().attempt > 1 else await asyncio.Future()
        finally:
            ended.append(sdk.info().attempt)
            await steps.open.wait()

    async with Worker(temporal_client, workflows=[three], activities=[steps.echo, wait]):
        with silent(monkeypatch):
            run = await temporal_client.start(three)
            await eventually(lambda: ended == [2])
        await eventually(lambda: ended == [2, 1])
        steps.open.set()
        assert await run.result() == "c"
    assert steps.calls == ["a", "b", "b", "c"] and hosted[-1] == "echo"


async def test_a_host_that_was_frozen_after_a_checkpoint_starts_no_step(
    temporal_client, monkeypatch
):
    steps, write, thawed, frozen = Steps(), Checkpoints.write, asyncio.Event(), []
    steps.open.set()

    async def write_and_freeze(self, data):
        await write(self, data)
        frozen.append(asyncio.current_task())
        await thawed.wait()

    monkeypatch.setattr(Checkpoints, "write", write_and_freeze)
    async with Worker(temporal_client, workflows=[three], activities=steps.all):
        with silent(monkeypatch):
            assert await temporal_client.execute(three) == "c"
            thawed.set()
            await asyncio.wait(frozen)
    assert steps.calls == ["a", "b", "c"]


def many(count: int) -> Program[int]:
    total = 0
    for number in range(count):
        total += len((yield from echo(f"{number:>900}")))
    yield Signal(go)
    return total + len((yield from echo("x"))) + len((yield from echo("y")))


@workflow(signals=[go])
def has_a_part(count: int) -> Program[int]:
    return (yield from Inline(many, count))


async def test_another_worker_catches_up_by_query(temporal_client, hosted, monkeypatch):
    """The workflow has a worker to itself, and the activities have theirs."""
    first, second, pages, page = Steps(), Steps(), [], journal.page

    def small_page(entries, start, room):
        pages.append(start)
        return page(entries, start, 10_000)

    monkeypatch.setattr(journal, "page", small_page)
    async with Worker(temporal_client, workflows=[has_a_part]):
        async with Worker(temporal_client, activities=first.all):
            run = await temporal_client.start(has_a_part, 30)

            async def waits():
                return "Signal(go)" in await run.transcript()

            await eventually(waits)
        assert not pages
        async with Worker(temporal_client, activities=second.all):
            await run.send(go)
            assert await run.result() == 27_002
    assert (len(first.calls), second.calls, len(hosted)) == (30, ["x", "y"], 32)
    assert len(pages) > 2 and pages == sorted(set(pages))


async def test_a_worker_that_lacks_the_workflow_runs_its_steps_as_usual(temporal_client):
    steps = Steps()
    steps.open.set()
    async with (
        Worker(temporal_client, workflows=[three]),
        Worker(temporal_client, activities=steps.all),
    ):
        assert await (run := await temporal_client.start(three)).result() == "c"
    assert await scheduled(temporal_client, run) == [journal.INLINE, "echo", "wait", "echo"]


async def test_so_does_a_worker_of_the_plain_sdk(temporal_client):
    @sdk.defn(name="theirs")
    async def theirs() -> int:
        return sdk.info().attempt

    @workflow(inline=True)
    def calls_theirs() -> Program[list[int]]:
        step = Activity.named("theirs", returns=int)
        return [(yield from step), (yield from step)]

    queue = temporal_client.task_queue
    async with (
        Worker(temporal_client, workflows=[calls_theirs]),
        sdk_worker.Worker(temporal_client.sdk, task_queue=queue, activities=[theirs]),
    ):
        assert await (run := await temporal_client.start(calls_theirs)).result() == [1, 1]
    assert await scheduled(temporal_client, run) == [journal.INLINE, "theirs", "theirs"]


async def test_a_step_that_the_worker_lacks_waits_for_one_that_has_it(temporal_client, hosted):
    steps = Steps()
    steps.open.set()
    options = {"workflows": [three], "max_cached_workflows": 0}
    async with Worker(temporal_client, **options, activities=[steps.echo]):
        run = await temporal_client.start(three)

        async def waits():
            return "waits for a worker" in await run.transcript()

        await eventually(waits)
    async with Worker(temporal_client, **options, activities=steps.all):
        assert await run.result() == "c"
    assert steps.calls == ["a", "b", "c"]


async def test_a_queue_timeout_is_a_clear_no(temporal_client):
    @workflow(inline=True)
    def unserved() -> Program[str]:
        try:
            yield Compensate(echo("a", queue_timeout=0.2), undo=lambda value: echo(value))
        except Failure as failure:
            return f"{type(failure).__name__}: {failure.message}"
        return "done"

    async with Worker(temporal_client, workflows=[unserved]):
        found = await temporal_client.execute(unserved)
    assert found == "ActivityFailed: the schedule to start timeout passed"
