"""A program may fail or reply with one of the library's own failures, about some other run.

Whoever asked must get that failure, and must not take it for Temporal's answer to the request.
"""

import asyncio
from datetime import timedelta

import pytest

from tests.corpus.steps import step
from tests.drivers import ENDPOINT, serves
from yieldwork.dsl import (
    Activity,
    AlreadyStarted,
    Ask,
    Attempt,
    Compensate,
    Failure,
    Join,
    Nexus,
    Operation,
    Program,
    Publish,
    Receive,
    Reply,
    Retry,
    RunCancelled,
    RunNotFound,
    RunTerminated,
    RunTimedOut,
    Serve,
    ServerUnavailable,
    Spawn,
    Start,
    Started,
    State,
    Unanswered,
    Update,
    workflow,
)
from yieldwork.testing import Simulation

KINDS = {
    each.__name__: each
    for each in (AlreadyStarted, RunNotFound, ServerUnavailable, RunCancelled, RunTerminated)
} | {"RunTimedOut": RunTimedOut, "Unanswered": lambda _: Unanswered("other", False)}
ABOUT_REQUESTS = "AlreadyStarted", "RunNotFound", "ServerUnavailable"


def refuse(kind: str) -> None:
    raise KINDS[kind]("other")


served = Update("served", str, None)
replied = Update("replied", str, None)
validated = Update("validated", str, None, validate=refuse)
handled = State("handled", int)
failing = Operation("passing", "fail", str, None)


@workflow(updates=[served, replied, validated])
def desk() -> Program[None]:
    count = 0

    def note() -> Program[None]:
        nonlocal count
        yield Publish(handled, count := count + 1)
        assert count < 10, "the request keeps coming"

    def handle(kind: str) -> Program[None]:
        yield from note()
        refuse(kind)

    yield Publish(handled, 0)
    yield Spawn(Serve(served, handle))
    yield Spawn(Serve(validated, handle))
    while True:
        request = yield from Receive(replied)
        yield from note()
        yield Reply(request, KINDS[request.value]("other"))


@serves(failing)
@workflow
def fails(kind: str) -> Program[None]:
    yield from ()
    refuse(kind)


async def failure_of(awaitable):
    with pytest.raises(Failure) as raised:
        async with asyncio.timeout(20):
            await awaitable
    return repr(raised.value)


@pytest.mark.parametrize("update", [served, replied, validated], ids=lambda each: each.name)
async def test_a_start_sends_its_update_once(driver, id, update):
    async with driver(desk) as stage:
        for kind in ABOUT_REQUESTS:
            for _ in ("makes the run", "finds it"):
                starting = stage.start(desk, id=id + kind, update=(update, kind))
                assert await failure_of(starting) == repr(KINDS[kind]("other"))
            run = stage.handle(desk, id + kind)
            assert await run.read(handled) == (0 if update is validated else 2)
            await run.cancel()


@workflow
def asks(id: str, kind: str) -> Program[list[str]]:
    started = yield from Attempt(Start(desk, id=id, update=(served, kind)))
    asked = yield from Attempt(Ask(served, kind, to=id))
    yield Start(fails, kind, id=f"{id}-fails", delay=0.01)  # With a delay it is no child.
    joined = yield from Attempt(Join(Started(f"{id}-fails")))
    return [repr(each) for each in (started, asked, joined)]


@pytest.mark.parametrize("kind", ABOUT_REQUESTS)
async def test_a_command_gets_the_failure_and_does_not_wait_on(driver, id, kind):
    async with driver(asks, desk, fails) as stage, asyncio.timeout(20):
        run = await stage.start(asks, id, kind)
        assert await run.result() == [repr(KINDS[kind]("other"))] * 3
        assert await stage.handle(desk, id).read(handled) == 2


@workflow
def asks_as_a_step(id: str) -> Program[None]:
    yield Start(desk, id=id)
    yield Compensate(Ask(served, "Unanswered", to=id), undo=Activity(step, "undo"))


async def test_a_handler_that_ran_is_not_taken_to_have_missed_its_request(driver, id):
    async with driver(asks_as_a_step, desk) as stage:
        await failure_of((await stage.start(asks_as_a_step, id)).result())
        assert stage.ledger == ["undo"]


@workflow(updates=[replied])
def replies_once() -> Program[None]:
    request = yield from Receive(replied)
    yield Reply(request, KINDS[request.value]("other"))


@pytest.mark.parametrize("kind", ["RunNotFound", "Unanswered"])
async def test_a_keyed_repeat_gets_the_first_reply_and_runs_nothing_again(driver, id, kind):
    async with driver(replies_once) as stage:
        for sent in (kind, "AlreadyStarted"):
            options = {"id": id, "update": (replied, sent), "key": "k", "if_closed": "rerun"}
            assert await failure_of(stage.start(replies_once, **options)) == repr(
                KINDS[kind]("other")
            )
            await stage.handle(replies_once, id).result()


@workflow
def calls(kinds: list[str]) -> Program[list[str]]:
    found = []
    for kind in kinds:
        found.append(repr((yield from Attempt(Nexus(failing, kind, endpoint=ENDPOINT)))))
    return found


async def test_a_nexus_caller_gets_the_failure(driver):
    async with driver(calls, fails) as stage, asyncio.timeout(40):
        run = await stage.start(calls, [*KINDS])
        assert await run.result() == [repr(each("other")) for each in KINDS.values()]


@pytest.mark.parametrize("kind", ["RunCancelled", "RunTerminated"])
def test_such_a_failure_pauses_a_schedule(kind):
    sim = Simulation()
    schedule = sim.schedule("s", fails, kind, cron="@daily", pause_on_failure=True)
    sim.advance(timedelta(days=3))
    assert (schedule.status().paused, schedule.status().started) == (True, 1)


OUTAGES = []


def tell_another_run(what: str) -> None:
    """An activity that calls a client, whose server is away the first time."""
    OUTAGES.append(what)
    if OUTAGES.count(what) == 1:
        raise ServerUnavailable("no answer")


@workflow
def tells() -> Program[None]:
    quickly = Retry(first=0.01)
    undo = Activity(tell_another_run, "undo", retry=quickly)
    yield Compensate(Activity(tell_another_run, "step", retry=quickly), undo=undo)
    raise RunNotFound("other")


async def test_an_activity_whose_client_meets_an_outage_is_retried(driver):
    OUTAGES.clear()
    async with driver(tells, activities=[tell_another_run]) as stage:
        assert await failure_of((await stage.start(tells)).result()) == repr(RunNotFound("other"))
    assert OUTAGES == ["step", "step", "undo", "undo"]
