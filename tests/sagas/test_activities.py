"""An activity's options, its heartbeats, and local activities."""

import asyncio
import time
from datetime import timedelta

import pytest
from temporalio import activity as sdk

from tests.corpus import steps
from tests.corpus.steps import OPEN, Declined, crash, decline, endless, flaky, held, revert, step
from tests.drivers import eventually
from tests.sagas.gates import events, go, history, worker
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Call,
    Compensate,
    Now,
    Program,
    Race,
    Retry,
    RunCancelled,
    Signal,
    Sleep,
    activity,
    workflow,
)
from yieldwork.testing import Simulation

live = pytest.mark.parametrize("interpreter", ["start", "interpret"])


@activity(timeout=7, priority=4)
async def describe() -> dict[str, str]:
    return {name: str(value) for name, value in vars(sdk.info()).items()}


@workflow
def optioned(queue: str) -> Program[dict[str, str]]:
    return (
        yield from Activity(
            describe,
            id="mine",
            task_queue=queue,
            total_timeout=timedelta(minutes=9),
            queue_timeout=80,
            heartbeat=6,
            retry=Retry(attempts=3, first=2, factor=4, cap=50, never=[KeyError]),
            summary="a summary",
            priority=2,
            fairness_key="tenant",
            fairness_weight=3,
        )
    )


@live
async def test_options_reach_the_activity_and_override_its_declared_ones(
    temporal_client, interpreter
):
    client, queue = temporal_client, f"{temporal_client.task_queue}-other"
    async with worker(client, optioned), worker(client, activities=[describe], task_queue=queue):
        run = await getattr(client, interpreter)(optioned, queue)
        info = await run.result()
    assert info["activity_id"].endswith("mine")
    assert info["task_queue"] == queue
    timeouts = [
        info[f"{name}_timeout"] for name in ("start_to_close", "schedule_to_close", "heartbeat")
    ]
    assert timeouts == ["0:00:07", "0:09:00", "0:00:06"]
    assert (
        info["priority"] == "Priority(priority_key=2, fairness_key='tenant', fairness_weight=3.0)"
    )
    if interpreter == "start":
        event = (await history(client, run)).events[4]
        scheduled = event.activity_task_scheduled_event_attributes
        retry = scheduled.retry_policy
        assert event.user_metadata.summary.data == b'"a summary"'
        assert scheduled.schedule_to_start_timeout.seconds == 80
        assert (retry.maximum_attempts, retry.backoff_coefficient) == (3, 4)
        assert (retry.initial_interval.seconds, retry.maximum_interval.seconds) == (2, 50)
        assert retry.non_retryable_error_types == ["KeyError"]


@workflow
def bounded(option: str) -> Program[None]:
    once, often = Retry(attempts=1), Retry(attempts=None, first=0.05)
    yield {
        "timeout": Activity(held, "a", timeout=0.2, retry=once),
        "total_timeout": Activity(held, "a", total_timeout=0.5, retry=often),
        "never": Activity(crash, "down", retry=Retry(attempts=None, never=[ConnectionError])),
        "queue_timeout": Activity(step, "a", task_queue="nobody", queue_timeout=0.2),
    }[option]


@pytest.mark.parametrize(
    ("option", "kind"),
    [("timeout", "Timeout"), ("total_timeout", "Timeout"), ("never", "ConnectionError")],
)
async def test_a_bound_ends_the_attempts(driver, option, kind):
    async with driver(bounded) as stage:
        with pytest.raises(ActivityFailed) as raised:
            await (await stage.start(bounded, option)).result()
    assert raised.value.type == kind


@live
async def test_queue_timeout_bounds_the_wait_for_a_worker(temporal_client, interpreter):
    async with worker(temporal_client, bounded):
        run = await getattr(temporal_client, interpreter)(bounded, "queue_timeout")
        with pytest.raises(ActivityFailed, match="schedule to start"):
            await run.result()


def test_an_undo_is_retried_past_the_ten_attempts_of_a_step():
    @workflow
    def program() -> Program[None]:
        yield Compensate(undo=Activity(flaky, "-a", 30))
        yield Activity(flaky, "b", 11)

    with pytest.raises(ActivityFailed):
        Simulation(activities=[flaky]).execute(program)
    assert steps.LEDGER == ["-a"]


def blocking(name: str, beats: bool) -> None:
    """Holds its thread until it is cancelled."""
    steps.BEGUN.add(name)
    try:
        while name not in OPEN:
            if beats:
                sdk.heartbeat(name)
            time.sleep(0.01)
    finally:
        steps.LEDGER.append(f"{name} heard" if sdk.is_cancelled() else name)


@live
@pytest.mark.parametrize("beats", [False, True])
async def test_a_sync_activity_hears_a_cancel(temporal_client, interpreter, beats):
    @workflow
    def program(beats: bool) -> Program[None]:
        yield Activity(blocking, "a", beats, heartbeat=2)

    async with worker(temporal_client, program, activities=[blocking]):
        run = await getattr(temporal_client, interpreter)(program, beats)
        await eventually(lambda: "a" in steps.BEGUN)
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        await eventually(lambda: "a heard" in steps.LEDGER)


