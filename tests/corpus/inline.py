"""`Inline` and `inline=True`."""

from tests.corpus.case import case
from tests.corpus.steps import Declined, decline, flaky, step, undoable
from yieldwork.dsl import (
    Activity,
    All,
    Channel,
    Inline,
    Program,
    Retry,
    Signal,
    Sleep,
    workflow,
)

word = Channel("word", str)


def booked(names: list[str]) -> Program[str]:
    text = ""
    for name in names:
        text += yield from undoable(name)
    return text


@case(outcome=Declined, ledger=["a", "b", "c", "-c", "-b", "-a"])
@workflow
def undoes_the_steps_of_an_inline_part() -> Program[None]:
    yield Inline(booked, ["a", "b"])
    yield undoable("c")
    yield Activity(decline, 51)


def declined_midway() -> Program[None]:
    yield from booked(["a", "b"])
    yield Activity(decline, 51)


@case(outcome="C", ledger=["a", "b", "-b", "-a", "c"])
@workflow
def catches_the_failure_of_an_inline_part() -> Program[str]:
    try:
        yield Inline(declined_midway)
    except Declined:
        return (yield from Inline(booked, ["c"]))
    return "accepted"


async def send_a_word(stage, run):
    async def waits():
        return "Signal(word)" in await run.transcript()

    await stage.until(waits)
    await run.send(word, "e")


@case(outcome="ABCDEF", ledger=list("abcdef"), script=send_a_word)
@workflow(signals=[word], inline=True)
def goes_inline_again() -> Program[str]:
    text = yield from Activity(step, "a")
    text += yield from Activity(flaky, "b", 2, retry=Retry(first=0.01))
    yield Sleep(0.01)
    text += yield from Activity(step, "c")
    text += (yield from All(Activity(step, "d")))[0]
    return text + (yield from booked([(yield from Signal(word)), "f"]))
