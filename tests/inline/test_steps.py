"""What a step sees and may do inline, on a real worker."""

import asyncio
import contextlib
import itertools
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta

import pytest
import temporalio.client
from temporalio import activity as sdk
from temporalio import worker as sdk_worker

from tests.drivers import eventually
from tests.inline.histories import scheduled
from tests.operating.test_tracing import EXPORTER, TRACER, TracingInterceptor
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Context,
    Inline,
    Log,
    Program,
    Retry,
    RunCancelled,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.protocol.journal import HEARTBEAT_SECONDS, INLINE
from yieldwork.interpreters.workflow import Worker

tenant = Context("tenant", str)
ONCE, TWICE = Retry(attempts=1), Retry(attempts=2, first=0.01)


async def nothing() -> None: ...


@workflow(inline=True)
def calls(name: str, attempts: int = 1, timeout: float = 60) -> Program[str]:
    """The step of this name, between two others."""
    yield Activity(nothing)
    retry = Retry(attempts=attempts, first=0.01)
    try:
        return (yield from Activity(STEPS[name], retry=retry, timeout=timeout))
    except ActivityFailed as failed:
        return f"{failed.type}: {failed.message}"
    finally:
        yield Activity(nothing)


STEPS = {}


@contextlib.asynccontextmanager
async def serving(client, step, **options):
    STEPS[step.__name__] = step
    async with Worker(client, workflows=[calls], activities=[nothing, step], **options):
        yield


async def call(client, step, *args, **options):
    """The step's result, and the activities that the server saw."""
    async with serving(client, step, **options):
        run = await client.start(calls, step.__name__, *args)
        return await run.result(), await scheduled(client, run)


def as_thread_or_task(in_thread, body):
    def step() -> str:
        return body()

    async def awaited() -> str:
        return body()

    return step if in_thread else awaited


both_kinds = pytest.mark.parametrize("in_thread", [False, True], ids=["async", "thread"])


@both_kinds
async def test_a_retry_has_the_same_id_the_next_attempt_and_the_details(temporal_client, in_thread):
    seen = []

    def body():
        seen.append(info := sdk.info())
        if info.attempt < 3:
            sdk.heartbeat(f"after {info.attempt}")
            raise ConnectionError
        return "done"

    step = as_thread_or_task(in_thread, body)
    result, activities = await call(temporal_client, step, 3)
    assert result == "done" and activities.count(step.__name__) == 1
    assert [(i.activity_id, i.attempt, list(i.heartbeat_details)) for i in seen] == [
        ("inline-1-2", 1, []),
        ("inline-1-2", 2, ["after 1"]),
        ("inline-1-2", 3, ["after 2"]),
    ]
    same = "activity_type workflow_id workflow_run_id workflow_type task_queue namespace is_local"
    for field in (*same.split(), "start_to_close_timeout", "heartbeat_timeout"):
        assert getattr(seen[0], field) == getattr(seen[1], field), field


@pytest.mark.parametrize("size", [10_000, 200_000])
async def test_large_heartbeat_details_reach_the_next_attempt(temporal_client, size):
    attempts = []

    async def beats() -> str:
        attempts.append(sdk.info().attempt)
        if details := sdk.info().heartbeat_details:
            return str(len(details[0]))
        sdk.heartbeat("x" * size)
        raise ConnectionError

    assert (await call(temporal_client, beats, 2))[0] == str(size)
    # Details that no checkpoint has room for need a Temporal activity.
    assert attempts == ([1, 2] if size == 10_000 else [1, 1, 2])


@both_kinds
async def test_context_and_logs(temporal_client, in_thread, caplog):
    def body():
        sdk.logger.warning("in the step")
        return tenant.get()

    step = as_thread_or_task(in_thread, body)

    @workflow(inline=True)
    def binds() -> Program[list[str]]:
        found = [(yield from Activity(step))]
        yield Log("between the steps", level=logging.WARNING)
        with tenant.bind("inner"):
            found.append((yield from Activity(step)))
        return [*found, (yield from Activity(step))]

    async with Worker(temporal_client, workflows=[binds], activities=[step]):
        with tenant.bind("outer"):
            run = await temporal_client.start(binds)
        assert await run.result() == ["outer", "inner", "outer"]
    assert set(await scheduled(temporal_client, run)) == {INLINE}
    assert sum("between the steps" in each.message for each in caplog.records) == 1
    records = [each for each in caplog.records if "in the step" in each.message]
    assert [(r.tenant, r.temporal_activity["activity_id"]) for r in records] == [
        ("outer", "inline-1-1"),
        ("inner", "inline-1-2"),
        ("outer", "inline-1-3"),
    ]


