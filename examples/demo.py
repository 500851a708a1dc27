"""The order saga under both interpreters: a success, then a failure that is undone."""

import itertools
import textwrap
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Any

from examples import order_saga
from examples.embedded import launch
from examples.order_saga import ACTIVITIES, Approval, Order, Undeliverable, approval, checkout
from yieldwork.interpreters.client import Client, Handle
from yieldwork.interpreters.workflow import Worker


async def main(client: Client) -> None:
    interpreters: dict[str, Callable[..., Awaitable[Handle[Any, Any]]]] = {
        "client.start: durable, in a Temporal workflow": client.start,
        "client.interpret: in this process": client.interpret,
    }
    countries = {"An order that ships": "NZ", "An order that cannot ship, and is undone": "AQ"}
    ids = map(str, itertools.count(1))

    async with Worker(client, workflows=[checkout], activities=ACTIVITIES):
        for how, start in interpreters.items():
            for story, country in countries.items():
                run = await start(checkout, Order(next(ids), "kettle", Decimal("39.90"), country))
                await run.send(approval, Approval(by="ops"))
                try:
                    outcome = f"The caller gets {await run.result()}"
                except Undeliverable as failure:
                    outcome = f"The caller catches {failure!r}"
                stream = textwrap.indent(await run.transcript(), "  ")
                print(f"{story} ({how})", stream, outcome, sep="\n", end="\n\n")

    print("The shop holds payments for orders", " and ".join(order_saga.shop.payments))


if __name__ == "__main__":
    launch(main)
