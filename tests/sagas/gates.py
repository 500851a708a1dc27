"""Steps that end when a test says so, and ways to look at what a real server recorded."""

from datetime import timedelta

from temporalio._workflow_context import _WorkflowLogicFlag
from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause
from temporalio.worker import Replayer

from tests.corpus import steps
from tests.drivers import eventually, wait_for_line
from yieldwork.dsl import Channel
from yieldwork.interpreters.workflow import Plugin, Worker
from yieldwork.testing import Fake

go = Channel("go", None)
SINGLE_BATCH = _WorkflowLogicFlag.PROCESS_WORKFLOW_ACTIVATION_JOBS_AS_SINGLE_BATCH
#: For a worker whose activities are to hear a cancel soon, whatever their heartbeat timeouts.
PROMPT = {"max_heartbeat_throttle_interval": timedelta(seconds=0.2)}


async def held_revert(name: str) -> None:
    await steps.gate(f"-{name}")
    steps.revert(name)


async def held_decline(name: str, code: int) -> None:
    await steps.gate(name)
    raise steps.Declined(code)


def _decline(name, code):
    raise steps.Declined(code)


ACTIVITIES = [held_revert, held_decline]
#: In a simulation the gates open by the clock.
FAKES = {
    held_revert: Fake(steps.revert, takes=5),
    held_decline: Fake(_decline, takes=6),
}


def alike(error, other):
    """Exceptions are equal only if they are one object, so these are compared as they print."""
    return repr(error) == repr(other)


async def running(stage, run, *names):
    """Wait until the held steps of these names have begun."""
    for name in names:
        await wait_for_line(stage, run, repr(name))
        await stage.begun(name)


async def cancel(stage, run):
    """Cancel a run, and wait until it knows."""
    await run.cancel()
    await wait_for_line(stage, run, "cancel requested")


def worker(client, *workflows, activities=(), single_batch=False, **options):
    """A worker that stops at once. `single_batch` is the SDK's other order of activation."""
    made = Worker(
        client,
        workflows=workflows,
        activities=[*steps.ACTIVITIES, *ACTIVITIES, *activities],
        **{"graceful_shutdown_timeout": steps.NO_TIME, **PROMPT, **options},
    )
    return ordered(made, single_batch)


def ordered(host, single_batch):
    if single_batch:
        host._set_default_workflow_logic_flag(SINGLE_BATCH, enabled=True)
    return host


async def history(client, run):
    return await client.sdk.get_workflow_handle(run.id).fetch_history()


async def events(client, run):
    """The kinds of a run's events, such as `ACTIVITY_TASK_SCHEDULED`."""
    found = (await history(client, run)).events
    return [_kind(each) for each in found]


def _kind(event):
    # The server runs a closing task again if an event arrived during it. Nothing is wrong then.
    cause = event.workflow_task_failed_event_attributes.cause
    if cause == WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND:
        return "WORKFLOW_TASK_OVERTAKEN"
    return EventType.Name(event.event_type).removeprefix("EVENT_TYPE_")


async def recorded(client, run, kind, times=1):
    """Wait for an event."""

    async def there():
        return (await events(client, run)).count(kind) >= times

    await eventually(there, 90)


async def replay(client, run, *workflows, single_batch=False, **options):
    replayer = Replayer(workflows=[], plugins=[Plugin(workflows=workflows, **options)])
    await ordered(replayer, single_batch).replay_workflow(await history(client, run))