@both_kinds
async def test_interceptors_see_each_step_and_not_the_host(temporal_client, in_thread):
    seen = []

    class Outbound(sdk_worker.ActivityOutboundInterceptor):
        def heartbeat(self, *details):
            seen.append(details)
            super().heartbeat(*details)

    class Inbound(sdk_worker.ActivityInboundInterceptor):
        def init(self, outbound):
            super().init(Outbound(outbound))

        async def execute_activity(self, input):
            result = await super().execute_activity(input)
            seen.append((input.fn.__name__, sdk.info().activity_type, result))
            return result and result.upper()

    class Noting(sdk_worker.Interceptor):
        def intercept_activity(self, next):
            return Inbound(next)

    step = as_thread_or_task(in_thread, lambda: sdk.heartbeat(7) or "done")
    result, activities = await call(temporal_client, step, interceptors=[Noting()])
    other, name = ("nothing", "nothing", None), step.__name__
    assert (result, set(activities)) == ("DONE", {INLINE})
    assert seen == [other, (7,), (name, name, "done"), other]


@both_kinds
async def test_each_step_has_a_span_in_the_trace_of_its_run(temporal_client, in_thread):
    EXPORTER.clear()
    config = temporal_client.sdk.config() | {"interceptors": [TracingInterceptor(TRACER)]}
    client = Client(temporalio.client.Client(**config), task_queue=temporal_client.task_queue)
    step = as_thread_or_task(in_thread, lambda: TRACER.start_span("database").end() or "")
    with TRACER.start_as_current_span("request"):
        assert set((await call(client, step))[1]) == {INLINE}
    spans = {each.context.span_id: each for each in EXPORTER.get_finished_spans()}

    def path(span):
        return [*(path(spans[span.parent.span_id]) if span.parent else []), span.name]

    [found] = (path(each) for each in spans.values() if each.name == "database")
    assert found == [
        "request",
        "StartWorkflow:calls",
        f"StartActivity:{INLINE}",
        f"RunActivity:{step.__name__}",
        "database",
    ]


async def test_an_async_step_is_stopped_at_its_timeout(temporal_client):
    stopped = asyncio.Event()

    async def hangs() -> str:
        try:
            return await asyncio.Future()
        finally:
            stopped.set()

    result, activities = await call(temporal_client, hangs, 1, 0.3)
    assert result == "Timeout: the start to close timeout passed" and stopped.is_set()
    assert "hangs" not in activities


async def test_a_thread_is_stopped_at_its_timeout(temporal_client):
    stopped = threading.Event()

    def spins() -> str:
        try:
            while True:
                time.sleep(0.01)
        finally:
            stopped.set()

    result, _ = await call(temporal_client, spins, 1, 0.3)
    assert result == "Timeout: the start to close timeout passed" and stopped.is_set()


async def test_a_thread_that_cannot_be_stopped_times_out_and_keeps_its_slot(temporal_client):
    release = threading.Event()

    @sdk.defn(no_thread_cancel_exception=True)
    def stubborn() -> str:
        release.wait(60)
        return "too late"

    async with serving(temporal_client, stubborn, max_concurrent_activities=1):
        run = await temporal_client.start(calls, "stubborn", 1, 0.3)

        async def queued():
            described = await temporal_client.sdk.get_workflow_handle(run.id).describe()
            pending = described.raw_description.pending_activities
            waits = any(not each.last_worker_identity for each in pending)
            return waits and "Timeout" in await run.transcript()

        try:
            await eventually(queued)
        finally:
            release.set()
        assert await run.result() == "Timeout: the start to close timeout passed"


