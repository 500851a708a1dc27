import asyncio
import contextlib
import itertools

import pytest

from examples.cluster import (
    Cluster,
    Job,
    NoRoom,
    assign,
    close,
    evict,
    layout,
    manage,
    running,
    start_job,
    stop_job,
)
from tests.examples.outside import completes, endings
from yieldwork.dsl import All, Ask, Call, Failure, NotHandled, Program, workflow
from yieldwork.interpreters.protocol.limits import Limits
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Fake, Simulation

NODES = ["n1", "n2", "n3", "n4"]


def ask_for(job: Job) -> Program[list[str]]:
    try:
        return (yield from Ask(assign, job, to="cluster-east"))
    except Failure:
        return []


@workflow
def rush(names: str) -> Program[tuple[list[str], ...]]:
    return (yield from All(*(Call(ask_for, Job(name, 2)) for name in names)))


def start(**options):
    sim = Simulation(fakes={start_job: Fake(start_job, takes=5)}, activities=[stop_job], **options)
    return sim, sim.start(manage, Cluster("east", NODES))


def test_jobs_assigned_at_once_get_nodes_of_their_own(snapshot):
    sim, run = start()
    assert sim.execute(rush, "abc") == (["n1", "n2"], ["n3", "n4"], [])
    run.send(close)
    run.result()
    assert run.read(layout).jobs == running
    assert run.transcript() == snapshot


def test_an_eviction_makes_room():
    _, run = start()
    run.ask(assign, Job("a", 3))
    with pytest.raises(NoRoom):
        run.ask(assign, Job("b", 2))
    run.ask(evict, "a")
    assert run.ask(assign, Job("b", 2)) == running["b"] == ["n4", "n1"]
    assert "a" not in running


def test_the_next_run_knows_of_assignments_that_were_under_way():
    sim, run = start(limits=Limits(updates=2))
    assert sim.execute(rush, "ab") == (["n1", "n2"], ["n3", "n4"])
    assert run.read(layout) == Cluster("east", [], {"a": ["n1", "n2"], "b": ["n3", "n4"]})
    assert "ContinueAsNew" in run.transcript()


def test_under_any_two_faults_no_node_is_shared_or_lost():
    def scenario(faults):
        sim, run = start(faults=faults, limits=Limits(updates=4))
        completes(sim.start(rush, "ab"))
        for request in ((evict, "a"), (assign, Job("c", 2))):
            with contextlib.suppress(Failure):
                run.ask(*request)
        with contextlib.suppress(Failure):
            run.send(close)
        completes(run)
        try:
            left = run.read(layout)
        except NotHandled:  # Cancelled before it began.
            left = Cluster("east", NODES)
        assert sorted(itertools.chain(left.free, *left.jobs.values())) == NODES
        assert all(left.jobs.get(job) == nodes for job, nodes in running.items())

    assert endings(scenario, spare=[rush]) == {"completed", "cancelled"}


async def test_a_real_server_loses_no_assignment_between_runs(temporal_client):
    served = {"workflows": [manage], "activities": [start_job, stop_job]}
    async with Worker(temporal_client, **served, limits=Limits(updates=2)):
        run = await temporal_client.start(manage, Cluster(temporal_client.task_queue, NODES))
        placed = await asyncio.gather(*(run.ask(assign, Job(name, 1)) for name in "abcd"))
        await run.send(close)
        await run.result()
        assert (await run.read(layout)).jobs == dict(zip("abcd", placed, strict=True)) == running
    assert sorted(itertools.chain(*placed)) == NODES
