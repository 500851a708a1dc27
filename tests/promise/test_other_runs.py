"""What a run does to another, or learns of it, is about the run that it means."""

import pytest

from tests.corpus.steps import LEDGER, Declined, revert, step
from tests.drivers import eventually
from tests.sagas.gates import events, go, recorded, replay, worker
from yieldwork.dsl import (
    Activity,
    All,
    AlreadyStarted,
    Attempt,
    Channel,
    Child,
    Compensate,
    Expose,
    Join,
    Now,
    Program,
    Race,
    RunCancelled,
    RunNotFound,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Start,
    Started,
    Timeout,
    Update,
    workflow,
)
from yieldwork.interpreters.kernel.commands import children
from yieldwork.interpreters.protocol.limits import Limits
from yieldwork.testing import Simulation

tip, wait_for = Update("tip", int, int), Update("wait_for", str, int)
give_up = Channel("give_up", None)
SCHEDULED = "ACTIVITY_TASK_SCHEDULED"


@workflow
def job(number: int) -> Program[int]:
    yield Signal(go)
    return number


@workflow
def parent(id: str, task_queue: str) -> Program[None]:
    try:
        yield Race(Child(job, 1, id=id, task_queue=task_queue), Signal(give_up))
    finally:
        yield Sleep(0.1)


@pytest.mark.parametrize("single_batch", [False, True])
@pytest.mark.parametrize("stop", ["cancel", "signal"])
async def test_a_child_that_has_ended_is_not_cancelled(temporal_client, id, stop, single_batch):
    client, queue = temporal_client, f"{id}-jobs"
    options = {"single_batch": single_batch, "max_cached_workflows": 0}
    async with worker(client, job, task_queue=queue):
        async with worker(client, parent, **options):
            run = await client.start(parent, id, queue)
            await recorded(client, run, "WORKFLOW_TASK_COMPLETED", 2)
        await client.handle(job, id).send(go)
        await recorded(client, run, "CHILD_WORKFLOW_EXECUTION_COMPLETED")
        later = await client.start(job, 2, id=id, if_closed="rerun", task_queue=queue)
        await (run.cancel() if stop == "cancel" else run.send(give_up))
        async with worker(client, parent, **options):
            try:
                await run.result()
            except RunCancelled:
                assert stop == "cancel"
        kinds = await events(client, run)
        assert "REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED" not in kinds
        await later.send(go)
        assert await later.result() == 2
    await replay(client, run, parent, single_batch=not single_batch)


@workflow
def gives_up_on(id: str) -> Program[None]:
    yield Race(Child(job, 1, id=id), Signal(give_up))
    yield Signal(go)


async def test_a_child_that_loses_to_a_signal_is_cancelled(driver, id):
    async with driver(gives_up_on, job) as stage:
        run, child = await stage.start(gives_up_on, id), stage.handle(job, id)

        async def started():
            try:
                return await child.status()
            except RunNotFound:
                return None

        await stage.until(started)
        await run.send(give_up)
        with pytest.raises(RunCancelled):
            await child.result()
        await run.send(go)
        await run.result()


def refuse(amount):
    raise Declined(amount)


@workflow(updates=[tip])
def order(checks: bool) -> Program[None]:
    if checks:
        yield Expose(tip, refuse)
    yield Spawn(Serve(tip, refuse))
    yield Signal(go)


@workflow
def places(id: str, checks: bool, plain: bool) -> Program[None]:
    undo = Activity(revert, "order")
    yield Compensate(
        Start(order, checks, id=id, update=(tip, 1)), undo=undo if plain else lambda _: undo
    )


@pytest.mark.parametrize("checks", [False, True])
async def test_a_start_that_made_its_run_is_undone_if_its_update_fails(driver, id, checks):
    async with driver(places, order) as stage:
        with pytest.raises(Declined):
            await (await stage.start(places, id, checks, True)).result()
        assert LEDGER == ["-order"]


def test_such_a_start_is_owed_if_its_undo_needs_its_result():
    run = Simulation().start(places, "order", False, False)
    with pytest.raises(Declined):
        run.result()
    assert len(run.status().owed) == 1


@pytest.mark.parametrize(("checks", "error"), [(False, Declined), (True, AlreadyStarted)])
def test_a_start_that_found_its_run_is_not_undone(checks, error):
    undone = []
    sim = Simulation(fakes={revert: undone.append})
    sim.start(order, False, id="order")
    with pytest.raises(error):
        sim.execute(places, "order", checks, True)
    assert not undone


@workflow
def leaves_waits(ids: list[str]) -> Program[tuple[float, list[int]]]:
    joins = All(*[Join(Started(id)) for id in ids])
    yield Attempt(Timeout(joins, 1))
    before = yield from Now()
    yield Activity(step, "a")
    waited = (yield from Now()) - before
    return waited.total_seconds(), list((yield from joins))


async def test_waits_that_every_join_has_left_make_room_for_an_activity(driver, id):
    async with driver(leaves_waits, job, limits=Limits(pending=2)) as stage:
        jobs = [await stage.start(job, n, id=f"{id}-{n}") for n in range(3)]
        run = await stage.start(leaves_waits, [each.id for each in jobs])
        await stage.until(lambda: LEDGER)
        for each in jobs:
            await each.send(go)
        waited, results = await run.result()
        assert waited < 15 and results == [0, 1, 2]


@workflow
def comes_back(id: str) -> Program[int]:
    yield Attempt(Timeout(Join(Started(id)), 0.01))
    yield Signal(go)
    return (yield from Join(Started(id)))


async def test_a_wait_that_was_left_is_renewed_only_by_a_later_join(temporal_client, monkeypatch):
    monkeypatch.setattr(children, "_PATIENCE", (3,))
    client = temporal_client
    async with worker(client, comes_back, job):
        other = await client.start(job, 1)
        run = await client.start(comes_back, other.id)

        async def seen_to_end():
            kinds = await events(client, run)
            ended = "ACTIVITY_TASK_COMPLETED" in kinds and "TIMER_FIRED" in kinds
            return ended and kinds[-1] in ("WORKFLOW_TASK_COMPLETED", SCHEDULED) and kinds

        assert (await eventually(seen_to_end)).count(SCHEDULED) == 1
        await run.send(go)
        await recorded(client, run, SCHEDULED, 2)
        await other.send(go)
        assert await run.result() == 1


@workflow(updates=[wait_for])
def collector() -> Program[None]:
    yield Spawn(Serve(wait_for, lambda id: Join(Started(id))))
    yield Signal(go)


async def test_a_join_answers_the_latest_run_of_an_id(driver, id):
    async with driver(collector, job) as stage:
        run = await stage.start(collector)
        with pytest.raises(RunNotFound):
            await run.ask(wait_for, id)
        for number in (1, 2):
            other = await stage.start(job, number, id=id, if_closed="rerun")
            await other.send(go)
            await other.result()
            assert await run.ask(wait_for, id) == number
        await run.send(go)
        await run.result()
