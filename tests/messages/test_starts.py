import asyncio
import contextlib
from functools import partial

import pytest

from tests.corpus.runs import holds
from tests.corpus.steps import Declined, step, undoable
from tests.drivers import eventually, wait_for_line
from yieldwork.dsl import (
    Activity,
    AlreadyStarted,
    Channel,
    Child,
    Failure,
    Join,
    Program,
    RunCancelled,
    Signal,
    Start,
    workflow,
    workflow_id,
)
from yieldwork.interpreters.kernel.commands import children
from yieldwork.interpreters.workflow import Worker, builtin

go = Channel("go", None)


@workflow
def behaves(how: str) -> Program[str]:
    if how == "running":
        yield Signal(go)
    if how == "failed":
        raise Declined(1)
    return how


async def outcome(starting):
    try:
        return await (await starting).result()
    except Failure as failure:
        return type(failure).__name__


@workflow
def starts_twice(id: str, earlier: str, options: dict[str, str], child: bool) -> Program[str]:
    first = yield from Start(behaves, earlier, id=id)
    if earlier != "running":
        with pytest.raises(Declined) if earlier == "failed" else contextlib.nullcontext():
            yield Join(first)
    if child:
        return (yield from Child(behaves, "second", id=id, **options))
    return (yield from Join((yield from Start(behaves, "second", id=id, **options))))


POLICIES = [
    ("running", {"if_running": "fail"}, "AlreadyStarted"),
    ("running", {"if_running": "terminate"}, "second"),
    ("completed", {}, "AlreadyStarted"),
    ("completed", {"if_closed": "same"}, "AlreadyStarted"),
    ("second", {"if_closed": "same"}, "second"),
    ("failed", {"if_closed": "attach"}, "Declined"),
    ("completed", {"if_running": "fail", "if_closed": "attach"}, "completed"),
    ("completed", {"if_closed": "fail"}, "AlreadyStarted"),
    ("completed", {"if_closed": "rerun"}, "second"),
    ("completed", {"if_closed": "rerun_if_failed"}, "completed"),
    ("failed", {"if_closed": "rerun_if_failed"}, "second"),
]


@pytest.mark.parametrize("child", [True, False], ids=["Child", "Start"])
async def test_a_workflow_follows_each_id_policy(driver, id, child):
    async with driver(starts_twice, behaves) as stage:
        starts = [
            outcome(stage.start(starts_twice, f"{id}-{count}", earlier, options, child))
            for count, (earlier, options, _) in enumerate(POLICIES)
        ]
        assert await asyncio.gather(*starts) == [each[2] for each in POLICIES]


async def test_a_caller_outside_follows_each_id_policy(driver, id):
    async with driver(behaves) as stage:
        # An interpreted run's id is forgotten when it closes.
        policies = POLICIES[:2] if stage.name == "client" else POLICIES
        for count, (earlier, options, expected) in enumerate(policies):
            first = stage.start(behaves, earlier, id=f"{id}-{count}")
            await (first if earlier == "running" else outcome(first))
            second = stage.start(behaves, "second", id=f"{id}-{count}", **options)
            assert await outcome(second) == expected, (earlier, options)


@workflow(id=lambda name, suffix: f"{name}{suffix}")
def once(name: str, suffix: str = "-once") -> Program[str]:
    yield undoable("once")
    yield Signal(go)
    return name


@workflow
def parent(name: str) -> Program[str]:
    return (yield from Child(once, name, if_running="attach"))


async def test_a_declared_id_makes_a_repeated_start_attach(driver, id):
    async with driver(once, behaves) as stage:
        first, second = [await stage.start(once, id) for _ in "ab"]
        assert first.id == second.id == workflow_id(once, id) == f"{id}-once"
        with pytest.raises(AlreadyStarted):
            await stage.start(behaves, "another workflow", id=first.id)
        await second.send(go)
        assert await first.result() == id
        assert stage.ledger == ["once"]


async def test_only_the_parent_that_started_a_run_cancels_it(driver, id):
    async with driver(parent, once) as stage:
        starter = await stage.start(parent, id)
        await stage.until(lambda: stage.ledger)
        leaver, stayer = [await stage.start(parent, id) for _ in "ab"]
        for each in (leaver, stayer):
            await wait_for_line(stage, each, "Child(")
        await leaver.cancel()
        with pytest.raises(RunCancelled, match=leaver.id):
            await leaver.result()
        assert (await stage.handle(once, f"{id}-once").status()).state == "running"
        if stage.name == "workflow":
            await eventually(lambda: watching(stage.client, stayer.id))
        await starter.cancel()
        with pytest.raises(RunCancelled, match=f"{id}-once"):
            await stayer.result()
        assert (await stayer.status()).state == "failed"
        assert stage.ledger == ["once", "-once"]


async def watching(client, id):
    """The activity by which a run waits for another, if it has attached to one."""
    found = (await client.sdk.get_workflow_handle(id).describe()).raw_description
    return next((each for each in found.pending_activities if int(each.activity_id) >= 2), None)


@workflow
def shared() -> Program[str]:
    yield Signal(go)
    return (yield from Activity(step, "shared"))


@workflow
def depends(id: str) -> Program[str]:
    return (yield from Child(shared, id=id, if_running="attach"))


async def test_attached_parents_wait_in_long_attempts_and_starve_nothing(
    temporal_client, id, monkeypatch
):
    monkeypatch.setattr(children, "_PATIENCE", (0.2, None))
    monkeypatch.setattr(builtin, "_POLL_SECONDS", 1)
    client = temporal_client
    options = {"activities": [step], "max_concurrent_activities": 1}
    async with Worker(client, workflows=[shared, depends], **options):
        run = await client.start(shared, id=id)
        parents = [await client.start(depends, id) for _ in range(50)]

        async def last_wait(parent):
            wait = await watching(client, parent.id)
            return wait and wait.activity_id == "3" and wait.HasField("last_started_time") and wait

        for parent in parents:
            wait = await eventually(partial(last_wait, parent), 90)
            a_day = 86_400 / (wait.activity_options.start_to_close_timeout.seconds - 10)
            assert wait.attempt == 1 and a_day < 100
        await run.send(go)
        assert [await each.result() for each in parents] == ["SHARED"] * 50


@workflow
def leaves_one_behind(id: str) -> Program[None]:
    yield Start(holds, id=id)
    yield Signal(go)


@pytest.mark.parametrize("native", [500, 0], ids=["as a child", "past the cap on children"])
async def test_a_started_run_outlives_a_cancelled_parent(driver, id, native, monkeypatch):
    monkeypatch.setattr(children, "_DETACHED", native)
    async with driver(leaves_one_behind, holds) as stage:
        run = await stage.start(leaves_one_behind, id)
        await stage.until(lambda: stage.ledger)
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        await stage.handle(holds, id).send(go)
        await stage.handle(holds, id).result()
        assert stage.ledger == ["a"]
