"""A document pipeline: index a library of any size, or leave the index as it was.

`Pages` lists the documents, and `Map` runs a workflow for each. A document's text passes from one
activity to the next as a `Ref`, so no workflow loads it and no history holds it.
"""

import tempfile
from collections import Counter

import attrs

from examples.embedded import launch
from yieldwork.dsl import Activity, Failure, Map, Pages, Program, Ref, activity, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker


@attrs.frozen
class Totals:
    documents: int
    words: int


@attrs.frozen
class Summary:
    totals: Totals
    unreadable: list[str]


@attrs.define
class Unreadable(Failure):
    name: str


@workflow
def index_library(tolerate: int) -> Program[Summary]:
    report = yield from Map(
        index_document,
        Pages(list_documents),
        limit=8,
        tolerate=tolerate,
        reduce=add_up,
        undo=remove_from_index,
    )
    return Summary(report.value, [each.item for each in report.failures])


@workflow
def index_document(name: str) -> Program[Totals]:
    text = yield from Activity(extract_text, name)
    return Totals(1, (yield from Activity(add_to_index, name, text)))


#: The third is larger than a payload may be.
LIBRARY = {
    "ash.txt": b"ash burns green",
    "birch.txt": b"birch bark peels in sheets",
    "cedar.txt": b"cedar keeps moths away " * 100_000,
    "damaged.txt": b"\xff\xfe",
    "elm.txt": b"elm stands water well",
}
PAGE = 2
index: dict[str, Counter[str]] = {}


@activity
async def list_documents(after: str | None) -> tuple[list[str], str | None]:
    page = sorted(name for name in LIBRARY if name > (after or ""))[:PAGE]
    return page, page[-1] if len(page) == PAGE else None


@activity
def extract_text(name: str) -> Ref[str]:
    try:
        return Ref.of(LIBRARY[name].decode())
    except UnicodeDecodeError:
        raise Unreadable(name) from None


@activity
def add_to_index(name: str, text: Ref[str]) -> int:
    index[name] = Counter(text.load().split())
    return index[name].total()


@activity
async def remove_from_index(name: str) -> None:
    index.pop(name, None)


@activity
async def add_up(totals: list[Totals]) -> Totals:
    return Totals(sum(each.documents for each in totals), sum(each.words for each in totals))


ACTIVITIES = (list_documents, extract_text, add_to_index, remove_from_index, add_up)


async def main(client: Client) -> None:
    address = client.sdk.service_client.config.target_host
    with tempfile.TemporaryDirectory() as folder:
        client = await Client.connect(address, task_queue=client.task_queue, storage=folder)
        async with Worker(client, workflows=[index_library, index_document], activities=ACTIVITIES):
            run = await client.start(index_library, 1)
            print(await run.result())
            print(await run.progress())


if __name__ == "__main__":
    launch(main)
