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
    Child,
    Context,
    ContinueAsNew,
    Log,
    Observe,
    Program,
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
