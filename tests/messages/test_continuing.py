import asyncio
import contextlib
import threading

import pytest
from temporalio._workflow_context import _WorkflowLogicFlag

from tests.corpus import steps
from tests.corpus.steps import Declined, slow, step, undoable
from tests.drivers import SimulatedStage, eventually
from yieldwork.dsl import (
    Activity,
    Channel,
    ContinueAsNew,
    Info,
    Join,
    LimitExceeded,
    NotHandled,
    Now,
    Poll,
    Program,
    Publish,
    Receive,
    Reply,
    RunCancelled,
    RunNotFound,
    RunTimedOut,
    Serve,
    Signal,
    Sleep,
    Spawn,
    State,
    Unanswered,
    Until,
    Update,
    UsageError,
    unguarded,
    workflow,
)
from yieldwork.interpreters.client import Limits
from yieldwork.interpreters.local import run as local_run
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

go = Channel("go", None)
items = Channel("items", int)
blobs = Channel("blobs", str)
add = Update("add", int, int)
total = State("total", int)


@workflow
def collects(seen: list[int]) -> Program[list[int]]:
    for _ in range(3):
        seen.append((yield from Signal(items)))
        yield Publish(total, len(seen))
        if seen[-1] == 200:
            return seen
    yield ContinueAsNew(seen)


async def test_a_collector_sees_each_message_once_and_in_order(driver):
    async with driver(collects) as stage:
        run = await stage.start(collects, [])

        async def caught_up():
            with contextlib.suppress(NotHandled):
                return await run.read(total) == number

        for number in range(1, 201):
            await run.send(items, number)
            if number in (40, 41, 130):
                await stage.until(caught_up)
        assert await run.result() == list(range(1, 201))


@workflow(updates=[add])
def adds(sum: int) -> Program[None]:
    handled = 0

    def handle(amount):
        nonlocal sum, handled
        yield undoable(str(amount))
        sum, handled = sum + amount, handled + 1
        yield Publish(total, sum)
        return sum

    yield Spawn(Serve(add, handle, limit=2))
    yield Until(lambda: handled >= 3)
    yield ContinueAsNew(lambda: (sum,))


async def test_each_update_applies_once_or_its_caller_is_told(driver):
    async with driver(adds) as stage:
        run = await stage.start(adds, 0)
        answered = []

        async def keep_asking(first):
            for amount in range(first, 60, 6):
                with contextlib.suppress(Unanswered, RunNotFound):
                    await run.ask(add, amount)
                    answered.append(amount)
                    if len(answered) == 30:
                        await run.cancel()

        await asyncio.gather(*map(keep_asking, range(1, 7)))
        with pytest.raises(RunCancelled):
            await run.result()
        applied = list(map(int, stage.ledger))
        kept = [each for each in applied if each > 0 and -each not in applied]
        assert len(answered) >= 30
        assert sorted(kept) == sorted(answered)
        assert await run.read(total) == sum(answered)


IN_TASK, SIGNALLED = threading.Event(), threading.Event()


@workflow(updates=[add])
def answers_and_continues(sum: int) -> Program[None]:
    request = yield from Receive(add)
    with unguarded():
        IN_TASK.set()
        SIGNALLED.wait(1.5)
    yield Reply(request, sum + request.value)
    yield ContinueAsNew(sum + request.value)


async def test_an_update_is_answered_though_a_signal_has_the_server_refuse_its_task(
    temporal_client,
):
    async with Worker(temporal_client, workflows=[answers_and_continues]):
        run = await temporal_client.start(answers_and_continues, 0)
        await eventually(lambda: waits(run))
        asking = asyncio.create_task(run.ask(add, 5))
        await eventually(IN_TASK.is_set)
        await run.send(items, 1)
        SIGNALLED.set()
        assert (await asking, await run.ask(add, 1)) == (5, 6)
        await run.terminate()


async def waits(run):
    return any("Receive" in each for each in (await run.status()).waiting)


async def test_a_keyed_update_gets_its_first_reply_from_a_later_run(driver):
    async with driver(adds) as stage:
        run = await stage.start(adds, 0)
        assert [await run.ask(add, 1, key=key) for key in "abcdefgab"] == [*range(1, 8), 1, 2]
        assert await run.read(total) == 7
        await run.terminate()


