"""A user's module, copied into each test's folder. Its steps write to the file `ledger`."""

import asyncio
import os
from decimal import Decimal
from pathlib import Path

import attrs

from yieldwork.dsl import (
    Activity,
    All,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Failure,
    Program,
    Race,
    Signal,
    Sleep,
    workflow,
)

approval = Channel("approval", str)


@attrs.frozen
class Order:
    id: str
    amount: Decimal
    quantity: int = 1


@attrs.define
class Declined(Failure):
    reason: str


def note(entry):
    with open("ledger", "a") as ledger:
        ledger.write(f"{entry}\n")


def reserve(order: Order) -> str:
    print("a stray print")
    note(f"reserve {order.id}")
    return f"hold-{order.id}"


def release(hold: str) -> None:
    note(f"release {hold}")


async def charge(order: Order) -> Decimal:
    if order.amount > 100:
        raise Declined("over the limit")
    return order.amount * order.quantity


async def gated(name: str) -> int:
    """Runs until the test makes the file `open-<name>`, and answers with its worker's pid."""
    note(f"begun {name} {os.getpid()}")
    while not Path(f"open-{name}").exists():
        await asyncio.sleep(0.02)
    return os.getpid()


def held(order: Order) -> Program[str]:
    return (
        yield from Compensate(Activity(reserve, order), undo=lambda hold: Activity(release, hold))
    )


@workflow
def checkout(order: Order) -> Program[Decimal]:
    yield from held(order)
    return (yield from Activity(charge, order))


@workflow(id=lambda order: f"order-{order.id}")
def approved(order: Order) -> Program[str]:
    yield from held(order)
    match (yield from Race(Signal(approval), Sleep(3600))):
        case 0, by:
            return by
    raise Declined("expired")


@workflow
def divides(order: Order) -> Program[int]:
    yield from held(order)
    return 12 // order.quantity


@workflow
def echo(text: str, fails: bool = False) -> Program[str]:
    yield Sleep(0)
    if fails:
        raise Declined(text)
    return text


@workflow
def family(rounds: int) -> Program[str]:
    said = yield from Child(echo, f"round {rounds}", id=f"child-{rounds}")
    if rounds > 1:
        yield ContinueAsNew(rounds - 1)
    return said


@workflow
def gates(names: list[str]) -> Program[list[int]]:
    return list((yield from All(*(Activity(gated, name) for name in names))))
