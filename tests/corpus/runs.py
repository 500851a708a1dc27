from tests.corpus.basics import chain
from tests.corpus.case import case
from tests.corpus.messages import Note, account, balance, buffered, done, notes, withdraw
from tests.corpus.sagas import cancel_is_heard, go, undone_in_reverse
from tests.corpus.steps import Declined, undoable
from tests.drivers import ENDPOINT, serves
from yieldwork.dsl import (
    AlreadyStarted,
    Ask,
    Cancel,
    Child,
    Join,
    NewId,
    Nexus,
    Operation,
    Program,
    Read,
    RunCancelled,
    RunNotFound,
    RunTerminated,
    Send,
    Signal,
    Start,
    Status,
    Terminate,
    workflow,
)


@case(outcome=Declined, needs=(chain, undone_in_reverse))
@workflow
def children() -> Program[None]:
    assert (yield from Child(chain, "x")) == "XB"
    yield Child(undone_in_reverse)


# Its histories of format 1, in which a child attached by default, end with both results.
@case(outcome=AlreadyStarted, ledger=["x", "b"], needs=(chain,))
@workflow
def attaches() -> Program[list[str]]:
    id = yield from NewId()
    return [(yield from Child(chain, "x", id=id)), (yield from Child(chain, "x", id=id))]


async def cancel_parent(stage, run):
    await stage.until(lambda: "a" in stage.ledger)
    await stage.begun("b")
    await run.cancel()


@case(
    outcome=RunCancelled,
    ledger=["p", "a", "-a", "-p"],
    script=cancel_parent,
    needs=(cancel_is_heard,),
)
@workflow
def cancelled_parent() -> Program[None]:
    yield undoable("p")
    yield Child(cancel_is_heard)


@case(outcome=["hi"], needs=(account, buffered))
@workflow
def deals_with_runs() -> Program[list[str]]:
    bank = yield from Start(account, 10, update=(withdraw, 2))
    assert (bank.reply, (yield from Ask(withdraw, 3, to=bank))) == (8, 5)
    assert (yield from Read(balance, of=bank)) == 5
    assert (yield from Status(bank)).state == "running"
    yield Terminate(bank)
    inbox = yield from Start(buffered, signal=(notes, Note("hi")))
    yield Send(done, to=inbox)
    return (yield from Join(inbox))


@workflow
def waits() -> Program[None]:
    yield Signal(go)


@case(outcome=["RunCancelled", "RunTerminated", "RunNotFound", "RunNotFound"], needs=(waits,))
@workflow
def stops_runs() -> Program[list[str]]:
    seen = []
    for stop in (Cancel, Terminate):
        run = yield from Start(waits)
        yield stop(run)
        try:
            yield Join(run)
        except (RunCancelled, RunTerminated) as ended:
            seen.append(type(ended).__name__)
    for address in (run, "nobody"):
        yield Cancel(address)
        yield Terminate(address)
        try:
            yield Send(go, to=address)
        except RunNotFound as missing:
            seen.append(type(missing).__name__)
    return seen


stamp = Operation("post", "stamp", Note, Note)
hold = Operation("post", "hold", None, None)


@serves(stamp)
@workflow
def stamps(note: Note) -> Program[Note]:
    text = yield from undoable(note.text)
    if note.text == "forged":
        raise Declined(403)
    return Note(text)


@case(outcome=Declined, ledger=["a", "forged", "-forged"], needs=(stamps,))
@workflow
def calls_operations() -> Program[None]:
    assert (yield from Nexus(stamp, Note("a"), endpoint=ENDPOINT)) == Note("A")
    yield Nexus(stamp, Note("forged"), endpoint=ENDPOINT)


@serves(hold)
@workflow
def holds() -> Program[None]:
    yield undoable("a")
    yield Signal(go)


async def cancel_caller(stage, run):
    await stage.until(lambda: "a" in stage.ledger)
    await run.cancel()


@case(outcome=RunCancelled, ledger=["p", "a", "-a", "-p"], script=cancel_caller, needs=(holds,))
@workflow
def cancelled_caller() -> Program[None]:
    yield undoable("p")
    yield Nexus(hold, None, endpoint=ENDPOINT)
