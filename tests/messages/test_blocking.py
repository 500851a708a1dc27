import asyncio
import os
import signal
import sys
import textwrap
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import ROOT
from tests.corpus import steps
from tests.corpus.basics import chain
from tests.corpus.messages import account, balance, withdraw
from tests.corpus.runs import holds
from tests.corpus.steps import Declined
from tests.drivers import eventually
from yieldwork.dsl import RunNotFound, UsageError
from yieldwork.interpreters.client import BlockingClient
from yieldwork.interpreters.workflow import Worker


@pytest.fixture
async def queue(temporal_client, monkeypatch, tmp_path):
    """A worker's task queue, on the server that the environment names."""
    for name in [each for each in os.environ if each.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "none.toml"))
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_client.sdk.service_client.config.target_host)
    steps.reset()
    async with Worker(temporal_client, workflows=[chain, account], activities=steps.ACTIVITIES):
        yield temporal_client.task_queue


@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_threads_share_one_client(queue, how):
    def use():
        with BlockingClient(task_queue=queue) as client, ThreadPoolExecutor(8) as pool:
            begin = getattr(client, how)
            results = pool.map(lambda text: begin(chain, text).result(), "abcdefgh")
            assert list(results) == [f"{letter}B" for letter in "ABCDEFGH"]
            run = begin(account, 10, update=(withdraw, 1))
            assert (run.reply, run.ask(withdraw, 2), run.read(balance)) == (9, 7, 7)
            with pytest.raises(Declined):
                run.ask(withdraw, 99)
            run.ask(withdraw, 7)
            assert (run.result(), run.status().state) == (None, "completed")
            assert "Serve(withdraw" in run.transcript()
        with pytest.raises(UsageError, match="closed"):
            client.execute(chain, "x")

    await asyncio.to_thread(use)


async def test_it_lists_and_schedules(queue):
    name = f"blocking-{uuid.uuid4()}"
    call = asyncio.to_thread
    with BlockingClient(task_queue=queue) as client:
        schedule = await call(client.schedule, name, chain, "s", cron="0 0 1 1 *", paused=True)
        await call(schedule.trigger)
        await eventually(lambda: call(client.count, chain, query=f"TaskQueue = '{queue}'"))
        (found,) = await call(list, client.list(query=f"TaskQueue = '{queue}'"))
        assert await call(client.handle(chain, found.id).result) == "SB"
        await call(client.schedule_handle(name).delete)
        with pytest.raises(RunNotFound):
            await call(client.handle(chain, "nobody").result)


async def script(queue, body):
    head = f"""
        import os, sys
        from tests.corpus.basics import chain
        from tests.corpus.runs import holds
        from yieldwork.dsl import UsageError
        from yieldwork.interpreters.client import BlockingClient
        client = BlockingClient(task_queue={queue!r})
    """
    code = textwrap.dedent(head) + textwrap.dedent(body)
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        sys.executable, "-uc", code, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=pipe
    )


@pytest.mark.parametrize("waiting", ["run.result()", "sys.stdin.read()"])
async def test_ctrl_c_undoes_an_interpreted_run(queue, waiting):
    process = await script(
        queue,
        f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        run = client.interpret({holds.__name__})
        print("started")
        {waiting}
        """,
    )
    await process.stdout.readline()
    await eventually(lambda: steps.LEDGER)
    process.send_signal(signal.SIGINT)
    await process.wait()
    assert (await process.communicate())[1].decode().endswith("KeyboardInterrupt\n")
    assert steps.LEDGER == ["a", "-a"]


async def test_it_works_after_a_fork_unless_it_was_used_before(queue):
    process = await script(
        queue,
        """
        def in_child(client):
            if os.fork():
                return os.wait()
            try:
                print(client.execute(chain, "child"))
            except UsageError as refusal:
                print("refused" if "fork" in str(refusal) else refusal)
            sys.exit()

        in_child(client)
        print(client.execute(chain, "parent"))
        in_child(client)
        in_child(BlockingClient())
        print(client.execute(chain, "parent"))
        """,
    )
    out, errors = await process.communicate()
    assert out.decode().split() == ["CHILDB", "PARENTB", "refused", "refused", "PARENTB"], errors
