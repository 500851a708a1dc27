"""An agent loop that streams what its model writes, and asks a person before it moves money.

Readers query the run, so a browser that reconnects passes the last offset that it saw, and any
number of them may watch. The model here is a local stand-in.
"""

import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Literal

import attrs

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    Call,
    Channel,
    Compensate,
    ContinueAsNew,
    Emit,
    Info,
    Program,
    Race,
    Signal,
    Sleep,
    Stream,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

PATIENCE = timedelta(days=1)


@attrs.frozen
class ToolCall:
    tool: Literal["look_up", "refund"]
    order: str


@attrs.frozen
class Message:
    role: Literal["user", "model", "tool"]
    text: str
    call: ToolCall | None = None


@attrs.frozen
class Token:
    text: str


@attrs.frozen
class Question:
    """Asks whether a call may go ahead. `turn` ties the answer to it."""

    turn: int
    call: ToolCall


@attrs.frozen
class Decision:
    turn: int
    approved: bool


events = Stream("events", Token | Question)
decisions = Channel("decisions", Decision)


@workflow
def agent(messages: list[Message]) -> Program[str]:
    while True:
        reply = yield from Activity(think, messages)
        if reply.call is None:
            return reply.text
        result = yield from use_tool(Question(len(messages), reply.call))
        messages = [*messages, reply, Message("tool", result)]
        if (yield from Info()).should_continue:
            yield ContinueAsNew(messages, undos="carry")


def use_tool(question: Question) -> Program[str]:
    order = question.call.order
    if question.call.tool == "look_up":
        return (yield from Activity(look_up, order))
    yield Emit(events, question)
    _, approved = yield from Race(Call(decision_on, question), Sleep(PATIENCE))
    if not approved:
        return "not approved"
    return (yield from Compensate(Activity(refund, order), undo=Activity(take_back, order)))


def decision_on(question: Question) -> Program[bool]:
    # A late or repeated answer to an earlier question must not approve this one.
    while (decision := (yield from Signal(decisions))).turn != question.turn:
        pass
    return decision.approved


@activity(heartbeat=10)
async def think(messages: list[Message]) -> Message:
    reply = plan(messages)
    async for token in tokens_of(reply.text):
        events.emit(Token(token))
    return reply


def plan(messages: list[Message]) -> Message:
    """Stands in for the model's choice of what to say and do."""
    order, last = messages[0].text.split()[-1], messages[-1]
    if last.role == "user":
        return Message("model", "Let me look at that order.", ToolCall("look_up", order))
    if last.text == "arrived broken":
        return Message(
            "model", "It arrived broken, so I will refund it.", ToolCall("refund", order)
        )
    return Message("model", f"The refund of order {order} is {last.text}.")


async def tokens_of(text: str) -> AsyncIterator[str]:
    for word in text.split():
        await asyncio.sleep(0.002)
        yield f"{word} "


refunded: set[str] = set()


@activity
async def look_up(order: str) -> str:
    return "arrived broken"


@activity
async def refund(order: str) -> str:
    refunded.add(order)
    return "done"


@activity
async def take_back(order: str) -> None:
    refunded.discard(order)


ACTIVITIES = (think, look_up, refund, take_back)


async def main(client: Client) -> None:
    async with Worker(client, workflows=[agent], activities=ACTIVITIES):
        run = await client.start(agent, [Message("user", "Please refund order 17")])
        writer = None
        async for item in run.stream(events):
            # A retried attempt writes its reply from the start, so it too gets a line of its own.
            if writer != (item.step, item.attempt):
                writer = item.step, item.attempt
                print("\n>", end="")
            match item.value:
                case Token(text):
                    print("", text.strip(), end="", flush=True)
                case Question(turn, call):
                    print(f" [May it {call.tool} order {call.order}? Yes.]", end="")
                    await run.send(decisions, Decision(turn, approved=True))
        print("\nResult:", await run.result())


if __name__ == "__main__":
    launch(main)
