"""Store the histories and the recording of each corpus case that has none."""

import asyncio
import json
import sys

from google.protobuf.message import Message
from temporalio import worker, workflow
from temporalio.api.common.v1 import Payload

from tests.conftest import ROOT
from tests.corpus import cases
from tests.drivers import DRIVERS
from tests.histories import RECORDING, STORE, histories_of
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

# The SDK's default identity is the process id and the host's name.
IDENTITY = "corpus"
FOLDERS = [f"{each}/" for each in (sys.prefix, sys.base_prefix, ROOT)]


class Census(worker.Interceptor):
    """Lists every run that a worker begins, however it was started."""

    def __init__(self):
        self.runs = {}

    def workflow_interceptor_class(self, input):
        runs = self.runs

        class Counted(worker.WorkflowInboundInterceptor):
            async def execute_workflow(self, input):
                info = workflow.info()
                runs[info.workflow_id, info.run_id] = info.workflow_type
                return await self.next.execute_workflow(input)

        return Counted


def relative(text):
    for folder in FOLDERS:
        text = text.replace(folder, "")
    return text


def scrub(message):
    """Take this machine's folders out of stack traces."""
    if isinstance(message, Payload):
        if message.metadata.get("encoding") == b"json/plain":
            message.data = relative(message.data.decode()).encode()
        return
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, relative(value))
        elif isinstance(value, Message):
            scrub(value)
        elif field.message_type:
            for each in value.values() if hasattr(value, "values") else value:
                if isinstance(each, Message):
                    scrub(each)


def compact(history):
    """The CLI's format, with one event to a line."""
    for event in history.events:
        scrub(event)
    lines = [json.dumps(each, separators=(",", ":")) for each in history.to_json_dict()["events"]]
    return '{"events":[\n' + ",\n".join(lines) + "\n]}\n"


async def store_histories(client, name, case):
    census = Census()
    options = {"interceptors": [census], "identity": IDENTITY, "build_id": IDENTITY}
    async with DRIVERS["workflow"](client, case.workflows, **options) as stage:
        await case.play(stage, id=name)
    texts = {}
    for number, ((id, run_id), kind) in enumerate(census.runs.items(), 1):
        history = await client.sdk.get_workflow_handle(id, run_id=run_id).fetch_history()
        texts[f"{number}-{kind}.json"] = compact(history)
    for file, text in texts.items():
        (STORE / name / file).write_text(text)


async def store_recording(client, name, case):
    async with DRIVERS["simulation"](client, case.workflows) as stage:
        run = await case.play(stage, id=name)
        stage.sim.record(stage.sim.handle(case.workflow, run.id)).save(STORE / name / RECORDING)


async def main():
    async with await start_server(identity=IDENTITY) as server:
        for name, case in cases().items():
            client = Client(server.client, task_queue=name)
            if not (STORE / name / RECORDING).exists():
                await store_recording(client, name, case)
                print(f"added the recording of {name}")
            if not histories_of(name):
                await store_histories(client, name, case)
                print(f"added the histories of {name}")


asyncio.run(main())
