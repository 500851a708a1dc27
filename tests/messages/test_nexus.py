import uuid
from decimal import Decimal

import nexusrpc
import pytest
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from temporalio.worker import Worker as SdkWorker

from tests.corpus.runs import hold, holds
from tests.corpus.steps import Declined, undoable
from tests.drivers import ENDPOINT, eventually, open_endpoint, serves
from yieldwork.dsl import (
    AlreadyStarted,
    Channel,
    CodecError,
    ContinueAsNew,
    Failure,
    Nexus,
    NexusFailed,
    Operation,
    Program,
    Race,
    RunCancelled,
    Signal,
    Start,
    UnknownFailure,
    UsageError,
    workflow,
)
from yieldwork.interpreters.workflow import Worker

verdict = Channel("verdict", int)
leave = Channel("leave", None)
pay = Operation("bank.v1", "pay-out", str, Decimal)


@serves(pay)
@workflow(id=lambda account, again=False: account, fail_on=KeyError)
def pays(account: str, again: bool = False) -> Program[Decimal]:
    if not again:
        yield undoable("paid")
        yield ContinueAsNew(account, True, undos="carry")
    if code := (yield from Signal(verdict)):
        raise Declined(code) if code > 0 else KeyError(code)
    return Decimal("1.10")


@workflow
def payer(account: str) -> Program[Decimal]:
    return (yield from Nexus(pay, account, endpoint=ENDPOINT))


@pytest.fixture
def account():
    return f"account-{uuid.uuid4()}"


async def two_callers(stage, account):
    """The caller that started the run, and one that has attached to it."""
    first = await stage.start(payer, account)
    await stage.until(lambda: stage.ledger)
    if stage.name == "simulation":
        return first, await stage.start(payer, account)
    waiting = stage.client.list("yieldwork.attach", state="running")
    before = {each.id async for each in waiting}
    second = await stage.start(payer, account)

    async def attached():
        return {each.id async for each in waiting} - before

    await eventually(attached)
    return first, second


async def test_calls_with_one_id_share_the_run_while_it_runs_and_after(driver, account):
    async with driver(payer, pays) as stage:
        callers = await two_callers(stage, account)
        await stage.handle(pays, account).send(verdict, 0)
        assert [await each.result() for each in callers] == [Decimal("1.10")] * 2
        assert await (await stage.start(payer, account)).result() == Decimal("1.10")
        assert stage.ledger == ["paid"]


async def test_every_caller_gets_the_typed_failure(driver, account):
    async with driver(payer, pays) as stage:
        callers = await two_callers(stage, account)
        await stage.handle(pays, account).send(verdict, 51)
        for caller in (*callers, await stage.start(payer, account)):
            with pytest.raises(Declined) as raised:
                await caller.result()
            assert (raised.value.code, raised.value.amount) == (51, Decimal("9.50"))


async def test_every_caller_gets_an_error_that_the_run_fails_on(driver, account):
    async with driver(payer, pays) as stage:
        callers = await two_callers(stage, account)
        await stage.handle(pays, account).send(verdict, -1)
        for caller in callers:
            with pytest.raises(UnknownFailure, match=r"^KeyError: -1$"):
                await caller.result()


async def test_an_attached_caller_leaves_without_cancelling_the_run(driver, account):
    async with driver(payer, pays) as stage:
        first, second = await two_callers(stage, account)
        await second.cancel()
        with pytest.raises(RunCancelled):
            await second.result()
        await stage.handle(pays, account).send(verdict, 0)
        assert await first.result() == Decimal("1.10")


async def test_the_starter_cancels_the_run_and_the_others_are_told(driver, account):
    async with driver(payer, pays) as stage:
        first, second = await two_callers(stage, account)
        await first.cancel()
        for caller, about in ((first, first.id), (second, "bank.v1/pay-out")):
            with pytest.raises(RunCancelled) as raised:
                await caller.result()
            assert raised.value.id == about
        assert stage.ledger == ["paid", "-paid"]


