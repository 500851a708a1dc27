"""Evicting a run, or stopping its worker, runs none of its commands."""

import gc

import pytest

from tests.corpus.steps import LEDGER, step
from tests.sagas.gates import events, go, recorded, replay, worker
from yieldwork.dsl import Activity, All, Call, Program, RunCancelled, Signal, Sleep, workflow


def holding():
    try:
        yield Signal(go)
    finally:
        yield Activity(step, "release")


@workflow
def holder() -> Program[None]:
    try:
        yield All(Call(holding))
    except Exception:
        yield Activity(step, "caught")


def collect():
    gc.collect()


@workflow
def collector() -> Program[None]:
    collect()
    yield Sleep(0.01)
    collect()


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("cache", [0, 10])
async def test_cleanup_runs_once_at_the_true_end_and_in_its_own_history(
    temporal_client, capfd, caplog, cache, cancelled
):
    client = temporal_client
    async with worker(client, holder, max_cached_workflows=cache):
        run = await client.start(holder)
        await recorded(client, run, "WORKFLOW_TASK_COMPLETED")
    async with worker(client, holder, collector, max_cached_workflows=cache):
        other = await client.start(collector)
        await other.result()
        assert LEDGER == []
        if cancelled:
            await run.cancel()
            with pytest.raises(RunCancelled):
                await run.result()
        else:
            await run.send(go)
            await run.result()
    assert LEDGER == ["release"]
    assert (await events(client, run)).count("ACTIVITY_TASK_SCHEDULED") == 1
    assert "ACTIVITY_TASK_SCHEDULED" not in await events(client, other)
    await replay(client, other, collector)
    assert (capfd.readouterr().err, caplog.text) == ("", "")


async def test_a_stopped_worker_leaves_no_generator_suspended(temporal_client):
    def suspended():
        kind = type(holding())
        found = (each for each in gc.get_objects() if type(each) is kind)
        return [each for each in found if each.gi_code is holding.__code__ and each.gi_suspended]

    async with worker(temporal_client, holder):
        run = await temporal_client.start(holder)
        await recorded(temporal_client, run, "WORKFLOW_TASK_COMPLETED")
        (generator,) = suspended()
    assert generator.gi_frame is None
