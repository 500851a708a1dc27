"""Deleting stored values: all that is unused, and nothing else, whatever goes on meanwhile."""

import asyncio
import itertools
import uuid

import pytest
from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from tests.drivers import eventually
from tests.sagas.gates import recorded
from tests.storage.stores import ENCRYPTED, connect, files, size_of, text
from tests.storage.test_format import opened, payload
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Compensate,
    Program,
    Ref,
    ServerUnavailable,
    Sleep,
    UsageError,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.protocol.actions import undo_run_id
from yieldwork.interpreters.protocol.stored_keys import keys_in
from yieldwork.interpreters.sdk.describe import describe_if_found
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.interpreters.storage import Storage, pruning, values
from yieldwork.interpreters.workflow import Heartbeat, Worker

SEEDS = itertools.count()


@pytest.fixture(scope="module")
def server():
    """Pruning reads every history, so these tests do not share the other tests' server."""
    # By default a run that has just closed is deleted only after up to a minute.
    settings = ["history.transferProcessorEnsureCloseBeforeDelete=false"]
    made = asyncio.run(
        start_server(settings=settings, dev_server_extra_args=["--namespace", "other"])
    )
    yield made
    asyncio.run(made.shutdown())


@pytest.fixture
def base(server):
    return Client(server.client, task_queue=str(uuid.uuid4()))


def fresh():
    return text(40_000, next(SEEDS))


def orphan(folder):
    return values.write(Storage(folder), payload(fresh()))


@workflow
def holds(value: list[Ref[str]], padding: str) -> Program[None]:
    yield from ()


async def started(client, *args):
    run = await client.start(holds, *args)
    await eventually(lambda: client.count(query=f"WorkflowId = '{run.id}'"))
    return run


async def delete(client, run):
    """As the end of its retention does."""
    execution = WorkflowExecution(workflow_id=run.id)
    request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
    await client.sdk.workflow_service.delete_workflow_execution(request)

    async def has_gone():
        return await describe_if_found(client.sdk, run.id) is None

    await eventually(has_gone)


@pytest.mark.parametrize("options", [{}, {"data_converter": ENCRYPTED}], ids=["plain", "encrypted"])
async def test_whatever_refers_to_a_value_keeps_it(base, tmp_path, id, options):
    client, finish = await connect(base, tmp_path, **options), asyncio.Event()
    beating = []

    async def beat(large: bool) -> None:
        Heartbeat(Ref[str] | str).send(fresh() if large else Ref.of(fresh()))
        beating.append(activity.info())
        await finish.wait()

    def make(value: str) -> Ref[Ref[str]]:
        return Ref.of(Ref.of(fresh()))

    @workflow
    def beats() -> Program[None]:
        # A batch's heartbeat has its calls' details in base64.
        yield All(Activity(beat, True), Call(batched))

    def batched() -> Program[None]:
        yield All(Activity(beat, False), batch=2)

    @workflow
    def interpreted() -> Program[None]:
        yield Activity(make, fresh_text)

    fresh_text = fresh()
    await started(client, [Ref.of(fresh())], "")
    await started(client, [Ref.of(fresh())] * 200, fresh())  # These are inside a stored value.
    await client.schedule(id, holds, [Ref.of(fresh())], fresh(), every=3_600, paused=True)
    async with Worker(client, workflows=[beats], activities=[beat, make]):
        await (await client.interpret(interpreted)).result()
        run = await client.start(beats)

        async def is_on_the_server():
            described = await client.sdk.get_workflow_handle(run.id).describe()
            pending = described.raw_description.pending_activities
            schedules = [each.id async for each in await client.sdk.list_schedules()]
            query = f"TaskQueue = '{client.task_queue}'"
            return (
                sum(each.HasField("heartbeat_details") for each in pending) == 2
                and id in schedules
                and (await client.sdk.count_activities(query)).count
                and await client.count(query=f"WorkflowId = '{run.id}'")
            )

        try:
            await eventually(is_on_the_server)
            before, unused = files(tmp_path), orphan(tmp_path)
            # It needs no payload codec.
            pruned = await (await connect(base, tmp_path)).prune_storage(older_than=0)
        finally:
            finish.set()
        await run.result()
    assert pruned.deleted == [unused] and files(tmp_path) == before


async def test_a_dry_run_a_young_value_and_a_run_that_has_gone(base, tmp_path):
    client, shared = await connect(base, tmp_path), text(400_000)
    await started(client, [], shared + fresh())
    [kept] = files(tmp_path, "values")
    run = await started(client, [], shared + fresh())
    (tmp_path / "values" / "notes.txt").write_text("not ours")
    await delete(client, run)
    size = size_of(tmp_path)
    planned = await client.prune_storage(dry_run=True, older_than=0)
    assert len(planned.deleted) == 1
    assert (await client.prune_storage()).deleted == [] and size_of(tmp_path) == size
    assert await client.prune_storage(older_than=0) == planned
    assert (planned.kept, planned.bytes) == (1, size - size_of(tmp_path))
    assert shared.encode() in values.read(Storage(tmp_path), kept.name).data
    assert (tmp_path / "values" / "notes.txt").exists()


