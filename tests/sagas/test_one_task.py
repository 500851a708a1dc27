"""Events that reach a run together. On a server, they gather while no worker takes its tasks."""

import asyncio

import pytest
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import CustomSlotSupplier, FixedSizeSlotSupplier, SlotPermit, WorkerTuner

from tests.corpus import steps
from tests.corpus.steps import LEDGER, OPEN, endless, held, revert, step, undoable
from tests.drivers import eventually
from tests.sagas.gates import FAKES, events, go, recorded, replay, worker
from yieldwork.dsl import (
    Activity,
    Compensate,
    Program,
    Race,
    RunCancelled,
    Signal,
    Sleep,
    Start,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.testing import Simulation

ENDS = {
    "activity": "ACTIVITY_TASK_COMPLETED",
    "timer": "TIMER_FIRED",
    "signal": "WORKFLOW_EXECUTION_SIGNALED",
    "child": "CHILD_WORKFLOW_EXECUTION_STARTED",
}


@workflow
def nothing() -> Program[None]:
    yield from ()


@workflow
def two_steps(kind: str, wait: float) -> Program[None]:
    first = {
        "activity": Activity(held, "a"),
        "timer": Sleep(wait),
        "signal": Signal(go),
        "child": Start(nothing),
    }
    yield Compensate(first[kind], undo=Activity(revert, "a"))
    yield undoable("b")


@workflow
def stoppable() -> Program[None]:
    yield Race(Activity(endless, "a"), Signal(go))
    yield Sleep(3_600)


@workflow
def tie() -> Program[int]:
    index, _ = yield from Race(Activity(held, "a"), Activity(held, "b"), Signal(go))
    return index


FLOWS = two_steps, nothing, stoppable, tie
ASKED = "WORKFLOW_EXECUTION_CANCEL_REQUESTED"


class OneSlot(CustomSlotSupplier):
    """Lets a worker take a single workflow task."""

    def __init__(self):
        self._free = asyncio.Semaphore(1)

    async def reserve_slot(self, ctx):
        await self._free.acquire()
        return SlotPermit()

    def try_reserve_slot(self, ctx):
        return None

    def mark_slot_used(self, ctx):
        pass

    def release_slot(self, ctx):
        pass


class Meanwhile(PayloadCodec):
    """Does something while a task is with the worker, so that it is the next event in history."""

    def __init__(self, action):
        self._action = action

    async def encode(self, payloads):
        return list(payloads)

    async def decode(self, payloads):
        await self._action()
        return list(payloads)


async def first_task(client, run, single_batch, meanwhile=None):
    """Have a run's first workflow task done, and no other."""
    taker, some = client, FixedSizeSlotSupplier(1)
    if meanwhile:
        converter = DataConverter(payload_codec=Meanwhile(meanwhile))
        config = {**client.sdk.config(), "data_converter": converter}
        taker = Client(type(client.sdk)(**config), task_queue=client.task_queue)
    tuner = WorkerTuner.create_composite(
        workflow_supplier=OneSlot(),
        activity_supplier=some,
        local_activity_supplier=some,
        nexus_supplier=some,
    )
    options = {"tuner": tuner, "max_cached_workflows": 0, "no_remote_activities": True}
    async with worker(taker, *FLOWS, single_batch=single_batch, **options):
        await recorded(client, run, "WORKFLOW_TASK_COMPLETED")


async def finish(client, run, workflow, single_batch):
    """The run's outcome and its events, once it has ended with no task failing, and replayed."""
    async with worker(client, *FLOWS, single_batch=single_batch, no_remote_activities=True):
        try:
            outcome = await run.result()
        except RunCancelled:
            outcome = RunCancelled
    kinds = await events(client, run)
    assert "WORKFLOW_TASK_FAILED" not in kinds
    await replay(client, run, workflow)
    return outcome, kinds


def in_one_task(kinds, earlier, later):
    first, last = kinds.index(earlier), kinds.index(later)
    return first < last and "WORKFLOW_TASK_STARTED" not in kinds[first:last]


def simulation():
    return Simulation(activities=[step, revert], fakes={**FAKES, **steps.FAKES})


@pytest.mark.parametrize("cancel_first", [False, True])
@pytest.mark.parametrize("kind", ENDS)
async def test_a_step_that_ends_beside_a_cancel_is_undone_and_the_next_never_starts(
    temporal_client, kind, cancel_first, single_batch
):
    client = temporal_client
    OPEN.add("a")
    async with worker(client):
        run = await client.start(two_steps, kind, 0.01, task_timeout=60)
        await first_task(client, run, single_batch, run.cancel if cancel_first else None)
        if kind == "signal":
            await run.send(go)
        await recorded(client, run, ENDS[kind])
        await run.cancel()
        outcome, kinds = await finish(client, run, two_steps, single_batch)
    assert outcome is RunCancelled
    assert in_one_task(kinds, *(ENDS[kind], ASKED)[:: -1 if cancel_first else 1])
    assert ["a"] * (kind == "activity") + ["-a"] == LEDGER


@pytest.mark.parametrize("cancel_first", [False, True])
@pytest.mark.parametrize("kind", ["activity", "timer", "signal"])
def test_in_the_simulation_too_a_step_that_ends_beside_a_cancel_is_undone(kind, cancel_first):
    sim = simulation()
    if cancel_first:
        sim.after(5, lambda: run.cancel())
    run = sim.start(two_steps, kind, 5)
    sim.after(5, lambda: run.send(go))
    sim.after(5, run.cancel)
    with pytest.raises(RunCancelled):
        run.result()
    assert ["a"] * (kind == "activity") + ["-a"] == LEDGER


async def test_a_winning_message_beside_a_cancel_asks_the_loser_to_stop_once(
    temporal_client, single_batch
):
    client = temporal_client
    async with worker(client):
        run = await client.start(stoppable)
        await first_task(client, run, single_batch)
        await eventually(lambda: "a" in steps.BEGUN)
        await run.cancel()
        await run.send(go)
        outcome, kinds = await finish(client, run, stoppable, single_batch)
    assert outcome is RunCancelled
    assert kinds.count("ACTIVITY_TASK_CANCEL_REQUESTED") == 1


async def test_a_cancel_before_the_first_task_starts_nothing(temporal_client, single_batch):
    run = await temporal_client.start(two_steps, "activity", 0)
    await run.cancel()
    OPEN.add("a")
    async with worker(temporal_client):
        outcome, kinds = await finish(temporal_client, run, two_steps, single_batch)
    assert outcome is RunCancelled
    assert "ACTIVITY_TASK_SCHEDULED" not in kinds


@pytest.mark.parametrize(("message", "winner"), [(False, 0), (True, 2)])
async def test_within_a_task_messages_come_first_and_then_commands_by_number(
    temporal_client, single_batch, message, winner
):
    client = temporal_client
    async with worker(client):
        run = await client.start(tie)
        await first_task(client, run, single_batch)
        for count, name in enumerate("ba", 1):
            OPEN.add(name)
            await recorded(client, run, "ACTIVITY_TASK_COMPLETED", count)
        if message:
            await run.send(go)
        assert (await finish(client, run, tie, single_batch))[0] == winner
