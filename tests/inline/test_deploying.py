"""Deploys with inline runs in flight, the replay check, and `yieldwork trace`."""

import asyncio

import pytest

from tests.cli.console import cli
from tests.deploys.live import deployed, parked, refusal, save
from tests.drivers import eventually
from tests.inline.histories import scheduled
from tests.inline.test_journals import Steps, echo, go, wait
from yieldwork.dsl import Compensate, Patched, Program, Signal, Version, workflow
from yieldwork.interpreters.protocol.journal import INLINE
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing.replay import check_replay

__all__ = ["cli"]


def release(inline=True, change=None):
    @workflow(name="order", signals=[go], inline=inline)
    def order() -> Program[list[str]]:
        done = [(yield from Compensate(echo("a"), undo=echo("-a")))]
        if change == "version":
            if (yield from Version("site", "old", "new")) == "new":
                done.append((yield from echo("added")))
        elif change == "patch":
            if (yield from Patched("added")):
                done.append((yield from echo("added")))
        elif change == "unguarded":
            yield wait("added")
        done.append((yield from echo("b")))
        done.append((yield from wait("c")))
        yield Signal(go)
        return [*done, (yield from echo("d")), (yield from echo("e"))]

    return order


@pytest.fixture
def steps():
    made = Steps()
    made.open.set()
    return made


@pytest.mark.parametrize("before", [True, False], ids=["off", "on"])
async def test_a_run_keeps_its_way_when_inline_is_switched(temporal_client, steps, before):
    async with deployed(temporal_client, release(before), activities=steps.all):
        old = await parked(temporal_client, release(before))
    async with deployed(temporal_client, after := release(not before), activities=steps.all):
        new = await parked(temporal_client, after)
        for run in (old, new):
            await run.send(go)
            assert await run.result() == list("abcde")
    assert steps.calls == list("abcabcdede")
    assert (INLINE in await scheduled(temporal_client, old)) == before
    assert (INLINE in await scheduled(temporal_client, new)) != before


@pytest.mark.parametrize("change", ["version", "patch"])
@pytest.mark.parametrize("in_a_segment", [True, False], ids=["in a segment", "after it"])
async def test_a_version_can_be_added_among_steps_that_a_host_has_run(
    temporal_client, steps, change, in_a_segment, tmp_path
):
    new = release(change=change)
    if in_a_segment:
        steps.open.clear()
    async with Worker(
        temporal_client, workflows=[release()], activities=steps.all, max_cached_workflows=0
    ) as old:
        run = await temporal_client.start(new)
        await eventually(lambda: "c" in steps.calls)
        stopping = asyncio.create_task(old.shutdown())
        await asyncio.sleep(0)
        steps.open.set()
        await stopping
    async with deployed(temporal_client, new, activities=steps.all):
        later = await parked(temporal_client, new)
        for each in (run, later):
            await each.send(go)
        assert await run.result() == list("abcde")
        assert await later.result() == ["a", "added", *"bcde"]
    files = [await save(temporal_client, r.id, tmp_path / f"{r.id}.json") for r in (run, later)]
    await asyncio.to_thread(check_replay, [new], *files)


async def test_the_replay_check_names_a_step_that_the_journal_lacks(
    temporal_client, steps, tmp_path
):
    async with deployed(temporal_client, release(), activities=steps.all):
        run = await parked(temporal_client, release())
    file = await save(temporal_client, run.id, tmp_path / "run.json")
    for fitting in (release(), release(False), release(change="version")):
        await asyncio.to_thread(check_replay, [fitting], file)
    found = await asyncio.to_thread(refusal, [release(change="unguarded")], file)
    assert "yields Activity wait where its journal has Activity echo" in found
    assert "test_deploying.py" in found


async def test_trace_shows_each_step(cli, temporal_client):
    cli.write("saga.py", SAGA)
    await cli.worker("saga", "--task-queue", temporal_client.task_queue)
    run = await temporal_client.sdk.start_workflow(
        "saga", id=temporal_client.task_queue, task_queue=temporal_client.task_queue
    )
    await run.result()
    done = await cli("trace", run.id, "saga")
    assert INLINE in await scheduled(temporal_client, run) and INLINE not in done.out
    for number, line in ((1, 8), (2, 9)):
        [found] = (each for each in done.out.splitlines() if f"Activity(double, {number})" in each)
        assert found.endswith(f"saga.py:{line}")


SAGA = """from yieldwork.dsl import Activity, Program, activity, workflow

@activity
async def double(number: int) -> int:
    return 2 * number
@workflow(inline=True)
def saga() -> Program[None]:
    yield Activity(double, 1)
    yield Activity(double, 2)
"""
