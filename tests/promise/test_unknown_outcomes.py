"""A step that may have taken effect is never passed over in silence."""

import contextlib

import pytest
from temporalio import activity

from tests.corpus import steps
from tests.corpus.steps import LEDGER, Declined, decline, endless, held, revert, step, undoable
from tests.drivers import eventually, wait_for_line
from tests.sagas.gates import replay
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Call,
    Child,
    Compensate,
    Failure,
    InDoubt,
    Program,
    Retry,
    RunCancelled,
    Sleep,
    Timeout,
    UndoFailed,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Fake, Simulation

ONCE, SOON = Retry(attempts=1), Retry(first=0.01)
BACK = Activity(revert, "a")
COVERS = {
    "if_unknown": {"undo": lambda _: Activity(revert, "by result"), "if_unknown": BACK},
    "command": {"undo": BACK},
    "function": {"undo": lambda _: BACK},
    "none": {"undo": BACK, "if_unknown": None},
}


async def lose_answer(name: str) -> None:
    LEDGER.append(name)
    raise ConnectionResetError


async def lose_answer_then_decline(name: str) -> None:
    if activity.info().attempt == 1:
        await lose_answer(name)
    raise Declined(51)


ACTIVITIES = [lose_answer, lose_answer_then_decline]


@workflow
def falls_back(cover: str, how: str) -> Program[str]:
    first = {
        "crash": Activity(lose_answer, "a", retry=ONCE),
        "declined later": Activity(lose_answer_then_decline, "a", retry=SOON),
        "declined later, locally": Activity(lose_answer_then_decline, "a", retry=SOON, local=True),
        "declined later, in a batch": All(
            Activity(lose_answer_then_decline, "a", retry=SOON), batch=2
        ),
        "declined": Activity(decline, 51),
    }
    try:
        yield Compensate(first[how], **COVERS[cover])
    except Failure as failure:
        yield Activity(step, "b")
        return type(failure).__name__


@pytest.mark.parametrize(
    ("cover", "how", "raised", "ledger", "owed"),
    [
        ("if_unknown", "crash", "ActivityFailed", ["a", "-a", "b"], []),
        ("command", "crash", "ActivityFailed", ["a", "-a", "b"], []),
        ("function", "crash", "UndoFailed", ["a", "b"], ["lose_answer"]),
        ("none", "crash", "ActivityFailed", ["a", "b"], []),
        ("if_unknown", "declined later", "Declined", ["a", "-a", "b"], []),
        ("command", "declined later, locally", "Declined", ["a", "-a", "b"], []),
        ("command", "declined later, in a batch", "Declined", ["a", "-a", "b"], []),
        ("function", "declined later", "Declined", ["a", "b"], ["lose_answer_then_decline"]),
        ("command", "declined", "Declined", ["b"], []),
        ("function", "declined", "Declined", ["b"], []),
    ],
)
async def test_a_step_in_doubt_is_undone_or_reported_before_its_failure_is_caught(
    driver, cover, how, raised, ledger, owed
):
    async with driver(falls_back, activities=ACTIVITIES) as stage:
        run = await stage.start(falls_back, cover, how)
        assert (await run.result(), stage.ledger) == (raised, ledger)
        assert [each.name for each in (await run.status()).owed] == owed


@workflow
def interrupted(cover: str, queue: str | None) -> Program[None]:
    options = {"task_queue": queue} if queue else {}
    yield Compensate(Activity(endless, "a", **options), **COVERS[cover])


async def test_an_interrupted_step_whose_undo_needs_its_result_is_named(driver):
    async with driver(interrupted) as stage:
        run = await stage.start(interrupted, "function", None)
        await stage.begun("a")
        await run.cancel()
        with pytest.raises(UndoFailed, match="endless may have taken effect") as raised:
            await run.result()
        assert [type(each) for each in raised.value.failures] == [InDoubt]


async def test_an_interrupted_step_is_undone_by_a_plain_undo(driver):
    async with driver(interrupted) as stage:
        run = await stage.start(interrupted, "command", None)
        await stage.begun("a")
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        assert stage.ledger == ["-a"]


@workflow
def cancelled_in_back_off() -> Program[None]:
    yield Compensate(Activity(lose_answer, "a", retry=Retry(first=600)), undo=BACK)


