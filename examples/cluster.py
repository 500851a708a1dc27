"""A cluster manager: concurrent updates that share state under a lock.

A handler picks free nodes, waits for an activity, and only then records them as taken. Without the
lock, a second handler would pick the same nodes during that wait.
"""

import asyncio

import attrs

from examples.embedded import launch
from yieldwork.dsl import (
    Activity,
    Call,
    Channel,
    Compensate,
    ContinueAsNew,
    Expose,
    Failure,
    HistoryFull,
    Lock,
    Locked,
    Program,
    Query,
    Race,
    Serve,
    Signal,
    Spawn,
    Update,
    activity,
    workflow,
)
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker


@attrs.frozen
class Job:
    name: str
    size: int = attrs.field(validator=attrs.validators.gt(0))


@attrs.define
class Cluster:
    name: str
    free: list[str]
    jobs: dict[str, list[str]] = attrs.Factory(dict)


@attrs.define
class NoRoom(Failure):
    free: int


assign = Update("assign", Job, list[str])
evict = Update("evict", str, None)
layout = Query("layout", None, Cluster)
close = Channel("close", None)


@workflow(id=lambda cluster: f"cluster-{cluster.name}", updates=[assign, evict])
def manage(cluster: Cluster) -> Program[None]:
    lock = Lock()
    yield Expose(layout, lambda _: cluster)
    yield Spawn(Serve(assign, lambda job: Locked(lock, Call(place, cluster, job))))
    yield Spawn(Serve(evict, lambda name: Locked(lock, Call(remove, cluster, name))))
    winner, _ = yield from Race(Signal(close), HistoryFull())
    if winner == 1:
        # A function, so that the arguments are taken after the requests under way have finished.
        yield ContinueAsNew(lambda: (cluster,))


def place(cluster: Cluster, job: Job) -> Program[list[str]]:
    if job.name not in cluster.jobs:
        if len(cluster.free) < job.size:
            raise NoRoom(len(cluster.free))
        nodes = cluster.free[: job.size]
        # The lock is held through this undo too, so the nodes are clean before they are reused.
        yield Compensate(undo=Activity(stop_job, job.name))
        yield Activity(start_job, job.name, nodes)
        cluster.jobs[job.name], cluster.free = nodes, cluster.free[job.size :]
    return cluster.jobs[job.name]


def remove(cluster: Cluster, name: str) -> Program[None]:
    if name in cluster.jobs:
        yield Activity(stop_job, name)
        cluster.free += cluster.jobs.pop(name)


# A real scheduler must also refuse a start that timed out and then arrives after its stop.
running: dict[str, list[str]] = {}


@activity
async def start_job(name: str, nodes: list[str]) -> None:
    running[name] = nodes


@activity
async def stop_job(name: str) -> None:
    running.pop(name, None)


async def main(client: Client) -> None:
    async with Worker(client, workflows=[manage], activities=[start_job, stop_job]):
        run = await client.start(manage, Cluster("east", [f"node-{n}" for n in range(6)]))
        placed = await asyncio.gather(*(run.ask(assign, Job(name, 2)) for name in "abc"))
        print("Three jobs at once got", sorted(placed))
        try:
            await run.ask(assign, Job("d", 2))
        except NoRoom as refusal:
            print("A fourth got", repr(refusal))
        await run.ask(evict, "a")
        await run.ask(assign, Job("d", 2))
        print("After an eviction the jobs are", sorted((await run.read(layout)).jobs))
        await run.send(close)
        await run.result()


if __name__ == "__main__":
    launch(main)
