"""One script with many runs is killed. Each test then resumes one, or finds it abandoned."""

import asyncio
import time
import uuid

import pytest
import pytest_asyncio

from tests.drivers import eventually
from tests.interpreted import programs
from tests.interpreted.conftest import another, reached, script
from tests.interpreted.programs import ACTIVITIES, add, ledger, release, total, word
from yieldwork.dsl import (
    AlreadyStarted,
    Failure,
    NotHandled,
    Program,
    RunCancelled,
    UsageError,
    workflow,
)
from yieldwork.interpreters.client import Client

OWN, SOON, NOBODY = {"own": True}, {"abandon_after": 0.5}, f"nobody-{uuid.uuid4()}"
RUNS = {
    "remote": ("saga", {}),
    "own": ("saga", OWN),
    "no-worker": ("saga", OWN | {"task_queue": NOBODY}),
    "no-worker-cancelled": ("saga", OWN | {"task_queue": f"{NOBODY}-2"}),
    "changed": ("saga", {}),
    "ownerless": ("saga", {}),
    "fans-out": ("fans_out", OWN),
    "maps": ("maps", {}),
    "sleeps": ("sleeps", {}),
    "parent": ("parent", {}),
    "converses": ("converses", {}),
    "unwinds": ("unwinds", OWN),
    "cancels": ("cancels_a_step", {}),
    "own-cancels": ("cancels_a_step", OWN),
    "continues": ("continues", {}),
    "abandoned": ("saga", SOON),
    "abandoned-parent": ("parent", SOON),
    "abandoned-continues": ("continues", SOON),
    "abandoned-unwinds": ("unwinds", OWN | SOON),
    "abandoned-owing": ("needs_its_program", SOON),
}


class Killed:
    def __init__(self, client):
        self.client, self._suffix = client, uuid.uuid4().hex

    def id(self, name):
        return f"{name}-{self._suffix}"

    def handle(self, name):
        return self.client.handle(getattr(programs, RUNS[name][0]), self.id(name))

    async def resume(self, name):
        workflow, options = RUNS[name]
        client = Client(
            self.client.sdk, task_queue=options.get("task_queue", self.client.task_queue)
        )
        id, own = self.id(name), ACTIVITIES if options.get("own") else ()
        release(id)
        run = await client.interpret(getattr(programs, workflow), id, id=id, activities=own)
        assert run.attached
        return run


@pytest_asyncio.fixture(scope="module")
async def killed(served):
    killed = Killed(served)
    runs = {killed.id(name): {"workflow": each, **more} for name, (each, more) in RUNS.items()}
    async with script(served, runs):
        await reached(killed.id("remote"), "held")
        talk = killed.handle("converses")

        async def sent():
            try:
                return await talk.send(word, "first") or True
            except Failure:
                return False

        await eventually(sent)
        killed.asked = asyncio.create_task(talk.ask(add, 2))
        for id in runs:
            await eventually(lambda id=id: any(each.endswith("held") for each in ledger(id)), 60)
        await reached(killed.id("fans-out"), "b held", "d held")

        async def has_written_both():
            return (await killed.handle("fans-out").transcript()).count("-> '") == 2

        async def have_cancelled():
            both = [await killed.handle(name).transcript() for name in ("cancels", "own-cancels")]
            return all("raised" in each for each in both)

        await eventually(has_written_both)
        await eventually(have_cancelled)
    yield killed
    killed.asked.cancel()
    for id in runs:
        release(id)


async def test_a_step_on_a_worker_goes_on_and_is_not_repeated(killed):
    began = time.monotonic()
    run = await killed.resume("remote")
    assert await run.result() == ["a", "b", "held"]
    assert time.monotonic() - began < 20
    assert ledger(run.id) == ["a", "b", "held"]
    assert await killed.handle("remote").result() == ["a", "b", "held"]


@pytest.mark.parametrize("name", ["cancels", "own-cancels"])
async def test_a_step_that_was_being_cancelled_is_undone(killed, name):
    run = await killed.resume(name)
    with pytest.raises(Failure):
        await run.result()
    assert ledger(run.id) == ["held", "undo held"]


@pytest.mark.parametrize("name", ["own", "no-worker"])
async def test_of_its_own_steps_only_the_one_in_flight_runs_again(killed, name):
    run = await killed.resume(name)
    assert await run.result() == ["a", "b", "held"]
    assert ledger(run.id) == ["a", "b", "held", "held"]


async def test_a_fan_out_keeps_the_results_that_it_had(killed):
    run = await killed.resume("fans-out")
    assert await run.result() == 4
    assert sorted(ledger(run.id)) == ["a", "b held", "b held", "c", "d held", "d held"]


async def test_a_map_is_attached_to(killed):
    run = await killed.resume("maps")
    assert await run.result() == 2
    assert sorted(ledger(run.id)) == ["a", "held"]
    assert (await killed.handle("maps").progress()).done == 2


