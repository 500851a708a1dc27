"""`Map`."""

from tests.corpus.case import case
from tests.corpus.steps import Declined, concatenate, decline, list_letters, revert, step
from yieldwork.dsl import Activity, Map, MapFailed, Pages, Program, workflow


@case(outcome=["A", "B", "C"], ledger=["a", "b", "c"])
@workflow
def map_in_order() -> Program[list[str]]:
    return (yield from Map(step, ["a", "b", "c"], limit=1)).results


@case(outcome=Declined, ledger=["a", "b", "-a", "-b"])
@workflow
def map_undone_later() -> Program[None]:
    yield Map(step, ["a", "b"], limit=1, undo=revert)
    yield Activity(decline, 1)


@case(outcome=MapFailed)
@workflow
def map_past_tolerate() -> Program[None]:
    yield Map(decline, [1, 2, 3], limit=1, tolerate=1)


@case(outcome="ABC", ledger=["a", "b", "c"])
@workflow
def map_reduced() -> Program[str]:
    """With `reduce=`, the first part has a run of its own."""
    return (yield from Map(step, ["a", "b", "c"], limit=1, reduce=concatenate)).value


@case(outcome=["A", "B", "C"], ledger=["a", "b", "c"])
@workflow
def map_of_pages() -> Program[list[str]]:
    """The pages after the first are fetched inline."""
    return (yield from Map(step, Pages(list_letters), limit=1)).results
