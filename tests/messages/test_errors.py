import socket
import uuid

import pytest
import temporalio.client
from temporalio import activity, worker

from tests.corpus import steps
from tests.corpus.steps import step
from tests.drivers import eventually
from yieldwork.dsl import (
    Activity,
    Ask,
    Channel,
    Join,
    Program,
    Serve,
    ServerRefused,
    ServerUnavailable,
    Signal,
    Spawn,
    Start,
    Update,
    UsageError,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker, builtin

go = Channel("go", None)
echo = Update("echo", str, str)


async def test_a_server_that_is_not_there_is_unavailable():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ServerUnavailable, match="cannot reach"):
            await Client.connect(f"127.0.0.1:{unused.getsockname()[1]}")


async def test_unreadable_settings_are_not_quoted(tmp_path, monkeypatch, temporal_client):
    (tmp_path / "temporal.toml").write_text("[profile.default]\napi_key = SEKRET\n")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    with pytest.raises(UsageError, match="cannot be read") as raised:
        await Client.connect(temporal_client.sdk.service_client.config.target_host)
    assert "SEKRET" not in str(raised.value)
    assert raised.value.__context__ is None


@workflow
def counts(name: str) -> Program[str]:
    return (yield from Activity(step, name))


async def test_an_unknown_namespace_is_refused_and_not_taken_for_a_missing_run(temporal_client):
    client = Client(temporalio.client.Client(**temporal_client.sdk.config() | {"namespace": "no"}))
    run = client.handle(counts, "any")
    for call in (
        lambda: client.start(counts, "a"),
        lambda: client.interpret(counts, "a"),
        lambda: client.schedule("any", counts, "a", every=60),
        lambda: run.send(go),
        client.count,
        client.schedule_handle("any").delete,
        *(run.result, run.status, run.cancel, run.terminate, run.transcript),
    ):
        with pytest.raises(ServerRefused, match="Namespace no"):
            await call()


def version(divisor):
    @workflow(name="echoes", updates=[echo])
    def echoes() -> Program[float]:
        yield Spawn(Serve(echo, str.upper))
        share = 1 / divisor
        yield Signal(go)
        return share

    return echoes


@workflow
def asks(id: str) -> Program[str]:
    return (yield from Ask(echo, "hello", to=id))


async def test_an_ask_waits_for_a_stuck_run_to_be_mended(temporal_client):
    client, queue = temporal_client, str(uuid.uuid4())
    broken, mended = version(0), version(1)

    async def diagnosis():
        return (await run.status()).error

    async def given_up_on():
        found = await client.sdk.get_workflow_handle(run.id).describe()
        return found.raw_description.pending_workflow_task.attempt >= 3

    async def retried():
        found = await client.sdk.get_workflow_handle(caller.id).describe()
        return any(each.attempt > 1 for each in found.raw_description.pending_activities)

    async with Worker(client, workflows=[asks]):
        async with Worker(client, workflows=[broken], task_queue=queue):
            run = await client.start(broken, task_queue=queue, task_timeout=1)
            assert "ZeroDivisionError" in await eventually(diagnosis)
            assert (await run.transcript()).endswith("bug: ZeroDivisionError")
            await eventually(given_up_on, 60)
            with pytest.raises(ServerUnavailable, match="failed state"):
                await run.ask(echo, "hello")
            caller = await client.start(asks, run.id)
            await eventually(retried, 60)
        async with Worker(client, workflows=[mended], task_queue=queue):
            assert await caller.result() == "HELLO"
            await run.terminate()


@workflow(name="counts")
def counts_differently(name: str) -> Program[str]:
    yield Signal(go)
    return name


async def test_a_transcript_under_other_code_is_refused(temporal_client):
    async with Worker(temporal_client, workflows=[counts], activities=[step]):
        run = await temporal_client.start(counts, "a")
        await run.result()
    with pytest.raises(UsageError, match="does not replay"):
        await temporal_client.handle(counts_differently, run.id).transcript()


class Forgetful(worker.Interceptor):
    """Loses the outcome of the first attempt of each built-in activity."""

    def intercept_activity(self, next):
        class Inbound(worker.ActivityInboundInterceptor):
            async def execute_activity(self, input):
                result, info = await self.next.execute_activity(input), activity.info()
                if info.activity_type == builtin.ACTIVITY and info.attempt == 1:
                    await eventually(lambda: steps.LEDGER)
                    raise ConnectionError("the worker died")
                return result

        return Inbound(next)


@workflow
def starts(id: str, options: dict[str, str]) -> Program[str]:
    run = yield from Start(counts, "once", id=id, delay=0.01, **options)
    return (yield from Join(run))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"if_running": "fail", "if_closed": "fail"},
        {"if_running": "terminate", "if_closed": "rerun"},
    ],
)
async def test_a_start_whose_answer_is_lost_happens_once(temporal_client, options):
    steps.reset()
    served = {"workflows": [starts, counts], "activities": [step], "interceptors": [Forgetful()]}
    async with Worker(temporal_client, **served):
        assert await temporal_client.execute(starts, str(uuid.uuid4()), options) == "ONCE"
    assert steps.LEDGER == ["once"]
