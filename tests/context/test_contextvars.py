"""Plain `contextvars`, and `decimal`, which is built on them."""

import decimal
from contextvars import ContextVar
from decimal import Decimal

import pytest
import temporalio.client
from temporalio import worker
from temporalio.converter import PayloadConverter

from tests.corpus.steps import Declined, step
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Channel,
    Child,
    Compensate,
    Info,
    Inline,
    Join,
    Program,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Until,
    Update,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation

REQUEST = ContextVar("request", default="unset")
work = Update("work", None, str)
stop = Channel("stop", None)


def total():
    return str(Decimal("1234.50") + 1)


def holds(digits, wait) -> Program[str]:
    with decimal.localcontext(prec=digits):
        yield Sleep(wait)
        return total()


def changes_in_place(digits, wait) -> Program[str]:
    decimal.getcontext().prec = digits
    yield Sleep(wait)
    return total()


@pytest.mark.parametrize("branch", [holds, changes_in_place])
async def test_branches_do_not_swap_their_precision(driver, branch):
    @workflow
    def program() -> Program[list[str]]:
        total()  # The run has a `decimal` context before its branches do.
        return [*(yield from All(Call(branch, 2, 0.01), Call(branch, 5, 0.02))), total()]

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() == ["1.2E+3", "1235.5", "1235.50"]


def swaps(value) -> Program[str]:
    before = REQUEST.get()
    REQUEST.set(value)
    yield Until(lambda: REQUEST.get() == value)
    return before


async def test_a_call_shares_the_context_and_a_task_copies_it(driver):
    @workflow
    def program() -> Program[list[str]]:
        first = yield from Call(swaps, "call")
        second = yield from Join((yield from Spawn(Call(swaps, "task"))))
        return [first, second, REQUEST.get()]

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() == ["unset", "call", "call"]


@workflow
def sets(children: int) -> Program[list[str]]:
    before = yield from swaps("run")
    return [before, *((yield from Child(sets, children - 1)) if children else ())]


async def test_nothing_leaks_between_runs_and_their_caller(driver):
    async with driver(sets) as stage:
        token = REQUEST.set("test")
        try:
            for _ in range(2):
                assert await (await stage.start(sets, 1)).result() == ["unset", "unset"]
            assert REQUEST.get() == "test"
        finally:
            REQUEST.reset(token)


def test_a_terminated_run_leaves_its_blocks_in_its_own_context():
    @workflow
    def program() -> Program[None]:
        with decimal.localcontext(prec=2), decimal.localcontext(prec=3):
            yield Signal(stop)

    Simulation().start(program).terminate()
    assert total() == "1235.50"


def _header():
    return {"request": PayloadConverter.default.to_payload(REQUEST.get())}


def _receive(input):
    REQUEST.set(PayloadConverter.default.from_payload(input.headers["request"]))


class Propagate(temporalio.client.Interceptor, worker.Interceptor):
    """Carries `REQUEST` in a header, as users of the SDK do."""

    def intercept_client(self, next):
        class Outbound(temporalio.client.OutboundInterceptor):
            async def start_workflow(self, input):
                input.headers = _header()
                return await super().start_workflow(input)

            async def start_workflow_update(self, input):
                input.headers = _header()
                return await super().start_workflow_update(input)

            async def start_activity(self, input):
                input.headers = _header()
                return await super().start_activity(input)

        return Outbound(next)

    def intercept_activity(self, next):
        class Inbound(worker.ActivityInboundInterceptor):
            async def execute_activity(self, input):
                _receive(input)
                return await super().execute_activity(input)

        return Inbound(next)

    def workflow_interceptor_class(self, input):
        class Outbound(worker.WorkflowOutboundInterceptor):
            def start_activity(self, input):
                input.headers = _header()
                return super().start_activity(input)

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound):
                super().init(Outbound(outbound))

            async def execute_workflow(self, input):
                _receive(input)
                return await super().execute_workflow(input)

            async def handle_update_handler(self, input):
                _receive(input)
                return await super().handle_update_handler(input)

        return Inbound


def propagating(client):
    config = client.sdk.config() | {"interceptors": [Propagate()]}
    return Client(temporalio.client.Client(**config), task_queue=client.task_queue)


SEEN = []


async def report(label: str) -> str:
    SEEN.append((label, REQUEST.get()))
    return REQUEST.get()


@workflow(updates=[work])
def intercepted() -> Program[None]:
    yield Activity(report, "first")
    token = REQUEST.set("at the yield")
    yield Compensate(Activity(report, "step"), undo=Activity(report, "undo"))
    REQUEST.reset(token)
    yield Spawn(Serve(work, lambda _: Activity(report, "handler")))
    yield Signal(stop)
    yield Activity(step, "a")
    raise Declined(1)


@pytest.mark.parametrize(("method", "cached"), [("start", 10), ("start", 0), ("interpret", 10)])
async def test_interceptors_see_the_context_of_each_yield(temporal_client, method, cached):
    SEEN.clear()
    client = propagating(temporal_client)
    served = {"workflows": [intercepted], "activities": [report, step]}
    async with Worker(client, **served, max_cached_workflows=cached):
        token = REQUEST.set("starter")
        run = await getattr(client, method)(intercepted)
        REQUEST.set("asker")
        assert await run.ask(work) == "asker"
        REQUEST.reset(token)
        await run.send(stop)
        with pytest.raises(Declined):
            await run.result()
    assert SEEN == [
        ("first", "starter"),
        ("step", "at the yield"),
        ("handler", "asker"),
        ("undo", "at the yield"),
    ]


async def test_info_has_the_headers_of_the_start(temporal_client):
    @workflow
    def program() -> Program[list[str]]:
        return [REQUEST.get(), (yield from Info()).headers["request"]]

    client = propagating(temporal_client)
    async with Worker(client, workflows=[program]):
        token = REQUEST.set("starter")
        run = await client.start(program)
        REQUEST.reset(token)
        assert await run.result() == ["starter", "starter"]


def step_for_request() -> Program[str]:
    return (yield from Activity(step, REQUEST.get()))


def test_an_inline_program_runs_as_usual_where_a_variable_is_set_and_says_so_once(caplog):
    @workflow
    def program() -> Program[list[str]]:
        results = []
        for request in "abc":
            with REQUEST.set(request):
                results.append((yield from Inline(step_for_request)))
        return results

    assert Simulation(activities=[step]).execute(program) == ["A", "B", "C"]
    [warning] = caplog.messages
    assert "step_for_request does not run inline, because the context variable request" in warning
