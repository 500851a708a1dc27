import logging
import uuid

import pytest

from tests.drivers import wait_for_line
from yieldwork.dsl import (
    All,
    Call,
    Channel,
    Child,
    CodecError,
    ContinueAsNew,
    Info,
    LimitExceeded,
    Log,
    Poll,
    Program,
    Race,
    RunNotFound,
    Send,
    Signal,
    Sleep,
    Spawn,
    Start,
    UsageError,
    workflow,
)
from yieldwork.interpreters.workflow import Worker

go = Channel("go", None)
pause = Channel("pause", None)
resume = Channel("resume", None)
numbers = Channel("numbers", int)


@workflow
def races_four_times() -> Program[int]:
    for _ in range(3):
        assert (yield from Race(Signal(numbers), Sleep(0.01)))[0] == 1
    return (yield from Race(Signal(numbers), Sleep(3600)))[1]


async def test_lost_races_leave_no_waiter_to_swallow_a_message(driver):
    async with driver(races_four_times) as stage:
        run = await stage.start(races_four_times)
        await wait_for_line(stage, run, "Race(", 4)
        await run.send(numbers, 7)
        assert await run.result() == 7


@workflow
def two_wait() -> Program[list[str]]:
    woken = []

    def waiter(name):
        woken.append(f"{name}{(yield from Signal(numbers))}")

    yield Spawn(Call(waiter, "a"))
    yield Spawn(Call(waiter, "b"))
    yield Signal(go)
    return woken


async def test_one_message_wakes_one_waiter_the_oldest(driver):
    async with driver(two_wait) as stage:
        run = await stage.start(two_wait)
        await run.send(numbers, 1)
        await wait_for_line(stage, run, "-> 1")
        await run.send(go)
        assert await run.result() == ["a1"]


@workflow
def switch() -> Program[bool]:
    yield Signal(go)
    for _ in range(2):
        index, _ = yield from Race(Signal(pause), Signal(resume))
    return index == 0


async def test_buffered_messages_win_races_in_order_of_arrival(driver):
    async with driver(switch) as stage:
        run = await stage.start(switch)
        for channel in (resume, pause, go):
            await run.send(channel)
        assert await run.result() is True


@workflow
def takes_two() -> Program[list[int]]:
    return [(yield from Signal(numbers)), (yield from Signal(numbers))]


@pytest.mark.parametrize("malformed", [1, 150])
async def test_a_malformed_message_from_elsewhere_is_skipped(temporal_client, caplog, malformed):
    async with Worker(temporal_client, workflows=[takes_two]):
        run = await temporal_client.start(takes_two)
        with pytest.raises(CodecError, match="signal numbers"):
            await run.send(numbers, "many")
        await run.send(numbers, 1)
        for _ in range(malformed):
            await temporal_client.sdk.get_workflow_handle(run.id).signal("numbers", "many")
        await run.send(numbers, 2)
        assert await run.result() == [1, 2]
        assert (await run.transcript()).count("skipped a malformed message") == malformed
        assert caplog.text.count("skipped a malformed message") == malformed


@workflow
def gives_up_on_a_pair() -> Program[list[int]]:
    yield Race(All(Signal(numbers), Signal(pause)), Signal(go))
    return (yield from Poll(numbers))


async def test_a_message_that_the_program_never_saw_goes_back_to_the_front(driver):
    async with driver(gives_up_on_a_pair) as stage:
        run = await stage.start(gives_up_on_a_pair)
        await run.send(numbers, 1)
        await run.send(numbers, 2)
        await wait_for_line(stage, run, "-> 1")
        await run.send(go)
        assert await run.result() == [1, 2]


@workflow
def ignores() -> Program[None]:
    yield Signal(go)


async def test_unread_messages_are_reported_and_later_ones_refused(driver, caplog):
    async with driver(ignores) as stage:
        run = await stage.start(ignores)
        with pytest.raises(LimitExceeded):
            await run.send(Channel("text", str), "x" * 3_000_000)
        with pytest.raises(UsageError, match="key="):
            await run.send(numbers, 1, key=5)
        await run.send(numbers, 1)
        await run.send(numbers, 2)
        await run.send(go)
        await run.result()
        assert "2 unread messages on numbers" in await run.transcript()
        assert "2 unread messages on numbers" in caplog.text
        with pytest.raises(RunNotFound):
            await run.send(go)


@workflow
def sums(seen: list[int]) -> Program[list[int]]:
    number = yield from Signal(numbers)
    if number:
        yield ContinueAsNew([*seen, number])
    return seen


async def test_a_key_is_remembered_across_runs(driver):
    async with driver(sums) as stage:
        run = await stage.start(sums, [])
        for count, (number, key) in enumerate([(1, "a"), (2, "b"), (3, None), (3, None)], 1):
            await run.send(numbers, number, key=key)
            await wait_for_line(stage, run, "ContinueAsNew", count)
            await run.send(numbers, 9, key="a")
        await run.send(numbers, 0)
        assert await run.result() == [1, 2, 3, 3]


@workflow
def tells_apart() -> Program[list[int]]:
    me = (yield from Info()).id
    first, second = Channel("a:b", int), Channel("a", int)
    yield Send(first, 1, to=me, key="c")
    yield Send(second, 2, to=me, key="b:c")
    yield Send(second, 3, to=me, key="c")
    yield Send(second, 4, to=me, key="c")
    return [*(yield from Poll(first)), *(yield from Poll(second))]


async def test_keys_belong_to_their_channel_even_when_a_run_sends_to_itself(driver):
    async with driver(tells_apart) as stage:
        assert await (await stage.start(tells_apart)).result() == [1, 2, 3]


async def test_a_start_that_carries_a_signal_starts_once(driver):
    id = str(uuid.uuid4())
    async with driver(takes_two) as stage:
        first = await stage.start(takes_two, id=id, signal=(numbers, 1))
        second = await stage.start(takes_two, id=id, signal=(numbers, 2))
        assert await first.result() == await second.result() == [1, 2]


@workflow
def feeds(id: str) -> Program[list[int] | None]:
    yield Start(takes_two, id=id, signal=(numbers, 1))
    both = yield from Child(takes_two, id=id, signal=(numbers, 2))
    try:
        yield Start(takes_two, id=id, signal=(numbers, 3))
    except RunNotFound:
        return both


async def test_a_workflow_starts_with_a_signal_and_is_told_if_it_comes_too_late(driver):
    async with driver(feeds, takes_two) as stage:
        assert await (await stage.start(feeds, str(uuid.uuid4()))).result() == [1, 2]


@workflow
def talks() -> Program[None]:
    for turn in range(3):
        yield Log("turn %d of 100%%", turn, level=logging.WARNING)
        yield Sleep(0.01)


async def test_a_line_is_logged_once_however_often_the_run_replays(driver, caplog):
    async with driver(talks, max_cached_workflows=0) as stage:
        run = await stage.start(talks)
        await run.result()
        await run.transcript()
    said = [each.getMessage()[:14] for each in caplog.records if "turn" in each.getMessage()]
    assert said == [f"turn {turn} of 100%" for turn in range(3)]
