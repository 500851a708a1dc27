"""A run's timeout undoes its work, and its retry builds on nothing that was undone."""

import asyncio

import pytest
from temporalio.common import RetryPolicy

from tests.corpus import steps
from tests.corpus.steps import LEDGER, revert, step, undoable
from tests.drivers import eventually
from yieldwork.dsl import (
    Activity,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Failure,
    Info,
    Poll,
    Program,
    Retry,
    RunCancelled,
    RunTimedOut,
    Send,
    Serve,
    Signal,
    Sleep,
    Spawn,
    UnknownFailure,
    Update,
    Upsert,
    UsageError,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

job, go, add = Channel("job", int), Channel("go", None), Update("add", int, int)
RETRY = Retry(attempts=3, first=0.01)


@workflow
def lingers() -> Program[None]:
    yield Compensate(undo=Activity(revert, "a"))
    yield Sleep(3_600)


@workflow
def bounds_a_child(option: str) -> Program[None]:
    yield Compensate(Child(lingers, **{option: 0.3}), undo=lambda _: Activity(revert, "child"))


@pytest.mark.parametrize("option", ["timeout", "run_timeout"])
async def test_a_child_that_passes_its_timeout_undoes_and_is_a_clear_no(driver, option):
    async with driver(bounds_a_child, lingers) as stage:
        run = await stage.start(bounds_a_child, option)
        with pytest.raises(RunTimedOut) as raised:
            await run.result()
        assert (raised.value.undone, stage.ledger) == (True, ["-a"])
        assert (await run.status()).state == "failed"
        if stage.name != "client":
            assert (await stage.handle(lingers, raised.value.id).status()).state == "timed_out"


async def test_with_no_worker_the_timeout_takes_effect_when_one_returns(temporal_client):
    steps.reset()
    client = temporal_client
    run = await client.start(lingers, timeout=0.01)
    await asyncio.sleep(0.05)
    assert (await run.status()).state == "running"
    async with Worker(client, workflows=[lingers], activities=[revert]):
        with pytest.raises(RunTimedOut):
            await run.result()
    assert LEDGER == ["-a"]

    async def listed(state):
        found = client.list(lingers, state=state, query=f"WorkflowId = '{run.id}'")
        return [each.state async for each in found]

    assert await eventually(lambda: listed("timed_out")) == ["timed_out"]
    assert await listed("failed") == []


@workflow
def turns_over(turns: int) -> Program[None]:
    yield Sleep(40)
    yield ContinueAsNew(turns + 1)


def test_a_timeout_spans_continuing_as_new_and_a_run_timeout_does_not():
    sim = Simulation()
    began, whole, each = (
        sim.now,
        sim.start(turns_over, 0, timeout=100),
        sim.start(turns_over, 0, run_timeout=50),
    )
    with pytest.raises(RunTimedOut):
        whole.result()
    assert ((sim.now - began).seconds, each.status().state) == (100, "running")


@workflow(fail_on=[ValueError])
def flaky(succeeds_at: int) -> Program[list[int]]:
    yield undoable("a")
    first = yield from Signal(job)
    yield Signal(go)
    if (yield from Info()).attempt < succeeds_at:
        raise ValueError
    return [first, *(yield from Poll(job))]


async def test_a_retry_takes_every_signal_again(driver):
    async with driver(flaky) as stage:
        run = await stage.start(flaky, 3, retry=RETRY)
        for number in (1, 2):
            await run.send(job, number, key=f"k{number}")
        await run.send(go)
        assert await run.result() == [1, 2]
        assert stage.ledger == ["a", "-a", "a", "-a", "a"]
        assert (await run.status()).unread == ()


async def test_a_cancel_ends_the_retries(driver):
    async with driver(flaky) as stage:
        run = await stage.start(flaky, 2, retry=Retry(first=600))
        await run.send(job, 1)
        await run.send(go)
        await stage.until(lambda: "-a" in stage.ledger)
        await run.cancel()
        with pytest.raises((RunCancelled, UnknownFailure)):
            await run.result()
        assert stage.ledger == ["a", "-a"]


@workflow(fail_on=[ValueError])
def carries(second: bool) -> Program[None]:
    if not second:
        yield Compensate(Activity(step, "a"), undo=Activity(revert, "a"))
        yield ContinueAsNew(True, undos="carry")
    if (yield from Info()).attempt == 1:
        raise ValueError


async def test_a_run_that_has_undone_carried_work_is_not_retried(driver):
    async with driver(carries) as stage:
        with pytest.raises(UnknownFailure, match="ValueError"):
            await (await stage.start(carries, False, retry=RETRY)).result()
        assert stage.ledger == ["a", "-a"]


async def test_nor_is_it_by_the_server_for_another_sdk(temporal_client, id):
    steps.reset()
    client, policy = temporal_client, RetryPolicy(maximum_attempts=3)
    async with Worker(client, workflows=[carries], activities=[step, revert]):
        await client.sdk.start_workflow(
            "carries", False, id=id, task_queue=client.task_queue, retry_policy=policy
        )
        with pytest.raises(Failure, match="ValueError"):
            await client.handle(carries, id).result()
    assert LEDGER == ["a", "-a"]


@workflow(fail_on=[ValueError], updates=[add])
def forgets() -> Program[None]:
    yield Spawn(Serve(add, abs))
    yield Signal(go)
    raise ValueError


def test_a_retry_never_drops_an_update_that_was_acknowledged():
    sim = Simulation()
    run = sim.start(forgets, retry=RETRY)
    run.ask(add, 5)
    run.send(go)
    assert (run.status().state, run.transcript().count("forgets()")) == ("failed", 1)


class Abort(BaseException):
    pass


@workflow
def leaves(how: int) -> Program[None]:
    yield undoable("a")
    raise (asyncio.CancelledError, Abort, SystemExit, GeneratorExit)[how]("why")


@pytest.mark.parametrize(
    "how", range(4), ids=["CancelledError", "own", "SystemExit", "GeneratorExit"]
)
async def test_any_base_exception_of_workflow_code_is_a_bug(driver, how):
    kind = (asyncio.CancelledError, Abort, SystemExit, GeneratorExit)[how]
    async with driver(leaves) as stage:
        if stage.name == "simulation":
            with pytest.raises(kind):
                stage.sim.execute(leaves, how)
        elif stage.name == "client":
            with pytest.raises(UsageError, match=kind.__name__):
                await (await stage.start(leaves, how)).result()
        else:
            run = await stage.start(leaves, how)

            async def error():
                return (await run.status()).error

            assert f"{kind.__name__}: why" in await eventually(error)
            await run.terminate()
        assert stage.ledger == (["a", "-a"] if stage.name == "client" else ["a"])


@workflow
def notes_progress(again: bool) -> Program[None]:
    if again:
        yield Upsert(memo={"done": 1})
        yield ContinueAsNew(False)


async def test_a_memo_is_carried_as_it_stands(temporal_client, id):
    async with Worker(temporal_client, workflows=[notes_progress]):
        await temporal_client.execute(notes_progress, True, id=id, memo={"owner": "ada"})
    described = await temporal_client.sdk.get_workflow_handle(id).describe()
    assert await described.memo() == {"done": 1, "owner": "ada"}


@workflow(fail_on=[ValueError])
def signals_itself() -> Program[list[int]]:
    info = yield from Info()
    yield Send(job, info.attempt, to=info.id)
    if info.attempt == 1:
        raise ValueError
    return (yield from Poll(job))


def test_a_retry_is_not_given_the_signals_that_the_run_sent_itself():
    assert Simulation().execute(signals_itself, retry=RETRY) == [2]
