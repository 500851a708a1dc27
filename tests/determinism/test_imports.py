"""A client loads no more than it needs, and a worker leaves no import to a workflow task."""

import subprocess
import sys

from tests.conftest import ROOT

WORKER = """
import asyncio, sys, threading
from yieldwork.dsl import Activity, Inline, Map, Sleep, workflow, Program
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

async def double(number: int) -> int:
    return 2 * number

def twice() -> Program[int]:
    return (yield from Activity(double, 1))

@workflow
def mixed() -> Program[None]:
    yield from twice()
    yield Sleep(0.001)
    yield Inline(twice)
    yield Map(double, [1, 2])

def note(event, args):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        print(args[0])

async def main():
    client = await Client.connect(sys.argv[1], task_queue=sys.argv[2])
    async with Worker(client, workflows=[mixed], activities=[double]):
        sys.addaudithook(note)
        await client.execute(mixed)

asyncio.run(main())
"""


def printed(*words):
    done = subprocess.run(
        [sys.executable, *words], cwd=ROOT / "docs", capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_no_part_of_yieldwork_is_first_imported_in_a_workflow_task(temporal_client, tmp_path):
    (script := tmp_path / "worker.py").write_text(WORKER)
    address = temporal_client.sdk.service_client.config.target_host
    imported = printed(script, address, temporal_client.task_queue)
    assert [name for name in imported if name.startswith("yieldwork")] == []
