"""A message that was accepted is handled, carried, or reported."""

import asyncio

import pytest

from tests.corpus import steps
from tests.corpus.steps import Declined, held, undoable
from tests.drivers import eventually, wait_for_line
from yieldwork.dsl import (
    Activity,
    All,
    Ask,
    Call,
    Channel,
    ContinueAsNew,
    Expose,
    Program,
    Publish,
    Race,
    Read,
    Receive,
    Reply,
    Serve,
    ServerUnavailable,
    Signal,
    Sleep,
    Spawn,
    Start,
    State,
    Unread,
    Update,
    UsageError,
    workflow,
)
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

job, text = Channel("job", str), Channel("text", str)
stop, roll = Channel("stop", None), Channel("roll", None)
add, early = Update("add", int, int), Update("early", int, int)


@workflow
def serves_jobs(done: list[str]) -> Program[list[str]]:
    def handle(name: str) -> Program[None]:
        yield undoable(name, held)
        if name == "bad":
            raise Declined(1)
        done.append(name)

    yield Spawn(Serve(job, handle, limit=1))
    if (yield from Race(Signal(stop), Signal(roll)))[0]:
        yield ContinueAsNew(lambda: (done,))
    return done


@pytest.mark.parametrize("ending", [[stop], [roll, stop]], ids=["returning", "continuing"])
async def test_serve_finishes_the_signal_that_it_has_begun(driver, ending):
    async with driver(serves_jobs) as stage:
        run = await stage.start(serves_jobs, [])
        for name in "ab":
            await run.send(job, name)
        await stage.begun("a")
        await run.send(ending[0])
        await wait_for_line(stage, run, "won")
        steps.OPEN.update("ab")
        if len(ending) > 1:
            await wait_for_line(stage, run, "message 'b'")
            await run.send(stop)
        result, unread = await run.result(), (await run.status()).unread
        assert (result, unread) == (
            (["a", "b"], ()) if len(ending) > 1 else (["a"], (Unread("job", "b"),))
        )


async def test_a_signal_whose_handler_fails_is_undone_and_reported_across_runs(driver):
    async with driver(serves_jobs) as stage:
        steps.OPEN.update(["bad", "c"])
        run = await stage.start(serves_jobs, [])
        for name in ("bad", "c"):
            await run.send(job, name)
        await wait_for_line(stage, run, "message 'c'")
        await run.send(roll)
        await wait_for_line(stage, run, "serves_jobs(['c'])")
        await run.send(stop)
        assert (await run.result(), stage.ledger) == (["c"], ["bad", "-bad", "c"])
        assert (await run.status()).unread == (Unread("job", "bad"),)


@workflow
def consumes_by_hand(done: list[str]) -> Program[list[str]]:
    def consume() -> Program[None]:
        while True:
            name = yield from Signal(job)
            if name == "slow":
                yield Sleep(3_600)
            done.append(name)

    yield Spawn(Call(consume))
    if (yield from Race(Signal(stop), Signal(roll)))[0]:
        yield ContinueAsNew(lambda: (done,))
    return done


async def test_a_task_that_is_stopped_in_the_middle_of_a_signal_reports_it(driver):
    async with driver(consumes_by_hand) as stage:
        run = await stage.start(consumes_by_hand, [])
        for name in ("a", "slow", "b"):
            await run.send(job, name)
        await wait_for_line(stage, run, "Sleep(")
        await run.send(roll)
        await wait_for_line(stage, run, "-> 'b'")
        await run.send(stop)
        assert await run.result() == ["a", "b"]
        assert (await run.status()).unread == (Unread("job", "slow"),)


@workflow
def last_step() -> Program[None]:
    yield Activity(held, "flush")


@pytest.mark.parametrize("size", [1, 30_000], ids=["in the memo", "by query"])
async def test_signals_that_come_during_the_last_step_are_unread(driver, size):
    async with driver(last_step) as stage:
        run = await stage.start(last_step)
        for letter in "abc":
            await run.send(text, letter * size)
        steps.OPEN.add("flush")
        await run.result()
        assert (await run.status()).unread == tuple(Unread("text", c * size) for c in "abc")


async def test_reading_them_needs_no_worker(temporal_client):
    steps.reset()
    steps.OPEN.add("flush")
    run = await temporal_client.start(last_step, signal=(text, "late"))
    async with Worker(temporal_client, workflows=[last_step], activities=[held]):
        await run.result()
    assert (await run.status()).unread == (Unread("text", "late"),)


@workflow
def takes_one(waits_first: bool) -> Program[str]:
    if waits_first:
        yield Signal(stop)
    return (yield from Signal(job))


