"""The activities that the corpus and the behaviour tests are made of."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import attrs
from temporalio import activity as sdk

from yieldwork.dsl import Activity, Compensate, Failure, Stream, activity
from yieldwork.testing import Fake

#: What has taken effect, in order: "a" for a step and "-a" for its undo.
LEDGER: list[str] = []
#: The slow activities that have begun on a real worker.
BEGUN: set[str] = set()
#: The held activities that may now finish.
OPEN: set[str] = set()
SLOW = 0.6
NO_TIME = timedelta()


def reset():
    LEDGER.clear()
    BEGUN.clear()
    OPEN.clear()


@attrs.define
class Declined(Failure):
    code: int
    amount: Decimal = Decimal("9.50")


def _apply(name):
    LEDGER.append(name)
    return name.upper()


async def step(name: str) -> str:
    return _apply(name)


def revert(name: str) -> None:
    _apply(f"-{name}")


async def concatenate(texts: list[str]) -> str:
    return "".join(texts)


async def list_letters(cursor: int | None) -> tuple[list[str], int | None]:
    place = cursor or 0
    return ["abc"[place]], place + 1 if place < 2 else None


async def decline(code: int) -> None:
    raise Declined(code)


async def crash(text: str) -> None:
    raise ConnectionError(text)


async def flaky(name: str, attempts: int) -> str:
    if sdk.info().attempt < attempts:
        raise ConnectionError(name)
    return _apply(name)


async def slow(name: str) -> str:
    """Never hears a cancel, and so takes effect all the same."""
    BEGUN.add(name)
    await asyncio.sleep(SLOW)
    return _apply(name)


async def gate(name):
    BEGUN.add(name)
    while name not in OPEN:
        await asyncio.sleep(0.01)


async def held(name: str) -> str:
    """Like `slow`, but on a real worker it ends only when the test adds its name to `OPEN`."""
    await gate(name)
    return _apply(name)


@activity(heartbeat=4)
async def endless(name: str) -> None:
    """Runs until it is cancelled."""
    BEGUN.add(name)
    await asyncio.Future()


progress = Stream("progress", str)


async def narrate(text: str) -> None:
    progress.emit(text)


def undoable(name, action=step):
    """A step with its undo."""
    return Compensate(Activity(action, name), undo=lambda _: Activity(revert, name))


ACTIVITIES = [
    concatenate,
    list_letters,
    step,
    revert,
    decline,
    crash,
    flaky,
    slow,
    held,
    endless,
    narrate,
]
FAKES = {
    slow: Fake(_apply, takes=SLOW),
    held: Fake(_apply, takes=5),
    endless: Fake(lambda name: None, takes=290),
}
