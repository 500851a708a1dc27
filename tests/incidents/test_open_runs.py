"""`status().failing`, parking, and the four actions on a step."""

import asyncio

import pytest

from tests.corpus import steps
from tests.corpus.steps import LEDGER, Declined
from tests.incidents.bank import (
    ACTIVITIES,
    BROKEN,
    IDS,
    ONCE,
    PARK,
    THRICE,
    Receipt,
    at_signal,
    declined,
    failing,
    go,
    paid,
    pay,
    refund,
    stubborn,
    until_status,
    waits,
)
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Call,
    Child,
    CodecError,
    Compensate,
    Failure,
    NotHandled,
    Program,
    Retry,
    RunCancelled,
    RunNotFound,
    UndoFailed,
    UsageError,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.testing import Simulation, explore

POLICIES = {"backs off": ONCE, "parked": PARK}


def _payment(policy: str, batch: bool) -> Program[Receipt]:
    step = Compensate(Activity(pay, "b", retry=POLICIES[policy]), undo=Activity(refund, "b"))
    yield paid("a")
    if batch:
        return (yield from All(step, Activity(pay, "c", retry=POLICIES[policy]), batch=2))[0]
    return (yield from step)


@workflow
def pays(policy: str, batch: bool) -> Program[Receipt]:
    return (yield from _payment(policy, batch))


@workflow(inline=True)
def pays_inline(policy: str, batch: bool) -> Program[Receipt]:
    return (yield from _payment(policy, batch))


@pytest.fixture(params=["plain", "batched", "inline"])
def kind(request):
    return request.param


@pytest.fixture(params=list(POLICIES))
def policy(request):
    return request.param


@pytest.fixture
async def troubled(driver, kind, policy):
    """A stage, a run of which one payment is failing, and that step."""
    BROKEN.add("b")
    program = pays_inline if kind == "inline" else pays
    async with driver(program) as stage:
        run = await stage.start(program, policy, kind == "batched")
        parked = policy == "parked"
        status = await until_status(
            stage, run, lambda it: it.failing and it.failing[0].parked == parked
        )
        (step,) = status.failing
        assert (step.name, step.error) == ("pay", "ConnectionError: no line to b")
        assert (step.attempt, step.undo, status.needs_attention) == (1 + parked, False, parked)
        assert [each.startswith("Activity(pay, 'b'") for each in status.waiting] == [True]
        yield stage, run, step


async def test_retry_tries_a_step_now_under_the_same_id(troubled):
    _, run, step = troubled
    BROKEN.clear()
    await run.retry(step.id, reason="the line is back", by="ann")
    assert await run.result() == Receipt("b", 100)
    assert LEDGER.count("b") == 1
    assert [each.endswith(step.id) for each in IDS["b"]] == [True]
    assert "retry by ann: the line is back" in await run.transcript()
    assert not (await run.status()).needs_attention


async def test_resolve_gives_a_result_and_a_wrong_request_changes_nothing(troubled):
    _, run, step = troubled
    with pytest.raises(CodecError, match=r"result of pay.*cents"):
        await run.resolve("pay", {"name": "b", "cents": "many"})
    with pytest.raises(NotHandled, match=rf"try 'pay' \(id '{step.id}'\)"):
        await run.resolve("pya", Receipt("b", 7))
    with pytest.raises(NotHandled, match="resolve or fail it"):
        await run.skip("pay")
    assert (await run.status()).failing == (step,)
    await run.resolve("pay", Receipt("b", 7), reason="paid by phone", by="ann")
    assert await run.result() == Receipt("b", 7)
    assert "b" not in LEDGER
    assert "resolve by ann: paid by phone" in await run.transcript()


async def test_fail_raises_in_the_program_and_leaves_the_step_in_doubt(troubled):
    _, run, _ = troubled
    await run.fail("pay", reason="the card is stolen", by="ann")
    with pytest.raises(ActivityFailed, match="FailedByOperator: by ann: the card is stolen"):
        await run.result()
    assert [each for each in LEDGER if each != "c"] == ["a", "-b", "-a"]
    assert (await run.status()).error.startswith("ActivityFailed: pay: FailedByOperator")