async def test_the_worker_beats_for_an_activity_and_keeps_its_details(temporal_client):
    async def resumable() -> str:
        if sdk.info().attempt == 1:
            sdk.heartbeat("halfway")
            raise ConnectionError
        if sdk.info().attempt == 2:
            await held("a")
            raise ConnectionError
        return sdk.info().heartbeat_details[0]

    @workflow
    def program() -> Program[str]:
        return (yield from Activity(resumable, heartbeat=2, retry=Retry(first=0.01)))

    async with worker(temporal_client, program, activities=[resumable]):
        run = await temporal_client.start(program)
        handle, beats = temporal_client.sdk.get_workflow_handle(run.id), set()

        async def beaten_thrice():
            for each in (await handle.describe()).raw_description.pending_activities:
                if each.attempt == 2:
                    beats.add(each.last_heartbeat_time.ToNanoseconds())
            await asyncio.sleep(0.1)
            return len(beats - {0}) >= 3

        await eventually(beaten_thrice, 90)
        OPEN.add("a")
        assert await run.result() == "halfway"


async def test_a_losing_activity_is_cancelled_on_the_server_and_the_run_completes(temporal_client):
    @workflow
    def program() -> Program[int]:
        index, _ = yield from Race(Activity(endless, "a"), Sleep(3_600), Signal(go))
        return index

    async with worker(temporal_client, program):
        run = await temporal_client.start(program)
        await eventually(lambda: "a" in steps.BEGUN)
        await run.send(go)
        assert await run.result() == 2
    kinds = await events(temporal_client, run)
    assert {"ACTIVITY_TASK_CANCEL_REQUESTED", "TIMER_CANCELED"} <= set(kinds)


async def test_a_sleep_until_the_past_does_not_wait_and_one_until_the_future_does(driver):
    @workflow
    def program() -> Program[list[bool]]:
        began = yield from Now()
        yield Sleep(until=began - timedelta(days=1))
        unmoved = (yield from Now()) == began
        yield Sleep(until=began + timedelta(seconds=0.3))
        return [unmoved, (yield from Now()) - began >= timedelta(seconds=0.29)]

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() == [True, True]


async def test_a_local_activity_is_retried_and_undone_like_any_other(driver):
    @workflow
    def program() -> Program[None]:
        retried = Activity(flaky, "a", 3, local=True, retry=Retry(first=0.01))
        yield Compensate(retried, undo=Activity(revert, "a", local=True))
        yield Activity(decline, 1, local=True)

    async with driver(program) as stage:
        with pytest.raises(Declined):
            await (await stage.start(program)).result()
    assert stage.ledger == ["a", "-a"]


async def uneven(number: int) -> int:
    await asyncio.sleep(number * 7 % 5 / 200)
    return number


@workflow
def mixed() -> Program[list[int]]:
    order = []

    def branch(number):
        for lap in range(3):
            match (number + lap) % 4:
                case 0:
                    yield Activity(uneven, number)
                case 1:
                    yield Race(Activity(uneven, number, local=True), Sleep(0.012))
                case _:
                    yield Activity(uneven, number, local=True)
            order.append(number)
        yield Activity(uneven, len(order))

    yield All(*(Call(branch, number) for number in range(8)))
    return order


@pytest.mark.parametrize("cache", [0, 10])
async def test_local_activities_beside_other_work_replay_in_the_order_that_they_ran(
    temporal_client, single_batch, cache
):
    options = {"single_batch": single_batch, "max_cached_workflows": cache}
    async with worker(temporal_client, mixed, activities=[uneven], **options):
        for _ in range(3):  # In turn: with no cache, one run would evict another's local activity.
            run = await temporal_client.start(mixed)
            order = await run.result()
            assert (await run.transcript()).endswith(f"return {order}")
            assert "WORKFLOW_TASK_FAILED" not in await events(temporal_client, run)


async def rank() -> int | None:
    return sdk.info().priority.priority_key


@workflow
def ranked() -> Program[list[int | None]]:
    return [(yield from Activity(rank)), (yield from Activity(rank, priority=1))]


async def test_an_activity_has_its_runs_priority_unless_it_is_given_one(temporal_client):
    async with worker(temporal_client, ranked, activities=[rank]):
        assert await temporal_client.execute(ranked, priority=4) == [4, 1]


def total(first: int, *rest: float) -> str:
    return repr([first, *rest])


def test_one_function_is_called_with_any_number_of_arguments_in_one_run():
    @workflow
    def sums() -> Program[list[str]]:
        return list((yield from All(*[Activity(total, *range(n)) for n in (2, 1, 3, 1)])))

    answers = Simulation(fakes={total: total}).execute(sums)
    assert answers == ["[0, 1.0]", "[0]", "[0, 1.0, 2.0]", "[0]"]
