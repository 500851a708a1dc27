"""What a journal stores, how it grows, and what happens when an answer or the journal is lost."""

import asyncio
import gc
import logging
import tracemalloc
import uuid

import pytest
from temporalio.converter import DataConverter
from temporalio.service import RPCError, RPCStatusCode

from tests.drivers import eventually
from tests.interpreted import programs
from tests.interpreted.conftest import another, connect, reached
from tests.interpreted.programs import ACTIVITIES, counts, echo, ledger, release, saga
from tests.messages.test_privacy import Scrambling
from yieldwork.dsl import (
    Activity,
    Compensate,
    ContinueAsNew,
    LimitExceeded,
    Program,
    RunCancelled,
    UsageError,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.protocol import interpreted, journal
from yieldwork.interpreters.protocol.limits import Limits
from yieldwork.interpreters.protocol.stored_keys import key_of, keys_in


def lose_one_answer(client, method, chosen=lambda request: True):
    service, lost = client.sdk.workflow_service, []
    call = getattr(service, method)

    async def lossy(request, **options):
        answer = await call(request, **options)
        if not lost and chosen(request):
            lost.append(request)
            raise RPCError("the connection was reset", RPCStatusCode.UNAVAILABLE, b"")
        return answer

    setattr(service, method, lossy)
    return lost


async def history_of(client, id):
    return (await client.sdk.get_workflow_handle(id).fetch_history()).events


async def test_a_child_whose_start_lost_its_answer_is_still_cancelled(served, id):
    client = await connect(served)
    lost = lose_one_answer(client, "start_workflow_execution", lambda r: r.workflow_id != id)
    run = await client.interpret(programs.parent, id, id=id)
    await reached(id, "held")
    await run.cancel()
    with pytest.raises(RunCancelled):
        await run.result()
    assert lost and ledger(id) == ["a", "child", "held", "held stopped", "undo child", "undo a"]


async def test_a_step_with_an_id_whose_start_lost_its_answer_runs_once(served, id):
    client = await connect(served)
    lost = lose_one_answer(
        client, "start_activity_execution", lambda r: r.activity_type.name == "tell_id"
    )
    release(id)
    run = await client.interpret(programs.reuses_an_id, id, id=id)
    assert await run.result() == ["first", "held", "last"]
    assert lost and [each for each in ledger(id) if "/" not in each] == ["first", "held", "last"]


async def test_no_step_is_repeated_when_the_answer_to_a_segment_is_lost(served, id):
    client = await connect(served)
    lost = lose_one_answer(client, "respond_activity_task_completed")
    run = await client.interpret(saga, id, id=id)
    await reached(id, "held")
    await another(served).handle(saga, id).send(programs.word, "this ends the segment")
    await eventually(lambda: lost)
    release(id)
    assert await run.result() == ["a", "b", "held"]
    assert ledger(id) == ["a", "b", "held"]
    assert len((await run.status()).unread) == 1


async def test_an_update_whose_reply_was_never_stored_is_answered_by_the_next_owner(served, id):
    client = await connect(served)
    service, refused = client.sdk.workflow_service, []
    complete = service.respond_activity_task_completed

    async def displaces(request, **options):
        if b'"replied"' in request.result.payloads[0].data and not refused:
            refused.append(request)
            raise RPCError("the lease has timed out", RPCStatusCode.NOT_FOUND, b"")
        return await complete(request, **options)

    service.respond_activity_task_completed = displaces
    release(id)
    run = await client.interpret(programs.converses, id, id=id)
    await run.send(programs.word, "one")
    assert await another(served).handle(programs.converses, id).ask(programs.add, 2) == 3
    await another(served).handle(programs.converses, id).send(programs.word, "two")
    assert await run.result() == ["one", "two"]
    assert refused and ledger(id) == ["held"]


@pytest.mark.parametrize("local", [False, True])
async def test_with_nobody_polling_it_says_so_and_can_be_cancelled(served, caplog, local):
    @workflow
    def waits() -> Program[str]:
        return (yield from Activity(echo, "hello", local=local))

    run = await Client(served.sdk, task_queue=f"nobody-{uuid.uuid4()}").interpret(waits)
    with caplog.at_level(logging.WARNING, "yieldwork"):
        await eventually(lambda: "echo waits, because no worker polls" in caplog.text)
    await run.cancel()
    with pytest.raises(RunCancelled):
        await run.result()


class OnOneLoop(Scrambling):
    def __init__(self):
        self.loop, self.loops = asyncio.get_running_loop(), set()

    async def decode(self, payloads):
        self.loops.add(asyncio.get_running_loop())
        return await super().decode(payloads)


@workflow
def confides(secret: str) -> Program[int]:
    yield Compensate(Activity(echo, secret), undo=Activity(echo, secret))
    return len((yield from Activity(echo, secret * 10_000)))


@pytest.mark.parametrize("stores", [False, True])
async def test_a_journal_goes_through_the_payload_codec(served, id, tmp_path, stores):
    converter = DataConverter(payload_codec=(codec := OnOneLoop()))
    options = {
        "task_queue": id,
        "data_converter": converter,
        "storage": tmp_path if stores else None,
    }
    client = await connect(served, **options)
    run = await client.interpret(confides, "hunter2", id=id, activities=[echo])
    assert await run.result() == await client.handle(confides, id).result() == 70_000
    assert "hunter2" in str(await client.handle(confides, id).transcript())
    assert b"hunter2" not in b"".join(e.SerializeToString() for e in await history_of(client, id))
    assert codec.loops == {codec.loop}


def test_pruning_finds_a_key_wherever_an_entry_is_cut():
    key = key_of(b"manifest", 0)
    for offset in range(0, 400, 7):
        data = b"x" * offset + key.encode() + b"x" * 400
        entry = interpreted.Attempted(number=1, count=1, heartbeat=data)
        for room in (300, 10_000):
            assert keys_in(journal.pack(interpreted.encode(entry, room))) == {key}


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda data: data.replace(b'"is":"turn"', b'"is":"torn"'), "journal is damaged"),
        (lambda data: data.replace(b'"format":1', b'"format":2'), "has format 2"),
    ],
)
async def test_a_journal_that_cannot_be_read_is_left_as_it_is(served, id, spoil, problem):
    client = await connect(served)
    service = client.sdk.workflow_service
    beat = service.record_activity_task_heartbeat

    async def spoiled(request, **options):
        for each in request.details.payloads:
            each.data = spoil(each.data)
        return await beat(request, **options)

    service.record_activity_task_heartbeat = spoiled
    first = await client.interpret(saga, id, id=id)
    await reached(id, "held")
    second = await another(served).interpret(saga, id, id=id)
    with pytest.raises(UsageError, match=problem):
        await second.result()
    release(id)
    assert await first.result() == ["a", "b", "held"] == ledger(id)


