import attrs
import pytest

from tests.corpus.case import case
from tests.corpus.steps import Declined, undoable
from tests.drivers import wait_for_line
from yieldwork.dsl import (
    Channel,
    ContinueAsNew,
    Expose,
    NotHandled,
    Poll,
    Program,
    Publish,
    Query,
    Receive,
    Reply,
    Serve,
    Signal,
    Spawn,
    State,
    Unanswered,
    Until,
    Update,
    workflow,
)


@attrs.frozen
class Note:
    text: str


def positive(amount):
    if amount <= 0:
        raise Declined(400)


notes = Channel("notes", Note)
done = Channel("done", None)
withdraw = Update("withdraw", int, int, validate=positive)
balance = State("balance", int)
covers = Query("covers", int, bool)


async def send_notes(stage, run):
    for text, key in (("a", "k"), ("again", "k"), ("b", None), ("c", None)):
        await run.send(notes, Note(text), key=key)
    await run.send(done)


@case(outcome=["a", "b", "c"], script=send_notes)
@workflow
def buffered() -> Program[list[str]]:
    yield Signal(done)
    first = yield from Signal(notes)
    return [note.text for note in (first, *(yield from Poll(notes)))]


async def use_account(stage, run):
    await wait_for_line(stage, run, "Until(")
    assert await run.ask(withdraw, 3, key="once") == 7
    assert await run.ask(withdraw, 3, key="once") == 7
    for amount, code in ((0, 400), (99, 402), (4, 409)):
        with pytest.raises(Declined) as refused:
            await run.ask(withdraw, amount)
        assert refused.value.code == code
    with pytest.raises(NotHandled, match="accepts: withdraw"):
        await run.ask(Update("deposit", int, int), 1)
    with pytest.raises(NotHandled, match="balance, covers"):
        await run.read(State("owner", str))
    assert (await run.read(balance), await run.read(covers, 8)) == (7, False)
    assert await run.ask(withdraw, 7) == 0


@case(10, outcome=None, ledger=["3", "4", "-4", "7"], script=use_account)
@workflow(updates=[withdraw])
def account(left: int) -> Program[None]:
    def check(amount):
        if amount > left:
            raise Declined(402)

    def pay(amount: int) -> Program[int]:
        nonlocal left
        yield undoable(str(amount))
        if amount == 4:
            raise Declined(409)
        left -= amount
        yield Publish(balance, left)
        return left

    yield Expose(withdraw, check)
    yield Expose(covers, lambda amount: amount <= left)
    yield Spawn(Serve(withdraw, pay, limit=1))
    yield Until(lambda: left == 0)


async def ask_twice(stage, run):
    assert await run.ask(withdraw, 1) == 2
    with pytest.raises(Unanswered):
        await run.ask(withdraw, 2)


@case(outcome=None, script=ask_twice)
@workflow(updates=[withdraw])
def answers_by_hand() -> Program[None]:
    request = yield from Receive(withdraw)
    yield Reply(request, request.value * 2)
    yield Receive(withdraw)


@case(True, outcome=Declined, ledger=["first", "a", "b", "c", "-first"], script=send_notes)
@workflow
def continued(first: bool) -> Program[None]:
    if first:
        yield undoable("first")
        yield Signal(done)
        yield ContinueAsNew(False, undos="carry")
    for note in (yield from Poll(notes)):
        yield undoable(note.text).step
    raise Declined(1)
