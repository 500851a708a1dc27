"""Fan-outs whose results together pass what a history holds, under the server's own cap."""

import contextlib
import dataclasses
import zlib

import attrs
import pytest
from temporalio import activity
from temporalio import client as sdk
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from tests.corpus.steps import LEDGER, revert
from tests.drivers import DRIVERS
from tests.sagas.gates import go, replay, worker
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Compensate,
    Failure,
    LimitExceeded,
    Program,
    Publish,
    Read,
    Retry,
    Signal,
    Start,
    State,
    Terminate,
    UndoFailed,
    workflow,
)
from yieldwork.interpreters.client import Client

COUNT, SIZE = 60, 1_500_000
# Replaying so large a history takes a while. It is no longer, since a run sometimes waits it out:
# the server ends a task during which 2 MB arrive, and the SDK may then drop the next one too.
TASK_TIMEOUT = 20
durable = pytest.mark.parametrize("name", ["simulation", "workflow"])


def fetch(name: str) -> str:
    LEDGER.append(name)
    return name.ljust(SIZE)


async def stream(name: str) -> str:
    return fetch(name)


async def shred(text: str) -> None:
    revert(text.strip())


@workflow
def gather(count: int, how: str) -> Program[int]:
    def step(name):
        if how == "undone by result":
            return Compensate(Activity(fetch, name), undo=lambda text: Activity(shred, text))
        # With a heartbeat it hears the cancel, perhaps while its result waits for room.
        call = Activity(stream, name, heartbeat=20) if how == "async" else Activity(fetch, name)
        return Compensate(call, undo=Activity(revert, name))

    yield Compensate(undo=Activity(revert, "first"))
    steps = [step(str(number)) for number in range(count)]
    return len((yield from All(*steps, batch=1 if how == "batched" else None)))


ACTIVITIES = [fetch, stream, shred]


def done_and_undone():
    done = [name for name in LEDGER if not name.startswith("-")]
    return sorted(done), sorted(name[1:] for name in LEDGER if name.startswith("-"))


@durable
@pytest.mark.parametrize("how", ["sync", "async", "batched"])
async def test_results_that_do_not_fit_fail_the_run_and_every_step_is_undone(
    temporal_client, name, how
):
    async with DRIVERS[name](temporal_client, [gather], activities=ACTIVITIES) as stage:
        run = await stage.start(gather, COUNT, how, task_timeout=TASK_TIMEOUT)
        with pytest.raises(LimitExceeded, match="history has no room"):
            await run.result()
    done, undone = done_and_undone()
    assert len(done) > 30
    assert undone == sorted([*done, "first"])


@durable
async def test_results_that_just_fit_are_all_kept(temporal_client, name):
    async with DRIVERS[name](temporal_client, [gather], activities=ACTIVITIES) as stage:
        assert (
            await (await stage.start(gather, 29, "sync", task_timeout=TASK_TIMEOUT)).result() == 29
        )


async def test_an_interpreted_runs_journal_is_refused_results_that_its_history_cannot_take(
    temporal_client,
):
    async with DRIVERS["client"](temporal_client, [gather], activities=ACTIVITIES) as stage:
        run = await stage.start(gather, 40, "sync", task_timeout=TASK_TIMEOUT)
        with pytest.raises(LimitExceeded, match="no room"):
            await run.result()
        assert (await run.status()).state == "failed"


@durable
async def test_undos_that_do_not_fit_are_reported_and_leave_room_for_small_ones(
    temporal_client, name
):
    async with DRIVERS[name](temporal_client, [gather], activities=ACTIVITIES) as stage:
        run = await stage.start(gather, COUNT, "undone by result", task_timeout=TASK_TIMEOUT)
        with pytest.raises(UndoFailed) as failed:
            await run.result()
    done, undone = done_and_undone()
    assert LEDGER[-1] == "-first"
    assert len(failed.value.failures) == len(set(done) - set(undone))
    assert any("payload of shred" in str(each) for each in failed.value.failures)
    if name == "workflow":
        await replay(temporal_client, run, gather)


page = State("page", str)


@workflow
def holds_a_page() -> Program[None]:
    yield Publish(page, "".ljust(SIZE))
    yield Signal(go)


@workflow
def reads_a_page() -> Program[None]:
    yield Compensate(undo=Activity(revert, "first"))
    holder = yield from Start(holds_a_page)
    yield Compensate(undo=Terminate(holder))
    yield All(*[Read(page, of=holder) for _ in range(COUNT)])