@workflow
def fills(id: str) -> Program[None]:
    yield programs.undoable(id, "a")
    while True:
        yield Activity(echo, "x" * 50_000)


async def test_a_full_journal_fails_the_run_while_there_is_room_to_undo(served, id):
    client = Client(
        served.sdk, task_queue=served.task_queue, limits=Limits(history_bytes=1_000_000)
    )
    with pytest.raises(LimitExceeded):
        await (await client.interpret(fills, id, id=id, activities=[echo, *ACTIVITIES])).result()
    assert ledger(id) == ["a", "undo a"]
    assert sum(each.ByteSize() for each in await history_of(client, id)) < 1_150_000


async def test_a_journal_grows_in_proportion_to_its_steps(served):
    sizes = []
    for steps in (100, 400):
        run = await served.interpret(counts, steps, activities=[echo])
        assert await run.result() == steps
        sizes.append(sum(each.ByteSize() for each in await history_of(served, run.id)))
    assert sizes[1] < sizes[0] * 4.2


@pytest.mark.parametrize("steps", [3, 10])
async def test_a_step_costs_one_checkpoint_and_a_run_two_workflow_tasks(served, id, steps):
    client, checkpoints = await connect(served), set()
    service = client.sdk.workflow_service
    beat = service.record_activity_task_heartbeat

    async def counted(request, **options):
        checkpoints.update(each.data for each in request.details.payloads)  # Some are repeated.
        return await beat(request, **options)

    service.record_activity_task_heartbeat = counted
    assert await (await client.interpret(counts, steps, id=id)).result() == steps
    events = await history_of(client, id)
    tasks = sum(each.HasField("workflow_task_completed_event_attributes") for each in events)
    assert (len(checkpoints), tasks) == (steps, 2)


_HELD = []


async def measure() -> None:
    gc.collect()
    _HELD.append(tracemalloc.get_traced_memory()[0])


@workflow
def entity(round: int, rounds: int, padding: str) -> Program[int]:
    if round in (rounds // 2, rounds):
        yield Activity(measure)
    if round < rounds:
        yield ContinueAsNew(round + 1, rounds, padding)
    return round


async def test_a_run_that_continues_keeps_nothing_and_its_holder_continues_too(served, id):
    _HELD.clear()
    tracemalloc.start()
    try:
        run = await another(served).interpret(
            entity, 0, 120, "x" * 50_000, id=id, activities=[measure]
        )
        assert await run.result() == 120
    finally:
        tracemalloc.stop()
    assert _HELD[1] - _HELD[0] < 60 * 50_000 / 3
    started = (await history_of(served, id))[0].workflow_execution_started_event_attributes
    assert started.continued_execution_run_id
    assert (await another(served).interpret(entity, 0, 120, "x" * 50_000, id=id)).attached