async def test_a_step_may_block_the_loop_for_longer_than_the_heartbeat_timeout(temporal_client):
    async def blocks() -> str:
        time.sleep(HEARTBEAT_SECONDS + 1.5)
        return "done"

    assert (await call(temporal_client, blocks))[0] == "done"


class FinishesAtOnce(ThreadPoolExecutor):
    """Its calls are over before the event loop has run anything that they asked of it."""

    def submit(self, *call):
        wait([future := super().submit(*call)])
        return future


async def test_a_quick_threads_last_heartbeat_reaches_the_next_attempt(temporal_client):
    def quick() -> str:
        if details := sdk.info().heartbeat_details:
            return details[0]
        sdk.heartbeat(f"from attempt {sdk.info().attempt}")
        raise ConnectionError

    with FinishesAtOnce(200) as threads:
        result, _ = await call(temporal_client, quick, 2, activity_executor=threads)
    assert result == "from attempt 1"


def hand_over(tokens):
    tokens.append(sdk.info().task_token)
    sdk.raise_complete_async()


@both_kinds
async def test_a_step_can_be_completed_later(temporal_client, in_thread):
    tokens = []
    step = as_thread_or_task(in_thread, lambda: hand_over(tokens))
    async with serving(temporal_client, step):
        for _ in range(2):  # The second time, the worker knows what this step needs.
            run = await temporal_client.start(calls, step.__name__)
            await eventually(lambda: tokens)
            handle = temporal_client.sdk.get_async_activity_handle(task_token=tokens.pop())
            await handle.complete("later")
            assert await run.result() == "later" and not tokens


async def test_a_cancel_stops_a_step_that_sends_heartbeats(temporal_client):
    begun = asyncio.Event()

    async def beats() -> str:
        for count in itertools.count():
            sdk.heartbeat(count)
            begun.set()
            await asyncio.sleep(0.02)

    async with serving(temporal_client, beats):
        run = await temporal_client.start(calls, "beats")
        await begun.wait()
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()


RUNNING = []


@activity(timeout=30)
async def counts_others() -> int:
    RUNNING.append(None)
    await asyncio.sleep(0.02)
    RUNNING.pop()
    return len(RUNNING) + 1


def counts_thrice() -> Program[int]:
    found = []
    for _ in range(3):
        found.append((yield from Activity(counts_others)))
    return max(found)


async def test_the_slots_of_a_worker_bound_inline_steps(temporal_client, hosted):
    @workflow
    def wide() -> Program[int]:
        return max((yield from All(*(Inline(counts_thrice) for _ in range(8)))))

    served = {"workflows": [wide], "activities": [counts_others]}
    async with Worker(temporal_client, **served, max_concurrent_activities=2):
        assert await temporal_client.execute(wide) <= 2
    assert len(hosted) == 24


async def test_a_rate_limit_has_steps_run_as_usual(temporal_client, hosted):
    async def limited() -> str:
        return "done"

    result, activities = await call(temporal_client, limited, max_activities_per_second=500)
    assert (result, hosted) == ("done", [])
    assert activities == [INLINE, "nothing", "limited", "nothing"]


@pytest.mark.parametrize("ends_in_time", [True, False])
async def test_shutdown_hands_the_program_to_another_worker(temporal_client, ends_in_time):
    attempts = []

    async def waits() -> str:
        attempts.append(sdk.info().attempt)
        if len(attempts) == 1:
            await (sdk.wait_for_worker_shutdown() if ends_in_time else asyncio.Future())
        return "done"

    grace = timedelta(seconds=30 * ends_in_time)
    options = {"graceful_shutdown_timeout": grace, "max_cached_workflows": 0}
    async with serving(temporal_client, waits, **options):
        run = await temporal_client.start(calls, "waits", 2)
        await eventually(lambda: attempts)
    async with serving(temporal_client, waits):
        assert await run.result() == "done"
    assert attempts == ([1] if ends_in_time else [1, 2])
    events = (await temporal_client.sdk.get_workflow_handle(run.id).fetch_history()).events
    assert not any(each.HasField("activity_task_timed_out_event_attributes") for each in events)
