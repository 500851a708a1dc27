"""Ctrl-C, and cancelling the task that waits, in the client interpreter."""

import asyncio
import contextlib
import signal
import sys

import pytest

from tests.conftest import ROOT
from tests.corpus import steps
from tests.corpus.steps import LEDGER, OPEN, decline, held, step, undoable
from tests.drivers import eventually
from tests.sagas.gates import worker
from yieldwork.dsl import Activity, Compensate, Program, Race, Sleep, UndoFailed, workflow


@workflow
def transfer() -> Program[None]:
    yield undoable("a")
    try:
        yield undoable("b", held)
        yield Sleep(3_600)
    finally:
        yield Activity(step, "cleanup")


@workflow
def impatient() -> Program[None]:
    yield Race(Activity(held, "b"), Sleep(0.5))


UNDONE = ["a", "b", "cleanup", "-b", "-a"]
SCRIPT = """
import asyncio, signal, sys
from tests.sagas import test_interrupts
from yieldwork.interpreters.client import Client

async def main(address, queue, name, waits_for):
    client = await Client.connect(address, task_queue=queue)
    run = await client.interpret(getattr(test_interrupts, name))
    await (run.result() if waits_for == "result" else asyncio.Future())

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
asyncio.run(main(*sys.argv[1:]))
"""


@contextlib.asynccontextmanager
async def script(client, *words):
    address = client.sdk.service_client.config.target_host
    command = sys.executable, "-c", SCRIPT, address, client.task_queue, *words
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stderr=-1)
    try:
        async with worker(client):
            yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.parametrize("waits_for", ["result", "something else"])
async def test_ctrl_c_waits_for_the_step_and_undoes_everything(temporal_client, waits_for):
    async with script(temporal_client, "transfer", waits_for) as process:
        await eventually(lambda: "b" in steps.BEGUN, 90)
        process.send_signal(signal.SIGINT)
        OPEN.add("b")
        _, complaint = await process.communicate()
    assert LEDGER == UNDONE
    assert complaint.endswith(b"KeyboardInterrupt\n")


async def test_a_process_exits_without_waiting_for_a_bare_loser(temporal_client):
    async with script(temporal_client, "impatient", "result") as process:
        _, complaint = await process.communicate()
        assert (process.returncode, complaint, LEDGER) == (0, b"", [])


async def test_cancelling_the_waiting_task_undoes_before_it_ends(temporal_client):
    async with worker(temporal_client):
        run = await temporal_client.interpret(transfer)
        waiting = asyncio.create_task(run.result())
        await eventually(lambda: "b" in steps.BEGUN)
        waiting.cancel()
        OPEN.add("b")
        with pytest.raises(asyncio.CancelledError):
            await waiting
        assert LEDGER == UNDONE
        assert (await run.status()).state == "cancelled"


async def test_a_failed_undo_is_raised_in_place_of_the_interruption(temporal_client):
    @workflow
    def program() -> Program[None]:
        yield Compensate(undo=Activity(decline, 1))
        yield Sleep(3_600)

    async with worker(temporal_client):
        run = await temporal_client.interpret(program)
        with pytest.raises(UndoFailed):
            async with asyncio.timeout(0.05):
                await run.result()


async def test_a_run_that_completes_despite_the_interruption_says_so(temporal_client, caplog):
    @workflow
    def program() -> Program[None]:
        yield undoable("b", held)

    async with worker(temporal_client):
        run = await temporal_client.interpret(program)
        waiting = asyncio.create_task(run.result())
        await eventually(lambda: "b" in steps.BEGUN)
        waiting.cancel()
        OPEN.add("b")
        with pytest.raises(asyncio.CancelledError):
            await waiting
    assert "completed despite the cancel" in caplog.text
