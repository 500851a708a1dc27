"""A user's module for the commands that act on runs, served by a worker in the test's process."""

from decimal import Decimal

import attrs

from yieldwork.dsl import (
    Activity,
    All,
    Channel,
    Compensate,
    Expose,
    Failure,
    Program,
    Publish,
    Query,
    Retry,
    Send,
    Serve,
    Signal,
    Spawn,
    State,
    Update,
    workflow,
)


@attrs.frozen
class Deposit:
    amount: Decimal


@attrs.define
class Overdrawn(Failure):
    text: str


deposit, close = Channel("deposit", Deposit), Channel("close", None)
withdraw = Update("withdraw", Decimal, Decimal)
balance, covers = State("balance", Decimal), Query("covers", Decimal, bool)
audit = Channel("audit", str)

#: What the activities have done.
done: list[str] = []


async def freeze(owner: str) -> None:
    done.append(f"freeze {owner}")


@workflow(updates=[withdraw])
def account(owner: str) -> Program[Decimal]:
    funds = Decimal(0)

    def change(by: Decimal) -> Program[Decimal]:
        nonlocal funds
        if funds + by < 0:
            raise Overdrawn(f"{owner} lacks {-(funds + by)}")
        funds += by
        yield Publish(balance, funds)
        return funds

    yield Compensate(undo=Activity(freeze, owner))
    yield Publish(balance, funds)
    yield Expose(covers, lambda amount: amount <= funds)
    yield Spawn(Serve(deposit, lambda it: change(it.amount), limit=1))
    yield Spawn(Serve(withdraw, lambda amount: change(-amount), limit=1))
    yield Signal(close)
    if owner == "audited":
        yield Send(audit, owner, to="auditor")
    return funds


@workflow
def parses(text: str) -> Program[int]:
    yield Publish(balance, Decimal(0))
    if not text.isdigit():
        raise ValueError(f"bad line {text}")
    return 1 // int(text)


@attrs.frozen
class Parcel:
    code: str
    insured: bool = False


#: The calls that fail, as in "refund a".
broken: set[str] = set()
# Three attempts come quickly, and the fourth after minutes, or when an operator asks for it.
SLOWING = Retry(attempts=None, first=0.001, factor=400, cap=3600)


def attempt(call: str) -> None:
    if call in broken:
        raise ConnectionError(f"no answer to {call.split()[0]} {len(call)}")
    done.append(call)


async def charge(name: str) -> None:
    attempt(f"charge {name}")


async def refund(name: str) -> None:
    attempt(f"refund {name}")


async def ship(name: str) -> Parcel:
    attempt(f"ship {name}")
    return Parcel(name)


@workflow
def checkout(name: str) -> Program[Parcel]:
    yield Compensate(Activity(charge, name), undo=Activity(refund, name, retry=SLOWING))
    return (yield from Activity(ship, name, retry=Retry(attempts=1, then="park")))


@workflow
def splits(name: str) -> Program[list[Parcel]]:
    parked = Retry(attempts=1, then="park")
    return list((yield from All(*(Activity(ship, name, retry=parked) for _ in range(2)))))


WORKFLOWS, ACTIVITIES = [account, parses, checkout, splits], [freeze, charge, refund, ship]
