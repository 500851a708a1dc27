"""What `undo()` makes of the outcomes that came after a terminated run's last workflow task."""

import contextlib

import pytest

from tests.corpus import steps
from tests.corpus.steps import LEDGER
from tests.incidents.bank import ACTIVITIES, at_signal, go, paid, pay, refund, until_status, waits
from yieldwork.dsl import (
    Activity,
    All,
    Attempt,
    Call,
    Channel,
    Child,
    Commit,
    Compensate,
    ContinueAsNew,
    Map,
    Program,
    RunCancelled,
    RunNotFound,
    Serve,
    Shield,
    Signal,
    Sleep,
    UndoFailed,
    workflow,
)
from yieldwork.testing import Simulation

orders = Channel("orders", str)


async def child_waits(stage, run, id, program=waits):
    """Wait until the child with this id is at its signal, and `run` has seen it start."""
    child = stage.handle(program, id)

    async def waiting():
        with contextlib.suppress(RunNotFound):
            return "Signal(go)" in "".join((await child.status()).waiting)

    await stage.until(waiting)
    await run.status()  # The query waits for the task in which it sees its child's start.
    return child


def _optional_child(id):
    return Attempt(Compensate(Child(waits, [], id=id), undo=Activity(refund, "child")))


def _order(id: str) -> Program[None]:
    yield paid("a")
    yield _optional_child(id)


@workflow
def commits(id: str) -> Program[None]:
    yield from _order(id)
    yield Commit()
    yield Signal(go)


@workflow(inline=True)
def commits_inline(id: str) -> Program[None]:
    yield from _order(id)
    yield Commit()
    yield Signal(go)


@workflow
def continues(id: str) -> Program[None]:
    yield from _order(id)
    yield ContinueAsNew(id, undos="commit")


@workflow
def serves(id: str) -> Program[None]:
    yield Serve(orders, _order)


@workflow
def empties_a_list(id: str) -> Program[None]:
    held = ["a"]

    def release():
        while held:
            yield Activity(refund, held.pop())

    yield Compensate(Activity(pay, "a"), undo=Call(release))
    yield Compensate(Child(waits, [], id=id), undo=Activity(refund, "child"))


@workflow
def goes_on_to_branches(id: str) -> Program[None]:
    yield from _order(id)
    yield Compensate(All(Sleep(60), Activity(pay, "b")), undo=Activity(refund, "b"))


@workflow
def goes_on_to_a_map(id: str) -> Program[None]:
    yield from _order(id)
    yield Compensate(Map(pay, ["b"]), undo=Activity(refund, "b"))


@pytest.mark.parametrize(
    "program",
    [
        commits,
        commits_inline,
        continues,
        serves,
        empties_a_list,
        goes_on_to_branches,
        goes_on_to_a_map,
    ],
)
async def test_what_the_program_would_have_done_next_does_not_change_what_it_owes(
    durable, program, id
):
    async with durable(program, waits) as stage:
        run = await stage.start(program, id, signal=(orders, id))
        await child_waits(stage, run, id)
        await run.terminate()
        await run.undo()
        assert (LEDGER, (await run.status()).owed) == (["a", "-a"], ())


@workflow(inline=True)
def commits_in_its_host() -> Program[None]:
    yield paid("kept")
    yield Commit()
    yield paid("a")
    yield Activity(steps.held, "b", timeout=1)


async def test_a_commit_that_an_inline_program_had_passed_stands(durable):
    async with durable(commits_in_its_host) as stage:
        run = await stage.start(commits_in_its_host)
        await stage.begun("b")
        await run.terminate()
        await run.undo()
        assert LEDGER == ["kept", "a", "-a"]


@workflow
def reuses_an_id(id: str) -> Program[str]:
    child = Child(waits, [], id=id, if_closed="rerun_if_failed")
    return (yield from Compensate(child, undo=Activity(refund, "child")))


