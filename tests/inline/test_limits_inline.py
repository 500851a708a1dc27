"""Journals count against the limits, on a server whose limits are lowered."""

import asyncio
import uuid

import pytest

from tests.drivers import DRIVERS
from tests.limits.scaled import LIMITS, start_scaled_server
from yieldwork.dsl import (
    Activity,
    All,
    Compensate,
    Failure,
    Inline,
    LimitExceeded,
    Program,
    workflow,
)
from yieldwork.interpreters.client import Client

HELD = set()


@pytest.fixture(scope="module")
async def scaled_server():
    async with await start_scaled_server() as server:
        yield server


@pytest.fixture(params=["simulation", "workflow"])
def play(request, scaled_server):
    async def play(*args):
        """The run's result or failure."""
        HELD.clear()
        client = Client(scaled_server.client, task_queue=str(uuid.uuid4()), limits=LIMITS)
        options = {"activities": [hold, free], "limits": LIMITS}
        async with DRIVERS[request.param](client, [holds], **options) as stage:
            try:
                return await (await stage.start(holds, *args)).result()
            except Failure as failure:
                return failure

    return play


async def hold(name: str, size: int) -> str:
    HELD.add(name)
    await asyncio.sleep(0)
    return "x" * size


async def free(name: str) -> None:
    HELD.discard(name)


def branch(name: str, steps: int, size: int, undo: bool) -> Program[None]:
    for number in range(steps):
        step = Activity(hold, key := f"{name}.{number}", size)
        yield Compensate(step, undo=Activity(free, key)) if undo else step


@workflow
def holds(branches: int, steps: int, size: int, undo: bool) -> Program[None]:
    yield All(*(Inline(branch, str(number), steps, size, undo) for number in range(branches)))


@pytest.mark.parametrize(
    ("branches", "steps", "size"),
    [(9, 100, 0), (30, 10, 90_000), (30, 100, 3_000)],
    ids=["many undos", "large results", "many results"],
)
async def test_a_run_that_outgrows_its_history_undoes_all(play, hosted, branches, steps, size):
    outcome = await play(branches, steps, size, True)
    assert isinstance(outcome, LimitExceeded), outcome
    assert not HELD and hosted


async def test_a_result_that_is_too_large_is_refused_and_undone(play):
    assert isinstance(await play(1, 1, LIMITS.payload_bytes, True), LimitExceeded)
    assert not HELD


async def test_results_of_nearly_the_largest_size_pass(play, hosted):
    assert await play(1, 3, LIMITS.payload_bytes - 300, True) is None
    assert len(hosted) == 3


async def test_more_steps_fit_than_would_as_activities(play, hosted):
    assert await play(1, 300, 0, False) is None
    assert len(hosted) == 300 > LIMITS.history_events / 6
