"""Retries and timeouts end the same way on the virtual clock as on a real server."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
from temporalio import activity as sdk
from temporalio.exceptions import ApplicationError

from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    Child,
    Failure,
    Now,
    Program,
    Retry,
    Sleep,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Fake, Simulation

LONG = 3_600
QUICK = Retry(attempts=3, first=0.01)


async def broken() -> None:
    raise ConnectionError(f"attempt {sdk.info().attempt}")


async def refused() -> None:
    raise ApplicationError("no", {"code": 7}, type="Refused", non_retryable=True)


async def throttled() -> None:
    soon = timedelta(milliseconds=10)
    raise ApplicationError(f"attempt {sdk.info().attempt}", next_retry_delay=soon)


async def hangs() -> None:
    await asyncio.Future()


async def misreports() -> int:
    return "seven"


async def describes() -> list[str]:
    info = sdk.info()
    timeouts = info.start_to_close_timeout, info.heartbeat_timeout or None
    return [
        *(info.activity_type, info.activity_id, info.workflow_id, info.workflow_type),
        *(info.task_queue, str(info.is_local), *map(str, timeouts)),
    ]


async def resumes() -> list[int]:
    done = list(sdk.info().heartbeat_details)
    if len(done) < 2:
        sdk.heartbeat(*done, sdk.info().attempt)
        raise ConnectionError
    return done


@workflow
def naps() -> Program[None]:
    yield Sleep(LONG)


@workflow
def gives_up() -> Program[None]:
    yield Activity(broken, retry=Retry(attempts=1))


STEPS = {
    "attempts run out": Activity(broken, retry=QUICK),
    "a local activity's attempts run out": Activity(broken, retry=QUICK, local=True),
    "an error that is never retried": Activity(broken, retry=Retry(never=[ConnectionError])),
    "the SDK's non-retryable error": Activity(refused),
    "an error sets its own delay": Activity(throttled, retry=Retry(attempts=2, first=LONG)),
    "a wrong result is not retried": Activity(misreports),
    "every attempt times out": Activity(hangs, timeout=0.1, retry=QUICK),
    "a local attempt times out": Activity(hangs, timeout=0.1, retry=QUICK, local=True),
    "the total timeout passes": Activity(hangs, timeout=LONG, total_timeout=0.5),
    "the total timeout is the only one": Activity(hangs, total_timeout=0.5),
    "the next retry would be too late": Activity(
        broken, total_timeout=LONG, retry=Retry(first=2 * LONG)
    ),
    "an activity reads its info": Activity(describes, id="one", timeout=70, heartbeat=60),
    "heartbeat details reach the next attempt": Activity(resumes, retry=QUICK),
    "a child times out": Child(naps, id="late", timeout=0.3),
    "a child's run times out": Child(naps, id="late-run", run_timeout=0.3),
    "a child with a retry policy fails": Child(gives_up, id="child", retry=QUICK),
}
ACTIVITIES = [broken, refused, throttled, misreports, describes, resumes]


@workflow
def tries(name: str) -> Program[tuple[str, bool]]:
    """How the step ended, and whether it did so without a long wait."""
    start = yield from Now()
    try:
        ending = repr((yield from STEPS[name]))
    except Failure as failure:
        ending = repr(failure)
    return ending, (yield from Now()) - start < timedelta(seconds=LONG / 2)


@pytest.mark.parametrize("name", STEPS)
async def test_a_step_ends_as_it_does_on_a_server(name, temporal_client):
    queue = temporal_client.task_queue
    sim = Simulation(activities=ACTIVITIES, fakes={hangs: Fake(lambda: None, takes=2 * LONG)})
    simulated = sim.execute(tries, name, id=queue, task_queue=queue)
    async with Worker(
        temporal_client,
        workflows=[tries, naps, gives_up],
        activities=[*ACTIVITIES, hangs],
        graceful_shutdown_timeout=timedelta(),
    ):
        ending, prompt = await temporal_client.execute(tries, name, id=queue)
    # On a busy machine a total timeout can pass before any worker has taken the activity.
    assert (ending.replace("schedule to start", "schedule to close"), prompt) == simulated


@workflow
def backs_off() -> Program[None]:
    with contextlib.suppress(ActivityFailed):
        yield Activity(broken, retry=Retry(attempts=5, first=2, factor=3, cap=20))


def test_waits_between_attempts_grow_up_to_the_cap():
    times = []

    def note():
        times.append(sim.now)
        raise ConnectionError

    sim = Simulation(fakes={broken: note})
    sim.execute(backs_off)
    assert [(each - times[0]).total_seconds() for each in times] == [0, 2, 8, 26, 46]
