"""The jobs with the SDK unsandboxed, its pydantic converter, eager starts, and batches by hand."""

import asyncio
import contextlib
import functools
import time
import uuid
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.common import RetryPolicy
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.jobs import work

QUEUE, BATCH = "default", 1_000
UNDO: Any = {"start_to_close_timeout": timedelta(minutes=5)}
STEP: Any = {**UNDO, "retry_policy": RetryPolicy(maximum_attempts=10)}


async def start(client: Client, run: Any, *args: Any) -> Any:
    id = str(uuid.uuid4())
    return await client.start_workflow(
        run, args=args, id=id, task_queue=QUEUE, request_eager_start=True
    )


class Order(BaseModel):
    number: int
    done: int
    note: str


@activity.defn
async def advance(order: Order) -> Order:
    if work.is_declined(order.number, order.done):
        raise ApplicationError(
            "declined", non_retryable=True, category=ApplicationErrorCategory.BENIGN
        )
    return Order(number=order.number, done=order.done + 1, note=order.note)


@activity.defn
async def revert(number: int, step: int) -> None: ...


@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, order: Order) -> int:
        begun = []
        try:
            for step in range(work.STEPS):
                begun.append(step)
                order = await workflow.execute_activity(advance, order, **STEP)
        except BaseException as error:
            if getattr(error.__cause__, "non_retryable", False):
                begun.pop()
            for step in reversed(begun):
                undo = workflow.execute_activity(revert, args=(order.number, step), **UNDO)
                await asyncio.shield(undo)
            raise
        return order.done


async def checkouts(client: Client, count: int) -> None:
    async def one(number: int) -> None:
        run = await start(client, Checkout.run, Order(number=number, done=0, note=work.NOTE))
        with contextlib.suppress(WorkflowFailureError):
            work.check(await run.result(), work.STEPS)

    await work.side_by_side(count, 10, one)


class Message(BaseModel):
    role: str
    text: str


@activity.defn
async def respond(conversation: list[Message]) -> Message:
    run = activity.client().get_workflow_handle(activity.info().workflow_id or "")
    unsent, flushed = [], time.monotonic()
    for token in (tokens := work.tokens(len(conversation))):
        unsent.append(token)
        if time.monotonic() > flushed + 0.1:
            await run.signal("add_words", unsent)
            unsent, flushed = [], time.monotonic()
    if unsent:
        await run.signal("add_words", unsent)
    return Message(role="model", text=" ".join(tokens))


@activity.defn
async def use_tool(turn: int) -> Message:
    return Message(role="tool", text=work.tool_output(turn))


@workflow.defn
class Agent:
    @workflow.init
    def __init__(self, turns: int, conversation: list[Message], words: list[str]) -> None:
        self.words = words

    @workflow.signal
    def add_words(self, words: list[str]) -> None:
        self.words += words

    @workflow.query
    def words_from(self, offset: int) -> list[str]:
        return self.words[offset:]

    @workflow.run
    async def run(self, turns: int, conversation: list[Message], words: list[str]) -> int:
        for turn in range(len(conversation) // 2, turns):
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=(turns, conversation, self.words))
            conversation.append(await workflow.execute_activity(respond, conversation, **STEP))
            conversation.append(await workflow.execute_activity(use_tool, turn, **STEP))
        return len(conversation)


async def converse(client: Client, turns: int) -> None:
    run, read = await start(client, Agent.run, turns, [], []), 0
    result = asyncio.create_task(run.result())
    while not result.done():
        await asyncio.wait([result], timeout=0.05)
        read += len(await run.query(Agent.words_from, read))
    read += len(await run.query(Agent.words_from, read))
    work.check(read, turns * work.TOKENS)
    work.check(result.result(), 2 * turns)


@activity.defn
async def book(amount: int) -> int:
    return amount


