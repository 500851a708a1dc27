"""Values that a workflow passes on without loading them."""

from tests.corpus.case import case
from tests.drivers import stores
from yieldwork.dsl import Activity, Child, Compensate, ContinueAsNew, Program, Ref, workflow


def scan(pages: int) -> Ref[list[str]]:
    return Ref.of([f"page {number}" for number in range(pages)])


def discard(document: Ref[list[str]]) -> None:
    document.load()


async def count_pages(document: Ref[list[str]]) -> int:
    return len(await document.load_async())


@workflow
def counts_pages(document: Ref[list[str]]) -> Program[int]:
    return (yield from Activity(count_pages, document))


@case(None, outcome=3, needs=(counts_pages,))
@stores(scan, discard, count_pages)
@workflow
def passes_a_ref(document: Ref[list[str]] | None) -> Program[int]:
    if document is None:
        scanned = yield from Compensate(Activity(scan, 3), undo=lambda d: Activity(discard, d))
        yield ContinueAsNew(scanned, undos="carry")
    return (yield from Child(counts_pages, document))