async def test_a_cancel_reaches_a_parked_step(driver):
    BROKEN.add("b")
    async with driver(pays) as stage:
        run = await stage.start(pays, "parked", False)
        await until_status(stage, run, lambda it: it.needs_attention)
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        assert (LEDGER, (await run.status()).needs_attention) == (["a", "-b", "-a"], False)


async def test_a_retry_that_fails_again_parks_again_and_keeps_counting(driver):
    BROKEN.add("b")
    async with driver(pays) as stage:
        run = await stage.start(pays, "parked", False)
        (first,) = (await until_status(stage, run, lambda it: it.needs_attention)).failing
        await run.retry("pay")
        (again,) = (await until_status(stage, run, lambda it: it.needs_attention)).failing
        assert (again.id, again.attempt, again.parked) == (first.id, 4, True)
        await run.resolve("pay", Receipt("b", 1))
        await run.result()


async def test_an_undo_that_keeps_failing_needs_attention_until_it_is_skipped(driver):
    BROKEN.add("-b")
    async with driver(declined) as stage:
        run = await stage.start(declined, ["a", "b"])
        status = await until_status(stage, run, lambda it: it.needs_attention)
        (step,) = status.failing
        assert (status.state, step.name, step.undo) == ("running", "refund", True)
        assert step.attempt >= 3
        await run.skip("refund", reason="refunded by hand", by="ann")
        with pytest.raises(Declined):
            await run.result()
        assert (LEDGER, (await run.status()).owed) == (["a", "b", "-a"], ())
        assert "skip by ann: refunded by hand" in await run.transcript()


async def test_an_undo_that_is_made_to_fail_is_owed(driver):
    BROKEN.add("-b")
    async with driver(declined) as stage:
        run = await stage.start(declined, ["a", "b"])
        await failing(stage, run)
        await run.fail("refund")
        with pytest.raises(UndoFailed):
            await run.result()
        status = await run.status()
        assert ([each.name for each in status.owed], status.needs_attention) == (["refund"], True)


def _reversal():
    receipt = yield from Activity(pay, "back", retry=ONCE)
    yield All(*(Activity(refund, f"{receipt.name}{n}", retry=THRICE) for n in (1, 2, 3)), batch=3)


@workflow
def reverses() -> Program[None]:
    yield Compensate(undo=Call(_reversal))
    raise Declined(1)


async def test_inside_a_larger_undo_only_a_step_with_no_result_can_be_skipped(driver):
    BROKEN.update(["back", "-back1", "-back2"])
    async with driver(reverses) as stage:
        run = await stage.start(reverses)
        await failing(stage, run)
        with pytest.raises(NotHandled, match="needs the result of pay"):
            await run.skip("pay")
        await run.resolve("pay", Receipt("back", 1))
        first, second = (await until_status(stage, run, lambda it: it.needs_attention)).failing
        with pytest.raises(NotHandled, match=f"give an id: '{first.id}', '{second.id}'"):
            await run.skip("refund")
        await run.skip(first.id)
        BROKEN.clear()
        with pytest.raises(Declined):
            await run.result()
        assert LEDGER == ["-back3", "-back2"]


@workflow
def times_out() -> Program[int]:
    calls = (Activity(steps.held, name, timeout=0.8, retry=ONCE) for name in "ab")
    return len((yield from All(*calls, batch=2)))


async def test_a_batch_that_fails_as_a_whole_is_acted_on_as_a_whole(driver):
    async with driver(times_out) as stage:
        run = await stage.start(times_out)
        (step,) = await failing(stage, run)
        assert step.name == "held.batch"
        with pytest.raises(NotHandled, match="is 2 calls"):
            await run.resolve(step.id, "A")
        if stage.name != "simulation":
            steps.OPEN.update("ab")
            await run.retry(step.id)
            assert await run.result() == 2
            return
        await run.fail(step.id)
        with pytest.raises(ActivityFailed, match="FailedByOperator"):
            await run.result()