@pytest.mark.parametrize(("stop", "told"), [("cancel", RunCancelled), ("terminate", NexusFailed)])
async def test_a_run_stopped_from_outside_fails_each_caller_alike(driver, account, stop, told):
    async with driver(payer, pays) as stage:
        callers = await two_callers(stage, account)
        await getattr(stage.handle(pays, account), stop)()
        for caller in callers:
            with pytest.raises(told):
                await caller.result()
            assert (await caller.status()).state == "failed"


@workflow
def loses_interest() -> Program[int]:
    index, _ = yield from Race(Nexus(hold, None, endpoint=ENDPOINT), Signal(leave))
    return index


async def test_a_losing_call_is_cancelled_though_its_caller_completes(driver):
    async with driver(loses_interest, holds) as stage:
        run = await stage.start(loses_interest)
        await stage.until(lambda: stage.ledger)
        await run.send(leave)
        assert await run.result() == 1
        await stage.until(lambda: stage.ledger == ["a", "-a"])


@workflow
def impatient(account: str) -> Program[None]:
    yield Nexus(pay, account, endpoint=ENDPOINT, timeout=0.5)


@workflow
def mistyped(account: str) -> Program[None]:
    yield Nexus(Operation("bank.v1", "pay-out", int, Decimal), 5, endpoint=ENDPOINT)


@pytest.mark.parametrize(
    ("caller", "failure", "text"),
    [(impatient, NexusFailed, "Timeout"), (mistyped, CodecError, "argument account of pays")],
)
async def test_a_call_that_goes_wrong_raises_a_typed_failure(
    driver, account, caller, failure, text
):
    async with driver(caller, pays) as stage:
        with pytest.raises(failure, match=text):
            await (await stage.start(caller, account)).result()
        await stage.handle(pays, account).terminate()


@workflow
def squatter() -> Program[None]:
    yield Signal(leave)


@workflow
def collides(account: str) -> Program[None]:
    yield Start(squatter, id=account)
    yield Nexus(pay, account, endpoint=ENDPOINT)


async def test_a_call_does_not_attach_to_another_workflow_with_its_id(driver, account):
    async with driver(collides, squatter, pays) as stage:
        with pytest.raises(AlreadyStarted):
            await (await stage.start(collides, account)).result()


@service_handler(name="plain")
class Plain:
    @sync_operation
    async def halve(self, context: StartOperationContext, number: int) -> int:
        if number % 2:
            raise nexusrpc.OperationError("odd", state=nexusrpc.OperationErrorState.FAILED)
        return number // 2


@workflow
def calls_plain(name: str, number: int) -> Program[int | str]:
    try:
        return (yield from Nexus(Operation("plain", name, int, int), number, endpoint=ENDPOINT))
    except Failure as failure:
        return f"{type(failure).__name__}: {failure}"


@pytest.mark.parametrize("how", ["start", "interpret"])
async def test_a_service_written_on_the_plain_sdk_can_be_called(temporal_client, how):
    client = temporal_client
    await open_endpoint(client.sdk)

    async def call(*args):
        return await (await getattr(client, how)(calls_plain, *args)).result()

    async with (
        SdkWorker(client.sdk, task_queue=ENDPOINT, nexus_service_handlers=[Plain()]),
        Worker(client, workflows=[calls_plain]),
    ):
        assert await call("halve", 8) == 4
        assert await call("halve", 7) == "UnknownFailure: OperationError: odd"
        assert (await call("double", 8)).startswith("NexusFailed")


@workflow
def takes_two(account: str, amount: int) -> Program[Decimal]:
    yield Signal(leave)
    return Decimal(amount)


@pytest.mark.parametrize(
    ("operations", "text"),
    [
        ({Operation("s", "o", int, Decimal): pays}, "pays cannot serve s/o: it takes .*str"),
        ({Operation("s", "o", str, float): pays}, "it returns .*Decimal"),
        ({Operation("s", "o", int, None): holds}, "it takes None"),
        ({pay: takes_two}, "one input"),
        ({pay: pays, Operation("bank.v1", "pay-out", None, None): holds}, "two operations"),
    ],
)
async def test_a_workflow_must_fit_its_operation(temporal_client, operations, text):
    with pytest.raises(UsageError, match=text):
        Worker(temporal_client, operations=operations)
