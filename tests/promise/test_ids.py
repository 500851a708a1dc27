"""A start shares a run only when it is the same start, and never work that may be undone."""

import contextlib
from decimal import Decimal

import attrs
import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from tests.corpus.steps import Declined, revert, step
from tests.drivers import ENDPOINT, eventually, serves, wait_for_line
from yieldwork.codecs import Codec
from yieldwork.dsl import (
    Activity,
    All,
    AlreadyStarted,
    Call,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Join,
    Nexus,
    Operation,
    Program,
    RunNotFound,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Start,
    Update,
    UsageError,
    workflow,
)
from yieldwork.dsl.workflows import workflow_definition
from yieldwork.interpreters.protocol.same_start import first_difference, summarize
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

go, note = Channel("go", None), Channel("note", str)
add = Update("add", int, int)


@workflow(id=lambda order, cents: f"pay-{order}")
def pay(order: str, cents: int) -> Program[int]:
    yield Activity(step, "charge")
    return cents


@workflow
def checkout(order: str, as_child: bool, tries: int) -> Program[None]:
    def once():
        started = (Child if as_child else Start)(pay, order, 500)
        run = yield from Compensate(started, undo=Activity(revert, "charge"))
        if not as_child:
            yield Join(run)
        raise Declined(1)

    for _ in range(tries - 1):
        with contextlib.suppress(Declined):
            yield Call(once)
    yield Call(once)


@pytest.mark.parametrize("as_child", [True, False], ids=["Child", "Start"])
async def test_a_checkout_that_is_tried_again_never_takes_its_refunded_payment(
    driver, id, as_child
):
    async with driver(checkout, pay) as stage:
        with pytest.raises(AlreadyStarted, match=r'a new id, if_closed="rerun".*="attach"'):
            await (await stage.start(checkout, id, as_child, 2)).result()
        with pytest.raises(AlreadyStarted):
            await (await stage.start(checkout, id, as_child, 1)).result()
        assert stage.ledger == ["charge", "-charge"]


@workflow(id=lambda name, *_: name, updates=[add])
def counter(name: str, total: int, turns: int = 0) -> Program[int]:
    def plus(amount: int) -> int:
        nonlocal total
        total += amount
        return total

    yield Spawn(Serve(add, plus))
    yield Signal(go)
    if turns:
        yield ContinueAsNew(name, total, turns - 1)
    return total


async def test_a_start_attaches_only_with_the_same_arguments(driver, id):
    async with driver(counter) as stage:
        first = await stage.start(counter, id, 100)
        again = await stage.start(counter, id, 100, 0)
        assert (first.attached, again.attached) == (False, True)
        with pytest.raises(AlreadyStarted, match="argument total"):
            await stage.start(counter, id, 99_900)
        assert (await stage.start(counter, id, 99_900, if_running="attach")).attached
        await first.send(go)
        assert await again.result() == 100
        if stage.name != "client":
            with pytest.raises(AlreadyStarted, match="argument total"):
                await stage.start(counter, id, 99_900)


async def test_it_is_the_first_start_that_counts_after_continuing_as_new(driver, id):
    async with driver(counter) as stage:
        run = await stage.start(counter, id, 1, 2)
        for turns in (1, 0):
            await run.send(go)
            await wait_for_line(stage, run, f", 1, {turns})", 2)
        assert (await stage.start(counter, id, 1, 2)).attached
        with pytest.raises(AlreadyStarted, match="argument turns"):
            await stage.start(counter, id, 1, 0)


async def test_the_first_arguments_outlast_the_first_runs_history(temporal_client, id):
    client, handle = temporal_client, temporal_client.sdk.get_workflow_handle(id)
    async with Worker(client, workflows=[counter]):
        run = await client.start(counter, id, 1, 1)
        first = (await handle.describe()).run_id
        await run.send(go)

        async def continued():
            return (await handle.describe()).run_id != first

        await eventually(continued)
        execution = WorkflowExecution(workflow_id=id, run_id=first)
        request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
        await client.sdk.workflow_service.delete_workflow_execution(request)
        carried = (
            (await handle.fetch_history()).events[0].workflow_execution_started_event_attributes
        )
        assert b"first_args" in carried.input.payloads[-1].data
        with pytest.raises(AlreadyStarted, match="argument total"):
            await client.start(counter, id, 2, 1)


