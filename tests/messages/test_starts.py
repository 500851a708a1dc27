import asyncio
import contextlib
import uuid
from datetime import timedelta
from functools import partial

import msgspec
import pytest

from tests.corpus.runs import holds
from tests.corpus.steps import Declined, step, undoable
from tests.drivers import eventually, wait_for_line
from yieldwork.dsl import (
    Activity,
    AlreadyStarted,
    Cancel,
    Cancelled,
    Channel,
    Child,
    ContinueAsNew,
    Failure,
    Info,
    Join,
    LimitExceeded,
    Now,
    Program,
    Retry,
    RunCancelled,
    RunInfo,
    RunTimedOut,
    Signal,
    Start,
    Update,
    UsageError,
    workflow,
    workflow_id,
)
from yieldwork.interpreters.kernel.commands import children
from yieldwork.interpreters.protocol.carryover import Carryover
from yieldwork.interpreters.workflow import Worker, builtin
from yieldwork.testing import Simulation

go = Channel("go", None)


@pytest.fixture
def id():
    return f"run-{uuid.uuid4()}"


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


@workflow(fail_on=ConnectionError)
def attempts(succeeds_at: int, hangs: bool) -> Program[int]:
    attempt = (yield from Info()).attempt
    if attempt < succeeds_at:
        if hangs:
            yield Signal(go)
        raise ConnectionError("not yet")
    return attempt


QUICK = Retry(attempts=3, first=0.01)
BOUNDS = [
    ((3, False), {"retry": QUICK}, 3),
    ((4, False), {"retry": QUICK}, "UnknownFailure"),
    ((2, False), {"retry": Retry(never=[ConnectionError])}, "UnknownFailure"),
    ((2, True), {"timeout": 0.2}, "RunTimedOut"),
    ((2, True), {"run_timeout": 0.2}, "RunTimedOut"),
    ((10**6, True), {"run_timeout": 0.2, "retry": QUICK}, "RunTimedOut"),
]


@workflow
def bounds(index: int) -> Program[int]:
    args, options, _ = BOUNDS[index]
    return (yield from Child(attempts, *args, **options))


async def test_timeouts_and_retries_bound_a_run(driver):
    async with driver(attempts, bounds) as stage:
        direct = [stage.start(attempts, *args, **options) for args, options, _ in BOUNDS]
        nested = [stage.start(bounds, index) for index in range(len(BOUNDS))]
        found = await asyncio.gather(*map(outcome, direct + nested))
        assert found == [each[2] for each in BOUNDS] * 2


async def test_a_failure_is_not_retried_and_a_timeout_undoes(driver):
    async with driver(behaves, holds) as stage:
        assert (
            await outcome(stage.start(behaves, "failed", retry=Retry(attempts=None))) == "Declined"
        )
        run = await stage.start(holds, timeout=3)
        with pytest.raises(RunTimedOut):
            await run.result()
        assert (await run.status()).state == "timed_out"
        assert stage.ledger == ["a", "-a"]


@workflow
def tells_the_time() -> Program[float]:
    return (yield from Now()).timestamp()


@workflow
def delays() -> Program[list[float]]:
    begun = (yield from Now()).timestamp()
    started = yield from Start(tells_the_time, delay=1)
    ends = [(yield from Child(tells_the_time, delay=1)), (yield from Join(started))]
    return [each - begun for each in ends]


async def test_a_delayed_run_does_not_begin_early(driver):
    async with driver(delays, tells_the_time) as stage:
        assert min(await (await stage.start(delays)).result()) >= 0.99
        waiting = await stage.start(tells_the_time, delay=timedelta(days=1))
        assert (await waiting.transcript(), (await waiting.status()).state) == ("", "running")
        await waiting.terminate()


@workflow
def informs(again: bool) -> Program[RunInfo]:
    if again:
        yield ContinueAsNew(False)
    return (yield from Info())


@workflow
def asks_about(id: str) -> Program[tuple[RunInfo, RunInfo]]:
    return (yield from Info()), (yield from Child(informs, True, id=id))


