"""`python -m tests.interpreted.samples`: store the holders' histories that are missing.

They have their journals in them. Like the other stored histories, none is ever rewritten.
"""

import asyncio
import contextlib
import json
import os
import socket
import sys
import tempfile

from tests.conftest import ROOT
from tests.drivers import eventually
from tests.histories import STORE
from tests.interpreted import programs
from tests.interpreted.conftest import reached, script, worker_for
from yieldwork.dsl import Failure
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

JOURNALS = STORE.with_name(f"{STORE.name}-journals")
#: Each is killed at its held step, and then resumed unless it is to be abandoned.
SAMPLES = {
    "converses": {"workflow": "converses"},
    "continues": {"workflow": "continues"},
    "parent": {"workflow": "parent"},
    "unwinds": {"workflow": "unwinds", "own": True},
    "abandoned": {"workflow": "needs_its_program", "abandon_after": 1},
}


async def play(client, id, workflow, own=False, abandon_after=None):
    run = client.handle(function := getattr(programs, workflow), id)
    async with script(client, {id: SAMPLES[id]}):
        if id == "converses":
            await eventually(lambda: client.count(function))
            await run.send(programs.word, "one")
            asked = asyncio.create_task(run.ask(programs.add, 2))
        await reached(id, "undo held" if id == "unwinds" else "held")
    if abandon_after is None:
        programs.release(id)
        await client.interpret(function, id, id=id, activities=programs.ACTIVITIES if own else ())
    if id == "converses":
        await asked
        await run.send(programs.word, "two")
    with contextlib.suppress(Failure):
        await run.result()
    events = (await client.sdk.get_workflow_handle(id).fetch_history()).to_json_dict()["events"]
    lines = ",\n".join(json.dumps(each, separators=(",", ":")) for each in events)
    for local in (f"@{socket.gethostname()}", f"{sys.prefix}/", f"{sys.base_prefix}/", f"{ROOT}/"):
        lines = lines.replace(local, "")
    text = '{"events":[\n' + lines + "\n]}\n"
    (JOURNALS / f"{id}.json").write_text(text)


async def main():
    JOURNALS.mkdir(exist_ok=True)
    async with await start_server() as server, worker_for(client := Client(server.client)):
        missing = [id for id in SAMPLES if not (JOURNALS / f"{id}.json").exists()]
        await asyncio.gather(*(play(client, id, **SAMPLES[id]) for id in missing))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ[programs.FOLDER]:
        asyncio.run(main())