async def test_a_run_that_another_sdk_started_is_compared_by_its_history(temporal_client, id):
    queue = temporal_client.task_queue
    await temporal_client.sdk.start_workflow("counter", args=[id, 5], id=id, task_queue=queue)
    assert (await temporal_client.start(counter, id, 5)).attached
    with pytest.raises(AlreadyStarted, match="argument total"):
        await temporal_client.start(counter, id, 6)


@attrs.frozen
class Basket:
    price: Decimal
    items: dict[str, int]


@workflow
def buys(basket: Basket, gift: bool = False) -> Program[None]:
    yield Sleep(1)


@pytest.mark.parametrize(
    ("first", "differs"),
    [
        ([b'{"price":"9.50","items":{"a":1,"b":2}}'], None),
        ([b'{"items":{"b":2,"a":1},"price":"9.5"}', b"false"], None),
        ([b'{"price":"9.51","items":{"a":1,"b":2}}'], "basket"),
        ([b'{"price":"9.50","items":{"a":1,"b":2}}', b"true"], "gift"),
        ([b'"something else"'], "basket"),
        ([b'{"price":"9.50","items":{"a":1,"b":2}}', b"false", b"3"], "#2"),
        ([], "basket"),
    ],
)
def test_arguments_are_compared_as_values(first, differs):
    args, signature = (
        [b'{"price":"9.50","items":{"a":1,"b":2}}'],
        workflow_definition(buys).signature,
    )
    assert first_difference(Codec(), signature, buys, summarize(first), args) == differs


def test_a_large_argument_is_compared_by_a_digest_that_ignores_the_order_of_keys():
    items = {f"item-{n}": n for n in range(5_000)}
    sim = Simulation()
    sim.start(buys, Basket(Decimal(1), items), id="x")
    assert sim.start(buys, Basket(Decimal(1), dict(reversed(items.items()))), id="x").attached
    with pytest.raises(AlreadyStarted, match="basket"):
        sim.start(buys, Basket(Decimal(1), {**items, "item-7": 0}), id="x")


async def test_a_signal_reaches_the_running_run_whatever_the_arguments(driver, id):
    async with driver(counter) as stage:
        first = await stage.start(counter, id, 1, signal=(note, "a"))
        second = await stage.start(counter, id, 2, signal=(go, None), key="k")
        assert (first.attached, second.attached, await first.result()) == (False, True, 1)
        if stage.name != "client":
            assert (await stage.start(counter, id, 2, signal=(go, None), key="k")).attached
            with pytest.raises(RunNotFound):
                await stage.start(counter, id, 2, signal=(go, None), key="another")


async def test_an_update_with_other_arguments_is_refused_before_it_is_handled(driver, id):
    async with driver(counter) as stage:
        run = await stage.start(counter, id, 10, update=(add, 1), key="k")
        for key in ("k", "another"):
            with pytest.raises(AlreadyStarted, match="argument total"):
                await stage.start(counter, id, 99, update=(add, 1), key=key)
        again = await stage.start(counter, id, 10, update=(add, 1), key="k")
        more = await stage.start(counter, id, 10, update=(add, 1))
        assert [(each.reply, each.attached) for each in (run, again, more)] == [
            (11, False),
            (11, True),
            (12, True),
        ]


