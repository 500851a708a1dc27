"""Messages with several arguments, and messages and starts under undeclared names."""

import pytest

from yieldwork.dsl import (
    Channel,
    Child,
    ContinueAsNew,
    Dynamic,
    Expose,
    Poll,
    Program,
    Query,
    Serve,
    Signal,
    Spawn,
    Update,
    UsageError,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation, check_replay

move = Channel("move", tuple[int, str], spread=True)
add = Update("add", tuple[int, int], int, spread=True)
join = Query("join", tuple[str, ...], str, spread=True)
stop = Channel("stop", None)
any_signal = Channel("any_signal", Dynamic)
any_update = Update("any_update", Dynamic, str)
any_query = Query("any_query", Dynamic, str)


def describe(call):
    return f"{call.name}{list(call.args)}"


@workflow(updates=[add, any_update], signals=[move, stop, any_signal])
def listener(continued: bool) -> Program[list[str]]:
    if not continued:
        yield Signal(stop)
        yield ContinueAsNew(True)
    yield Expose(join, "-".join)
    yield Expose(any_query, describe)
    yield Spawn(Serve(add, sum))
    yield Spawn(Serve(any_update, describe))
    steps, heading = yield from Signal(move)
    return [f"{steps} {heading}", *map(describe, (yield from Poll(any_signal)))]


async def test_our_own_handles_send_them(driver):
    async with driver(listener) as stage:
        run = await stage.start(listener, False)
        for name in ("first", "second", "first"):  # A key belongs to one name.
            await run.send(any_signal, Dynamic(name, [1]), key="k")
        await run.send(stop)
        assert await run.ask(add, (1, 2)) == 3
        assert await run.ask(any_update, Dynamic("asked", ["a", 2])) == "asked['a', 2]"
        assert await run.read(join, ("a", "b", "c")) == "a-b-c"
        assert await run.read(any_query, Dynamic("read")) == "read[]"
        await run.send(move, (3, "north"))
        assert await run.result() == ["3 north", "first[1]", "second[1]"]


@workflow(dynamic=True)
def fallback(call: Dynamic) -> Program[str]:
    if call.name == "again":
        yield ContinueAsNew(Dynamic("last", call.args))
    return describe(call)


async def test_the_sdks_client_sends_them(temporal_client):
    client, queue = temporal_client.sdk, temporal_client.task_queue
    async with Worker(temporal_client, workflows=[listener, fallback]):
        run = await client.start_workflow("listener", True, id=queue, task_queue=queue)
        assert await run.execute_update("add", args=[1, 2]) == 3
        assert await run.execute_update("asked", args=["a", 2]) == "asked['a', 2]"
        assert await run.query("join", args=["a", "b"]) == "a-b"
        assert await run.query("read", args=[{"a": 1}]) == "read[{'a': 1}]"
        await run.signal("move", args=["too few"])
        await run.signal("heard", args=[1, 2])
        await run.signal("move", args=[3, "north"])
        assert await run.result() == ["3 north", "heard[1, 2]"]
        unknown = client.execute_workflow("Unknown", args=[1, "b"], id=queue, task_queue=queue)
        assert await unknown == "Unknown[1, 'b']"


async def test_a_dynamic_workflow_takes_the_names_that_no_other_has(driver):
    @workflow
    def parent() -> Program[str]:
        return (yield from Child.named("Unknown", 1, returns=str))

    async with driver(parent, fallback) as stage:
        assert await (await stage.start(parent)).result() == "Unknown[1]"
        run = await stage.start(fallback, Dynamic("again", [2]))
        assert await run.result() == "last[2]"
        assert "return 'last[2]'" in await run.transcript()


def test_a_recording_of_a_dynamic_workflow_replays(tmp_path):
    sim = Simulation()
    run = sim.start(fallback, Dynamic("again", [2]))
    sim.record(run).save(tmp_path / "run.json")
    assert check_replay([fallback], tmp_path)[0].workflow == "again"


def test_misuse_is_refused():
    @workflow
    def unlisted() -> Program[None]:
        yield Signal(any_signal)

    @workflow(dynamic=True)
    def typed(name: str) -> None: ...

    @workflow(dynamic=True)
    def second(call: Dynamic) -> None: ...

    with pytest.raises(UsageError, match=r"add it to @workflow\(signals=\)"):
        Simulation().execute(unlisted)
    with pytest.raises(UsageError, match="one argument, a Dynamic"):
        Simulation(workflows=[typed])
    with pytest.raises(UsageError, match="only one workflow can be dynamic"):
        Simulation(workflows=[fallback, second])
    with pytest.raises(UsageError, match="such as tuple"):
        Channel("move", int, spread=True)
