"""The guard and the static check are on under every driver, with nothing to configure."""

import os
import subprocess
import sys
import time

import pytest

from tests.conftest import ROOT
from tests.deploys.live import line, stuck
from tests.deploys.shop import echoes, release, reserve
from yieldwork.dsl import Activity, Compensate, NonDeterminism, Program, UsageError, workflow

SEEN = {}


def helper() -> Program[None]:
    yield Activity(reserve, "pen")


@workflow
def forgets_to_yield_an_undo() -> Program[None]:
    Compensate(undo=Activity(release, "pen"))  # undo
    yield Activity(reserve, "pen")


@workflow
def forgets_to_yield_a_helper() -> Program[None]:
    helper()  # helper
    yield Activity(reserve, "pen")


@workflow
def caches_in_its_module() -> Program[None]:
    if "pen" not in SEEN:
        SEEN["pen"] = yield from Activity(reserve, "pen")  # cache


@pytest.mark.parametrize(
    ("faulty", "place", "words"),
    [
        (forgets_to_yield_an_undo, "undo", "yield"),
        (forgets_to_yield_a_helper, "helper", "yield from"),
        (caches_in_its_module, "cache", "SEEN"),
    ],
)
async def test_a_faulty_workflow_is_refused_with_its_line(driver, faulty, place, words):
    with pytest.raises(UsageError) as raised:
        async with driver(faulty):
            pass
    assert line(place, __file__).strip() in str(raised.value)
    assert words in str(raised.value).partition(__file__)[2]


async def test_the_client_interpreter_checks_a_workflow_that_no_worker_has(temporal_client):
    with pytest.raises(UsageError, match="is refused"):
        await temporal_client.interpret(caches_in_its_module)


@workflow
def reads_the_clock(name: str) -> Program[float]:
    yield Activity(reserve, "pen")
    try:
        return getattr(time, name)()  # clock
    except Exception:
        return 0


async def test_the_guard_stops_a_clock_that_the_check_cannot_see(driver):
    async with driver(reads_the_clock, activities=[reserve]) as stage:
        if stage.name == "workflow":
            said = (await stuck(await stage.start(reads_the_clock, "time"))).error
        else:
            with pytest.raises(NonDeterminism) as raised:
                await (await stage.start(reads_the_clock, "time")).result()
            said = str(raised.value)
    assert line("clock", __file__).strip() in said
    assert "Now()" in said


REPLAY = """
import sys
from tests.deploys.shop import echoes
from yieldwork.testing import check_replay

print(check_replay([echoes], sys.argv[1])[0].transcript)
"""


async def test_fifty_branches_give_the_same_stream_under_other_hash_seeds(stored):
    command = [sys.executable, "-c", REPLAY, await stored(echoes, finish=True)]
    first, second = (
        subprocess.check_output(command, cwd=ROOT, env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
    assert first.count(b"Activity(reserve") == 100
