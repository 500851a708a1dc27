"""An entity: a subscription that bills each period, takes updates, and lives for years.

Each period is one run. `ContinueAsNew` hands the next one its unread messages and published state.
"""

import asyncio
from datetime import timedelta
from decimal import Decimal

import attrs

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    Channel,
    Commit,
    Compensate,
    ContinueAsNew,
    Failure,
    Now,
    Program,
    Publish,
    Race,
    Receive,
    Reply,
    Signal,
    Sleep,
    State,
    Update,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

PRICES = {"basic": Decimal("5.00"), "pro": Decimal("20.00")}


@attrs.frozen
class Account:
    customer: str
    plan: str
    period: timedelta = timedelta(days=30)
    periods_paid: int = 0


@attrs.define
class UnknownPlan(Failure):
    plan: str


def require_known(plan: str) -> None:
    if plan not in PRICES:
        raise UnknownPlan(plan)


change_plan = Update("change_plan", str, Account, validate=require_known)
unsubscribe = Channel("unsubscribe", None)
standing = State("standing", Account)


@workflow(id=lambda account: f"subscription-{account.customer}", updates=[change_plan])
def subscription(account: Account) -> Program[Account]:
    require_known(account.plan)
    renewal = (yield from Now()) + account.period

    invoice = f"{account.customer}-{account.periods_paid + 1}"
    yield Compensate(undo=Activity(write_off, invoice))
    yield Activity(bill, invoice, account.plan)
    yield Commit()  # The period is paid for, and a later cancel does not give the money back.
    account = attrs.evolve(account, periods_paid=account.periods_paid + 1)

    while True:
        yield Publish(standing, account)
        match (yield from Race(Receive(change_plan), Signal(unsubscribe), Sleep(until=renewal))):
            case 0, request:
                account = attrs.evolve(account, plan=request.value)
                yield Reply(request, account)
            case 1, _:
                return account
            case 2, _:
                yield ContinueAsNew(account)


invoices: dict[str, Decimal] = {}


@activity
async def bill(invoice: str, plan: str) -> None:
    invoices.setdefault(invoice, PRICES[plan])


@activity
async def write_off(invoice: str) -> None:
    # The entry stays, so that a late attempt to bill finds it and does nothing.
    invoices[invoice] = Decimal(0)


async def main(client: Client) -> None:
    async with Worker(client, workflows=[subscription], activities=[bill, write_off]):
        run = await client.start(subscription, Account("acme", "basic", timedelta(seconds=1)))
        changed = await run.ask(change_plan, "pro")
        while (await run.read(standing)).periods_paid == changed.periods_paid:
            await asyncio.sleep(0.1)
        await run.send(unsubscribe)
        ended = await run.result()
        print("The first invoice was for", invoices["acme-1"])
        print(f"The last, on the {ended.plan} plan, for", invoices[f"acme-{ended.periods_paid}"])


if __name__ == "__main__":
    launch(main)