@workflow(updates=[add])
def overtakes(sum: int, late: bool) -> Program[None]:
    def handle(amount):
        nonlocal sum
        yield Activity(slow, "add")
        sum += amount
        return sum

    yield Publish(total, sum)
    yield Spawn(Serve(add, handle))
    yield Signal(go)
    yield ContinueAsNew(lambda: (sum, late)) if late else ContinueAsNew(sum, late)


def overtaken(late):
    sim = Simulation(fakes=steps.FAKES)
    run = sim.start(overtakes, 0, late)
    sim.after(steps.SLOW / 2, lambda: run.send(go))
    return run


def test_late_arguments_hold_the_work_of_requests_that_were_still_running():
    run = overtaken(late=True)
    assert (run.ask(add, 5), run.read(total)) == (5, 5)


def test_arguments_older_than_a_reply_are_a_bug_and_not_a_loss():
    with pytest.raises(UsageError, match=r"test_continuing.py:\d+: .*ContinueAsNew\(lambda"):
        overtaken(late=False).ask(add, 5)


@workflow
def drains(read: list[str], runs: list[str]) -> Program[tuple[list[str], int]]:
    if not runs:
        yield undoable("first")
        yield Signal(go)
    if (run := (yield from Info()).run_id) not in runs:
        runs.append(run)
    read.append((yield from Signal(blobs))[0])
    if len(read) == 8:
        return read, len(runs)
    yield ContinueAsNew(read, runs, undos="carry")


async def test_a_backlog_too_large_to_carry_is_read_in_the_same_run(driver):
    async with driver(drains) as stage:
        run = await stage.start(drains, [], [])
        for letter in "abcdefgh":
            await run.send(blobs, letter * 450_000)
        await run.send(go)
        assert await run.result() == (list("abcdefgh"), 5)
        assert stage.ledger == ["first"]


@workflow
def follows_advice(count: int, first: bool) -> Program[int]:
    if first:
        yield Signal(go)
    while not (yield from Info()).should_continue:
        yield Signal(blobs)
        if (count := count + 1) == 40:
            return count
    yield ContinueAsNew(count, False)


def test_the_advice_to_continue_waits_until_the_backlog_has_shrunk(monkeypatch):
    monkeypatch.setattr(local_run, "_ADVISED_EVENTS", 50)
    run = Simulation(limits=Limits(payload_bytes=1_000)).start(follows_advice, 0, True)
    for _ in range(40):
        run.send(blobs, "x" * 100)
    run.send(go)
    assert run.result() == 40


@workflow
def paced(naps: list[float], options: dict[str, float], began: float) -> Program[float]:
    if not began:
        yield Signal(go)
    now = (yield from Now()).timestamp()
    if not naps:
        return now - began
    yield Sleep(naps[0])
    yield ContinueAsNew(naps[1:], options, began or now, **options)


async def with_a_backlog(stage, naps, options, **start):
    run = await stage.start(paced, naps, options, 0, **start)
    for _ in range(5):
        await run.send(blobs, "x" * 450_000)
    await run.send(go)
    return await run.result()


async def test_a_restart_in_the_same_run_waits_out_its_delay(driver):
    async with driver(paced) as stage:
        assert await with_a_backlog(stage, [0, 0], {"delay": 0.5}) > 0.9


async def test_a_restart_in_the_same_run_takes_a_new_run_timeout(driver):
    async with driver(paced) as stage:
        with pytest.raises(RunTimedOut):
            await with_a_backlog(stage, [0, 5], {"run_timeout": 0.2})


async def test_a_restart_in_the_same_run_begins_the_run_timeout_again_but_not_the_timeout():
    stage = SimulatedStage(Simulation())
    assert await with_a_backlog(stage, [60] * 3, {}, run_timeout=100) == pytest.approx(180, abs=1)
    with pytest.raises(RunTimedOut):
        await with_a_backlog(stage, [60] * 3, {}, run_timeout=100, timeout=170)


@workflow
def hoards() -> Program[None]:
    yield Publish(State("hoard", str), "x" * 2_000)
    yield ContinueAsNew()


