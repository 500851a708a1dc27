"""However a script ends, its run is whole or undone, and it exits at once and in silence."""

import asyncio
import signal
import uuid

import pytest

from tests.drivers import eventually
from tests.interpreted import programs
from tests.interpreted.conftest import another, ending, reached, script, worker_for
from tests.interpreted.programs import ACTIVITIES, ledger, release, saga
from yieldwork.dsl import RunCancelled
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.sdk.dev_server import start_server

UNDONE = ["undo held", "undo b", "undo a"]


def alone(client):
    return Client(client.sdk, task_queue=f"nobody-{uuid.uuid4()}")


@pytest.mark.parametrize(
    ("style", "sent", "own"),
    [
        ("waits", signal.SIGTERM, True),
        ("waits", signal.SIGINT, False),
        ("blocking", signal.SIGTERM, True),
        ("leaves", None, True),
        ("blocking-leaves", None, True),
    ],
)
async def test_a_script_that_is_stopped_or_leaves_undoes_its_run(served, id, style, sent, own):
    client = alone(served) if own else served
    async with script(client, {id: {"workflow": "saga", "own": own}}, style) as process:
        await reached(id, "held")
        if sent:
            process.send_signal(sent)
        assert await ending(process) == (130 if sent else 0, "")
    assert ledger(id)[-3:] == UNDONE
    assert (await client.handle(saga, id).status()).state == "cancelled"


async def test_an_application_keeps_its_own_handler_of_sigterm(served, id):
    async with script(alone(served), {id: {"workflow": "saga", "own": True}}, "handles") as process:
        await reached(id, "held")
        process.terminate()
        assert await ending(process) == (0, f"{id} ['a', 'b', 'held']\n")


async def test_a_live_owner_is_left_alone_and_a_frozen_one_starts_nothing_more(served, id):
    retries, runs = f"{id}-retries", {id: {"workflow": "unwinds", "own": True}}
    runs[retries] = {"workflow": "flaky", "own": True}
    ran = []

    async def step(id: str, name: str) -> str:
        ran.append(name)
        return name

    async with script(served, runs) as process:
        await reached(id, "undo held")
        await reached(retries, "flaky")
        client = another(served)
        first = await client.interpret(programs.unwinds, id, id=id, activities=[step])
        second = await client.interpret(programs.flaky, retries, id=retries, activities=[step])
        await eventually(lambda: ledger(retries).count("flaky") > 3)
        assert ran == []
        process.send_signal(signal.SIGSTOP)
        assert await second.result() == "flaky"
        with pytest.raises(programs.Failure):
            await first.result()
        before = ledger(retries)
        release(id)
        process.send_signal(signal.SIGCONT)
        status, printed = await ending(process)
    assert status == 0 and f"{retries} flaky" in printed and "Failure" in printed
    assert ledger(id).count("undo a") == 1
    assert ledger(retries) == before


async def test_it_survives_a_restart_of_a_server_without_standalone_activities(tmp_path, id):
    options = {
        "dev_server_database_filename": str(tmp_path / "server.db"),
        "settings": ["activity.enableStandalone=false"],
    }
    gone, own = f"{id}-abandoned", f"{id}-own"
    server = await start_server(**options)
    try:
        client = Client(server.client)
        runs = {id: {"workflow": "saga"}, gone: {"workflow": "saga", "abandon_after": 0.5}}
        async with worker_for(client):
            live = await client.interpret(saga, own, id=own, activities=ACTIVITIES)
            assert client.has_standalone_activities is False
            async with script(client, runs):
                await asyncio.gather(*(reached(each, "held") for each in (id, gone, own)))
            await server.shutdown()
            port = int(client.sdk.service_client.config.target_host.rpartition(":")[2])
            server = await start_server(port=port, **options)
            release(id)
            release(own)
            resumed = await client.interpret(saga, id, id=id)
            assert await resumed.result() == await live.result() == ["a", "b", "held"]
            with pytest.raises(RunCancelled):
                await client.handle(saga, gone).result()
    finally:
        await server.shutdown()
    for each in (id, own, gone):
        assert (ledger(each).count("a"), ledger(each).count("b")) == (1, 1)
    assert ledger(gone)[-3:] == UNDONE
