"""`Limits`: refusing early what Temporal would answer by stalling or terminating a run."""

import pytest

from tests.corpus.steps import LEDGER, revert, step, undoable
from tests.drivers import DRIVERS
from tests.sagas.gates import events, replay, worker
from yieldwork.dsl import (
    Activity,
    All,
    Channel,
    Compensate,
    LimitExceeded,
    Program,
    Send,
    Signal,
    Sleep,
    workflow,
)
from yieldwork.interpreters.client import Client, Limits
from yieldwork.interpreters.sdk.dev_server import start_server
from yieldwork.testing import Simulation, check_replay


async def measure(number: int, text: str) -> int:
    return number + len(text)


async def produce(size: int) -> str:
    LEDGER.append("produced")
    return "x" * size


@workflow
def fan_out(count: int, size: int) -> Program[bool]:
    calls = (Activity(measure, number, "x" * size) for number in range(count))
    return (yield from All(*calls)) == tuple(range(size, size + count))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["simulation", "workflow"])
async def test_five_thousand_activities_at_once_complete_in_order(temporal_client, name):
    async with DRIVERS[name](temporal_client, [fan_out], activities=[measure]) as stage:
        assert await (await stage.start(fan_out, 5_000, 0, task_timeout=60)).result()


@pytest.mark.parametrize(("count", "size", "pending"), [(60, 0, 7), (100, 100_000, 1_000)])
async def test_a_fan_out_is_windowed_by_count_and_by_bytes(driver, count, size, pending):
    async with driver(fan_out, activities=[measure], limits=Limits(pending=pending)) as stage:
        assert await (await stage.start(fan_out, count, size, task_timeout=60)).result()


@workflow
def oversized(what: str, size: int) -> Program[str]:
    big = "x" * size
    command = {
        "argument": Activity(measure, 0, big),
        "result": Activity(produce, size),
        "id": Activity(step, "a", id=big),
        "undo": Compensate(Activity(step, "a"), undo=Activity(revert, big)),
        "undo's id": Compensate(Activity(step, "a"), undo=Activity(revert, "a", id=big)),
    }[what]
    try:
        yield command
    except LimitExceeded:
        return (yield from Activity(step, "refused"))
    return "accepted"


@pytest.mark.parametrize(
    ("what", "size"),
    [
        ("argument", 3 << 20),
        ("result", 3 << 20),
        ("id", 1_001),
        ("undo", 3 << 20),
        ("undo's id", 1_001),
    ],
)
async def test_something_too_large_is_refused_at_its_yield(driver, what, size):
    async with driver(oversized, activities=[measure, produce]) as stage:
        assert await (await stage.start(oversized, what, size)).result() == "REFUSED"
    assert stage.ledger == ["produced"] * (what == "result") + ["refused"]


@workflow
def polling(period: float, swallows: bool) -> Program[None]:
    yield undoable("a")
    for _ in range(30 * 24 * 360):
        try:
            yield Sleep(period)
            yield Activity(measure, 0, "")
        except LimitExceeded:
            if not swallows:
                raise


@pytest.mark.parametrize("swallows", [False, True])
def test_a_month_of_polling_is_stopped_with_room_to_undo(swallows):
    sim = Simulation(activities=[step, revert], fakes={measure: lambda number, text: 0})
    with pytest.raises(LimitExceeded, match="ContinueAsNew"):
        sim.execute(polling, 10, swallows)
    assert LEDGER == ["a", "-a"]


@workflow
def hoarding() -> Program[None]:
    for number in range(1_000):
        yield undoable(str(number))


async def test_history_keeps_room_for_every_undo_under_the_servers_own_cap():
    async with await start_server(settings=["limit.historyCount.error=300"]) as server:
        client = Client(server.client, limits=Limits(history_events=290))
        async with worker(client, polling, hoarding, activities=[measure]):
            with pytest.raises(LimitExceeded):
                await client.execute(polling, 0.001, False)
            assert LEDGER == ["a", "-a"]
            LEDGER.clear()
            with pytest.raises(LimitExceeded):
                await client.execute(hoarding)
    done = [name for name in LEDGER if not name.startswith("-")]
    assert len(done) > 15
    assert done + [f"-{name}" for name in reversed(done)] == LEDGER


def sized(size):
    @workflow(name="sized")
    def program() -> Program[None]:
        yield All(*(Activity(measure, number, "x" * size) for number in range(12)))
        try:
            yield Compensate(undo=Activity(revert, "x" * 20 * size))
        except LimitExceeded:
            yield Sleep(0.001)
        try:
            yield Activity(measure, 0, "x" * 20 * size)
        except LimitExceeded:
            yield Sleep(0.001)
        try:
            for _ in range(25):
                yield Sleep(0.001)
        except LimitExceeded:
            return

    return program


TIGHT = Limits(payload_bytes=1_000, pending=4, task_bytes=1_600, history_events=180)


@pytest.mark.parametrize("limits", [TIGHT, Limits()], ids=["tight", "default"])
async def test_a_history_replays_after_limits_and_payload_sizes_have_changed(
    temporal_client, limits
):
    program = sized(100)
    async with worker(temporal_client, program, activities=[measure], limits=limits):
        run = await temporal_client.start(program)
        await run.result()
    assert ("MARKER_RECORDED" in await events(temporal_client, run)) == (limits is TIGHT)
    assert ("history is nearly" in await run.transcript()) == (limits is TIGHT)
    for later in (TIGHT, Limits(), Limits(payload_bytes=1, pending=1, history_events=1)):
        for size in (1, 100, 10_000):
            await replay(temporal_client, run, sized(size), limits=later)


texts = Channel("texts", str)


@workflow
def takes_four() -> Program[None]:
    for _ in range(4):
        yield Signal(texts)


@workflow
def sends_large_behind_small(to: str) -> Program[None]:
    yield All(*(Send(texts, "x" * size, to=to) for size in (1, 1, 1, 200_000)))


def test_a_large_signal_behind_one_that_is_held_back_replays(tmp_path):
    sim = Simulation(limits=Limits(pending=1))
    run = sim.start(sends_large_behind_small, sim.start(takes_four).id)
    run.result()
    sim.record(run).save(tmp_path / "run.json")
    assert check_replay([sends_large_behind_small], tmp_path)
