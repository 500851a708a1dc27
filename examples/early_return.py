"""Early return: the caller has its answer once a payment is authorised, and capture goes on.

The start carries an update, so starting the run and getting the answer is one request.
"""

from decimal import Decimal
from typing import Literal

import attrs

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    Compensate,
    Failure,
    Join,
    Program,
    Serve,
    Spawn,
    Update,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker


@attrs.frozen
class Purchase:
    id: str
    amount: Decimal


@attrs.define
class NotAuthorised(Failure):
    reason: str


authorisation = Update("authorisation", None, str)


@workflow(id=lambda purchase: f"pay-{purchase.id}", updates=[authorisation])
def pay(purchase: Purchase) -> Program[None]:
    yield Compensate(undo=Activity(reverse, purchase.id))
    authorising = yield from Spawn(Activity(authorise, purchase))

    # Whoever asks, and however often, gets the task's result or its failure.
    def answer(_: None) -> Program[str]:
        return (yield from Join(authorising))

    yield Spawn(Serve(authorisation, answer))
    yield Join(authorising)
    yield Activity(capture, purchase.id)


payments: dict[str, Literal["authorised", "captured", "reversed"]] = {}


@activity
async def authorise(purchase: Purchase) -> str:
    if purchase.amount > 1000:
        raise NotAuthorised("over the card's limit")
    payments.setdefault(purchase.id, "authorised")
    return f"auth-{purchase.id}"


@activity
async def capture(id: str) -> None:
    if payments[id] == "reversed":
        raise NotAuthorised("reversed")
    payments[id] = "captured"


@activity
async def reverse(id: str) -> None:
    payments[id] = "reversed"


async def main(client: Client) -> None:
    async with Worker(client, workflows=[pay], activities=[authorise, capture, reverse]):
        run = await client.start(pay, Purchase("1", Decimal(25)), update=(authorisation, None))
        print("The caller goes on with", run.reply)
        await run.result()
        print("Later the payment is", payments["1"])


if __name__ == "__main__":
    launch(main)
