"""A bug suspends a durable run until a fix, and undoes an interpreted one."""

import inspect

import pytest

from tests.corpus.steps import LEDGER, OPEN, Declined, held, revert, step, undoable
from tests.drivers import eventually
from tests.sagas.gates import go, recorded, worker
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Cancelled,
    Program,
    Race,
    Signal,
    Sleep,
    Spawn,
    workflow,
)
from yieldwork.testing import Simulation


def share(total, people):
    return total // people


def line_of(fn, text):
    lines, first = inspect.getsourcelines(fn)
    return first + next(place for place, line in enumerate(lines) if text in line)


BUG = f"{__file__}:{line_of(share, '//')}"


def plain(people):
    yield undoable("a")
    return share(6, people)


def through_finally(people):
    try:
        each = yield from plain(people)
        yield Activity(step, "b")
        return each
    finally:
        yield Activity(step, "cleanup")


def under_an_unrelated_handler(people):
    try:
        return (yield from through_finally(people))
    except Declined:
        return 0


def in_a_branch(people):
    _, each = yield from Race(Call(through_finally, people), Sleep(3_600))
    return each


def deploy(shape, people):
    @workflow(name="split")
    def split() -> Program[int]:
        return (yield from shape(people))

    return split


SHAPES = [plain, through_finally, under_an_unrelated_handler, in_a_branch]


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_stuck_run_names_its_line_undoes_nothing_and_resumes_after_a_fix(
    temporal_client, shape
):
    client, broken, fixed = temporal_client, deploy(shape, 0), deploy(shape, 2)
    async with worker(client, broken, max_cached_workflows=0):
        run = await client.start(broken, task_timeout=2)
        await recorded(client, run, "WORKFLOW_TASK_FAILED")
        status = await run.status()
    assert status.state == "stuck"
    assert "ZeroDivisionError" in status.error
    assert BUG in status.error
    assert LEDGER == ["a"]
    async with worker(client, fixed):
        assert await run.result() == 3
    assert (await run.status()).state == "completed"
    assert ["a"] + ["b", "cleanup"] * (shape is not plain) == LEDGER


@pytest.mark.parametrize("shape", SHAPES)
def test_the_simulation_raises_a_bug_at_once(shape):
    with pytest.raises(ZeroDivisionError):
        Simulation(activities=[step, revert]).execute(deploy(shape, 0))
    assert LEDGER == ["a"]


@pytest.mark.parametrize("shape", SHAPES)
async def test_the_client_interpreter_cleans_up_and_undoes_before_it_raises(temporal_client, shape):
    async with worker(temporal_client):
        with pytest.raises(ZeroDivisionError):
            await (await temporal_client.interpret(deploy(shape, 0))).result()
    assert ["a", *["cleanup"] * (shape is not plain), "-a"] == LEDGER


async def test_a_tasks_bug_undoes_an_interpreted_run_that_goes_on_to_return(temporal_client):
    @workflow
    def program() -> Program[None]:
        yield Spawn(Call(plain, 0))
        try:
            yield Signal(go)
        except Cancelled:
            yield undoable("b")

    async with worker(temporal_client):
        with pytest.raises(ZeroDivisionError):
            await (await temporal_client.interpret(program)).result()
    assert sorted(LEDGER) == ["-a", "-b", "a", "b"]


async def test_an_error_that_the_program_catches_after_its_cleanup_is_no_bug(driver):
    @workflow
    def program() -> Program[str]:
        try:
            yield from through_finally(0)
        except ArithmeticError:
            return "caught"

    async with driver(program) as stage:
        assert await (await stage.start(program)).result() == "caught"
    assert stage.ledger == ["a", "cleanup"]


async def test_an_error_that_cleanup_handles_for_itself_is_no_bug(driver):
    @workflow
    def program() -> Program[None]:
        try:
            yield Sleep(0)
            raise Declined(1)
        finally:
            try:
                share(1, 0)
            except ZeroDivisionError:
                yield Activity(step, "handled")

    async with driver(program) as stage:
        with pytest.raises(Declined):
            await (await stage.start(program)).result()
    assert stage.ledger == ["handled"]


def waiting():
    yield Signal(go)


@workflow
def forked() -> Program[None]:
    yield All(Call(waiting), Race(Activity(held, "a")))


async def test_the_stack_trace_query_shows_the_line_at_which_each_branch_waits(temporal_client):
    async with worker(temporal_client, forked):
        run = await temporal_client.start(forked)
        handle = temporal_client.sdk.get_workflow_handle(run.id)
        trace = await eventually(lambda: handle.query("__stack_trace"))
        OPEN.add("a")
    outer = f'  File "{__file__}", line {line_of(forked, "All(")}, in forked'
    assert trace.splitlines() == [
        "all[0] waits for Signal(go)",
        outer,
        f'  File "{__file__}", line {line_of(waiting, "Signal")}, in waiting',
        "all[1].race[0] waits for Activity(held, 'a')",
        outer,
    ]
