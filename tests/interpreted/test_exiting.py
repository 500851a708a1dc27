"""However a script ends, its run is whole or undone, and it exits at once and in silence."""

import asyncio
import contextlib
import signal
import uuid

import pytest

from tests.drivers import eventually
from tests.interpreted import programs
from tests.interpreted.conftest import address_of, another, ending, reached, script, worker_for
from tests.interpreted.programs import ACTIVITIES, ledger, note, release, saga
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
            port = int(address_of(client).rpartition(":")[2])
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


async def test_a_script_exits_although_its_server_has_gone_and_its_run_is_undone_later(
    tmp_path, id
):
    options = {"dev_server_database_filename": str(tmp_path / "server.db")}
    styles = {f"{id}-{each}": each for each in ("waits", "blocking", "leaves", "blocking-leaves")}
    server = await start_server(**options)
    try:
        client = Client(server.client)
        async with contextlib.AsyncExitStack() as stack:
            processes = []
            for each, style in styles.items():
                run = {"workflow": "saga", "own": True, "abandon_after": 0.5}
                processes.append(
                    await stack.enter_async_context(script(client, {each: run}, style, id))
                )
                await reached(each, "held")
            await server.shutdown()
            for process in processes[:2]:
                process.terminate()
            note(id, "leave")
            async with asyncio.timeout(90):
                said = await asyncio.gather(*(each.communicate() for each in processes))
        assert [each.returncode for each in processes] == [130, 130, 0, 0]
        for each, (_, errors) in zip(styles, said, strict=True):
            assert f"the server does not answer, so {each} is left" in errors.decode()
            assert "Traceback" not in errors.decode() and "Task" not in errors.decode()
        server = await start_server(port=int(address_of(client).rpartition(":")[2]), **options)
        async with worker_for(client := Client(server.client)):
            for each in styles:
                with pytest.raises(RunCancelled):
                    await client.handle(saga, each).result()
                assert ledger(each)[-3:] == UNDONE
    finally:
        await server.shutdown()