async def test_a_timer_still_fires_and_a_new_id_keeps_its_value(killed):
    run = await killed.resume("sleeps")
    assert sorted([await run.result(), "held"]) == sorted(ledger(run.id))
    assert (await run.transcript()).lines[-1].seconds >= 6


async def test_a_child_is_attached_to(killed):
    run = await killed.resume("parent")
    assert await run.result() == "held"
    assert ledger(run.id) == ["a", "child", "held"]


async def test_messages_in_flight_and_those_sent_meanwhile_arrive_once(killed):
    await killed.handle("converses").send(word, "second")
    run = await killed.resume("converses")
    assert await run.read(total) in (1, 3)
    assert await killed.asked == 3
    assert await run.result() == ["first", "second"]
    assert not (await run.status()).unread


async def test_an_unwind_goes_on_from_the_undo_in_flight(killed):
    run = await killed.resume("unwinds")
    with pytest.raises(Failure):
        await run.result()
    assert ledger(run.id) == ["a", "b", "c", "undo c", "undo held", "undo held", "undo a"]


async def test_it_resumes_the_last_of_the_runs_that_continue_one_another(killed):
    run = await killed.resume("continues")
    assert await run.result() == 2
    assert ledger(run.id) == ["round 0", "round 1", "round 2", "held"]


async def test_other_code_or_arguments_are_refused_and_leave_the_run_as_it_is(killed):
    @workflow(name="saga")
    def changed(id: str) -> Program[list[str]]:
        yield programs.undoable(id, "a")
        yield programs.Sleep(1)

    id, client = killed.id("changed"), another(killed.client)
    with pytest.raises(AlreadyStarted, match="argument id"):
        await client.interpret(programs.saga, "other", id=id)
    with pytest.raises(UsageError, match=r"has Activity step where the code now has Sleep.*killed"):
        await (await client.interpret(changed, id, id=id)).result()
    assert await (await killed.resume("changed")).result() == ["a", "b", "held"]
    assert ledger(id) == ["a", "b", "held"]


async def test_a_run_with_no_owner_says_so_and_a_cancel_undoes_it(killed):
    run = killed.handle("ownerless")
    await eventually(lambda: _waits_for(run, "call interpret()"))
    with pytest.raises(NotHandled, match="no process interprets"):
        await run.read(total)
    await run.send(word, "late")
    await run.cancel()
    with pytest.raises(RunCancelled):
        await run.result()
    assert ledger(run.id)[2:] == ["held", "held stopped", "undo held", "undo b", "undo a"]
    assert [each.value for each in (await run.status()).unread] == ["late"]


async def _waits_for(run, text):
    return text in str((await run.status()).waiting)


async def test_a_cancelled_run_that_no_worker_serves_is_undone_by_its_script(killed):
    await killed.handle("no-worker-cancelled").cancel()
    run = await killed.resume("no-worker-cancelled")
    with pytest.raises(RunCancelled):
        await run.result()
    assert ledger(run.id)[-3:] == ["undo held", "undo b", "undo a"]


@pytest.mark.parametrize(
    ("name", "last"),
    [
        ("abandoned", ["held stopped", "undo held", "undo b", "undo a"]),
        ("abandoned-parent", ["held stopped", "undo child", "undo a"]),
        ("abandoned-continues", ["held stopped", "undo round 2", "undo round 1", "undo round 0"]),
    ],
)
async def test_workers_stop_what_an_abandoned_run_had_under_way_and_undo_it(killed, name, last):
    run = killed.handle(name)
    with pytest.raises(RunCancelled):
        await run.result()
    done = ledger(run.id)
    assert done[done.index("held") + 1 :] == last
    status = await run.status()
    assert (status.state, status.needs_attention) == ("cancelled", False)
    with pytest.raises(RunCancelled):
        await (await killed.resume(name)).result()
    assert ledger(run.id) == done


async def test_an_abandoned_unwind_repeats_no_undo_that_had_finished(killed):
    run = killed.handle("abandoned-unwinds")
    release(run.id)
    with pytest.raises(Failure):
        await run.result()
    assert ledger(run.id)[3:5] == ["undo c", "undo held"]
    assert [each for each in ledger(run.id)[5:] if "held" not in each] == ["undo a"]


async def test_what_only_the_program_could_undo_is_owed(killed):
    run = killed.handle("abandoned-owing")
    with pytest.raises(Failure):
        await run.result()
    assert ledger(run.id) == ["a", "b", "held", "held stopped", "undo a"]
    status = await run.status()
    assert len(status.owed) == 2

    async def listed():
        return run.id in [each.id async for each in killed.client.list(attention=True)]

    await eventually(listed)
    for each in status.owed:
        await run.skip((await run.status()).owed[0].id, reason=f"{each.id} was done by hand")
    assert not (await run.status()).needs_attention
