from datetime import UTC, datetime, timedelta

import pytest
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from tests.corpus import cases
from tests.drivers import DRIVERS
from tests.sandbox.slots import Slot, postpone, reschedule
from yieldwork.dsl import Program, Sleep, UsageError, workflow
from yieldwork.interpreters.workflow import Plugin

SCAFFOLDING = ("pytest", "tests.drivers")


def sandboxed(client, workflows, **options):
    restrictions = SandboxRestrictions.default.with_passthrough_modules(*SCAFFOLDING)
    runner = SandboxedWorkflowRunner(restrictions)
    return DRIVERS["workflow"](client, workflows, sandbox=True, workflow_runner=runner, **options)


@pytest.mark.parametrize("name", cases())
async def test_the_corpus_passes_inside_the_sandbox(name, temporal_client):
    case = cases()[name]
    async with sandboxed(temporal_client, case.workflows) as stage:
        await case.play(stage)


async def test_the_module_is_loaded_in_the_sandbox_and_its_times_still_cross(temporal_client):
    slot = Slot(datetime(2030, 1, 1, tzinfo=UTC), timedelta(hours=1))
    async with sandboxed(temporal_client, [reschedule], activities=[postpone]) as stage:
        run = await stage.start(reschedule, slot)
        assert await run.result() == (True, await postpone(slot), await postpone(slot))


def test_a_workflow_that_cannot_be_imported_is_refused():
    @workflow
    def inner() -> Program[None]:
        yield Sleep(1)

    with pytest.raises(UsageError, match="top level of a module"):
        Plugin(workflows=[inner], sandbox=True)
