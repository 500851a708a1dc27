"""As `rules`, for the rules of messages and of waits on other runs. These have histories only."""

import asyncio
import contextlib

import attrs

from yieldwork.dsl import (
    Activity,
    All,
    Call,
    Channel,
    Child,
    Compensate,
    ContinueAsNew,
    Expose,
    Failure,
    Join,
    Program,
    Race,
    Receive,
    Reply,
    Serve,
    Signal,
    Sleep,
    Spawn,
    Start,
    TimedOut,
    Timeout,
    Update,
    workflow,
)

go = Channel("go", None)
tip, unlisted = Update("tip", int, int), Update("unlisted", int, int)


@attrs.define
class No(Failure):
    pass


async def act(number: int) -> None: ...


async def slow() -> None:
    await asyncio.sleep(2)


@workflow
def job(seconds: float) -> Program[int]:
    yield Sleep(seconds)
    return 1


@workflow(updates=[tip])
def refuses() -> Program[None]:
    def refuse(_):
        raise No

    yield Spawn(Serve(tip, refuse))
    yield Sleep(1)


@workflow
def cancels() -> Program[None]:
    """A signal wins, and the child was cancelled in that same turn."""
    yield Race(Child(job, 60.0), Signal(go))
    yield Activity(act, 1)
    yield Sleep(0.2)


@workflow
def rejoins() -> Program[None]:
    """The second `Join` was answered from the first."""
    started = yield from Start(job, 0.1, signal=(go, None))
    yield Join(started)
    yield Activity(act, 1)
    yield Join(started)
    yield Activity(act, 2)


@workflow
def watches() -> Program[None]:
    """Under `Limits(pending=2)`, the activity waited behind two waits that nothing needed."""
    runs = yield from All(*[Start(job, 3.0, signal=(go, None)) for _ in range(2)])
    with contextlib.suppress(TimedOut):
        yield Timeout(All(*map(Join, runs)), 0.3)
    yield Activity(act, 1)


@workflow
def starts() -> Program[None]:
    """The update failed, and the undo did not run."""
    try:
        yield Compensate(Start(refuses, update=(tip, 1)), undo=Activity(act, 0))
    except No:
        yield Sleep(0.1)


@workflow(updates=[tip])
def stale(runs: int) -> Program[None]:
    """A task replied after the next run's arguments had been taken."""

    def answer():
        request = yield from Receive(tip)
        yield Activity(slow)
        yield Reply(request, 1)

    if runs:
        yield Spawn(Call(answer))
        yield Sleep(1.5)
        yield ContinueAsNew(0)


@workflow
def listed() -> Program[None]:
    """A waiting signal won, and the update that is not listed went unnoticed."""
    yield Sleep(1.5)
    yield Race(Signal(go), Receive(unlisted))
    yield Activity(act, 1)


@workflow
def fails() -> Program[None]:
    """A task failed with a signal in hand, which was not reported."""

    def handle():
        yield Signal(go)
        yield Activity(slow)
        raise No

    yield Spawn(Call(handle))
    yield Sleep(1.5)


@workflow(updates=[tip], fail_on=[ValueError])
def checks() -> Program[None]:
    """The error of a repeated check failed the run."""

    def check(_):
        raise ValueError

    yield Sleep(1.5)
    yield Expose(tip, check)
    yield Receive(tip)


PROGRAMS = [cancels, rejoins, watches, starts, stale, listed, fails, checks]
WORKFLOWS = [*PROGRAMS, job, refuses]