async def test_a_run_that_undoes_another_refers_to_its_values_too(base, tmp_path):
    """It may outlive that run, whose history it holds compressed."""
    client = await connect(base, tmp_path)

    def release() -> None:
        pass

    @workflow
    def owes(value: Ref[str]) -> Program[None]:
        yield Compensate(undo=Activity(release))
        yield Sleep(3_600)

    async with Worker(client, workflows=[owes], activities=[release]):
        run = await client.start(owes, Ref.of("a"))
        await recorded(client, run, "TIMER_STARTED")
        await run.terminate()
        await run.undo()
    first = await client.sdk.get_workflow_handle(run.id).describe()
    undoing = client.sdk.get_workflow_handle(undo_run_id(run.id, first.run_id, 1))
    events = (await undoing.fetch_history()).events
    found = keys_in(b"".join(each.SerializeToString() for each in events))
    assert found == {each.name for each in files(tmp_path, "values")} != set()


async def test_every_namespace_that_uses_the_store_is_searched(base, tmp_path):
    client = await connect(base, tmp_path)
    await started(await connect(base, tmp_path, namespace="other"), [], fresh())
    pruned = await client.prune_storage(older_than=0)
    assert (pruned.deleted, pruned.kept, pruned.namespaces) == ([], 1, ["default", "other"])

    async with await start_server() as second:  # Its namespace has the same name as ours.
        elsewhere = await connect(Client(second.client), tmp_path)
        await started(elsewhere, [], fresh())
        with pytest.raises(UsageError, match=r"cannot search: 'default' .* also=.* forget="):
            await client.prune_storage(older_than=0)
        assert (await client.prune_storage(older_than=0, also=[elsewhere])).kept == 2
    assert (await client.prune_storage(older_than=0, forget=["default"])).kept == 1
    assert (await client.prune_storage(older_than=0)).kept == 1


@pytest.mark.parametrize("moment", ["list chunks", "move trash", "list trash", "list partial"])
async def test_a_value_stored_during_a_prune_keeps_the_chunks_that_it_shares(
    base, switch, tmp_path, moment
):
    client, direct, value = await connect(base, switch.url), opened(tmp_path), payload(fresh())
    old, new = values.write(direct, value), []

    def store_again(what, path):
        if not new and f"{what} {path.removeprefix(f'{tmp_path}/')}".startswith(moment):
            new.append(values.write(direct, value))
        for key in new:  # It can be read at every moment, also while a chunk is in the trash.
            assert values.read(direct, key) == value

    switch.before = store_again
    assert (await client.prune_storage(older_than=0)).deleted == [old]
    assert values.read(direct, *new) == value and not files(tmp_path, "trash")


async def test_an_interrupted_prune_loses_nothing_and_a_later_one_tidies_up(
    base, switch, tmp_path, monkeypatch
):
    client, direct = await connect(base, switch.url), opened(tmp_path)
    value, new = payload(fresh()), []
    orphan(tmp_path), values.write(direct, value)

    def interrupt(what, path):
        if what == "move" and not new:
            new.append(values.write(direct, value))
        switch.down = path.endswith("/trash")

    switch.before = interrupt
    with pytest.raises(ServerUnavailable):
        await client.prune_storage(older_than=0)
    assert len(files(tmp_path, "trash")) >= 2 and values.read(direct, new[0]) == value

    switch.before, switch.down = lambda *_: None, False
    await started(client, [], new[0])
    monkeypatch.setattr(pruning, "_BUSY_SECONDS", -1)
    await client.prune_storage(older_than=0)
    assert not files(tmp_path, "trash") and values.read(direct, new[0]) == value


async def test_it_needs_our_storage_and_leaves_another_folder_alone(base, tmp_path):
    (other := tmp_path / "chunks" / "aa" / ("a" * 64)).parent.mkdir(parents=True)
    other.touch()
    await (await connect(base, tmp_path)).prune_storage(older_than=0)
    assert other.exists()
    with pytest.raises(UsageError, match="connected with storage="):
        await base.prune_storage()


async def test_a_schedule_keeps_its_last_result_for_its_next_run(base, tmp_path, id):
    client = await connect(base, tmp_path)

    def report() -> str:
        return fresh()

    @workflow
    def monthly() -> Program[str]:
        return (yield from Activity(report))

    async def triggered(count):
        async def recent():
            return (await schedule.status()).recent[count - 1 :]

        await schedule.trigger()
        run = client.handle(monthly, (await eventually(recent))[0])
        await run.result()
        return run

    async def is_listed():
        return id in [each.id async for each in await client.sdk.list_schedules()]

    async with Worker(client, workflows=[monthly], activities=[report]):
        schedule = await client.schedule(id, monthly, every=3_600, paused=True)
        first = await triggered(1)
        await asyncio.sleep(1)  # A run's id has its time, to the second.
        runs = first, await triggered(2)
    history = await client.sdk.get_workflow_handle(first.id).fetch_history()
    [result] = keys_in(history.events[-1].SerializeToString())
    await eventually(is_listed)
    for run in runs:
        await delete(client, run)
    deleted = (await client.prune_storage(older_than=0)).deleted
    assert deleted and result not in deleted


async def test_a_namespace_that_only_holds_a_ref_is_searched(base, tmp_path):
    client = await connect(base, tmp_path)
    other = await connect(base, tmp_path, namespace="other")
    ref = client.codec.decode(
        await asyncio.to_thread(client.codec.encode, Ref.of(fresh()), Ref[str]), Ref[str]
    )
    async with Worker(other, workflows=[holds]):
        await started(other, [ref], "")
        await eventually(lambda: len(files(tmp_path, "namespaces")) == 2)
    pruned = await client.prune_storage(older_than=0)
    assert (pruned.deleted, pruned.namespaces) == ([], ["default", "other"])
