"""`Context`: a typed variable that travels."""

import dataclasses
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import attrs
import pytest
import temporalio.client
from temporalio import activity, worker
from temporalio import workflow as sdk
from temporalio.converter import DataConverter

from tests.corpus.steps import Declined
from tests.drivers import ENDPOINT, serves
from tests.messages.test_privacy import Scrambling
from yieldwork.dsl import (
    Activity,
    All,
    Ask,
    Call,
    Channel,
    Child,
    CodecError,
    Compensate,
    Context,
    ContinueAsNew,
    Expose,
    Join,
    Log,
    Nexus,
    Operation,
    Program,
    Query,
    Retry,
    Send,
    Serve,
    Signal,
    Spawn,
    Start,
    Until,
    Update,
    UsageError,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation, check_replay


@attrs.frozen
class Budget:
    amount: Decimal


tenant = Context("tenant", str)
budget = Context("budget", Budget)
note, go, stop = Channel("note", int), Channel("go", None), Channel("stop", None)
who = Update("who", None, str)
whose = Update("whose", int, str)
reader = Query("reader", None, str)
UNDONE = []


async def no_arguments() -> str:
    return tenant.get("nobody")


def in_a_thread(count: int, left_out: str = "") -> str:
    return tenant.get("nobody") * count


async def spend(share: Decimal) -> Decimal:
    return budget.get().amount * share


async def undo() -> None:
    UNDONE.append(tenant.get("nobody"))


ACTIVITIES = [no_arguments, in_a_thread, spend, undo]


@workflow
def asks_activities() -> Program[list[str]]:
    return [
        tenant.get("nobody"),
        (yield from Activity(no_arguments)),
        (yield from Activity(in_a_thread, 1)),
        (yield from Activity(in_a_thread, 1, "given", local=True)),
    ]


def as_tenant(name) -> Program[str]:
    with tenant.bind(name):
        return (yield from Activity(in_a_thread, 1))


@workflow
def parent() -> Program[list[str]]:
    batched = yield from All(*[Call(as_tenant, name) for name in "aba"], batch=10)
    spent = yield from Activity(spend, Decimal("0.10"))
    return [*(yield from Child(asks_activities)), *batched, str(spent)]


async def test_it_reaches_the_run_its_activities_and_its_children(driver):
    with tenant.bind("whoever started the worker"):
        async with driver(parent, asks_activities, activities=ACTIVITIES) as stage:
            with tenant.bind("acme"), budget.bind(Budget(Decimal("9.50"))):
                run = await stage.start(parent)
            assert await run.result() == [*["acme"] * 4, "a", "b", "a", "0.9500"]


@workflow
def by_name() -> Program[str]:
    return (yield from Activity.named("no_arguments", returns=str))


peek = Operation("context", "peek", None, str)


@serves(peek)
@workflow
def peeks() -> str:
    return tenant.get("nobody")


async def test_a_nexus_call_carries_nothing(driver):
    @workflow
    def program() -> Program[str]:
        return (yield from Nexus(peek, None, endpoint=ENDPOINT))

    with tenant.bind("acme"):
        async with driver(program, peeks) as stage:
            assert await (await stage.start(program)).result() == "nobody"


async def test_a_call_by_name_carries_nothing(driver):
    with tenant.bind("acme"):
        async with driver(by_name, activities=ACTIVITIES) as stage:
            assert await (await stage.start(by_name)).result() == "nobody"


def refuse_outsiders(_):
    if tenant.get() == "outsider":
        raise Declined(403)


@workflow(updates=[who, whose])
def desk(continued: bool) -> Program[list[str]]:
    if not continued:
        yield Signal(go)
        yield ContinueAsNew(True)
    seen = []
    yield Expose(who, refuse_outsiders)
    yield Expose(reader, lambda _: tenant.get())
    yield Spawn(Serve(who, lambda _: Activity(no_arguments)))
    yield Spawn(Serve(whose, lambda _: tenant.get()))
    yield Spawn(Serve(note, lambda _: seen.append(tenant.get())))
    yield Signal(stop)
    return [*seen, tenant.get()]


async def test_a_message_is_served_with_its_senders_values_or_else_the_runs(driver):
    async with driver(desk, activities=ACTIVITIES) as stage:
        with tenant.bind("starter"):
            run = await stage.start(desk, False)
        with tenant.bind("carried"):
            await run.send(note, 1)
        await run.send(go)
        assert await run.ask(who) == "starter"
        with tenant.bind("sender"):
            assert (await run.ask(who), await run.read(reader)) == ("sender", "sender")
            await run.send(note, 2, key="k")
        with tenant.bind("outsider"), pytest.raises(Declined):
            await run.ask(who)
        await run.send(stop)
        assert await run.result() == ["carried", "sender", "starter"]


async def test_a_runs_own_messages_carry_it(driver):
    @workflow
    def sender() -> Program[list[str]]:
        with tenant.bind("starter"):
            other = yield from Start(desk, True)
        with tenant.bind("sender"):
            reply = yield from Ask(whose, 1, to=other)
            yield Send(note, 1, to=other)
        yield Send(stop, to=other)
        return [reply, *(yield from Join(other))]

    async with driver(sender, desk, activities=ACTIVITIES) as stage:
        assert await (await stage.start(sender)).result() == ["sender", "sender", "starter"]


async def test_an_undo_keeps_its_values_through_continue_as_new(driver):
    @workflow
    def program(continued: bool) -> Program[None]:
        with tenant.bind("second" if continued else "first"):
            yield Compensate(undo=Activity(undo))
        if not continued:
            yield ContinueAsNew(True, undos="carry")
        raise Declined(1)

    UNDONE.clear()
    async with driver(program, activities=ACTIVITIES) as stage:
        with pytest.raises(Declined):
            await (await stage.start(program, False)).result()
    assert UNDONE == ["second", "first"]


def test_a_retry_begins_with_the_values_of_the_start():
    @workflow(fail_on=KeyError)
    def program() -> Program[None]:
        yield Activity(undo)
        raise KeyError

    UNDONE.clear()
    with tenant.bind("acme"):
        run = Simulation(activities=[undo]).start(program, retry=Retry(attempts=2))
    with pytest.raises(Exception, match="KeyError"):
        run.result()
    assert UNDONE == ["acme", "acme"]


def test_a_recording_replays_with_the_same_values(tmp_path):
    sim = Simulation(activities=ACTIVITIES)
    with tenant.bind("starter"):
        run = sim.start(desk, True)
    with tenant.bind("sender"):
        run.send(note, 1)
    run.send(stop)
    assert run.result() == ["sender", "starter"]
    sim.record(run).save(tmp_path / "run.json")
    assert check_replay([desk], tmp_path)


async def test_a_payload_codec_covers_it_and_the_history_replays(temporal_client, tmp_path):
    converter = dataclasses.replace(DataConverter.default, payload_codec=Scrambling())
    config = temporal_client.sdk.config() | {"data_converter": converter}
    client = Client(temporalio.client.Client(**config), task_queue=temporal_client.task_queue)
    async with Worker(client, workflows=[desk], activities=ACTIVITIES):
        with tenant.bind("top-secret"):
            run = await client.start(desk, True)
            assert await run.ask(who) == "top-secret"
            await run.send(note, 1)
            await run.send(stop)
        assert await run.result() == ["top-secret"] * 2
    history = await client.sdk.get_workflow_handle(run.id).fetch_history()
    assert not any(b"top-secret" in each.SerializeToString() for each in history.events)
    (tmp_path / "run.json").write_text(history.to_json())
    assert check_replay([desk], tmp_path, data_converter=converter)


@sdk.defn(sandboxed=False)
class Foreign:
    def __init__(self):
        self.heard = []

    @sdk.run
    async def run(self) -> list[int]:
        await sdk.wait_condition(lambda: len(self.heard) == 2)
        return self.heard

    @sdk.signal
    def note(self, value: int) -> None:
        self.heard.append(value)

    @sdk.signal
    def stop(self) -> None:
        self.heard.append(0)


async def test_a_workflow_of_the_sdk_gets_no_extra_argument(temporal_client):
    client = temporal_client
    async with worker.Worker(client.sdk, task_queue=client.task_queue, workflows=[Foreign]):
        with tenant.bind("acme"):
            run = await client.start_named("Foreign", returns=list[int])
            await run.send(note, 7)
            await run.send(stop)
        assert await run.result() == [7, 0]


async def test_it_reaches_an_activity_in_a_process_pool(temporal_client):
    @workflow
    def program() -> Program[str]:
        return (yield from as_tenant("acme"))

    fork = multiprocessing.get_context("forkserver")
    with fork.Manager() as manager, ProcessPoolExecutor(1, fork) as pool:
        shared = worker.SharedStateManager.create_from_multiprocessing(manager)
        options = {"activity_executor": pool, "shared_state_manager": shared}
        served = {"workflows": [program], "activities": [in_a_thread]}
        async with Worker(temporal_client, **served, **options, max_concurrent_activities=1):
            assert await temporal_client.execute(program) == "acme"


async def logs() -> None:
    activity.logger.info("from the activity")


async def test_it_is_a_field_of_log_records(driver, caplog):
    @workflow
    def program() -> Program[None]:
        with tenant.bind("inner"):
            yield Log("from the run", extra={"sku": "a"})
        yield Activity(logs)

    caplog.set_level(logging.INFO)
    async with driver(program, activities=[logs]) as stage:
        with tenant.bind("acme"):
            run = await stage.start(program)
        await run.result()
    first, second = (each for each in caplog.records if "from the" in each.getMessage())
    assert (first.tenant, first.sku, second.tenant) == ("inner", "a", "acme")


def test_misuse_is_refused():
    @workflow
    def program() -> Program[None]:
        yield Until(lambda: True)

    with tenant.bind(1), pytest.raises(CodecError, match="context tenant"):
        Simulation().start(program)
    with pytest.raises(LookupError, match="tenant"):
        tenant.get()
    with pytest.raises(UsageError, match="already have a 'name'"):
        Context("name", str)
    with pytest.raises(UsageError, match="already have a 'args'"):
        Log("text", extra={"args": 1})
