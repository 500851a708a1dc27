"""What Temporal's UI reads: summaries in the history, the built-in queries, and the failure."""

import inspect
import json

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata

from tests.cli.shop import Declined, approval
from tests.drivers import eventually
from yieldwork.dsl import (
    Activity,
    All,
    Compensate,
    Program,
    Publish,
    Signal,
    Sleep,
    State,
    Timeout,
    workflow,
)
from yieldwork.interpreters.workflow import Worker

stage = State("stage", str)


def book() -> None: ...
def unbook() -> None: ...


def approving() -> Program[str]:
    return (yield from Timeout(Signal(approval), 7200))


@workflow
def trip() -> Program[None]:
    yield Compensate(Activity(book, summary="the hotel"), undo=Activity(unbook))
    yield Sleep(0.01)
    yield Publish(stage, "waiting")
    raise Declined((yield from approving()))


@workflow
def crowd(text: str) -> Program[None]:
    yield All(*(Activity.named("absent", text, returns=None, task_queue="none") for _ in range(25)))


@pytest.fixture
async def client(temporal_client):
    async with Worker(temporal_client, workflows=[trip, crowd], activities=[book, unbook]):
        yield temporal_client


async def metadata(client, run, text):
    async def waiting():
        handle = client.sdk.get_workflow_handle(run.id)
        found = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
        return text in found.current_details and found

    return await eventually(waiting)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    number = first + next(index for index, line in enumerate(lines) if text in line)
    return f'  File "{__file__}", line {number}, in {function.__name__}'


async def test_the_details_and_the_stack_say_what_a_run_waits_for(client):
    run = await client.start(trip)
    found = await metadata(client, run, "Signal")
    assert found.current_details == "Waiting for:\n\n    timeout: Signal(approval)"
    assert "approval" in [each.name for each in found.definition.signal_definitions]
    assert "stage" in [each.name for each in found.definition.query_definitions]
    stack = await client.sdk.get_workflow_handle(run.id).query("__stack_trace")
    assert stack.splitlines()[1:] == [line_of(trip, "approving()"), line_of(approving, "Timeout")]


async def test_long_and_many_waits_stay_inside_a_narrow_code_block(client):
    run = await client.start(crowd, "\n\n# [link](x) <b>" * 100)
    _, _, *lines = (await metadata(client, run, "absent")).current_details.splitlines()
    assert all(line.startswith("    ") and len(line) <= 64 for line in lines)
    assert lines[-1] == "    and 5 more"


async def test_a_failed_run_shows_its_steps_its_undos_and_the_users_line(client):
    run = await client.start(trip, signal=(approval, "no"))
    with pytest.raises(Declined):
        await run.result()
    events = (await client.sdk.get_workflow_handle(run.id).fetch_history()).events
    summaries = [json.loads(data) for each in events if (data := each.user_metadata.summary.data)]
    assert [each for each in summaries if each != "Timeout 2h"] == [
        "the hotel",
        "Sleep 0.01s",
        "undo",
    ]
    failure = events[-1].workflow_execution_failed_event_attributes.failure
    assert (failure.application_failure_info.type, failure.message) == ("Declined", "reason='no'")
    files = [line for line in failure.stack_trace.splitlines() if line.startswith("  File")]
    assert files == [line_of(trip, "raise Declined")]