async def test_info_describes_the_run(driver, id):
    async with driver(asks_about, informs) as stage:
        run = await stage.start(asks_about, id)
        own, child = await run.result()
        assert (own.id, own.workflow, own.parent, own.attempt) == (run.id, "asks_about", None, 1)
        assert (child.id, child.task_queue, child.should_continue) == (id, own.task_queue, False)
        assert child.parent == (None if stage.name == "client" else run.id)
        assert child.history_events > 0 and child.started.utcoffset() == timedelta()


OPTIONS = {
    "timeout": 300,
    "run_timeout": 200,
    "task_timeout": 20,
    "retry": Retry(attempts=4),
    "memo": {"note": 5},
    "summary": "short",
    "details": "long",
    "priority": 2,
    "fairness_key": "tenant",
    "fairness_weight": 3,
}


@workflow
def passes_options(id: str, queue: str, how: str) -> Program[None]:
    if how == "Child":
        yield Child(informs, True, id=id, task_queue=queue, **OPTIONS)
    else:
        more = {"signal": (go, None)} if how == "Start with a signal" else {}
        yield Join((yield from Start(informs, True, id=id, task_queue=queue, **OPTIONS, **more)))


@pytest.mark.parametrize("how", ["client", "Child", "Start", "Start with a signal"])
async def test_options_reach_the_server_and_survive_continuing(temporal_client, id, how):
    client, queue = temporal_client, f"other-{id}"
    async with (
        Worker(client, workflows=[passes_options]),
        Worker(client, workflows=[informs], task_queue=queue),
    ):
        if how == "client":
            await client.execute(informs, True, id=id, task_queue=queue, **OPTIONS)
        else:
            await client.execute(passes_options, id, queue, how)
    handle = client.sdk.get_workflow_handle(id)
    event = (await handle.fetch_history()).events[0]
    started = event.workflow_execution_started_event_attributes
    timeouts = (
        started.workflow_execution_timeout,
        started.workflow_run_timeout,
        started.workflow_task_timeout,
    )
    # The run keeps its own timeouts and retries, so that it can undo.
    assert [each.seconds for each in timeouts] == [0, 0, 20]
    assert (started.task_queue.name, started.HasField("retry_policy")) == (queue, False)
    policy = msgspec.msgpack.decode(started.input.payloads[-1].data, type=Carryover).policy
    assert (policy.timeout, policy.run_timeout, policy.retry.attempts) == (300, 200, 4)
    priority = started.priority
    assert (priority.priority_key, priority.fairness_key) == (2, "tenant")
    assert await (await handle.describe()).memo_value("note") == 5
    first = client.sdk.get_workflow_handle(id, run_id=started.continued_execution_run_id)
    described = await first.describe()
    assert (await described.static_summary(), await described.static_details()) == ("short", "long")


@workflow
def gives_up() -> Program[None]:
    yield Now()
    raise Cancelled


@workflow
def adopts() -> Program[str]:
    try:
        yield Child(gives_up)
    except RunCancelled:
        return "told"


async def test_a_run_that_ends_in_cancelled_does_not_cancel_whoever_waits(driver):
    async with driver(adopts, gives_up) as stage:
        assert await outcome(stage.start(gives_up)) == "RunCancelled"
        assert await outcome(stage.start(adopts)) == "told"


@workflow
def turns_on_itself(cancel: bool) -> Program[None]:
    me = (yield from Info()).id
    yield Cancel(me) if cancel else Child(turns_on_itself, cancel, id=me)


def test_a_run_can_neither_cancel_nor_wait_for_itself():
    with pytest.raises(UsageError, match="cannot cancel itself"):
        Simulation().execute(turns_on_itself, True)
    with pytest.raises(AlreadyStarted):
        Simulation().execute(turns_on_itself, False)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"id": "x" * 1001}, LimitExceeded),
        ({"signal": (go, None), "if_running": "fail"}, UsageError),
        ({"update": (Update("u", None, None), None), "delay": 5}, UsageError),
    ],
)
async def test_a_start_that_temporal_would_refuse_is_refused_first(driver, options, error):
    async with driver(behaves) as stage:
        with pytest.raises(error):
            await stage.start(behaves, "x", **options)
