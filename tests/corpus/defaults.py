"""Cases for the safe defaults, each of which stores something that format version 1 did not."""

import contextlib

from tests.corpus.case import case
from tests.corpus.steps import crash, revert, step, undoable
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    AlreadyStarted,
    Channel,
    Child,
    Compensate,
    Info,
    Join,
    Program,
    Retry,
    RunTimedOut,
    Serve,
    Sleep,
    Spawn,
    Start,
    Until,
    workflow,
)

orders, stray = Channel("orders", str), Channel("stray", int)


@case(outcome="B", ledger=["-a", "b"])
@workflow
def caught_step_is_undone() -> Program[str]:
    with contextlib.suppress(ActivityFailed):
        crashing = Activity(crash, "lost", retry=Retry(attempts=1))
        yield Compensate(crashing, undo=Activity(revert, "a"))
    return (yield from Activity(step, "b"))


@workflow
def overstays() -> Program[None]:
    yield Compensate(undo=Activity(revert, "a"))
    yield Sleep(600)


@case(outcome=RunTimedOut, ledger=["-a"], needs=(overstays,))
@workflow
def deadline_undoes() -> Program[None]:
    yield Child(overstays, timeout=2)


@workflow
def overstays_at_first() -> Program[int]:
    attempt = (yield from Info()).attempt
    yield undoable(str(attempt))
    if attempt == 1:
        yield Sleep(600)
    return attempt


@case(outcome=2, ledger=["1", "-1", "2"], needs=(overstays_at_first,))
@workflow
def retry_undoes_first() -> Program[int]:
    return (yield from Child(overstays_at_first, run_timeout=3, retry=Retry(attempts=2, first=0.1)))


@workflow
def doubles(number: int) -> Program[int]:
    yield Sleep(0.01)
    return 2 * number


@case(outcome=AlreadyStarted, needs=(doubles,))
@workflow
def id_with_other_arguments() -> Program[None]:
    id = f"{(yield from Info()).id}-doubles"
    for number in (1, 1, 2):
        run = yield from Start(doubles, number, id=id)
        yield Join(run)


async def send_orders(stage, run):
    await run.send(stray, 7)
    for name in "ab":
        await run.send(orders, name)


@case(outcome=["A", "B"], ledger=["a", "b"], script=send_orders)
@workflow
def serves_a_channel() -> Program[list[str]]:
    done = []

    def handle(name: str) -> Program[None]:
        done.append((yield from Activity(step, name)))

    yield Spawn(Serve(orders, handle, limit=1))
    yield Until(lambda: len(done) == 2)
    return done
