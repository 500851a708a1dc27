"""A batch of any length, with a fixed number of records in flight and a history of bounded size.

For a list that fits in one run, write `All(*(Child(...) for ...), limit=n)`. Here each page is a
run, and the window stays full from one to the next: records are started to outlive the run, and
the next run attaches to those in flight by starting them again. A cancel starts no more records,
and lets those in flight finish.
"""

import attrs

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    Call,
    ContinueAsNew,
    Failure,
    Join,
    Program,
    Publish,
    Race,
    Start,
    Started,
    State,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker


@attrs.frozen
class Batch:
    name: str
    window: int
    page: int


@attrs.frozen
class Progress:
    offset: int = 0
    in_flight: tuple[str, ...] = ()
    done: int = 0
    failed: int = 0


@attrs.define
class Malformed(Failure):
    record: str


progress = State("progress", Progress)


@workflow(id=lambda batch, record: f"batch-{batch}-{record}")
def process(batch: str, record: str) -> Program[None]:
    yield Activity(index, record)


@workflow(id=lambda batch, _: f"batch-{batch.name}")
def process_all(batch: Batch, so_far: Progress) -> Program[Progress]:
    window: dict[str, Started[None]] = {}
    done, failed = so_far.done, so_far.failed

    def drain_to(size: int) -> Program[None]:
        nonlocal done, failed
        while len(window) > size:
            first, worked = yield from Race(*(Call(succeeds, run) for run in window.values()))
            del window[list(window)[first]]
            done, failed = done + worked, failed + (not worked)

    page = yield from Activity(fetch, so_far.offset, batch.page)
    for record in (*so_far.in_flight, *page):
        yield from drain_to(batch.window - 1)
        window[record] = yield from Start(process, batch.name, record)
    if not page:
        yield from drain_to(0)

    so_far = Progress(so_far.offset + len(page), tuple(window), done, failed)
    yield Publish(progress, so_far)
    if page:
        yield ContinueAsNew(batch, so_far)
    return so_far


def succeeds(run: Started[None]) -> Program[bool]:
    try:
        yield Join(run)
    except Failure:
        return False
    return True


RECORDS = ("ash", "birch", "cedar", "???", "elm")
indexed: set[str] = set()


@activity
async def fetch(offset: int, count: int) -> tuple[str, ...]:
    return RECORDS[offset : offset + count]


@activity
async def index(record: str) -> None:
    if not record.isalpha():
        raise Malformed(record)
    indexed.add(record)


async def main(client: Client) -> None:
    async with Worker(client, workflows=[process_all, process], activities=[fetch, index]):
        print(await client.execute(process_all, Batch("trees", window=2, page=3), Progress()))


if __name__ == "__main__":
    launch(main)
