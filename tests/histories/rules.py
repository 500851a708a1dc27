"""Programs that reach the points at which today's rules part from those of release 0.1.0.

That release recorded their runs, in `v1-rules/`, so they cannot be made again from this code and
the programs must keep their commands. Most wait for `go` after that point.
"""

import asyncio
import contextlib
from pathlib import Path

from tests.corpus.steps import Declined, crash, decline, endless, revert, step, undoable
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    Call,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Expose,
    Failure,
    Info,
    Program,
    Race,
    Receive,
    Reply,
    Retry,
    RunTimedOut,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Start,
    Update,
    workflow,
)

#: A folder for each program, with the history of every run that it made, and its recording.
STORE = Path(__file__).parent / "v1-rules"
ONCE = Retry(attempts=1)
go, amounts = Channel("go", None), Channel("amounts", int)
add = Update("add", int, int)


async def never_answers(name: str) -> str:
    await asyncio.sleep(60)
    return name


def _timing_out(name):
    return Activity(never_answers, name, timeout=1, retry=ONCE)


def _caught(command):
    with contextlib.suppress(ActivityFailed):
        yield command


def _declined_after_go():
    yield Signal(go)
    yield Activity(decline, 1)


@workflow
def caught_unknown_step() -> Program[None]:
    undo = Activity(revert, "a")
    yield from _caught(Compensate(_timing_out("a"), undo=lambda _: undo, if_unknown=undo))
    yield undoable("b")
    yield from _declined_after_go()


@workflow
def timed_out_with_plain_undo() -> Program[None]:
    yield from _caught(Compensate(_timing_out("a"), undo=Activity(revert, "a")))
    yield from _declined_after_go()


@workflow
def timed_out_with_undo_function() -> Program[None]:
    yield from _caught(Compensate(_timing_out("a"), undo=lambda name: Activity(revert, name)))
    yield from _declined_after_go()


@workflow
def cancelled_running_step() -> Program[None]:
    running = Compensate(Activity(endless, "a"), undo=Activity(revert, "a"))
    yield Race(running, Sleep(1))
    yield Signal(go)


@workflow
def cancelled_queued_step() -> Program[None]:
    queued = Activity(step, "a", task_queue="unserved")
    undo = Activity(revert, "a")
    yield Race(Compensate(queued, undo=undo, if_unknown=undo), Sleep(1))
    yield Signal(go)


@workflow(updates=[add])
def total(first: int) -> Program[int]:
    """Adds what it is sent, until it is sent zero."""
    yield Spawn(Serve(add, lambda amount: first + amount))
    while amount := (yield from Signal(amounts)):
        first += amount
    return first


def _child_id():
    return f"{(yield from Info()).id}-total"


@workflow
def attaches_by_default() -> Program[int]:
    id = yield from _child_id()
    yield Start(total, 1, id=id)
    yield Compensate(Start(total, 2, id=id), undo=Activity(revert, "start"))
    yield Start(total, 3, id=id, signal=(amounts, 0))
    found = yield from Child(total, 4, id=id)
    yield Signal(go)
    return found


@workflow
def attaches_with_messages() -> Program[list[int]]:
    id = yield from _child_id()
    yield Start(total, 1, id=id, signal=(amounts, 10))
    asked = yield from Start(total, 2, id=id, update=(add, 100))
    found = yield from Child(total, 3, id=id, signal=(amounts, 0))
    yield Signal(go)
    return [asked.reply, found]


@workflow
def malformed_signal_resent() -> Program[int]:
    """Sent "ten" and then 10 under one key, and then 20."""
    amount = yield from Signal(amounts)
    yield Activity(step, str(amount))
    yield Signal(go)
    return amount


@workflow(updates=[add])
def update_refused_late() -> Program[int]:
    """Asked to add 100 before it has a check, again under that key, and then to add 1."""

    def check(amount):
        if amount > 10:
            raise Declined(amount)

    yield Signal(amounts)
    yield Expose(add, check)
    request = yield from Receive(add)
    yield Reply(request, request.value)
    yield Signal(go)
    return request.value


@workflow
def unread_signals() -> Program[None]:
    """Sent two amounts."""
    yield Signal(go)


@workflow
def failed_undo() -> Program[None]:
    def fails():
        yield Compensate(undo=Activity(decline, 2))
        yield Activity(decline, 1)

    with contextlib.suppress(Failure):
        yield Call(fails)
    yield Compensate(undo=Activity(crash, "undo", retry=ONCE))
    yield from _declined_after_go()


def serves_and_continues(runs, continue_as_new):
    def handle(amount):
        yield Activity(step, str(amount))
        return amount

    yield Spawn(Serve(add, handle))
    yield Signal(go)
    if runs == 1:
        yield continue_as_new
    return runs


@workflow(updates=[add])
def continues_beside_serve(runs: int) -> Program[int]:
    return (yield from serves_and_continues(runs, ContinueAsNew(2)))


@workflow(fail_on=[ConnectionError])
def fails_once() -> Program[int]:
    yield undoable("a")
    if (attempt := (yield from Info()).attempt) == 1:
        raise ConnectionError("the first attempt")
    return attempt


@workflow
def outlasts_its_timeout() -> Program[None]:
    yield undoable("b")
    yield Sleep(600)


@workflow
def timeout_and_retry() -> Program[int]:
    """Started with both options itself."""
    attempts = yield from Child(fails_once, timeout=600, retry=Retry(attempts=2, first=0.1))
    with contextlib.suppress(RunTimedOut):
        yield Child(outlasts_its_timeout, timeout=2)
    yield Signal(go)
    return attempts


@workflow
def large_result() -> Program[str]:
    yield from ()
    return "x" * 5_000


@workflow
def large_child_result() -> Program[int]:
    text = yield from Child(large_result)
    yield Signal(go)
    return len(text)


@workflow
def missing_activity() -> Program[None]:
    twice = Retry(attempts=2, first=0.1)
    for args in ([], ["a"]):
        missing = Activity.named("missing", *args, returns=None, retry=twice)
        yield from _caught(Compensate(missing, undo=Activity(revert, "a")))
    yield Signal(go)


PROGRAMS = [
    caught_unknown_step,
    timed_out_with_plain_undo,
    timed_out_with_undo_function,
    cancelled_running_step,
    cancelled_queued_step,
    attaches_by_default,
    attaches_with_messages,
    malformed_signal_resent,
    update_refused_late,
    unread_signals,
    failed_undo,
    continues_beside_serve,
    timeout_and_retry,
    large_child_result,
    missing_activity,
]
WORKFLOWS = [*PROGRAMS, total, fails_once, outlasts_its_timeout, large_result]