def test_a_program_that_can_never_continue_is_a_bug_and_not_a_spin():
    with pytest.raises(LimitExceeded, match="too large for ContinueAsNew"):
        Simulation(limits=Limits(payload_bytes=1_000)).execute(hoards)


@workflow
def owes(left: int, undos: str) -> Program[None]:
    yield undoable(str(left))
    if left:
        yield ContinueAsNew(left - 1, undos, undos=undos or None)
    raise Declined(1)


@pytest.mark.parametrize(("undos", "undone"), [("carry", ["-0", "-1", "-2"]), ("commit", ["-0"])])
async def test_undos_are_carried_or_committed(driver, undos, undone):
    async with driver(owes) as stage:
        with pytest.raises(Declined):
            await (await stage.start(owes, 2, undos)).result()
        assert stage.ledger == ["2", "1", "0", *undone]


def test_pending_undos_must_be_spoken_for():
    with pytest.raises(UsageError, match='undos="carry"'):
        Simulation(activities=steps.ACTIVITIES).execute(owes, 1, "")


@workflow
def leaves_a_task(first: bool) -> Program[list[int]]:
    if not first:
        return (yield from Poll(items))
    yield Publish(total, 7)
    task = yield from Spawn(Signal(items))
    yield Signal(go)
    yield ContinueAsNew(False)
    yield Join(task)


async def test_state_and_a_message_that_a_task_held_are_carried(driver):
    async with driver(leaves_a_task) as stage:
        run = await stage.start(leaves_a_task, True)
        await run.send(items, 1)
        await run.send(items, 2)
        await run.send(go)
        assert (await run.result(), await run.read(total)) == ([1, 2], 7)


@workflow
def rolls(first: bool) -> Program[None]:
    if first:
        yield undoable("a")
        yield Signal(go)
        yield ContinueAsNew(False, undos="carry")
    yield Activity(step, "next run")


@pytest.mark.parametrize("one_batch", [False, True])
@pytest.mark.parametrize("events", ["signal cancel", "cancel signal", "signal"])
async def test_a_cancel_in_the_task_that_continues_is_not_lost(temporal_client, events, one_batch):
    def worker():
        made = Worker(
            temporal_client, workflows=[rolls], activities=steps.ACTIVITIES, max_cached_workflows=0
        )
        flag = _WorkflowLogicFlag.PROCESS_WORKFLOW_ACTIVATION_JOBS_AS_SINGLE_BATCH
        made._set_default_workflow_logic_flag(flag, enabled=one_batch)
        return made

    steps.reset()
    async with worker():
        run = await temporal_client.start(rolls, True)

        async def parked():
            return "Signal(go)" in await run.transcript() and not (
                await temporal_client.sdk.get_workflow_handle(run.id).describe()
            ).raw_description.HasField("pending_workflow_task")

        await eventually(parked)
    for event in events.split():
        await (run.send(go) if event == "signal" else run.cancel())
    async with worker():
        with pytest.raises(RunCancelled) if "cancel" in events else contextlib.nullcontext():
            await run.result()
    assert ["a", "-a" if "cancel" in events else "next run"] == steps.LEDGER
    last = "raise Cancelled()" if "cancel" in events else "return None"
    assert (await run.transcript()).endswith(last)


def test_a_simulated_cancel_in_the_batch_that_continues_is_not_lost():
    steps.reset()
    sim = Simulation(activities=steps.ACTIVITIES)
    run = sim.start(rolls, True)
    sim.after(1, lambda: (run.send(go), run.cancel()))
    with pytest.raises(RunCancelled):
        run.result()
    assert steps.LEDGER == ["a", "-a"]


@workflow(updates=[add])
def returns_early() -> Program[list[int]]:
    added = []

    def handle(amount):
        yield Activity(slow, "add")
        added.append(amount)
        return amount

    yield Spawn(Serve(add, handle))
    yield Signal(go)
    return added


def test_a_result_holds_the_work_of_requests_that_were_still_running():
    sim = Simulation(fakes=steps.FAKES)
    run = sim.start(returns_early)
    sim.after(steps.SLOW / 2, lambda: run.send(go))
    assert (run.ask(add, 5), run.result()) == (5, [5])