@workflow.defn
class Account:
    @workflow.init
    def __init__(self, balance: int) -> None:
        self.balance, self.closing = balance, False

    @workflow.update
    async def deposit(self, amount: int) -> int:
        for _ in range(work.UPDATE_STEPS):
            amount = await workflow.execute_activity(book, amount, **STEP)
        self.balance += amount
        return self.balance

    @deposit.validator
    def refuse_while_closing(self, amount: int) -> None:
        if self.closing:
            raise ApplicationError("try again", type="Closing")

    @workflow.run
    async def run(self, balance: int) -> None:
        await workflow.wait_condition(workflow.info().is_continue_as_new_suggested)
        self.closing = True
        await workflow.wait_condition(workflow.all_handlers_finished)
        workflow.continue_as_new(self.balance)


async def deposits(client: Client, count: int) -> None:
    run = await start(client, Account.run, 0)

    async def ask(amount: int) -> int:
        while True:
            try:
                return await run.execute_update(Account.deposit, amount)
            except WorkflowUpdateFailedError as error:
                if getattr(error.cause, "type", None) != "Closing":
                    raise
                await asyncio.sleep(0.05)

    await work.side_by_side(count, 8, lambda _: ask(1))
    work.check(await ask(0), count)
    await run.cancel()


@activity.defn
async def sellers(cursor: tuple[int, int]) -> tuple[list[int], tuple[int, int] | None]:
    return work.page(cursor)


@activity.defn
async def pay_batch(batch: list[int], at_once: int) -> int:
    """It notes each payment, so that a retry does not repeat more than a second of them."""
    details = activity.info().heartbeat_details
    paid: dict[str, int] = details[0] if details else {}
    noted = time.monotonic()

    async def pay(index: int) -> None:
        nonlocal noted
        if str(index) not in paid:
            paid[str(index)] = await work.transfer(batch[index])
        if time.monotonic() > noted + 1:
            noted = time.monotonic()
            activity.heartbeat(dict(paid))

    try:
        await work.side_by_side(len(batch), at_once, pay)
    except BaseException:
        activity.heartbeat(dict(paid))
        raise
    return sum(paid.values())


@activity.defn
async def recall_batch(batch: list[int]) -> None: ...


@workflow.defn
class Payout:
    @workflow.run
    async def run(self, count: int) -> int:
        slots, begun, paying = asyncio.Semaphore(2), [], []
        cursor: tuple[int, int] | None = 0, count

        async def pay(batch: list[int]) -> int:
            try:
                args, beat = (batch, work.PAYING // 2), timedelta(seconds=10)
                return await workflow.execute_activity(
                    pay_batch, args=args, heartbeat_timeout=beat, **STEP
                )
            finally:
                slots.release()

        try:
            while cursor:
                page, cursor = await workflow.execute_activity(sellers, cursor, **STEP)
                for at in range(0, len(page), BATCH):
                    await slots.acquire()
                    begun.append(page[at : at + BATCH])
                    paying.append(asyncio.create_task(pay(begun[-1])))
            return sum(await asyncio.gather(*paying))
        except BaseException:
            await asyncio.shield(asyncio.gather(*paying, return_exceptions=True))
            for batch in reversed(begun):
                await asyncio.shield(workflow.execute_activity(recall_batch, batch, **UNDO))
            raise


async def pay_all(client: Client, count: int) -> None:
    run = await start(client, Payout.run, count)
    work.check(await run.result(), sum(seller % 100 for seller in range(count)))


CODE: dict[str, tuple[Any, ...]] = {
    "checkout": (Order, advance, revert, Checkout, checkouts),
    "agent": (Message, respond, use_tool, Agent, converse),
    "entity": (book, Account, deposits),
    "payout": (sellers, pay_batch, recall_batch, Payout, pay_all),
}


@contextlib.asynccontextmanager
async def serve(job: str, address: str, folder: str) -> AsyncIterator[Any]:
    """A worker, and the function that does the job at a given size."""
    client = await Client.connect(address, data_converter=pydantic_data_converter)
    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Checkout, Agent, Account, Payout],
        activities=[advance, revert, respond, use_tool, book, sellers, pay_batch, recall_batch],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        yield functools.partial(CODE[job][-1], client)
