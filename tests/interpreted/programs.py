"""Programs whose steps write to files, so that a test sees what any process has done."""

import asyncio
import contextlib
import os
from pathlib import Path

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from yieldwork.dsl import (
    Activity,
    All,
    AlreadyStarted,
    Call,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Failure,
    Map,
    NewId,
    Program,
    Publish,
    Receive,
    Reply,
    Retry,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Start,
    State,
    TimedOut,
    Timeout,
    UndoFailed,
    Update,
    workflow,
)

FOLDER = "YIELDWORK_TEST_LEDGER"
QUICKLY = Retry(first=0.05, cap=0.2)
word, add, total = Channel("word", str), Update("add", int, int), State("total", int)
job, spare = Channel("job", str), Channel("spare", str)
#: The seconds of a `Timeout`. A test must kill the script before they pass.
PATIENCE = 10


def ledger(id):
    file = Path(os.environ[FOLDER], id)
    return file.read_text().splitlines() if file.exists() else []


def release(id):
    """Let the run's steps whose names end in "held" finish."""
    Path(os.environ[FOLDER], f"{id}.released").touch()


def is_released(id):
    return Path(os.environ[FOLDER], f"{id}.released").exists()


def note(id: str, name: str) -> str:
    with Path(os.environ[FOLDER], id).open("a") as file:
        file.write(f"{name}\n")
    return name


async def step(id: str, name: str) -> str:
    note(id, name)
    try:
        while name.endswith("held") and not is_released(id):
            activity.heartbeat()
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        note(id, f"{name} stopped")
        raise
    if name.endswith("flaky") and not is_released(id):
        raise ApplicationError("it is down", category=ApplicationErrorCategory.BENIGN)
    return name


async def each_item(item: tuple[str, str]) -> str:
    return await step(*item)


async def ignore_cancels(id: str) -> None:
    note(id, "held")
    while not is_released(id):
        await asyncio.sleep(0.05)


async def refuse_once_held(id: str) -> None:
    while "held" not in ledger(id):
        await asyncio.sleep(0.05)
    raise Failure


async def tell_id(id: str) -> str:
    note(id, activity.info().activity_id)
    return await step(id, "held")


def refuse() -> None:
    raise Failure


ACTIVITIES = [note, step, each_item, ignore_cancels, refuse_once_held, tell_id, refuse]


def do(id, name, /, **options):
    return Activity(step, id, name, **{"retry": QUICKLY, "heartbeat": 3, **options})


def undoable(id, name):
    return Compensate(do(id, name), undo=Activity(note, id, f"undo {name}"))


@workflow
def saga(id: str) -> Program[list[str]]:
    first = yield from undoable(id, "a")
    return [first, (yield from undoable(id, "b")), (yield from undoable(id, "held"))]


@workflow
def fans_out(id: str) -> Program[int]:
    return len((yield from All(do(id, "a"), do(id, "b held"), do(id, "c"), do(id, "d held"))))


@workflow
def maps(id: str) -> Program[int]:
    return (yield from Map(each_item, [(id, "a"), (id, "held")], heartbeat=3)).count


@workflow
def sleeps(id: str) -> Program[str]:
    made = str((yield from NewId()))
    yield All(Sleep(6), do(id, made), do(id, "held"))
    return made


@workflow
def child(id: str) -> Program[str]:
    yield undoable(id, "child")
    return (yield from do(id, "held"))


@workflow
def parent(id: str) -> Program[str]:
    yield undoable(id, "a")
    return (yield from Child(child, id))


@workflow
def starts(id: str) -> Program[str]:
    return (yield from Start(child, id, id=f"{id}-child", if_running="fail")).id


@workflow(updates=[add])
def converses(id: str) -> Program[list[str]]:
    yield Publish(total, 1)
    words = [(yield from Signal(word))]
    request = yield from Receive(add)
    yield do(id, "held")
    yield Publish(total, 1 + request.value)
    yield Reply(request, 1 + request.value)
    return [*words, (yield from Signal(word))]


@workflow
def unwinds(id: str) -> Program[None]:
    yield undoable(id, "a")
    yield Compensate(do(id, "b"), undo=do(id, "undo held"))
    yield undoable(id, "c")
    raise Failure


@workflow
def cancels_a_step(id: str) -> Program[None]:
    held = Compensate(Activity(ignore_cancels, id), undo=Activity(note, id, "undo held"))
    yield All(held, Activity(refuse_once_held, id))


@workflow
def continues(id: str, round: int = 0) -> Program[int]:
    yield undoable(id, f"round {round}")
    if round < 2:
        yield ContinueAsNew(id, round + 1, undos="carry")
    yield do(id, "held")
    return round


@workflow
def needs_its_program(id: str) -> Program[None]:
    def undo_in_two_steps():
        yield Activity(note, id, "undo b")

    yield undoable(id, "a")
    yield Compensate(do(id, "b"), undo=Call(undo_in_two_steps))
    yield Compensate(do(id, "held"), undo=lambda name: Activity(note, id, f"undo {name}"))


@workflow
def flaky(id: str, then: str = "fail") -> Program[str]:
    yield undoable(id, "a")
    retry = (
        Retry(attempts=1, then="park")
        if then == "park"
        else Retry(attempts=None, first=0.3, cap=0.3)
    )
    return (yield from do(id, "flaky", retry=retry))


@workflow
def reuses_an_id(id: str) -> Program[list[str]]:
    first = yield from do(id, "first", id="pay")
    second = yield from Activity(tell_id, id, id="pay")
    return [first, second, (yield from do(id, "last", id="pay"))]


def timed(id, command):
    yield do(id, "round 0")
    yield Signal(word)
    try:
        return (yield from Timeout(command, PATIENCE))
    except TimedOut:
        return "timed out"


@workflow
def times_a_step(id: str) -> Program[str]:
    return (yield from timed(id, Activity(tell_id, id)))


@workflow
def times_a_child(id: str) -> Program[str]:
    return (yield from timed(id, Child(child, id, id=f"{id}-child")))


@workflow
def times_two_steps(id: str) -> Program[str]:
    def both():
        yield Activity(tell_id, id)
        return (yield from do(id, "too late"))

    return (yield from timed(id, Call(both)))


@workflow
def times_out(id: str) -> Program[str]:
    return (yield from timed(id, do(id, "held")))


@workflow
def leaves_signals(id: str, round: int = 0) -> Program[None]:
    def handle(name: str) -> Program[None]:
        if name == "fails":
            raise Failure
        yield do(id, name)

    def fails_to_undo():
        yield Compensate(do(id, "b"), undo=Activity(refuse))
        raise Failure

    if round == 0:
        with contextlib.suppress(UndoFailed):
            yield Call(fails_to_undo)
    yield Spawn(Serve(job, handle, limit=1))
    yield do(id, f"round {round}")
    yield Signal(word)
    if round == 0:
        yield ContinueAsNew(lambda: (id, 1))
    yield Signal(word)


@workflow
def starts_a_child_twice(id: str) -> Program[None]:
    yield Spawn(Child(child, id, id=f"{id}-child"))
    with contextlib.suppress(Failure):
        yield Activity(refuse_once_held, id)
    with contextlib.suppress(AlreadyStarted):
        yield Child(child, id, id=f"{id}-child")
    yield do(id, "refused")
    yield Signal(word)


@workflow
def counts(steps: int) -> Program[int]:
    for number in range(steps):
        yield Compensate(Activity(echo, str(number)), undo=Activity(echo, "undo"))
    return steps


async def echo(text: str) -> str:
    return text