@durable
async def test_answers_from_other_runs_are_held_to_the_same_room(temporal_client, name):
    async with DRIVERS[name](temporal_client, [reads_a_page, holds_a_page]) as stage:
        run = await stage.start(reads_a_page, task_timeout=TASK_TIMEOUT)
        with pytest.raises(LimitExceeded, match=r"the answer from run .* no room"):
            await run.result()
    assert LEDGER == ["-first"]


class Squeeze(PayloadCodec):
    async def encode(self, payloads):
        squeezed = (zlib.compress(each.SerializeToString(), 1) for each in payloads)
        return [Payload(metadata={"encoding": b"binary/zlib"}, data=each) for each in squeezed]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(each.data)) for each in payloads]


async def test_results_count_as_the_server_stores_them(temporal_client):
    converter = dataclasses.replace(DataConverter.default, payload_codec=Squeeze())
    squeezing = sdk.Client(**temporal_client.sdk.config() | {"data_converter": converter})
    client = Client(squeezing, task_queue=temporal_client.task_queue)
    async with worker(client, gather, activities=ACTIVITIES):
        assert await client.execute(gather, COUNT, "sync", task_timeout=TASK_TIMEOUT) == COUNT


async def test_workers_that_finish_together_share_the_room(temporal_client):
    LEDGER.clear()
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(3):
            client = Client(
                await sdk.Client.connect(temporal_client.sdk.service_client.config.target_host),
                task_queue=temporal_client.task_queue,
            )
            one = worker(client, gather, activities=ACTIVITIES, max_concurrent_activities=20)
            await stack.enter_async_context(one)
        with pytest.raises(LimitExceeded, match="history has no room"):
            await temporal_client.execute(gather, COUNT, "sync", task_timeout=TASK_TIMEOUT)
    done, undone = done_and_undone()
    assert undone == sorted([*done, "first"])


def looking(client, first):
    """A client that awaits `first` before its worker looks at a history for an activity."""

    class Outbound(sdk.OutboundInterceptor):
        async def describe_workflow(self, input):
            if activity.in_activity() and activity.info().activity_type in ("fetch", "stream"):
                await first(input.id)
            return await self.next.describe_workflow(input)

    class Interceptor(sdk.Interceptor):
        def intercept_client(self, next):
            return Outbound(next)

    made = sdk.Client(**client.sdk.config() | {"interceptors": [Interceptor()]})
    return Client(made, task_queue=client.task_queue)


async def test_a_cancel_does_not_lose_a_result_that_waits_for_room(temporal_client):
    async def cancel(id):
        await temporal_client.sdk.get_workflow_handle(id).cancel()
        await activity.wait_for_cancelled()

    async with worker(looking(temporal_client, cancel), gather, activities=ACTIVITIES):
        run = await temporal_client.start(gather, 1, "async")
        assert await run.result() == 1
        assert "cancel requested" in await run.transcript()


async def test_a_result_goes_through_if_the_worker_may_not_look(temporal_client):
    refused = []

    async def refuse(id):
        refused.append(id)
        raise RPCError("not allowed", RPCStatusCode.PERMISSION_DENIED, b"")

    async with worker(looking(temporal_client, refuse), gather, activities=ACTIVITIES):
        assert await temporal_client.execute(gather, 3, "sync") == 3
    assert len(refused) == 1


@attrs.define
class Rejected(Failure):
    report: str


async def validate(number: int, how: str) -> None:
    if how == "crash":
        raise ApplicationError("invalid", "x" * 950_000)
    raise Rejected("x" * 950_000)


@workflow
def validates(how: str) -> Program[list[str]]:
    def branch(number):
        try:
            yield Activity(validate, number, how, retry=Retry(attempts=1))
        except Failure as failure:
            return type(failure).__name__

    branches = [Call(branch, number) for number in range(COUNT)]
    return sorted(set((yield from All(*branches, batch=1 if how == "batched" else None))))


@durable
@pytest.mark.parametrize(
    ("how", "kept"), [("typed", "Rejected"), ("batched", "Rejected"), ("crash", "ActivityFailed")]
)
async def test_failures_that_do_not_fit_become_limit_exceeded(temporal_client, name, how, kept):
    async with DRIVERS[name](temporal_client, [validates], activities=[validate]) as stage:
        run = await stage.start(validates, how, task_timeout=TASK_TIMEOUT)
        assert await run.result() == sorted([kept, "LimitExceeded"])
