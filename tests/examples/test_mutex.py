import asyncio
from datetime import timedelta

import pytest

from examples.mutex import LEASE, LeaseLost, append_line, documents, load, mutex, save
from tests.examples.outside import completes, endings
from yieldwork.dsl import activity
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Fake, Simulation

EDIT = timedelta(seconds=10)


def start(lines, **options):
    sim = Simulation(fakes={save: Fake(save, takes=EDIT)}, activities=[load], **options)
    return sim, [sim.start(append_line, "notes", line) for line in lines]


def test_writers_take_turns_in_order_of_arrival(snapshot):
    sim, runs = start("abc")
    runs[-1].result()
    assert documents["notes"].lines == ["a", "b", "c"]
    served = sim.handle(mutex, "mutex-notes")
    assert f"{runs[1].transcript()}\n\n{served.transcript()}" == snapshot


@pytest.mark.parametrize(
    ("who", "how", "wait"),
    [
        pytest.param(0, "cancel", 3 * EDIT, id="cancelled_holder"),
        pytest.param(1, "cancel", 2 * EDIT, id="cancelled_waiter"),
        pytest.param(0, "terminate", LEASE + 2 * EDIT, id="terminated_holder"),
        pytest.param(1, "terminate", 2 * EDIT, id="terminated_waiter"),
    ],
)
def test_a_writer_that_is_stopped_does_not_keep_the_lock(who, how, wait):
    sim, runs = start("abc")
    began = sim.now
    getattr(runs[who], how)()
    runs[-1].result()
    assert sim.now - began == wait


def test_a_holder_that_outlives_its_lease_cannot_overwrite_the_next():
    async def save_unless_unlucky(name, token, lines):
        if token == 1 and sim.now < began + 1.5 * LEASE:
            raise ConnectionError
        await save(name, token, lines)

    slow = {load: Fake(load, takes=240), save: Fake(save_unless_unlucky, takes=290)}
    sim = Simulation(fakes=slow)
    began = sim.now
    first, second = (sim.start(append_line, "notes", line) for line in "ab")
    with pytest.raises(LeaseLost):
        first.result()
    second.result()
    assert documents["notes"].lines == ["b"]


def test_under_any_two_faults_every_writer_ends_and_no_line_is_lost():
    def scenario(faults):
        _, runs = start("ab", faults=faults)
        written = [line for line, run in zip("ab", runs, strict=True) if completes(run)]
        lines = documents["notes"].lines if documents else []
        assert [line for line in sorted(lines) if line in written] == written

    assert endings(scenario, spare=[mutex]) >= {"completed", "cancelled", "ActivityFailed"}


async def test_on_a_real_server_a_cancelled_holder_hands_over_the_lock(temporal_client):
    client, name, holds = temporal_client, temporal_client.task_queue, asyncio.Event()

    @activity(name="save")
    async def save_all_but_the_first(name: str, token: int, lines: list[str]) -> None:
        if token == 1:
            holds.set()
            raise ConnectionError
        await save(name, token, lines)

    async with Worker(
        client, workflows=[mutex, append_line], activities=[load, save_all_but_the_first]
    ):
        first = await client.start(append_line, name, "a")
        await holds.wait()
        second = await client.start(append_line, name, "b")
        await first.cancel()
        await second.result()
    assert documents[name].lines == ["b"]
