"""The kinds of callable that can be an activity."""

import asyncio
import functools
import multiprocessing
import os
import time
from collections.abc import Awaitable
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from pathlib import Path
from typing import Any, NoReturn

import attrs
import pytest
from temporalio import activity as sdk
from temporalio.worker import SharedStateManager

from tests.activities.calling import ONCE, WAYS, attempts, call, outcome
from tests.corpus.steps import Declined
from tests.drivers import DRIVERS, eventually
from yieldwork.dsl import Activity, ActivityFailed, All, Program, UsageError, activity, workflow
from yieldwork.interpreters.workflow import Heartbeat, Plugin, Worker
from yieldwork.testing import Simulation


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **keywords):
        return fn(*args, **keywords)

    return wrapper


def made_sync(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        return asyncio.run(fn(*args))

    return wrapper


async def _describe(number):
    await asyncio.sleep(0)
    sdk.heartbeat(number)
    return f"{sdk.info().activity_type} {number}"


@logged
async def decorated(number: int) -> str:
    return await _describe(number)


@made_sync
async def runs_a_loop(number: int) -> str:
    return await _describe(number)


def promises(number: int) -> Awaitable[str]:
    return _describe(number)


def hides_it(number: int) -> str:
    return _describe(number)


@attrs.frozen
class Day:
    on: date


@sdk.defn
async def unannotated(number):
    return Day(date(2030, 1, number))


@sdk.defn
def never_returns(code: int) -> NoReturn:
    raise Declined(code)


def pay(amount: int, *, currency: str, note: str = "none", session=None) -> str:
    return f"{amount} {currency} {note}"


@sdk.defn(name="greet")
class Greeter:
    def __init__(self, word):
        self.word = word

    async def __call__(self, name: str) -> str:
        return f"{self.word} {name}"


@activity(timeout=7)
@attrs.frozen
class Doubler:
    def __call__(self, number: int) -> list[int]:
        return [number * 2, sdk.info().start_to_close_timeout.seconds]


AWAITABLES = [decorated, runs_a_loop, promises, hides_it]


@workflow
def calls_each(way: str) -> Program[list[Any]]:
    commands = [
        *(functools.partial(Activity, each, 1) for each in AWAITABLES),
        functools.partial(Activity, unannotated, 2),
        functools.partial(Activity, pay, 5, "EUR"),
        functools.partial(Activity, pay, 5, "EUR", "rent"),
        functools.partial(Activity.method, Greeter, "Ann"),
        functools.partial(Activity.method, Doubler, 4),
        functools.partial(Activity, Doubler(), 5),
        functools.partial(Activity, never_returns, 6),
    ]
    results = []
    try:
        for command in commands:
            results.append((yield from call(functools.partial(command, retry=ONCE), way)))
    except Declined as declined:
        results.append(declined.code)
    return results


async def test_each_kind_of_callable_works(driver):
    served = [*AWAITABLES, unannotated, never_returns, pay, Greeter("Hello"), Doubler()]
    async with driver(calls_each, activities=served) as stage:
        for way in WAYS:
            assert await (await stage.start(calls_each, way)).result() == [
                *(f"{each.__name__} 1" for each in AWAITABLES),
                {"on": "2030-01-02"},
                "5 EUR none",
                "5 EUR rent",
                "Hello Ann",
                [8, 7],
                [10, 7],
                6,
            ]


def own_id() -> str:
    return sdk.info().activity_id


@workflow
def batch_of_ids() -> Program[int]:
    return len(set((yield from All(*[Activity(own_id)] * 3, batch=3))))


async def test_each_sync_call_of_a_batch_has_its_own_id(driver):
    async with driver(batch_of_ids, activities=[own_id]) as stage:
        assert await (await stage.start(batch_of_ids)).result() == 3


@pytest.mark.parametrize("fake", [lambda a, currency: currency, lambda a, *, currency: currency])
def test_a_fake_takes_a_keyword_only_parameter_either_way(fake):
    @workflow
    def pays() -> Program[str]:
        return (yield from Activity(pay, 5, "EUR"))

    assert Simulation(fakes={pay: fake}).execute(pays) == "EUR"


def test_a_class_in_place_of_its_object_is_refused():
    with pytest.raises(UsageError, match=r"give the worker Greeter\(\)"):
        Plugin(activities=[Greeter])


def process_id() -> int:
    return os.getpid()


def declines(code: int) -> None:
    raise Declined(code=code)


def holds_a_lambda() -> None:
    raise LookupError("gone", lambda: None)


def resumes() -> Day:
    if sdk.info().attempt == 1:
        Heartbeat(Day).send(Day(date(2030, 1, 1)))
        raise SystemExit
    return Heartbeat(Day).last(None)


def overruns(path: str) -> None:
    try:
        time.sleep(30)
        Path(path).write_text("charged")
    except Exception:
        Path(path).write_text("stopped")
        raise


@workflow
def overrun(path: str) -> Program[None]:
    yield Activity(overruns, path, timeout=2, retry=ONCE)


async def test_sync_activities_run_in_a_process_pool(temporal_client, tmp_path):
    context, path = multiprocessing.get_context("spawn"), tmp_path / "effect"
    served = [process_id, declines, holds_a_lambda, resumes, overruns, pay, hides_it]
    with context.Manager() as manager, ProcessPoolExecutor(1, context) as pool:
        async with DRIVERS["workflow"](
            temporal_client,
            [attempts, overrun],
            activities=served,
            activity_executor=pool,
            shared_state_manager=SharedStateManager.create_from_multiprocessing(manager),
            max_concurrent_activities=1,
        ) as stage:
            for way in WAYS:
                assert (
                    await outcome(stage, "process_id", way=way) == pool.submit(os.getpid).result()
                )
                assert await outcome(stage, "declines", 3, way=way) == [
                    "failure",
                    repr(Declined(3)),
                ]
            assert (await outcome(stage, "holds_a_lambda"))[:2] == ["crash", "LookupError"]
            assert await outcome(stage, "resumes", count=2) == {"on": "2030-01-01"}
            assert await outcome(stage, "pay", 5, "EUR") == "5 EUR none"
            assert await outcome(stage, "hides_it", 1) == "hides_it 1"
            with pytest.raises(ActivityFailed, match="Timeout"):
                await (await stage.start(overrun, str(path))).result()
            assert await eventually(lambda: path.exists() and path.read_text()) == "stopped"


async def test_a_function_that_cannot_reach_a_process_is_refused_at_once(temporal_client):
    def inner() -> None: ...

    with ProcessPoolExecutor(1) as pool, pytest.raises(UsageError, match="inner must be picklable"):
        Worker(temporal_client, activities=[inner], activity_executor=pool)
