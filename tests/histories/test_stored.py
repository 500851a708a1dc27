import os
import re
import subprocess
import sys

import pytest
from temporalio.client import WorkflowHistory

from tests.conftest import ROOT
from tests.corpus import cases
from tests.histories import RECORDING, STORE, STORES, histories_of
from yieldwork.testing.replay import ReplaySource, load, summary, verdicts

FOLDERS = sorted(folder for store in STORES for folder in store.iterdir())
REPLAY_ALL = """
from tests.corpus import cases
from tests.histories import STORES
from yieldwork.testing import check_replay

for folder in sorted(folder for store in STORES for folder in store.iterdir()):
    for verdict in check_replay(cases()[folder.name].workflows, folder):
        print(verdict, verdict.transcript, sep="\\n")
"""


def test_every_case_of_the_corpus_is_stored():
    missing = [n for n in cases() if not (histories_of(n) and (STORE / n / RECORDING).exists())]
    assert not missing, "run `python -m tests.histories`, and commit what it adds"


def test_every_stored_run_replays_to_the_same_stream_under_two_hash_seeds():
    streams = []
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", REPLAY_ALL]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        streams.append(done.stdout)
    assert streams[0] == streams[1]
    assert streams[0].count(": replays\n") == sum(len(list(each.iterdir())) for each in FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda each: f"{each.parent.name}-{each.name}")
async def test_a_run_replays_from_each_point_at_which_it_was_in_flight(folder):
    files = histories_of(folder.name, folder.parent)
    await assert_replays_in_flight(cases()[folder.name].workflows, files)


async def assert_replays_in_flight(workflows, files):
    sources = [
        ReplaySource(
            f"{source} before event {event.event_id}",
            WorkflowHistory(whole.workflow_id, whole.events[:end]),
        )
        for source, whole in load(*files)
        for end, event in enumerate(whole.events)
        if event.HasField("workflow_task_started_event_attributes")
    ]
    results = [each async for each in verdicts(workflows, sources)]
    assert results and all(each.passed for each in results), summary(results)


def test_no_stored_run_names_the_machine_that_made_it():
    for store in STORES:
        assert_names_no_machine(store)


def assert_names_no_machine(store):
    for file in store.glob("*/*.json"):
        text = file.read_text()
        assert not re.search(r'File \\"/', text), file
        assert set(re.findall(r'"identity":"([^"]*)"', text)) <= {"corpus", "history-service"}, file