@pytest.mark.parametrize("waits_first", [False, True], ids=["after it was read", "before"])
async def test_a_malformed_signal_is_replaced_by_one_with_its_key(driver, waits_first):
    async with driver(takes_one) as stage:
        run = await stage.start(takes_one, waits_first)
        await run.send(Channel("job", int), 7, key="k")
        if not waits_first:
            await wait_for_line(stage, run, "waits for a worker that can read it")
        await run.send(job, "seven", key="k")
        if waits_first:
            await run.send(stop)
        assert await run.result() == "seven"
        assert (await run.status()).unread == ()


@workflow(updates=[add])
def opens_late() -> Program[int]:
    opened = False

    def check(_: int) -> None:
        if not opened:
            raise Declined(1)

    yield Signal(roll)
    yield Expose(add, check)
    yield Spawn(Serve(add, abs))
    yield Signal(roll)
    opened = True
    yield Signal(stop)
    return 0


@workflow
def asks(to: str) -> Program[int]:
    return (yield from Ask(add, 5, to=to, key="k"))


async def test_an_update_that_is_refused_after_it_was_accepted_frees_its_key(temporal_client):
    client = temporal_client
    async with Worker(client, workflows=[opens_late]):
        run = await client.start(opens_late)
        first = asyncio.create_task(run.ask(add, 5, key="k"))

        async def accepted():
            events = (await client.sdk.get_workflow_handle(run.id).fetch_history()).events
            return any(
                e.HasField("workflow_execution_update_accepted_event_attributes") for e in events
            )

        await eventually(accepted)
        await run.send(roll)
        with pytest.raises(Declined):
            await first
        await run.send(roll)
        await eventually(lambda: wait_for_text(run, "Signal(stop)"))
        assert [await run.ask(add, n, key="k") for n in (5, 6)] == [5, 5]
        await run.send(stop)
        await run.result()
        assert await run.ask(add, 7, key="k") == 5


async def wait_for_text(run, text):
    return text in await run.transcript()


def test_the_same_in_the_simulation():
    sim = Simulation()
    run = sim.start(opens_late)
    first = sim.start(asks, run.id)
    run.send(roll)
    with pytest.raises(Declined):
        first.result()
    run.send(roll)
    assert [run.ask(add, n, key="k") for n in (5, 6)] == [5, 5]


@workflow(updates=[add])
def continues_plainly(total: int, handler_waits: bool) -> Program[None]:
    def slow(amount: int) -> Program[int]:
        yield Sleep(1)
        return amount

    yield Spawn(Serve(add, slow if handler_waits else abs))
    yield Signal(roll)
    yield ContinueAsNew(total, handler_waits)


def test_plain_arguments_beside_a_handler_that_waits_are_refused_whatever_the_timing():
    Simulation().start(continues_plainly, 0, False).send(roll)
    with pytest.raises(UsageError, match=r"ContinueAsNew\(lambda"):
        Simulation().start(continues_plainly, 0, True).send(roll)


@workflow(updates=[add])
def continues_with_nothing() -> Program[None]:
    yield Spawn(Serve(add, lambda amount: Call(pause, amount)))
    yield Signal(roll)
    yield ContinueAsNew()


def pause(amount: int) -> Program[int]:
    yield Sleep(10)
    return amount


def test_no_arguments_are_never_stale():
    sim = Simulation()
    run = sim.start(continues_with_nothing)
    sim.after(1, lambda: run.send(roll))
    assert (run.ask(add, 5), run.status().state) == (5, "running")


@workflow(updates=[add, early])
def receives_later() -> Program[None]:
    yield Spawn(Serve(add, abs))
    yield Signal(roll)
    while True:
        request = yield from Receive(early)
        yield Reply(request, request.value)


@workflow
def floods(to: str) -> Program[int]:
    return sum((yield from All(*[Ask(early, n, to=to) for n in range(12)])))


async def test_a_caller_is_told_when_updates_that_nothing_receives_take_every_place(driver):
    async with driver(receives_later, floods) as stage:
        run = await stage.start(receives_later)
        flood = await stage.start(floods, run.id)

        async def refused():
            try:
                await run.ask(add, 1)
            except ServerUnavailable as refusal:
                return str(refusal)

        assert "until it receives those that wait: early" in await stage.until(refused)
        await run.send(roll)
        assert (await flood.result(), await run.ask(add, 1)) == (66, 1)


ready = State("ready", bool)


@workflow
def publishes() -> Program[None]:
    yield Publish(ready, True)


@workflow
def reads_too_soon() -> Program[bool]:
    return (yield from Read(ready, of=(yield from Start(publishes, delay=1.5))))


async def test_a_read_waits_for_a_delayed_run_to_begin(driver):
    async with driver(reads_too_soon, publishes) as stage:
        assert await (await stage.start(reads_too_soon)).result() is True