async def test_a_child_is_not_judged_by_a_later_run_of_its_id(durable, id):
    async with durable(reuses_an_id, waits) as stage:
        first = await stage.start(reuses_an_id, id)
        child = await child_waits(stage, first, id)
        await first.terminate()
        with pytest.raises(RunCancelled):
            await child.result()
        second = await stage.start(reuses_an_id, id)
        await child_waits(stage, second, id)
        await child.send(go)
        await second.result()
        await first.undo()
        assert (LEDGER, (await first.status()).owed) == ([], ())


def test_a_child_that_has_passed_its_retention_is_in_doubt():
    sim = Simulation(activities=ACTIVITIES)
    run = sim.start(reuses_an_id, "child")
    run.terminate()
    sim._server._children.clear()  # The dev server is too slow to delete a run.
    run.undo()
    assert LEDGER == ["-child"]


@workflow
def finishes(first: bool) -> Program[str]:
    if first:
        yield ContinueAsNew(False)
    yield Shield(Signal(go))
    return "finished"


@workflow
def has_a_child_that_finishes(id: str) -> Program[None]:
    yield Compensate(Child(finishes, True, id=id), undo=lambda it: Activity(refund, it))


@pytest.mark.parametrize("reused", [False, True])
async def test_a_child_that_continued_and_then_completed_is_undone(durable, id, reused):
    async with durable(has_a_child_that_finishes, finishes) as stage:
        run = await stage.start(has_a_child_that_finishes, id)
        child = await child_waits(stage, run, id, finishes)
        await run.terminate()
        await child.send(go)
        await child.result()
        if reused:
            await (await stage.start(finishes, False, id=id, if_closed="rerun")).terminate()
        await run.undo()
        assert LEDGER == ["-finished"]


@workflow
def sleeps() -> Program[str]:
    yield Shield(Sleep(100))
    return "slept"


@workflow
def has_a_child_that_sleeps() -> Program[None]:
    yield Compensate(Child(sleeps), undo=lambda it: Activity(refund, it))


def test_an_undo_that_is_first_made_after_the_termination_finds_its_fake():
    undone = []
    sim = Simulation(fakes={refund: undone.append})
    run = sim.start(has_a_child_that_sleeps)
    run.terminate()
    run.undo()
    assert undone == ["slept"]


@workflow(id=lambda id, name: id)
def refunds(id: str, name: str) -> Program[None]:
    yield Signal(go)
    yield Activity(refund, name)


@workflow(id=lambda id, name: id)
def refunds_regardless(id: str, name: str) -> Program[None]:
    yield Shield(Signal(go))
    yield Shield(Activity(refund, name))


@workflow
def is_undone_by_a_child(id: str, regardless: bool) -> Program[None]:
    undo = Child(refunds_regardless if regardless else refunds, id, "a")
    yield Compensate(Activity(pay, "a"), undo=undo)
    yield Signal(go)


@pytest.mark.parametrize("ending", ["cancelled", "completed", "completes", "is terminated"])
async def test_an_undo_that_is_a_child_with_a_declared_id_takes_effect_once(durable, id, ending):
    async with durable(is_undone_by_a_child, refunds, refunds_regardless) as stage:
        run = await stage.start(is_undone_by_a_child, id, ending != "cancelled")
        await at_signal(stage, run)
        await run.cancel()
        program = refunds if ending == "cancelled" else refunds_regardless

        async def attached():
            return "attached" in await run.transcript()

        child = await child_waits(stage, run, id, program)
        await run.terminate()
        if ending == "cancelled":
            await until_status(stage, child, lambda it: it.state == "cancelled")
        elif ending == "completed":
            await child.send(go)
            await child.result()
        await run.undo(wait=False)
        if ending != "cancelled":
            await stage.until(attached)
        if ending == "is terminated":
            await child.terminate()
        if ending != "completed":
            await child_waits(stage, run, id, program)
            await child.send(go)
        await run.undo()
        assert (LEDGER, (await run.status()).owed) == (["a", "-a"], ())


def test_a_run_that_completed_with_other_arguments_does_not_pass_for_that_undo():
    sim = Simulation(activities=ACTIVITIES)
    sim.start(refunds, "shared", "other", signal=(go, None)).result()
    run = sim.start(is_undone_by_a_child, "shared", False)
    run.terminate()
    with pytest.raises(UndoFailed, match="AlreadyStarted"):
        run.undo()
