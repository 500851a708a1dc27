from tests.corpus.case import case
from tests.corpus.steps import OPEN, Declined, crash, decline, endless, held, revert, step, undoable
from tests.drivers import wait_for_line
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Call,
    Cancel,
    Channel,
    Commit,
    Compensate,
    Join,
    Lock,
    Locked,
    Program,
    Race,
    Retry,
    RunCancelled,
    Shield,
    Signal,
    Sleep,
    Spawn,
    TaskCancelled,
    TimedOut,
    Timeout,
    UndoFailed,
    Until,
    workflow,
)

go = Channel("go", None)


def during(name, act=None, *, after=None, until=None):
    """Act while a step runs and `after` has happened, and let it end once `until` has."""

    async def script(stage, run):
        await wait_for_line(stage, run, repr(name))
        await stage.begun(name)
        await wait_for_line(stage, run, after or "")
        if act:
            await act(run)
        if until:
            await wait_for_line(stage, run, until)
            OPEN.add(name)

    return script


def cancel_during(name, until="cancel requested"):
    return during(name, lambda run: run.cancel(), until=until)


def go_during(name, **moments):
    return during(name, lambda run: run.send(go), **moments)


@case(outcome=Declined, ledger=["a", "b", "c", "-c", "-b"])
@workflow
def undone_in_reverse() -> Program[None]:
    yield undoable("a")
    yield Commit()
    yield Activity(step, "b")
    yield Compensate(undo=Activity(revert, "b"))
    yield undoable("c")
    yield Activity(decline, 51)


@case(outcome=None, ledger=["a", "b", "-b", "c"])
@workflow
def call_undoes_only_its_own() -> Program[None]:
    def part() -> Program[None]:
        yield undoable("b")
        yield Activity(decline, 1)

    yield undoable("a")
    try:
        yield Call(part)
    except Declined:
        yield undoable("c")


@case(outcome=RunCancelled, ledger=["a", "cleanup", "-a"], script=cancel_during("a"))
@workflow
def cancel_meets_a_step() -> Program[None]:
    try:
        yield undoable("a", held)
        yield undoable("b")
    finally:
        yield Activity(step, "cleanup")


@case(outcome=RunCancelled, ledger=["a", "-a"], script=cancel_during("b"))
@workflow
def cancel_is_heard() -> Program[None]:
    yield undoable("a")
    yield Activity(endless, "b")


@case(outcome=RunCancelled, ledger=["a", "b"], script=cancel_during("a"))
@workflow
def shield_defers_a_cancel() -> Program[None]:
    yield Activity(held, "a")
    yield Shield(Activity(step, "b"))
    yield Activity(step, "c")


@case(outcome=RunCancelled, ledger=[], script=cancel_during("a", until=None))
@workflow
def grace_bounds_the_wait() -> Program[None]:
    yield Activity(held, "a", grace=0.01)


@case(outcome=1, ledger=["b", "a", "-a"], script=go_during("a", until="-> 'B'"))
@workflow
def loser_is_undone() -> Program[int]:
    index, _ = yield from Race(undoable("a", held), Signal(go))
    yield Activity(step, "b")
    return index


@case(outcome=1, ledger=[], script=go_during("a"))
@workflow
def bare_loser_is_left() -> Program[int]:
    index, _ = yield from Race(Activity(endless, "a"), Signal(go))
    return index


@case(outcome="B", ledger=["a", "-a", "b"], script=during("a", until="raised Cancelled"))
@workflow
def timeout_unwinds_first() -> Program[str]:
    try:
        return (yield from Timeout(All(Shield(undoable("a", held)), Sleep(3_600)), 0.3))
    except TimedOut:
        return (yield from Timeout(Activity(step, "b"), 600))


@case(
    outcome=Declined,
    ledger=["a", "b", "-b", "-a"],
    script=go_during("b", after="Signal(go)", until="raised Cancelled"),
)
@workflow
def all_settles_before_undoing() -> Program[None]:
    def failing() -> Program[None]:
        yield undoable("a")
        yield Signal(go)
        raise Declined(1)

    yield All(Call(failing), undoable("b", held), Sleep(3_600))


@case(outcome=UndoFailed, ledger=["a", "b", "-b", "-a"])
@workflow
def failed_undo() -> Program[None]:
    yield undoable("a")
    yield Compensate(undo=Activity(decline, 2))
    yield undoable("b")
    raise Declined(1)


@case(outcome=ActivityFailed, ledger=["-maybe"])
@workflow
def unknown_outcome() -> Program[None]:
    once = Activity(crash, "reset", retry=Retry(attempts=1))
    yield Compensate(once, undo=Activity(revert, "sure"), if_unknown=Activity(revert, "maybe"))


@case(outcome="A", ledger=["b", "-b", "a"])
@workflow
def tasks() -> Program[str]:
    seen = []

    def watcher() -> Program[None]:
        yield undoable("b")
        seen.append(True)
        yield Sleep(3_600)

    task = yield from Spawn(Call(watcher))
    yield Until(lambda: seen)
    yield Cancel(task)
    try:
        yield Join(task)
    except TaskCancelled:
        return (yield from Join((yield from Spawn(undoable("a")))))
    return "not cancelled"


@case(outcome=Declined, ledger=["a", "-a"])
@workflow
def task_failure_cancels_its_scope() -> Program[None]:
    yield undoable("a")
    yield Spawn(Activity(decline, 1))
    yield Signal(go)


@case(outcome=None, ledger=["a", "-a", "b"])
@workflow
def lock_is_held_through_undos() -> Program[None]:
    lock = Lock()

    def failing() -> Program[None]:
        yield undoable("a")
        raise Declined(1)

    def tolerant() -> Program[None]:
        try:
            yield Locked(lock, Call(failing))
        except Declined:
            return

    first = yield from Spawn(Call(tolerant))
    yield Locked(lock, undoable("b"))
    yield Join(first)
