"""Runs that earlier releases made can be played back, listed and mended."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.corpus import cases
from tests.corpus.steps import LEDGER
from tests.histories import STORES, histories_of
from tests.incidents.bank import BROKEN, declined, until_status
from yieldwork.dsl import UndoFailed
from yieldwork.dsl.workflows import workflow_definition
from yieldwork.interpreters.kernel import Playback, Run
from yieldwork.interpreters.kernel.commands import activities
from yieldwork.interpreters.protocol.registration import find_workflow
from yieldwork.interpreters.protocol.run_log import pack, unpack
from yieldwork.interpreters.transcript import Recorder
from yieldwork.interpreters.workflow import Plugin
from yieldwork.interpreters.workflow.run_logs import RunLogs
from yieldwork.testing import check_replay
from yieldwork.testing.replay import load


@pytest.mark.parametrize("store", STORES, ids=lambda each: each.name)
async def test_playing_back_the_log_of_a_stored_history_gives_its_transcript(
    store, temporal_client
):
    client, owing = temporal_client, {}
    for folder in sorted(store.iterdir()):
        workflows, files = cases()[folder.name].workflows, histories_of(folder.name, store)
        known = {each.name: each for each in map(workflow_definition, workflows)}
        logs = RunLogs(client.sdk, Plugin(workflows=workflows)._observed)
        verdicts = await asyncio.to_thread(check_replay, workflows, *files)
        for (_, history), verdict in zip(load(*files), verdicts, strict=True):
            if definition := find_workflow(known, verdict.workflow):
                log, recorder = unpack(pack((await logs.replay(history))[0])), Recorder()
                playback = Playback(Run, log, definition, client.codec, client.limits, {}, recorder)
                playback.play()
                assert recorder.transcript() == verdict.transcript, folder
                owing[verdict.workflow] = [each.name for each in playback.owed() if each.undo]
                playback.run.close()
    assert (owing["failed_undo"], owing["undone_in_reverse"]) == (["decline"], [])


@pytest.fixture
def first_release(monkeypatch):
    """Until `undo` is called on this, workers write no marker, no note and no mark on an undo."""
    settings = activities.activity_settings

    def unmarked(*options):
        usual, undo = settings(*options)
        return usual, replace(undo, retry=replace(undo.retry, never=()))

    monkeypatch.setattr(activities, "activity_settings", unmarked)
    monkeypatch.setattr(Run, "new_rule", lambda run, name: False)
    return monkeypatch


async def test_an_undo_that_the_first_release_scheduled_is_known_as_one(server, first_release):
    BROKEN.add("-a")
    async with server(declined, max_cached_workflows=0) as stage:
        run = await stage.start(declined, ["a"])
        await until_status(stage, run, lambda it: it.failing)
        first_release.undo()
        (step,) = (await until_status(stage, run, lambda it: it.needs_attention)).failing
        assert step.undo
        await run.skip(step.id)
        await until_status(stage, run, lambda it: it.state == "failed")


async def test_a_run_that_ended_in_undo_failed_with_no_note_is_undone(server, first_release):
    BROKEN.add("-a!")
    async with server(declined, max_cached_workflows=0) as stage:
        run = await stage.start(declined, ["a", "b"])
        with pytest.raises(UndoFailed):
            await run.result()
        first_release.undo()
        BROKEN.clear()
        by_name = stage.client.handle("declined", run.id, returns=None)
        assert [each.name for each in (await by_name.status()).owed] == ["refund"]
        where = {"state": "failed", "query": f"WorkflowId = '{run.id}'"}
        await stage.until(lambda: stage.client.count(attention=True, **where))
        await by_name.undo()
        assert (LEDGER, (await run.status()).owed) == (["a", "b", "-b", "-a"], ())
