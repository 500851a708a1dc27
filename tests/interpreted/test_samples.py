"""Stored holders and journals, which every later release must go on reading."""

import pytest
from temporalio.worker import Replayer

from tests.interpreted import programs
from tests.interpreted.samples import JOURNALS, SAMPLES
from yieldwork.interpreters.workflow import Plugin, builtin
from yieldwork.testing import check_replay
from yieldwork.testing.replay import load

#: Something that each did after it was resumed, or last before it was abandoned.
LATE = {
    "converses": "['one', 'two']",
    "continues": "'held'",
    "parent": "'held'",
    "unwinds": "undo a",
    "abandoned": "'held'",
}


@pytest.mark.parametrize("id", SAMPLES)
def test_a_stored_journal_replays(id):
    (verdict,) = check_replay([getattr(programs, SAMPLES[id]["workflow"])], JOURNALS / f"{id}.json")
    assert LATE[id] in str(verdict.transcript)


async def test_a_stored_holder_replays():
    plugin = Plugin(workflows=builtin.WORKFLOWS)
    plugin._serves_builtins = False  # As the worker of the built-in queue has it.
    sources = load(JOURNALS)
    assert len(sources) == len(SAMPLES)
    for source in sources:
        await Replayer(workflows=[], plugins=[plugin]).replay_workflow(source.content)