@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_a_queued_step_is_a_clear_no_and_one_between_attempts_is_not(temporal_client, how):
    steps.reset()
    client, flows = temporal_client, [interrupted, cancelled_in_back_off]

    async def attempt_of(run):
        if how == "start":
            found = (await client.sdk.get_workflow_handle(run.id).describe()).raw_description
            return max((each.attempt for each in found.pending_activities), default=0)
        return 2 * bool(LEDGER) or "Activity(" in await run.transcript()

    async with Worker(client, workflows=flows, activities=[*ACTIVITIES, revert]):
        for args, attempt, ledger in (
            ((interrupted, "function", "nobody-polls-this"), 1, []),
            ((interrupted, "command", "nobody-polls-this"), 1, []),
            ((cancelled_in_back_off,), 2, ["a", "-a"]),
        ):
            run = await getattr(client, how)(*args)

            async def reached(run=run, attempt=attempt):
                return await attempt_of(run) == attempt

            await eventually(reached)
            await run.cancel()
            with pytest.raises(RunCancelled):
                await run.result()
            assert ledger == LEDGER
            if how == "start":
                await replay(client, run, args[0])


@workflow
def never_picked_up() -> Program[None]:
    yield Compensate(
        Activity(step, "a", task_queue="nobody", queue_timeout=0.2), **COVERS["function"]
    )


@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_a_step_that_timed_out_in_its_queue_is_a_clear_no(temporal_client, how):
    async with Worker(temporal_client, workflows=[never_picked_up]):
        with pytest.raises(ActivityFailed, match="schedule to start"):
            await (await getattr(temporal_client, how)(never_picked_up)).result()


@workflow
def unwinds() -> Program[None]:
    yield undoable("inner")
    yield Activity(steps.crash, "down", retry=ONCE)


@workflow
def nests(as_child: bool, cover: str) -> Program[None]:
    yield Compensate((Child if as_child else Call)(unwinds), **COVERS[cover])


@pytest.mark.parametrize("as_child", [True, False], ids=["Child", "Call"])
@pytest.mark.parametrize(
    ("cover", "more"), [("function", []), ("command", []), ("if_unknown", ["-a"])]
)
async def test_a_program_that_unwound_answers_for_itself(driver, as_child, cover, more):
    async with driver(nests, unwinds) as stage:
        with pytest.raises(ActivityFailed):
            await (await stage.start(nests, as_child, cover)).result()
        assert stage.ledger == ["inner", "-inner", *more]


@workflow
def gives_up_waiting() -> Program[None]:
    with contextlib.suppress(Failure):
        yield Compensate(Timeout(Activity(held, "a"), 1), undo=BACK)
    yield Activity(step, "b")


async def test_an_undo_does_not_overtake_the_step_that_a_timeout_left_running(driver):
    async with driver(gives_up_waiting) as stage:
        run = await stage.start(gives_up_waiting)
        await wait_for_line(stage, run, "raised TimedOut")
        started = "a" in steps.BEGUN or stage.name == "simulation"
        steps.OPEN.add("a")
        await run.result()
        assert stage.ledger == ["a", "-a", "b"] or (not started and stage.ledger == ["b"])


def test_however_long_that_step_takes():
    done = []
    fakes = {
        held: Fake(lambda name: done.append(name) or name, takes=200),
        revert: lambda _: done.append("-a"),
        step: str,
    }
    Simulation(fakes=fakes).execute(gives_up_waiting)
    assert done == ["a", "-a"]


@workflow
def fails_to_undo() -> Program[None]:
    yield Compensate(undo=Activity(decline, 7))
    yield Sleep(0.001)
    raise Declined(1)


async def test_an_undo_that_fails_for_good_is_owed(driver):
    async with driver(fails_to_undo) as stage:
        run = await stage.start(fails_to_undo)
        with pytest.raises(UndoFailed):
            await run.result()
        (owed,) = (await run.status()).owed
        assert (owed.name, "Declined(code=7" in owed.reason) == ("decline", True)


@workflow
def waits_in_a_step() -> Program[None]:
    yield Compensate(Sleep(60), undo=lambda _: BACK)


def test_a_step_that_only_waits_is_never_in_doubt():
    run = Simulation(fakes={revert: Fake(LEDGER.append)}).start(waits_in_a_step)
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result()
