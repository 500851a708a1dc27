"""Polling a slow service, in two ways.

Retries add nothing to history, so they suit a plain wait. A loop suits a workflow that acts on each
answer; it adds to history, so it continues as new when the server advises.
"""

from collections import Counter
from datetime import timedelta

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    ContinueAsNew,
    Info,
    Program,
    Publish,
    Retry,
    Sleep,
    State,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

percent = State("percent", int)


@workflow
def await_export(export: str, every: timedelta) -> Program[str]:
    steady = Retry(attempts=None, first=every, factor=1)
    return (yield from Activity(locate, export, retry=steady, total_timeout=timedelta(days=1)))


@workflow
def follow_export(export: str, every: timedelta) -> Program[str]:
    while True:
        done = yield from Activity(measure, export)
        yield Publish(percent, done)
        if done == 100:
            return (yield from Activity(locate, export))
        yield Sleep(every)
        if (yield from Info()).should_continue:
            yield ContinueAsNew(export, every)


polls: Counter[str] = Counter()


@activity
async def measure(export: str) -> int:
    """Stands in for a service whose export is ready at the fourth poll."""
    polls[export] += 1
    return min(100, 25 * polls[export])


@activity
async def locate(export: str) -> str:
    if await measure(export) < 100:
        # A Failure would end the retries. Any other error is retried, and a benign one quietly.
        raise ApplicationError("not ready", category=ApplicationErrorCategory.BENIGN)
    return f"exports/{export}.csv"


async def main(client: Client) -> None:
    every = timedelta(seconds=0.1)
    workflows = [await_export, follow_export]
    async with Worker(client, workflows=workflows, activities=[measure, locate]):
        print("By retries:", await client.execute(await_export, "orders", every))
        run = await client.start(follow_export, "refunds", every)
        print("By a loop:", await run.result(), f"at {await run.read(percent)}%")


if __name__ == "__main__":
    launch(main)