@pytest.mark.parametrize("keyed", [{}, {"key": "k"}], ids=["no key", "key"])
@pytest.mark.parametrize("turns", [0, 1], ids=["one run", "continued"])
async def test_a_start_repeated_after_the_close_gets_the_first_reply(
    driver, id, keyed, turns, caplog
):
    async with driver(counter) as stage:
        if stage.name == "client":  # An interpreted run's id is forgotten when it closes.
            stage.start = stage.client.start
        run = await stage.start(counter, id, 10, turns, update=(add, 1), **keyed)
        for _ in range(turns + 1):
            await run.send(go)
        assert await run.result() == 11
        assert (await stage.start(counter, id, 10, turns, update=(add, 1), **keyed)).reply == 11
        with pytest.raises(RunNotFound):
            await stage.start(counter, id, 10, turns, update=(add, 2))
    assert "never retrieved" not in caplog.text


async def test_a_keyed_start_is_not_rerun_once_its_message_was_handled(driver, id):
    async with driver(counter) as stage:
        start = stage.client.start if stage.name == "client" else stage.start
        seen = []
        for key in "aab":
            run = await start(counter, id, 1, signal=(go, None), key=key, if_closed="rerun")
            seen.append((await run.result(), run.attached))
        assert seen == [(1, False), (1, True), (1, False)]


@attrs.frozen
class Bill:
    order: str
    cents: int


bill = Operation("billing", "bill", Bill, int)


@serves(bill)
@workflow(id=lambda bill: f"bill-{bill.order}")
def bills(bill: Bill) -> Program[int]:
    yield Activity(step, "bill")
    return bill.cents


@workflow
def repeats(order: str, by_nexus: bool) -> Program[list[int | str]]:
    seen = []
    for cents in (100, 100, 99_900):
        try:
            if by_nexus:
                seen.append((yield from Nexus(bill, Bill(order, cents), endpoint=ENDPOINT)))
            else:
                seen.append((yield from Join((yield from Start(bills, Bill(order, cents))))))
        except AlreadyStarted as refused:
            seen.append(refused.reason.rpartition(" of ")[2])
    return seen


@pytest.mark.parametrize("by_nexus", [True, False], ids=["Nexus", "Start"])
async def test_commands_compare_arguments_too(driver, id, by_nexus):
    async with driver(repeats, bills) as stage:
        assert await (await stage.start(repeats, id, by_nexus)).result() == [
            100,
            100,
            "argument bill",
        ]
        assert stage.ledger == ["bill"]


@workflow
def names_activities(ids: list[str | None]) -> Program[list[str]]:
    calls = [Activity(step, str(n), **({"id": id} if id else {})) for n, id in enumerate(ids)]
    return list((yield from All(*calls)))


async def test_two_pending_activities_cannot_share_an_id(driver):
    async with driver(names_activities) as stage:
        with pytest.raises(AlreadyStarted, match="'charge': another pending activity"):
            await (await stage.start(names_activities, ["charge", "charge"])).result()
        assert "1" not in stage.ledger


@pytest.mark.parametrize("ids", [["2", None], [None, "1"], ["3", None, None, "2"]], ids=str)
async def test_an_id_never_clashes_with_the_sdks_numbering(driver, ids):
    async with driver(names_activities) as stage:
        run = await stage.start(names_activities, ids)
        assert await run.result() == [str(n) for n in range(len(ids))]
        assert "return" in await run.transcript()


class Psp:
    def refund(self, order: str) -> None: ...


class Books:
    def refund(self, order: str) -> None: ...


@workflow
def refunds_twice() -> Program[None]:
    yield Activity.method(Psp.refund, "o")
    yield Activity.method(Books.refund, "o")


@workflow
def refunds_each(which: list[int]) -> Program[None]:
    for each in which:
        yield Activity.method(getattr((Psp, Books)[each], "re" + "fund"), "o")


async def test_two_methods_with_one_name_are_refused(temporal_client):
    both = r"Psp.refund and \S*Books.refund"
    with pytest.raises(UsageError, match=both):
        Worker(temporal_client, workflows=[refunds_twice], activities=[Psp().refund])
    with pytest.raises(UsageError, match=both):
        Simulation(fakes={Psp.refund: print, Books.refund: print})
    with pytest.raises(UsageError, match=both):
        Simulation(activities=[Psp().refund]).execute(refunds_each, [0, 1])
