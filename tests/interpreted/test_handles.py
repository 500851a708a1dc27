"""An interpreted run, reached from another client as a durable one is."""

import asyncio
import json
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.drivers import eventually
from tests.interpreted import programs
from tests.interpreted.conftest import address_of, another, reached
from tests.interpreted.programs import ACTIVITIES, add, flaky, ledger, release, saga, total, word
from yieldwork.dsl import (
    ActivityFailed,
    AlreadyStarted,
    NotHandled,
    Program,
    RunCancelled,
    RunTerminated,
    Stream,
    workflow,
)
from yieldwork.testing import check_replay_on_server

both = pytest.mark.parametrize("own", [(), ACTIVITIES], ids=["on-workers", "own"])


async def yieldwork(client, *words):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "yieldwork.cli", *words, "--address", address_of(client)),
        cwd=ROOT,
        stdout=subprocess.PIPE,
    )
    printed = (await process.communicate())[0].decode()
    assert process.returncode == 0, printed
    return printed


async def test_messages_states_status_transcript_and_listing(served, id):
    release(id)
    await served.interpret(programs.converses, id, id=id)
    other = another(served)
    run = other.handle(programs.converses, id)
    assert await run.read(total) == 1
    assert "Signal(word)" in (await run.status()).waiting[0]
    await asyncio.gather(run.send(word, "one", key="k"), run.send(word, "one", key="k"))
    assert await run.ask(add, 2, key="sum") == await run.ask(add, 2, key="sum") == 3
    assert "'held'" in str(await run.transcript())
    with pytest.raises(NotHandled, match="only the process that interprets"):
        await anext(run.stream(Stream("lines", str)))
    await eventually(lambda: other.count(programs.converses, query=f"WorkflowId = '{id}'"))
    await run.send(word, "two")
    assert await run.result() == ["one", "two"]
    assert await run.read(total) == 3


async def test_ids_are_shared_with_every_process(served, id):
    first, other = await served.interpret(saga, id, id=id), another(served)
    await reached(id, "held")
    with pytest.raises(AlreadyStarted):
        await other.interpret(saga, id, id=id, if_running="fail")
    assert (await other.start(saga, id, id=id)).attached
    release(again := f"{id}-again")
    second = await other.interpret(saga, again, id=id, if_running="terminate")
    assert (second.attached, await second.result()) == (False, ["a", "b", "held"])
    with pytest.raises(RunTerminated):
        await first.result()
    release(id)
    assert await (await served.interpret(saga, again, id=id)).result() == ["a", "b", "held"]
    assert ledger(again) == ["a", "b", "held"]
    await (await served.interpret(saga, again, id=id, if_closed="rerun")).result()
    assert len(ledger(again)) == 6


async def test_a_cancel_from_elsewhere_undoes_it(served, id):
    run = await served.interpret(saga, id, id=id, activities=ACTIVITIES)
    await reached(id, "held")
    await another(served).handle(saga, id).cancel(reason="enough")
    with pytest.raises(RunCancelled):
        await run.result()
    assert ledger(id)[3:] == ["held stopped", "undo held", "undo b", "undo a"]


async def test_a_terminated_run_owes_its_undos_and_the_commands_mend_it(served, id):
    run = await served.interpret(saga, id, id=id)
    await reached(id, "held")
    other = another(served).handle(saga, id)
    await other.terminate()
    with pytest.raises(RunTerminated):
        await run.result()
    status = await other.status()
    assert [each.name for each in status.owed if each.name == "note"] == ["note"] * 3
    shown, trace = await asyncio.gather(
        yieldwork(served, "status", id, "--json"),
        yieldwork(served, "trace", id, "tests.interpreted.programs"),
    )
    assert json.loads(shown)["needs_attention"] and "'held'" in trace
    await other.skip(status.owed[-1].id, reason="done by hand")
    await yieldwork(served, "undo", id)
    assert ledger(id)[3:] == ["held stopped", "undo held", "undo b"]
    assert not (await other.status()).needs_attention


@both
@pytest.mark.parametrize("action", ["retry", "resolve", "fail"])
async def test_an_operator_acts_on_a_failing_step(served, id, own, action):
    then = "park" if action == "retry" else "fail"
    run = await served.interpret(flaky, id, then, id=id, activities=own)
    other = another(served)

    async def failing():
        return (await run.status()).failing

    async def listed():
        return id in [each.id async for each in other.list(flaky, attention=True)]

    assert "it is down" in (await eventually(failing))[0].error
    if action == "retry":
        await eventually(listed)
        release(id)
    await getattr(other.handle(flaky, id), action)("step", *["by hand"] * (action == "resolve"))
    if action == "fail":
        with pytest.raises(ActivityFailed):
            await run.result()
        assert ledger(id)[-1] == "undo a"
    else:
        assert await run.result() == ("flaky" if action == "retry" else "by hand")


async def test_the_replay_check_replays_its_journal(served, id):
    @workflow(name="saga")
    def changed(id: str) -> Program[list[str]]:
        yield programs.Sleep(1)

    release(id)
    await (await served.interpret(saga, id, id=id)).result()
    query = f"WorkflowId = '{id}'"
    await eventually(lambda: served.count(query=query))
    (verdict,) = await check_replay_on_server([saga], served, query)
    assert "'held'" in str(verdict.transcript)
    assert await check_replay_on_server([programs.child], served, query)  # No worker needs it.
    with pytest.raises(AssertionError, match="Activity step where the code now has Sleep"):
        await check_replay_on_server([changed], served, query)
