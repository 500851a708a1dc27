"""Context variables, and the commands and options that ports from the SDK need."""

import decimal
from decimal import Decimal

from tests.corpus.case import case
from tests.corpus.steps import Declined, decline, step, undoable
from yieldwork.dsl import (
    Activity,
    All,
    Attempt,
    Call,
    Channel,
    Child,
    Context,
    ContinueAsNew,
    Dynamic,
    Log,
    NewId,
    Observe,
    Patched,
    Program,
    Signal,
    workflow,
)

tenant = Context("tenant", str)


def rounded(digits: int) -> Program[str]:
    with decimal.localcontext(prec=digits):
        yield Activity(step, "a")
        return str(Decimal("1234.50") + 1)


@case(outcome=["1.2E+3", "1235.5", "1235.50"])
@workflow
def branches_keep_their_context() -> Program[list[str]]:
    (short,), (long,) = (yield from All(Call(rounded, 2))), (yield from All(Call(rounded, 5)))
    return [short, long, str(Decimal("1234.50") + 1)]


@workflow
def reads_tenant() -> Program[str]:
    return (yield from Activity(step, tenant.get()))


@case(False, outcome="ACME", ledger=["acme"], needs=(reads_tenant,))
@workflow
def context_travels(continued: bool) -> Program[str]:
    if not continued:
        with tenant.bind("acme"):
            yield ContinueAsNew(True)
    return (yield from Child(reads_tenant))


def declined_after_a_step() -> Program[None]:
    yield undoable("a")
    yield Activity(decline, 51)


@case(outcome=[51, "B"], ledger=["a", "-a", "b"])
@workflow
def attempts() -> Program[list[int | str]]:
    failed = yield from Attempt(Call(declined_after_a_step))
    assert isinstance(failed, Declined)
    yield Observe(print, "declined", end="!\n")
    yield Log("declined", extra={"code": failed.code})
    return [failed.code, str((yield from Attempt(Activity(step, "b"))))]


move = Channel("move", tuple[int, str], spread=True)
other = Channel("other", Dynamic)


async def send_both(stage, run):
    await run.send(other, Dynamic("unheard_of", [1, "b"]))
    await run.send(move, (3, "north"))


@case(outcome="3 north, unheard_of(1, 'b')", script=send_both)
@workflow(signals=[move, other])
def spread_and_dynamic_signals() -> Program[str]:
    steps, heading = yield from Signal(move)
    call = yield from Signal(other)
    return f"{steps} {heading}, {call.name}{call.args}"


@workflow
def shouts(word: str) -> str:
    return word.upper()


@case(outcome="7", needs=(shouts,))
@workflow
def patches_and_continues_as_another() -> Program[str]:
    assert (yield from Patched("new-step"))
    yield Patched("old-step", deprecated=True)
    id = yield from NewId(version=7)
    return (yield from ContinueAsNew(id[14], workflow=shouts))
