"""A timer whose deadline can be moved, and read, while it runs."""

from datetime import UTC, datetime, timedelta

from examples.embedded import launch
from yieldwork.dsl import Channel, Program, Publish, Race, Signal, Sleep, State, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

move = Channel("move", datetime)
due = State("due", datetime)


@workflow
def alarm(deadline: datetime) -> Program[datetime]:
    """Answers the deadline at which it rang."""
    while True:
        yield Publish(due, deadline)
        match (yield from Race(Signal(move), Sleep(until=deadline))):
            case 0, moved:
                deadline = moved
            case 1, _:
                return deadline


async def main(client: Client) -> None:
    async with Worker(client, workflows=[alarm]):
        now = datetime.now(UTC)
        run = await client.start(alarm, now + timedelta(days=7))
        print("Set for", await run.read(due) - now)
        await run.send(move, now + timedelta(seconds=1))
        print("Moved, and rang at", await run.result() - now)


if __name__ == "__main__":
    launch(main)
