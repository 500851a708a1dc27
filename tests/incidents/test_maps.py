"""The items that a map keeps retrying are found, and mended together."""

import re

import pytest

from tests.corpus.steps import LEDGER, Declined
from tests.incidents.bank import BROKEN, ONCE, THRICE, failing, pay, refund, until_status
from yieldwork.dsl import Map, NotHandled, Program, RunNotFound, activity, workflow


@activity(retry=THRICE)
async def refund_soon(name: str) -> None:
    await refund(name)


@workflow
def undoes_a_map() -> Program[None]:
    yield Map(pay, ["a", "b", "c"], undo=refund_soon)
    raise Declined(1)


@workflow
def tolerates() -> Program[list[str]]:
    report = yield from Map(pay, ["a", "b"], retry=ONCE, tolerate=1)
    return [each.message for each in report.failures]


async def coordinator(stage, run, suffix=""):
    async def started():
        if found := re.search(r"id='(map-[^']*)'", await run.transcript()):
            handle = stage.handle(tolerates, found[1] + suffix)
            try:
                return await handle.status() and handle
            except RunNotFound:
                return None

    return await stage.until(started)


async def test_items_whose_undo_keeps_failing_need_attention_until_they_are_skipped(driver):
    BROKEN.update(["-a", "-b"])
    async with driver(undoes_a_map, activities=[refund_soon]) as stage:
        run = await stage.start(undoes_a_map)
        undoing = await coordinator(stage, run, "/undo")
        (step,) = (await until_status(stage, undoing, lambda it: it.needs_attention)).failing
        assert (step.name, step.undo) == ("refund_soon", True)
        assert step.error.startswith("ConnectionError: no line to -")
        await undoing.skip("refund_soon")
        with pytest.raises(Declined):
            await run.result()
        assert (sorted(LEDGER), (await undoing.status()).needs_attention) == (["-c", *"abc"], False)


@pytest.mark.parametrize(
    ("action", "failures"), [("retry", []), ("fail", ["pay: FailedByOperator: by ann"])]
)
async def test_failing_items_are_retried_or_made_to_fail(driver, action, failures):
    BROKEN.add("b")
    async with driver(tolerates) as stage:
        run = await stage.start(tolerates)
        mapping = await coordinator(stage, run)
        await failing(stage, mapping)
        with pytest.raises(NotHandled, match="can be retried, or made to fail"):
            await mapping.skip("pay")
        BROKEN.clear()
        await getattr(mapping, action)("items", by="ann")
        assert await run.result() == failures
