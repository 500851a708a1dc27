"""What only a real worker does: stopping one call of a batch, checkpoints, and replay."""

import asyncio
import time
from collections import Counter

import pytest
from temporalio import activity as sdk
from temporalio import worker

from tests.drivers import DRIVERS, eventually
from tests.maps.work import SEEN, Rejected, forget, list_numbers, picky, total
from yieldwork.dsl import Map, Pages, Program, Retry, workflow
from yieldwork.interpreters.workflow import Worker

STUCK = 150


def _hangs(number):
    SEEN["begun"][number] += 1
    return number == STUCK and sdk.info().attempt == 1


async def hangs_async(number: int) -> int:
    if _hangs(number):
        await asyncio.Future()
    return sdk.info().attempt


def hangs(number: int) -> int:
    if _hangs(number):
        sdk.wait_for_cancelled_sync()
    return sdk.info().attempt


@workflow
def one_hangs(of_async: bool, timeout: float) -> Program[list[int]]:
    step, retry = hangs_async if of_async else hangs, Retry(first=0.01)
    return (yield from Map(step, range(200), limit=1, timeout=timeout, retry=retry)).results


class Counting(worker.Interceptor):
    def intercept_activity(self, next):
        class Inbound(worker.ActivityInboundInterceptor):
            async def execute_activity(self, input):
                SEEN["intercepted"][input.args[0]] += 1
                return await self.next.execute_activity(input)

        return Inbound(next)


@pytest.mark.parametrize(
    ("of_async", "intercepted"), [(True, False), (False, False), (False, True)]
)
async def test_one_item_times_out_and_the_rest_of_its_batch_run_once(
    of_async, intercepted, temporal_client
):
    options = {"activities": [hangs, hangs_async], "interceptors": [Counting()] * intercepted}
    async with DRIVERS["workflow"](temporal_client, [one_hangs], **options) as stage:
        attempts = await (await stage.start(one_hangs, of_async, 1.0)).result()
    assert attempts == [1 + (number == STUCK) for number in range(200)]
    assert SEEN["begun"] == Counter([*range(200), STUCK])
    assert SEEN["intercepted"] == (SEEN["begun"] if intercepted else {})


async def test_calls_that_ended_before_a_slow_one_are_not_lost_with_the_attempt(temporal_client):
    sdk_client = temporal_client.sdk
    served = {"activities": [hangs_async]}
    async with DRIVERS["workflow"](temporal_client, [one_hangs], **served) as stage:
        run = await stage.start(one_hangs, True, 60.0)

        async def checkpointed():
            query = f"TaskQueue = '{temporal_client.task_queue}' and ExecutionStatus = 'Running'"
            async for each in sdk_client.list_workflows(query):
                described = await sdk_client.get_workflow_handle(each.id).describe()
                for pending in described.raw_description.pending_activities:
                    if SEEN["begun"][STUCK] and len(pending.heartbeat_details.payloads) == 2:
                        return each.id, pending.activity_id

        id, activity_id = await eventually(checkpointed)
        # As when its worker dies, without the wait for the heartbeat timeout.
        attempt = sdk_client.get_async_activity_handle(
            workflow_id=id, run_id=None, activity_id=activity_id
        )
        await attempt.fail(ConnectionError())
        attempts = await run.result()
    assert attempts[: STUCK + 1] == [1] * STUCK + [2]
    assert SEEN["begun"] == Counter([*range(200), STUCK])


@workflow
def reduces() -> Program[int]:
    command = Map(picky, Pages(list_numbers), limit=8, tolerate=25, reduce=total, undo=forget)
    return (yield from command).value


SERVED = [picky, list_numbers, total, forget]
EXPECTED = sum(n * n for n in range(250) if n % 10 != 3)


async def test_every_run_of_a_map_replays(temporal_client):
    options = {"activities": SERVED, "max_cached_workflows": 0}
    async with DRIVERS["workflow"](temporal_client, [reduces], **options) as stage:
        assert await (await stage.start(reduces)).result() == EXPECTED


async def test_an_interpreted_map_needs_only_a_worker_with_its_activities(temporal_client):
    async with Worker(temporal_client, activities=SERVED):
        assert await (await temporal_client.interpret(reduces)).result() == EXPECTED


async def stamp(number: int) -> float:
    return time.monotonic()


@workflow
def metered() -> Program[list[float]]:
    return (yield from Map(stamp, range(100), limit=4, rate=100)).results


async def test_items_start_no_faster_than_the_rate(temporal_client):
    async with Worker(temporal_client, workflows=[metered], activities=[stamp]):
        began = time.monotonic()
        times = sorted(await temporal_client.execute(metered))
    assert all(at - began >= (count - 1) / 100 for count, at in enumerate(times))


async def unsay(text: str) -> None:
    SEEN["undone"][int(text)] += 1


async def say(text: str) -> None: ...


@workflow
def regrets() -> Program[None]:
    yield Map(say, [str(n).ljust(1_000) for n in range(600)], limit=4, undo=unsay)
    raise Rejected(0)


async def test_a_long_list_is_undone_from_records_which_close_with_their_owner(temporal_client):
    query = f"TaskQueue = '{temporal_client.task_queue}' and WorkflowType = 'yieldwork.map.record'"

    async def records_closed():
        found = [each.status.name async for each in temporal_client.sdk.list_workflows(query)]
        return found == ["COMPLETED"] * 2

    async with Worker(temporal_client, workflows=[regrets], activities=[say, unsay]):
        with pytest.raises(Rejected):
            await temporal_client.execute(regrets)
        await eventually(records_closed)
    assert SEEN["undone"] == Counter(range(600))
