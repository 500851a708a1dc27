"""A schedule: a digest at eight each weekday, triggered by hand, paused and deleted."""

import asyncio

import attrs

from examples.embedded import launch
from yieldwork.dsl import Activity, Info, Program, activity, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker


@attrs.frozen
class Digest:
    topic: str
    to: str


@workflow
def send_digest(digest: Digest) -> Program[str]:
    # A scheduled run's id ends in its time, so it is a key that sends each edition once.
    edition = (yield from Info()).id
    yield Activity(mail, edition, digest)
    return f"Sent {digest.topic} to {digest.to}"


outbox: dict[str, Digest] = {}


@activity
async def mail(edition: str, digest: Digest) -> None:
    outbox.setdefault(edition, digest)


async def main(client: Client) -> None:
    async with Worker(client, workflows=[send_digest], activities=[mail]):
        # This creates or updates, so it can run at each deploy.
        schedule = await client.schedule(
            "digest", send_digest, Digest("sales", "ops"), cron="0 8 * * MON-FRI"
        )
        await schedule.trigger()
        while not (status := await schedule.status()).recent:
            await asyncio.sleep(0.1)
        print(await client.handle(send_digest, status.recent[-1]).result())
        await schedule.pause("for the holidays")
        print("Paused", (await schedule.status()).note)
        await schedule.delete()


if __name__ == "__main__":
    launch(main)
