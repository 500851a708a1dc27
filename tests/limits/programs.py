"""A saga that uses a given amount of one thing that the server counts."""

import uuid

from temporalio import activity

from tests.corpus.steps import OPEN, gate, undoable
from tests.drivers import DRIVERS, ENDPOINT, eventually, serves
from tests.limits.scaled import ATTRIBUTES, LIMITS, Stuck, unless_stuck
from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Cancel,
    Channel,
    Child,
    Info,
    LimitExceeded,
    Nexus,
    Operation,
    Poll,
    Program,
    RunNotFound,
    RunTerminated,
    Send,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Start,
    Started,
    Update,
    Upsert,
    workflow,
)
from yieldwork.interpreters.client import Client

note, go = Channel("note", str), Channel("go", None)
put, hold = Update("put", str, int), Update("hold", None, None)
write = Operation("limits", "write", int, str)


async def take(text: str) -> None: ...


async def make(size: int) -> str:
    return "x" * size


async def checkpoint(size: int, count: int) -> None:
    """Ends once the server has held the heartbeat details of `count` activities together."""
    activity.heartbeat("x" * size)
    id = activity.info().workflow_id
    if activity.info().task_queue in ("", "default"):  # In a simulation they count as overlapping.
        return

    async def all_held():
        activity.heartbeat("x" * size)  # Without it, it would not hear a cancel.
        described = await activity.client().get_workflow_handle(id).describe()
        pending = described.raw_description.pending_activities
        if sum(each.HasField("heartbeat_details") for each in pending) == count:
            OPEN.add(id)
        return id in OPEN

    await eventually(all_held)


async def make_when_told(size: int) -> str:
    await gate("local")
    return "x" * size


@workflow
def writer(size: int) -> Program[str]:
    yield Sleep(0.001)
    return "x" * size


@serves(Operation("x" * LIMITS.id_bytes, "write", int, str))
@workflow
def of_longest_service(size: int) -> Program[str]:
    return (yield from writer(size))


@serves(Operation("limits", "x" * LIMITS.id_bytes, int, str))
@workflow
def of_longest_operation(size: int) -> Program[str]:
    return (yield from writer(size))


@serves(write)
@workflow
def of_write(size: int) -> Program[str]:
    return (yield from writer(size))


def length(text: str) -> int:
    return len(text)


@workflow(updates=[put, hold])
def listener() -> Program[int]:
    """Answers `put`, and leaves its notes unread until it is told to go on."""
    yield undoable("a")
    yield Spawn(Serve(put, length))
    yield Signal(go)
    return len((yield from Poll(note)))


def _ignoring(kind, command):
    try:
        yield command
    except kind:
        return


def _in_turn(commands):
    for each in commands:
        yield from each


def _named(service, name):
    return Nexus(Operation(service, name, int, str), 0, endpoint=ENDPOINT)


