import asyncio
from datetime import timedelta

import msgspec
import pytest

from tests.corpus.runs import holds
from tests.messages.test_starts import behaves, outcome
from yieldwork.dsl import (
    AlreadyStarted,
    Cancel,
    Cancelled,
    Channel,
    Child,
    ContinueAsNew,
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
)
from yieldwork.interpreters.protocol.carryover import Carryover
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

go = Channel("go", None)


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
