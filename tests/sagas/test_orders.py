"""The corpus under the order of activation that the SDK plans as its default.

`test_corpus.py` has the present one. A durable run's transcript comes from replaying its history.
"""

import pytest

from tests import drivers
from tests.corpus import cases
from tests.sagas import gates

CASES = cases()


@pytest.mark.parametrize("name", CASES)
async def test_a_single_batch_gives_the_same_stream_live_and_replayed(
    name, temporal_client, monkeypatch
):
    client, case, make = temporal_client, CASES[name], drivers.Worker
    monkeypatch.setattr(drivers, "Worker", lambda *a, **k: gates.ordered(make(*a, **k), True))
    streams = []
    for driver in ("simulation", "workflow"):
        async with drivers.DRIVERS[driver](client, case.workflows, **gates.PROMPT) as stage:
            run = await case.play(stage)
            streams.append((await run.transcript()).untimed().replace(run.id, "<run>"))
    assert streams[0] == streams[1]
    tasks = (
        e.workflow_task_completed_event_attributes
        for e in (await gates.history(client, run)).events
    )
    assert any(gates.SINGLE_BATCH in each.sdk_metadata.lang_used_flags for each in tasks)
