"""`HistoryFull` answers in time whatever fills the history, and the same on replay."""

import pytest
from temporalio.worker import Replayer

from tests.drivers import DRIVERS
from yieldwork.dsl import (
    Activity,
    Channel,
    ContinueAsNew,
    HistoryFull,
    Program,
    Publish,
    Race,
    Serve,
    Signal,
    Sleep,
    Spawn,
    State,
    Update,
    workflow,
)
from yieldwork.interpreters.client.server_transport import histories
from yieldwork.interpreters.protocol.limits import Limits
from yieldwork.interpreters.workflow import Plugin, Worker
from yieldwork.testing import Simulation

say = Update("say", int, int)
note = Channel("note", str)
close = Channel("close", None)
runs = State("runs", int)


def model(prompt: str) -> None: ...


@workflow(updates=[say])
def chat(run: int, turns: int) -> Program[tuple[int, int]]:
    def turn(size: int) -> Program[int]:
        nonlocal turns
        if size:
            yield Activity(model, "x" * size, local=size == 1)
        turns += 1
        return turns

    yield Publish(runs, run)
    yield Spawn(Serve(say, turn, limit=1))
    yield Spawn(Serve(note, lambda _: turn(0), limit=1))
    winner, _ = yield from Race(Signal(close), HistoryFull())
    if winner == 1:
        yield ContinueAsNew(lambda: (run + 1, turns))
    return run, turns


def test_an_entity_with_large_requests_lives_on():
    sim = Simulation(activities=[model])
    run = sim.start(chat, 1, 0)
    for turn in range(1, 301):
        assert run.ask(say, 200_000) == turn
        sim.advance(5)
    assert 12 <= run.read(runs) <= 16


@pytest.mark.parametrize(
    ("limits", "size"),
    [
        (Limits(updates=10), 0),
        (Limits(updates=10), 1),
        (Limits(signals=10), None),
        (Limits(history_events=80), 2),
        (Limits(history_bytes=400_000, payload_bytes=60_000), 50_000),
    ],
    ids=["updates", "local activities", "signals", "events", "bytes"],
)
@pytest.mark.parametrize("name", ["simulation", "workflow", "uncached"])
async def test_it_answers_before_each_limit(temporal_client, id, name, limits, size):
    options = {"max_cached_workflows": 0} if name == "uncached" else {}
    driver = DRIVERS.get(name, DRIVERS["workflow"])
    async with driver(
        temporal_client, [chat], activities=[model], limits=limits, **options
    ) as stage:
        run = await stage.start(chat, 1, 0, id=id)
        for _ in range(12):
            await (run.send(note, "hello") if size is None else run.ask(say, size))
        await stage.until(lambda: more_than_one(run))
        await run.send(close)
        count, turns = await run.result()
    assert turns == 12 and 2 <= count <= 7
    if name == "workflow":  # It replays under the default limits too, by which it was never full.
        replayer = Replayer(workflows=[], plugins=[Plugin(workflows=[chat])])
        await replayer.replay_workflows(histories(temporal_client, id))


async def more_than_one(run):
    return await run.read(runs) > 1


async def test_an_interpreted_run_counts_messages(temporal_client):
    async with DRIVERS["client"](temporal_client, [chat], limits=Limits(updates=10)) as stage:
        run = await stage.start(chat, 1, 0)
        assert [await run.ask(say, 0) for _ in range(12)] == list(range(1, 13))
        await run.send(close)
        assert await run.result() == (3, 12)


async def test_waiting_adds_nothing_to_history(temporal_client):
    async with Worker(temporal_client, workflows=[chat]):
        run = await temporal_client.start(chat, 1, 0)
        await run.ask(say, 0)
        await run.send(close)
        await run.result()
    events = (await anext(histories(temporal_client, run.id))).events
    kinds = {each.WhichOneof("attributes") for each in events}
    assert all(each.startswith(("workflow_task_", "workflow_execution_")) for each in kinds)


@workflow
def reads_notes(run: int, taken: int, total: int) -> Program[int]:
    while taken < total:
        winner, _ = yield from Race(Signal(note), HistoryFull())
        if winner == 1:
            yield ContinueAsNew(run + 1, taken, total)
        yield Sleep(1)
        taken += 1
    return run


@pytest.mark.parametrize(
    ("size", "events"), [(1, 600), (3_000, 1_500)], ids=["carried", "too large to carry"]
)
def test_it_wins_against_a_backlog_which_is_still_read(size, events):
    sim = Simulation(limits=Limits(history_events=events, payload_bytes=30_000))
    run = sim.start(reads_notes, 1, 0, 150)
    for _ in range(60):
        run.send(note, "x" * size)
    for _ in range(90):
        run.send(note, "x" * size)
        sim.advance(2)
    assert run.result() > 1