async def test_two_operators_at_once_run_nothing_twice(server):
    BROKEN.add("b")
    async with server(pays) as stage:
        retried, resolved = [await stage.start(pays, "backs off", False) for _ in range(2)]
        await failing(stage, retried)
        await failing(stage, resolved)
        BROKEN.clear()
        both = await asyncio.gather(*(retried.retry("pay") for _ in "12"), return_exceptions=True)
        assert all(isinstance(each, Failure | None) for each in both)
        await retried.result()
        values = Receipt("x", 1), Receipt("y", 2)
        asks = (resolved.resolve("pay", each) for each in values)
        both = await asyncio.gather(*asks, return_exceptions=True)
        assert both.count(None) == 1
        assert await resolved.result() == values[both.index(None)]
        assert LEDGER.count("b") == 1


@workflow
def is_stubborn() -> Program[Receipt]:
    return (yield from Activity(stubborn, "s", retry=THRICE))


async def test_an_attempt_that_succeeds_while_it_is_being_resolved_keeps_its_result(server):
    async with server(is_stubborn) as stage:
        run = await stage.start(is_stubborn)
        await stage.begun("s")
        resolving = asyncio.create_task(run.resolve("stubborn", Receipt("by hand", 1)))
        handle = stage.client.sdk.get_workflow_handle(run.id)

        async def asked_to_stop():
            events = (await handle.fetch_history()).events
            return any(
                e.HasField("activity_task_cancel_requested_event_attributes") for e in events
            )

        await stage.until(asked_to_stop)
        steps.OPEN.add("s")
        with pytest.raises(NotHandled, match="its own result stands"):
            await resolving
        assert await run.result() == Receipt("s", 100)


@workflow
def calls_what_no_worker_has() -> Program[int]:
    return (yield from Activity.named("removed", 1, returns=int))


async def test_a_step_that_no_worker_has_can_be_resolved(server):
    async with server(calls_what_no_worker_has) as stage:
        run = await stage.start(calls_what_no_worker_has)
        await failing(stage, run)
        assert (await run.status()).needs_attention
        await run.resolve("removed", 5)
        assert await run.result() == 5


async def test_a_healthy_or_unknown_run_takes_no_action(driver):
    async with driver(waits) as stage:
        run = await stage.start(waits, ["a"])
        await at_signal(stage, run)
        with pytest.raises(NotHandled, match="nothing is"):
            await run.retry("pay")
        with pytest.raises(NotHandled, match=r"cancel\(\)"):
            await run.undo()
        with pytest.raises(RunNotFound):
            await stage.handle(waits, "no such run").retry("pay")
        with pytest.raises(UsageError, match="reason= must be a string"):
            await run.fail("pay", reason="x" * 3_000)
        assert not (await run.status()).needs_attention
        await run.send(go)
        assert await run.result() == "done"


async def test_another_client_finds_and_mends_an_interpreted_run(interpreter):
    BROKEN.add("-a")
    async with interpreter(declined) as stage:
        run = await stage.start(declined, ["a"])
        other = Client(stage.client.sdk)
        await stage.until(lambda: other.count(attention=True, query=f"WorkflowId = '{run.id}'"))
        handle = other.handle(declined, run.id)
        await handle.skip("refund", by="ann")
        with pytest.raises(Declined):
            await run.result()
        assert "skip by ann" in await handle.transcript()


def test_only_an_activity_can_be_parked():
    with pytest.raises(UsageError, match="only an Activity"):
        Child(waits, [], retry=PARK)
    with pytest.raises(UsageError, match="'fail' or 'park'"):
        Retry(then="pause")


def test_explore_fails_a_step_that_it_has_parked():
    endings = []

    def scenario(faults):
        steps.reset()
        run = Simulation(activities=ACTIVITIES, faults=faults).start(pays, "parked", False)
        try:
            run.result()
        except Failure:
            endings.append(run.transcript())

    explore(scenario)
    assert any("pay is parked" in each and "fail by explore" in each for each in endings)
