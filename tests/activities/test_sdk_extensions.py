"""The SDK's interceptors and plugins, and the worker's place in the event loop."""

import contextlib
import subprocess
import sys

import pytest
import temporalio.client
from temporalio import activity as sdk
from temporalio import worker
from temporalio.plugin import SimplePlugin

from tests.activities.calling import WAYS, attempts, outcome
from tests.corpus.steps import Declined, decline, revert, step
from tests.drivers import DRIVERS
from yieldwork.interpreters.client import Client


class Reporter(worker.Interceptor, temporalio.client.Interceptor):
    """Notes what an error tracker would."""

    def __init__(self):
        self.seen = []

    def intercept_activity(self, next):
        seen = self.seen

        class Inbound(worker.ActivityInboundInterceptor):
            async def execute_activity(self, input):
                call = sdk.info().activity_type, input.fn, list(input.args)
                try:
                    result = await self.next.execute_activity(input)
                except Exception as error:
                    seen.append((*call, repr(error)))
                    raise
                seen.append((*call, result))
                return result

        return Inbound(next)


def crashes(text: str) -> None:
    sdk.heartbeat()
    raise KeyError(text)


def remade(client, **options):
    made = temporalio.client.Client(**client.sdk.config() | options)
    return Client(made, task_queue=client.task_queue)


@pytest.mark.parametrize("on_client", [False, True])
async def test_an_interceptor_sees_the_function_its_values_and_its_error(
    temporal_client, on_client
):
    reporter = Reporter()
    options = {"interceptors": [reporter]}
    client = remade(temporal_client, **options) if on_client else temporal_client
    async with DRIVERS["workflow"](
        client, [attempts], activities=[crashes], **({} if on_client else options)
    ) as stage:
        for way in WAYS:
            assert await outcome(stage, "step", "a", way=way) == "A"
            assert await outcome(stage, "revert", "a", way=way) is None
            assert await outcome(stage, "decline", 5, way=way) == ["failure", repr(Declined(5))]
            assert await outcome(stage, "crashes", "k", way=way) == ["crash", "KeyError", "'k'"]
    assert reporter.seen == len(WAYS) * [
        ("step", step, ["a"], "A"),
        ("revert", revert, ["a"], None),
        ("decline", decline, [5], repr(Declined(5))),
        ("crashes", crashes, ["k"], "KeyError('k')"),
    ]


@sdk.defn
def from_a_plugin() -> str:
    return "plugged"


async def test_a_clients_plugin_is_applied_once(temporal_client):
    events = []

    @contextlib.asynccontextmanager
    async def lifetime():
        events.append("enter")
        yield
        events.append("exit")

    plugin = SimplePlugin("p", activities=[from_a_plugin], run_context=lifetime)
    async with DRIVERS["workflow"](remade(temporal_client, plugins=[plugin]), [attempts]) as stage:
        assert await outcome(stage, "from_a_plugin") == "plugged"
    assert events == ["enter", "exit"]


LEAVES = """
import asyncio, sys
from yieldwork.dsl import Activity, Program, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

async def one() -> int:
    return 1

@workflow
def counts() -> Program[int]:
    return (yield from Activity(one))

async def inside(worker):
    async with worker:
        await asyncio.Future()

async def main(lap):
    client = await Client.connect(sys.argv[1], task_queue=f"{sys.argv[2]}-{lap}")
    worker = Worker(client, workflows=[counts], activities=[one])
    main.task = asyncio.create_task(inside(worker) if lap % 2 else worker.run())
    return await client.execute(counts) if lap > 3 else await asyncio.sleep(0, 0)

# In one piece, since the SDK's own log goes to the same stream.
sys.stdout.write(str([asyncio.run(main(lap)) for lap in range(2, 8)]))
"""


LEAVES_DURING_A_TASK = """
import asyncio, sys, threading, time
from yieldwork.dsl import Program, Sleep, unguarded, workflow
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker

BEGUN = threading.Semaphore(0)

@workflow
def dawdles() -> Program[None]:
    with unguarded():
        BEGUN.release()
        time.sleep(0.1)
    yield Sleep(60)

async def main(lap):
    client = await Client.connect(sys.argv[1], task_queue=f"{sys.argv[2]}-{lap}")
    main.task = asyncio.create_task(Worker(client, workflows=[dawdles]).run())
    await client.start(dawdles)
    return await asyncio.to_thread(BEGUN.acquire)

# Tasks are cancelled in no fixed order, and only some orders have kept a process from exiting.
sys.stdout.write(str(sum(asyncio.run(main(lap)) for lap in range(12))) + " laps")
"""


@pytest.mark.parametrize(
    "source, printed",
    [(LEAVES, "[0, 0, 1, 1, 1, 1]"), (LEAVES_DURING_A_TASK, "12 laps")],
    ids=["between tasks", "during a task"],
)
def test_leaving_the_event_loop_ends_a_worker_that_is_still_running(
    temporal_client, tmp_path, source, printed
):
    (script := tmp_path / "leaves.py").write_text(source)
    address = temporal_client.sdk.service_client.config.target_host
    command = [sys.executable, script, address, temporal_client.task_queue]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0 and printed in done.stdout, done.stderr
