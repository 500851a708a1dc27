"""Updates and signals that pass through the holder, or that it answers for after the close."""

import asyncio

import pytest

from tests.drivers import eventually
from tests.interpreted.conftest import another, journal_of, reached
from tests.interpreted.programs import add, do, ledger, release, spare, word
from yieldwork.dsl import (
    ContinueAsNew,
    Expose,
    Failure,
    Program,
    RunNotFound,
    Serve,
    Signal,
    Spawn,
    Until,
    workflow,
)
from yieldwork.interpreters.protocol.interpreted import Received


@workflow(updates=[add])
def adds(rounds: int) -> Program[int]:
    if rounds:
        yield Signal(word)
        yield ContinueAsNew(rounds - 1)
    total = 0

    def handle(value: int) -> int:
        nonlocal total
        return (total := total + value)

    def check(value: int) -> None:
        if value < 0:
            raise Failure

    yield Expose(add, check)
    yield Spawn(Serve(add, handle))
    yield Signal(word)
    return total


async def test_a_keyed_update_that_was_not_received_goes_on_to_the_next_run(served, id):
    run = await another(served).interpret(adds, 2, id=id)
    asked = asyncio.create_task(served.handle(adds, id).ask(add, 1, key="a"))

    async def has_arrived():
        return any(isinstance(each, Received) for each in await journal_of(served, id))

    await eventually(has_arrived)
    await run.send(word, "continue")
    await run.send(word, "continue")
    assert await asyncio.wait_for(asked, 20) == 1
    await run.send(word, "close")
    assert await run.result() == 1


async def test_a_refused_update_does_not_use_up_its_key(served, id):
    run, other = await another(served).interpret(adds, 0, id=id), served.handle(adds, id)
    with pytest.raises(Failure):
        await other.ask(add, -1, key="a")
    assert await other.ask(add, 1, key="a") == await other.ask(add, 1, key="a") == 1
    await run.send(word, "close")
    assert await run.result() == 1


async def test_keys_that_the_owners_client_used_are_known_after_the_close(served, id):
    run = await another(served).interpret(adds, 0, id=id)
    assert await run.ask(add, 5, key="a") == 5
    await run.send(word, "close", key="b")
    await run.result()
    assert await served.handle(adds, id).ask(add, 5, key="a") == 5
    assert (await served.start(adds, 0, id=id, signal=(word, "close"), key="b")).attached
    with pytest.raises(RunNotFound):
        await served.handle(adds, id).ask(add, 5, key="new")
    with pytest.raises(RunNotFound):
        await served.start(adds, 0, id=id, signal=(word, "close"), key="new")


async def test_unread_signals_that_the_memo_has_no_room_for_are_listed(served, id):
    run, texts = await another(served).interpret(adds, 0, id=id), [c * 10_000 for c in "abc"]
    for each in texts:
        await run.send(spare, each)
    await run.send(word, "close")
    await run.result()
    assert [each.value for each in (await served.handle(adds, id).status()).unread] == texts


@workflow(updates=[add])
def is_busy(id: str) -> Program[None]:
    words = []

    def handle(value: int) -> Program[int]:
        yield do(id, "held") if value else Until(lambda: bool(words))
        return value

    yield Spawn(Serve(add, handle))
    words.append((yield from Signal(word)))
    yield Signal(word)


async def test_an_update_that_waited_for_a_place_is_handled_once_after_a_takeover(served, id):
    client = another(served)
    run = await client.interpret(is_busy, id, id=id)
    owned, first = client.owned[id], asyncio.gather(*(run.ask(add, 0) for _ in range(10)))
    await eventually(lambda: len(owned.run.mailbox.requests) == 10)
    asked = asyncio.create_task(served.handle(is_busy, id).ask(add, 1))
    await eventually(lambda: owned._waiting)
    await run.send(word, "make room")
    await first
    await reached(id, "held")
    owned.displace()
    await eventually(lambda: client.owned.get(id) not in (None, owned))
    release(id)
    assert await asyncio.wait_for(asked, 20) == 1
    await served.handle(is_busy, id).send(word, "close")
    await run.result()
    assert ledger(id) == ["held"]
