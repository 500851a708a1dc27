"""The jobs with yieldwork, as its manual recommends."""

import contextlib
import functools
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.jobs import work
from yieldwork.dsl import (
    Activity,
    Compensate,
    ContinueAsNew,
    Failure,
    HistoryFull,
    Inline,
    Map,
    Pages,
    Program,
    Serve,
    Spawn,
    Stream,
    Update,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker


@dataclass
class Order:
    number: int
    done: int
    note: str


class Declined(Failure):
    pass


async def advance(order: Order) -> Order:
    if work.is_declined(order.number, order.done):
        raise Declined
    return replace(order, done=order.done + 1)


async def revert(number: int, step: int) -> None: ...


@workflow(inline=True)
def checkout(order: Order) -> Program[int]:
    for step in range(work.STEPS):
        undo = Activity(revert, order.number, step)
        order = yield from Compensate(Activity(advance, order), undo=undo)
    return order.done


async def checkouts(client: Client, count: int) -> None:
    async def one(number: int) -> None:
        with contextlib.suppress(Declined):
            work.check(await client.execute(checkout, Order(number, 0, work.NOTE)), work.STEPS)

    await work.side_by_side(count, 10, one)


@dataclass
class Message:
    role: str
    text: str


words = Stream("words", str)


async def respond(conversation: list[Message]) -> Message:
    for token in (tokens := work.tokens(len(conversation))):
        words.emit(token)
    return Message("model", " ".join(tokens))


async def use_tool(turn: int) -> Message:
    return Message("tool", work.tool_output(turn))


@workflow(inline=True)
def agent(turns: int) -> Program[int]:
    conversation: list[Message] = []
    for turn in range(turns):
        conversation.append((yield from Activity(respond, conversation)))
        conversation.append((yield from Activity(use_tool, turn)))
    return len(conversation)


async def converse(client: Client, turns: int) -> None:
    run = await client.start(agent, turns)
    work.check(len([item async for item in run.stream(words)]), turns * work.TOKENS)
    work.check(await run.result(), 2 * turns)


deposit = Update("deposit", int, int)


async def book(amount: int) -> int:
    return amount


def book_all(amount: int) -> Program[int]:
    for _ in range(work.UPDATE_STEPS):
        amount = yield from Activity(book, amount)
    return amount


@workflow(updates=[deposit])
def account(balance: int) -> Program[None]:
    def handle(amount: int) -> Program[int]:
        nonlocal balance
        booked = yield from Inline(book_all, amount)
        balance += booked
        return balance

    yield Spawn(Serve(deposit, handle, limit=10))
    yield HistoryFull()
    yield ContinueAsNew(lambda: (balance,))


async def deposits(client: Client, count: int) -> None:
    run = await client.start(account, 0)
    await work.side_by_side(count, 8, lambda _: run.ask(deposit, 1))
    work.check(await run.ask(deposit, 0), count)
    await run.cancel()


#: How many sellers the bank has.
SELLERS = [0]


async def sellers(cursor: tuple[int, int] | None) -> tuple[list[int], tuple[int, int] | None]:
    return work.page(cursor or (0, SELLERS[0]))


async def pay(seller: int) -> int:
    return await work.transfer(seller)


async def recall(seller: int) -> None: ...


async def total(amounts: list[int]) -> int:
    return sum(amounts)


@workflow
def payout() -> Program[int]:
    report = yield from Map(pay, Pages(sellers), limit=work.PAYING, undo=recall, reduce=total)
    return report.value


async def pay_all(client: Client, count: int) -> None:
    SELLERS[0] = count
    work.check(await client.execute(payout), sum(seller % 100 for seller in range(count)))


CODE: dict[str, tuple[Any, ...]] = {
    "checkout": (Order, Declined, advance, revert, checkout, checkouts),
    "agent": (Message, respond, use_tool, agent, converse),
    "entity": (book, book_all, account, deposits),
    "payout": (sellers, pay, recall, total, payout, pay_all),
}


@contextlib.asynccontextmanager
async def serve(job: str, address: str, folder: str) -> AsyncIterator[Any]:
    """A worker, and the function that does the job at a given size."""
    client = await Client.connect(address, storage=folder if job == "agent" else None)
    activities = advance, revert, respond, use_tool, book, sellers, pay, recall, total
    async with Worker(client, workflows=[checkout, agent, account, payout], activities=activities):
        yield functools.partial(CODE[job][-1], client)