def _fill_events(events):
    while (left := events - (yield from Info()).history_events) > 0:
        yield All(*[Sleep(0.001) for _ in range(min(left // 8 + 1, 50))])


def _fill_bytes(size):
    while (left := size - (yield from Info()).history_bytes) > 0:
        yield Activity(take, "x" * min(left, 95_000))


USES = {
    "payload": lambda n: Activity(take, "x" * n),
    "summary": lambda n: Activity(take, "", summary="x" * n),
    "timer summary": lambda n: Sleep(0.001, summary="x" * n),
    "task": lambda n: All(*[Activity(take, "x" * (n // 5)) for _ in range(5)]),
    "id": lambda n: Activity(take, "", id="x" * n),
    "activities": lambda n: All(*[Activity(take, "") for _ in range(n)]),
    "children": lambda n: All(*[Child(writer, 0) for _ in range(n)]),
    "starts": lambda n: All(*[Start(counter) for _ in range(n)]),
    "sends": lambda n: All(
        *[Call(_ignoring, RunNotFound, Send(go, None, to=f"absent{k}")) for k in range(n)]
    ),
    "cancels": lambda n: All(
        *[Call(_ignoring, RunNotFound, Cancel(Started(f"absent{k}"))) for k in range(n)]
    ),
    "operations": lambda n: All(*[Nexus(write, 0, endpoint=ENDPOINT) for _ in range(n)]),
    "service name": lambda n: _named("x" * n, "write"),
    "operation name": lambda n: _named("limits", "x" * n),
    "events": lambda n: Call(_fill_events, n),
    "bytes": lambda n: Call(_fill_bytes, n),
    "memo": lambda n: Call(_in_turn, [Upsert(memo={str(k): "x" * (n // 3)}) for k in range(3)]),
    "child memo": lambda n: Child(writer, 0, memo={"field": "x" * n}),
    "attribute": lambda n: Upsert(ATTRIBUTES[0].set("x" * (n - 2))),
    "child attribute": lambda n: Child(
        writer, 0, search_attributes=[ATTRIBUTES[0].set("x" * (n - 2))]
    ),
    "attributes": lambda n: Call(
        _in_turn, [Upsert(each.set("x" * (n // 6 - 70))) for each in ATTRIBUTES[:6]]
    ),
    "attribute count": lambda n: Upsert(*[each.set("x") for each in ATTRIBUTES[:n]]),
    "children's results": lambda n: All(*[Child(writer, 95_000) for _ in range(n)]),
    "unjoined results": lambda n: Call(
        _in_turn, [*(Start(writer, 95_000, id=f"unjoined{k}") for k in range(n)), Signal(go)]
    ),
    "Nexus results": lambda n: All(*[Nexus(write, 95_000, endpoint=ENDPOINT) for _ in range(n)]),
    "local results": lambda n: Call(_in_turn, [Activity(make, n, local=True) for _ in range(10)]),
    "heartbeats": lambda n: All(*[Activity(checkpoint, n // 6, 6, heartbeat=30) for _ in range(6)]),
    # A local activity keeps its workflow task open.
    "open task": lambda n: Activity(make_when_told, n, local=True),
    "full open task": lambda n: All(
        Activity(take, "x" * 70_000), Activity(make_when_told, n, local=True)
    ),
    "result": lambda n: Activity(make, n),
}


@workflow
def counter() -> Program[int]:
    yield Signal(go)
    return 0


@workflow
def uses(what: str, amount: int) -> Program[None]:
    yield undoable("a")
    yield USES[what](amount)
    yield Sleep(0.001)


@workflow
def sender(to: str, count: int, size: int) -> Program[None]:
    for _ in range(count):
        yield Send(note, "x" * size, to=to)


WORKFLOWS = [uses, writer, listener, counter, sender]
SERVICES = [of_write, of_longest_service, of_longest_operation]
ACTIVITIES = [take, make, checkpoint, make_when_told]


async def verdict(stage, what, amount, meanwhile=None):
    """What becomes of `uses`: it has passed, is refused and undone, is stuck or is terminated."""
    stage.ledger.clear()
    run = await stage.start(uses, what, amount, task_timeout=60)
    if meanwhile:
        await meanwhile(run)
    try:
        live = stage.name == "workflow"
        await (unless_stuck(stage.client.sdk, run.id, run.result()) if live else run.result())
    except Stuck:
        await run.terminate()
        return "stuck"
    except RunTerminated:
        return "terminated"
    except LimitExceeded:
        assert stage.ledger == ["a", "-a"]
        return "LimitExceeded"
    return "passed"


def staged(client, name="workflow", limits=LIMITS):
    """One of the drivers, serving these workflows. On a server, `conftest` serves the services."""
    # A worker that has stopped may leave a poll open, and a task that it takes is delayed.
    client = Client(client.sdk, task_queue=f"test-{uuid.uuid4()}")
    workflows = WORKFLOWS + SERVICES * (name == "simulation")
    return DRIVERS[name](client, workflows, activities=ACTIVITIES, limits=limits)
