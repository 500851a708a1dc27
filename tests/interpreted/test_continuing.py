"""What an interpreted run keeps, and tells its holder, from one of its runs to the next."""

import gc

import pytest

from tests.drivers import eventually
from yieldwork.dsl import (
    Activity,
    Channel,
    ContinueAsNew,
    Emit,
    Program,
    Signal,
    Stream,
    StreamGap,
    Upsert,
    workflow,
)
from yieldwork.interpreters.client import journaled_run
from yieldwork.interpreters.kernel import Run

lines, go = Stream("lines", str), Channel("go", None)
# Too large for a run to hand to the next, so a reader must ask the run that emitted it.
LONG = "x" * 40_000


@pytest.fixture(autouse=True)
def keeps_three(monkeypatch):
    monkeypatch.setattr(journaled_run, "_RUNS_WITH_ITEMS", 3)


async def runs_in_memory() -> int:
    gc.collect()
    return sum(isinstance(each, Run) for each in gc.get_objects())


@workflow
def emits(round: int, emitting: int, counts: list[int]) -> Program[list[int]]:
    if round < emitting:
        yield Emit(lines, f"{round} {LONG}")
    if round in (10, 30):
        counts = [*counts, (yield from Activity(runs_in_memory))]
    if round < 30:
        yield ContinueAsNew(round + 1, emitting, counts)
    yield Signal(go)
    return counts


@pytest.mark.parametrize("emitting", [0, 2, 30])
async def test_it_keeps_only_the_last_runs_that_have_items(served, id, emitting):
    run = await served.interpret(emits, 0, emitting, [], id=id, activities=[runs_in_memory])
    owner = served.owned[id]
    await run.send(go)
    early, late = await run.result()
    assert late <= early
    assert len(owner._streams._closed) == min(emitting, 3) + 1  # And the last run.
    after = None
    if emitting > 3:
        with pytest.raises(StreamGap) as gap:
            await anext(run.stream(lines))
        after = gap.value.after
    read = [int(each.value.split()[0]) async for each in run.stream(lines, after=after)]
    assert read == [*range(emitting)][-3:]


@workflow
def emits_twice(round: int) -> Program[None]:
    if round in (0, 10):
        yield Emit(lines, str(round))
    if round == 1:
        yield Signal(go)
    if round < 10:
        yield ContinueAsNew(round + 1)


async def test_a_reader_goes_on_from_a_run_that_is_no_longer_kept(served, id):
    run = await served.interpret(emits_twice, 0, id=id)

    async def waits():
        return "Signal(go)" in str((await run.status()).waiting)

    await eventually(waits)
    items = run.stream(lines)
    assert (await anext(items)).value == "0"
    await run.send(go)
    await run.result()
    assert [each.value async for each in items] == ["10"]


@workflow
def marks_its_memo() -> Program[None]:
    yield Upsert(memo={"given": "changed", "added": "new"})
    yield Signal(go)


async def test_each_run_of_a_cron_begins_with_the_memo_of_its_start(served, id, monkeypatch):
    waits = iter([0.01, 3_600])
    monkeypatch.setattr(journaled_run.JournaledRun, "_cron_wait", lambda _: next(waits))
    run = await served.interpret(marks_its_memo, id=id, cron="* * * * *", memo={"given": "first"})

    async def memo_is(wanted):
        described = await served.sdk.get_workflow_handle(id).describe()
        names = {"given", "added"} & described.raw_info.memo.fields.keys()
        return {name: await described.memo_value(name) for name in names} == wanted

    try:
        await eventually(lambda: memo_is({"given": "changed", "added": "new"}))
        await run.send(go)
        await eventually(lambda: memo_is({"given": "first"}), 10)
    finally:
        await run.terminate()
