"""A Nexus call: one team's workflow calls an operation that another team serves with a workflow.

The two share only the contract. Typed failures cross it, and an undo can be an operation too.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import attrs
from temporalio.api.nexus.v1 import EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    Compensate,
    Failure,
    Nexus,
    Operation,
    Program,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

# The contract.


@attrs.frozen
class Stay:
    id: str
    city: str


@attrs.define
class NoRoomsIn(Failure):
    city: str


ENDPOINT = "hotels"
book = Operation("rooms", "book", Stay, str)
unbook = Operation("rooms", "unbook", Stay, None)

# The caller.


@workflow(id=lambda stay: f"trip-{stay.id}")
def plan_trip(stay: Stay) -> Program[str]:
    yield Compensate(undo=Nexus(unbook, stay, endpoint=ENDPOINT))
    return (yield from Nexus(book, stay, endpoint=ENDPOINT, timeout=timedelta(hours=1)))


# The service. With `id=`, a repeated call attaches to the first one's run.


@workflow(id=lambda stay: f"book-{stay.id}")
def book_room(stay: Stay) -> Program[str]:
    return (yield from Activity(take_room, stay))


@workflow
def unbook_room(stay: Stay) -> Program[None]:
    yield Activity(free_room, stay)


OPERATIONS: dict[Operation[Stay, Any], Callable[[Stay], Program[Any]]] = {
    book: book_room,
    unbook: unbook_room,
}
rooms: dict[str, str | None] = {}


@activity
async def take_room(stay: Stay) -> str:
    if stay.city != "Oslo" or not (room := rooms.setdefault(stay.id, f"room-{len(rooms) + 1}")):
        raise NoRoomsIn(stay.city)
    return room


@activity
async def free_room(stay: Stay) -> None:
    # The entry stays, so that a late attempt to book finds it and takes nothing.
    rooms[stay.id] = None


async def create_endpoint(client: Client, task_queue: str) -> None:
    """Done once, and usually with `temporal operator nexus endpoint create`."""
    worker = EndpointTarget.Worker(namespace=client.sdk.namespace, task_queue=task_queue)
    spec = EndpointSpec(name=ENDPOINT, target=EndpointTarget(worker=worker))
    await client.sdk.operator_service.create_nexus_endpoint(CreateNexusEndpointRequest(spec=spec))


async def main(client: Client) -> None:
    await create_endpoint(client, "hotels")
    async with (
        Worker(
            client, task_queue="hotels", operations=OPERATIONS, activities=[take_room, free_room]
        ),
        Worker(client, workflows=[plan_trip]),
    ):
        print("Oslo:", await client.execute(plan_trip, Stay("1", "Oslo")))
        try:
            await client.execute(plan_trip, Stay("2", "Atlantis"))
        except NoRoomsIn as failure:
            print("Atlantis:", repr(failure))


if __name__ == "__main__":
    launch(main)
