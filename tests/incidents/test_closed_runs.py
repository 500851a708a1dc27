"""What a closed run owes, and `undo`, `skip` and `rerun` on it."""

import asyncio
import time

import pytest

from tests.corpus import steps
from tests.corpus.steps import LEDGER, Declined
from tests.drivers import LiveStage, eventually
from tests.incidents.bank import (
    ACTIVITIES,
    BROKEN,
    ONCE,
    Receipt,
    at_signal,
    declined,
    failing,
    go,
    paid,
    pay,
    pay_and_wait,
    refund,
    until_status,
    waits,
)
from yieldwork.dsl import (
    Activity,
    All,
    AlreadyStarted,
    Call,
    Child,
    Commit,
    Compensate,
    ContinueAsNew,
    InDoubt,
    Map,
    NewId,
    NotHandled,
    Program,
    Signal,
    Sleep,
    Spawn,
    UndoFailed,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Fake, Simulation, check_replay


async def owed(run):
    return [each.id for each in (await run.status()).owed]


@workflow
def refunds(name: str) -> Program[None]:
    yield Activity(refund, name)


@workflow
def varied() -> Program[None]:
    yield paid("kept")
    yield Commit()
    key, held = (yield from NewId()), []

    def release():
        while held:
            yield Activity(refund, held.pop())

    yield Activity(pay, key)
    yield Compensate(undo=Call(release))
    held.append(key)
    yield Compensate(Activity(pay, "child"), undo=Child(refunds, "child"))
    yield Spawn(Call(pay_and_wait, ["task"]))
    yield Signal(go)


async def test_undo_runs_every_kind_of_undo_that_a_terminated_run_owes_once(durable):
    async with durable(varied, refunds) as stage:
        run = await stage.start(varied)
        await until_status(stage, run, lambda it: it.waiting == ("Signal(go)",) * 2)
        await run.terminate()
        assert await owed(run) == ["refund", "refunds", "release"]
        assert (await run.status()).needs_attention
        with pytest.raises(NotHandled, match="owes 'refund', 'refunds', 'release'"):
            await run.rerun()
        key = LEDGER[1]
        await run.undo(reason="terminated by mistake", by="ann")
        await run.undo()
        assert LEDGER[4:] == ["-task", "-child", f"-{key}"]
        status = await run.status()
        assert (status.state, status.owed, status.needs_attention) == ("terminated", (), False)
        assert "undo by ann: terminated by mistake" in await run.transcript()


async def test_operators_who_undo_at_once_all_wait_for_one_undo_which_replays(server, tmp_path):
    async with server(waits) as stage:
        run = await stage.start(waits, ["a", "b"])
        await at_signal(stage, run)
        await run.terminate()

        async def undo():
            await stage.client.handle("waits", run.id, returns=str).undo()
            return list(LEDGER)

        assert await asyncio.gather(*(undo() for _ in range(4))) == [["a", "b", "-b", "-a"]] * 4
        query = f"WorkflowId STARTS_WITH '{run.id}/undo'"
        listing = stage.client.list(query=query)
        await eventually(listing.count)
        (undoing,) = (await listing.page()).runs
        history = await stage.client.sdk.get_workflow_handle(undoing.id).fetch_history()
        (tmp_path / "undo.json").write_text(history.to_json())
        check_replay([waits], tmp_path / "undo.json")
        with pytest.raises(NotHandled, match="one of yieldwork's own runs"):
            await stage.client.handle(waits, undoing.id).rerun()


def _in_flight(plain: bool) -> Program[None]:
    yield paid("a")
    step = Activity(steps.held, "b", timeout=1)
    undo = Activity(refund, "b") if plain else lambda _: Activity(refund, "b")
    yield Compensate(step, undo=undo)
    yield paid("never")


@workflow
def in_flight(plain: bool) -> Program[None]:
    yield from _in_flight(plain)


@workflow(inline=True)
def in_flight_inline(plain: bool) -> Program[None]:
    yield from _in_flight(plain)


@pytest.mark.parametrize("program", [in_flight, in_flight_inline])
async def test_a_step_that_was_under_way_is_undone_after_its_attempt_has_stopped(driver, program):
    async with driver(program) as stage:
        began = time.monotonic()
        run = await stage.start(program, True)
        await stage.begun("b")
        await run.terminate()
        stop = ["yieldwork.stop"] * (stage.name == "client")  # Its activity outlives the run.
        assert await owed(run) == [*stop, "refund#1", "refund#2"]
        await run.undo()
        assert LEDGER == ["a", "-b", "-a"]
        assert stage.name != "workflow" or time.monotonic() - began > 1


def test_an_undo_does_not_overtake_an_attempt_that_outlasts_the_termination():
    late = Fake(lambda name: LEDGER.append(name) or name, takes=0.9)
    sim = Simulation(activities=ACTIVITIES, fakes={steps.held: late})
    run = sim.start(in_flight, True)
    run.terminate()
    run.undo()
    assert LEDGER == ["a", "b", "-b", "-a"]


async def test_a_step_in_doubt_stays_owed_until_it_is_skipped(driver):
    async with driver(in_flight) as stage:
        run = await stage.start(in_flight, False)
        await stage.begun("b")
        await run.terminate()
        with pytest.raises(UndoFailed) as raised:
            await run.undo()
        assert [(type(each), each.step) for each in raised.value.failures] == [(InDoubt, "held")]
        assert (LEDGER, await owed(run)) == (["a", "-a"], ["held"])
        with pytest.raises(NotHandled, match="it owes 'held'"):
            await run.skip("refund")
        await run.skip("held", reason="the bank has no such payment", by="ann")
        assert (LEDGER, await owed(run)) == (["a", "-a"], [])
        assert "skip held by ann: the bank has no such payment" in await run.transcript()


async def test_a_result_that_the_run_never_saw_is_undone_and_what_never_started_is_not(
    temporal_client,
):
    client, served = temporal_client, [*ACTIVITIES, steps.held]
    async with Worker(client, activities=served):
        async with Worker(client, workflows=[unseen], build_id="other"):
            run = await client.start(unseen)
            await eventually(lambda: "b" in steps.BEGUN)
        steps.OPEN.add("b")
        describe = client.sdk.get_workflow_handle(run.id).describe

        async def ended():
            return (await describe()).raw_description.HasField("pending_workflow_task")

        await eventually(ended)
        await run.terminate()
    assert await owed(run) == ["refund"]
    async with Worker(client, workflows=[unseen], activities=served):
        by_name = client.handle("unseen", run.id, returns=None)
        assert await owed(by_name) == ["refund"]
        await by_name.undo()
    assert LEDGER == ["b", "-B"]


@workflow
def unseen() -> Program[None]:
    def first():
        yield Compensate(Activity(steps.held, "b"), undo=lambda it: Activity(refund, it))
        yield paid("next")

    yield All(Call(first), paid("queued", task_queue="nobody"))


async def test_after_undo_failed_only_the_undos_that_failed_run_again(durable):
    BROKEN.update(["-a!", "-c!"])
    async with durable(declined) as stage:
        run = await stage.start(declined, ["a", "b", "c"])
        with pytest.raises(UndoFailed):
            await run.result()
        assert await owed(run) == ["refund#1", "refund#2"]
        BROKEN.remove("-a!")
        with pytest.raises(UndoFailed, match="code=7"):
            await run.undo()
        assert await owed(run) == ["refund"]
        BROKEN.clear()
        await run.undo()
        assert LEDGER[3:] == ["-b", "-a", "-c"]
        await run.rerun(reason="the card works now", by="ann")
        with pytest.raises(Declined):
            await run.result()
        assert LEDGER[6:] == ["a", "b", "c", "-c", "-b", "-a"]
        assert "rerun by ann: the card works now" in await run.transcript()


@workflow
def carries(first: bool) -> Program[None]:
    yield paid(f"first={first}", retry=ONCE)
    if first:
        yield ContinueAsNew(False, undos="carry")
    yield Signal(go)


async def test_a_failing_undo_of_an_undo_run_is_mended_through_the_same_handle(durable):
    BROKEN.add("-first=True")
    async with durable(carries) as stage:
        run = await stage.start(carries, True)
        await at_signal(stage, run)
        await run.terminate()
        await run.undo(wait=False)
        (step,) = await failing(stage, run)
        assert (step.name, step.undo, await owed(run)) == ("refund", True, ["refund"])
        BROKEN.clear()
        await run.retry("refund")
        await run.undo()
        assert LEDGER[2:] == ["-first=False", "-first=True"]
        await run.rerun()
        await at_signal(stage, run)
        assert LEDGER[4:] == ["first=True", "first=False"]
        with pytest.raises(AlreadyStarted, match="its run is running"):
            await run.rerun()


@workflow
def is_mended_first() -> Program[None]:
    yield paid("a")
    yield Sleep(0.01)  # From here on, the kernel's numbers are not the activities' ids.
    yield Compensate(Activity(pay, "b", retry=ONCE), undo=lambda it: Activity(refund, it.name))
    yield paid("c")
    yield Signal(go)


async def test_a_run_that_an_operator_has_mended_replays_and_is_undone(driver):
    BROKEN.add("b")
    async with driver(is_mended_first) as stage:
        run = await stage.start(is_mended_first)
        await failing(stage, run)
        await run.resolve("pay", Receipt("by hand", 1), by="ann")
        await at_signal(stage, run)
        await run.terminate()
        assert "resolve by ann" in await stage.handle(is_mended_first, run.id).transcript()
        await run.undo()
        assert LEDGER == ["a", "c", "-c", "-by hand", "-a"]


@workflow
def has_a_child(id: str) -> Program[None]:
    yield paid("a")
    yield Compensate(Child(waits, ["inner"], id=id), undo=lambda _: Activity(refund, "child"))


async def test_a_child_that_unwinds_at_the_termination_is_not_undone_again(durable, id):
    async with durable(has_a_child, waits) as stage:
        run = await stage.start(has_a_child, id)
        await stage.until(lambda: "inner" in LEDGER)
        await at_signal(stage, stage.handle(waits, id))
        await run.status()  # The query waits for the task in which it sees its child's start.
        await run.terminate()
        await run.undo()
        assert (LEDGER, await owed(run)) == (["a", "inner", "-inner", "-a"], [])


@workflow
def has_a_bug() -> Program[None]:
    yield paid("a")
    yield paid("b")
    raise KeyError("oops")


async def test_a_run_that_was_terminated_while_stuck_is_undone_with_its_bug_in_place(server):
    async with server(has_a_bug) as stage:
        run = await stage.start(has_a_bug)
        await until_status(stage, run, lambda it: it.state == "stuck")
        with pytest.raises(NotHandled, match="is stuck"):
            await run.retry("pay")
        await run.terminate()
        assert await owed(run) == ["refund#1", "refund#2"]
        await run.undo()
    assert LEDGER == ["a", "b", "-b", "-a"]


def test_so_is_a_simulated_one():
    sim = Simulation(activities=ACTIVITIES)
    with pytest.raises(KeyError):
        sim.start(has_a_bug, id="buggy")
    run = sim.handle(has_a_bug, "buggy")
    assert run.status().error.startswith("KeyError: 'oops' at ")
    run.terminate()
    run.undo()
    assert LEDGER == ["a", "b", "-b", "-a"]


async def test_a_run_that_the_server_timed_out_is_undone(server):
    async with server(waits) as stage:
        run = await stage.client.start_named("waits", ["a"], returns=str, timeout=1.5)
        await until_status(stage, run, lambda it: it.state == "timed_out")
        await run.undo()
        assert LEDGER in (["a", "-a"], [])  # A busy machine may not have begun it.
        assert await owed(run) == []


async def test_a_run_that_never_began_owes_nothing_and_two_reruns_start_one_run(temporal_client):
    run = await temporal_client.start(waits, ["a"], memo={"team": "pay"})
    await run.terminate()
    assert not (await run.status()).needs_attention
    await asyncio.gather(run.rerun(), run.rerun(), return_exceptions=True)
    described = await temporal_client.sdk.get_workflow_handle(run.id).describe()
    assert await described.memo_value("team") == "pay"
    await run.send(go)
    async with Worker(temporal_client, workflows=[waits], activities=ACTIVITIES):
        assert await run.result() == "done"
    assert LEDGER == ["a"]
    with pytest.raises(NotHandled, match="has completed, and owes nothing"):
        await run.undo()


@workflow
def maps() -> Program[None]:
    yield Map(pay, ["a", "b"], undo=refund)
    yield Signal(go)


async def test_a_map_that_a_terminated_run_had_finished_is_undone(durable):
    async with durable(maps) as stage:
        run = await stage.start(maps)
        await at_signal(stage, run)
        await run.terminate()
        await run.undo()
        assert sorted(LEDGER) == ["-a", "-b", "a", "b"]


def test_thousands_of_undos_fit_in_an_undo_run():
    undone, names = [], [str(number) for number in range(2_500)]
    sim = Simulation(fakes={pay: lambda name: Receipt(name, 1), refund: undone.append})
    run = sim.start(waits, names)
    run.terminate()
    assert [each.id for each in run.status().owed][-2:] == ["refund#50", "more"]
    run.undo()
    assert (undone, run.status().owed) == (names[::-1], ())


async def test_an_interpreted_run_has_its_activities_undone_and_other_undos_left_owed(interpreter):
    async with interpreter(varied, refunds) as stage:
        run = await stage.start(varied)
        await until_status(stage, run, lambda it: it.waiting == ("Signal(go)",) * 2)
        await run.terminate()
        with pytest.raises(UndoFailed, match="only its program can run this undo"):
            await run.undo()
        assert (LEDGER[4:], await owed(run)) == (["-task"], ["refunds", "release"])
        await run.skip("release")
        await run.skip("refunds")
        with pytest.raises(NotHandled, match=r"call interpret\(\) again"):
            await run.rerun()


async def test_an_interpreted_run_that_ended_in_undo_failed_is_listed_and_undone(interpreter):
    BROKEN.add("-a!")
    async with interpreter(declined) as stage:
        run = await stage.start(declined, ["a", "b"])
        with pytest.raises(UndoFailed):
            await run.result()
        query = f"WorkflowId = '{run.id}'"
        await eventually(lambda: stage.client.count(attention=True, query=query))
        BROKEN.clear()
        await run.undo()
        assert (LEDGER, await owed(run)) == (["a", "b", "-b", "-a"], [])


@workflow
def owes_a_refund() -> Program[None]:
    yield Compensate(undo=Activity(refund, "a"))
    yield Signal(go)


async def test_a_skip_waits_for_a_worker_that_status_gives_up_on(temporal_client):
    def worker():
        return Worker(temporal_client, workflows=[owes_a_refund], activities=ACTIVITIES)

    async with worker():
        started = await temporal_client.start(owes_a_refund)
        await at_signal(LiveStage("workflow", temporal_client), started)
        await started.terminate()
    run = temporal_client.handle("owes_a_refund", started.id, returns=None)
    skipping = asyncio.create_task(run.skip("refund"))
    assert [await owed(run), await owed(run)] == [["unknown"]] * 2 and not skipping.done()
    async with worker():
        await skipping
        assert await owed(run) == []
