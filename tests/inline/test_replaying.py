"""Whether a step runs inline depends on its run's task queue, which the SDK's replayer hides."""

from temporalio.worker import Replayer

from tests.corpus import steps
from tests.corpus.steps import LEDGER, revert, step
from tests.drivers import eventually
from yieldwork.dsl import Activity, Channel, Compensate, Program, Signal, workflow
from yieldwork.interpreters.workflow import Plugin, Worker

never = Channel("never", None)


@workflow(inline=True)
def names_its_queue(queue: str) -> Program[None]:
    yield Compensate(Activity(step, "a", task_queue=queue), undo=Activity(revert, "a"))
    yield Signal(never)


async def test_a_step_that_names_its_runs_own_queue_is_traced_undone_and_replayed(temporal_client):
    steps.reset()
    async with Worker(temporal_client, workflows=[names_its_queue], activities=[step, revert]):
        run = await temporal_client.start(names_its_queue, temporal_client.task_queue)

        async def waiting():
            return "Signal(never)" in await run.transcript()

        await eventually(waiting)
        await run.terminate()
        await run.undo()
    assert LEDGER == ["a", "-a"]
    history = await temporal_client.sdk.get_workflow_handle(run.id).fetch_history()
    replayer = Replayer(workflows=[], plugins=[Plugin(workflows=[names_its_queue])])
    assert (await replayer.replay_workflow(history)).replay_failure is None
