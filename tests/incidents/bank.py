"""A bank whose activities fail while the test says so, and the sagas that use it."""

import asyncio

import attrs
from temporalio import activity as sdk

from tests.corpus import steps
from yieldwork.dsl import Activity, Channel, Compensate, Program, Retry, Signal, workflow

#: The names for which `pay` and `refund` now fail, and the activity ids that each has seen.
BROKEN: set[str] = set()
IDS: dict[str, set[str]] = {}
#: One quick attempt after another, and then a back-off that no test waits out.
THRICE = Retry(attempts=None, first=0.02, factor=1, cap=0.02)
ONCE = Retry(attempts=None, first=3_600, cap=3_600)
PARK = Retry(attempts=2, first=0.01, then="park")
go = Channel("go", None)


@attrs.frozen
class Receipt:
    name: str
    cents: int


def _attempt(name):
    IDS.setdefault(name, set()).add(sdk.info().activity_id)
    if name in BROKEN:
        raise ConnectionError(f"no line to {name}")
    steps.LEDGER.append(name)


async def pay(name: str) -> Receipt:
    _attempt(name)
    return Receipt(name, 100)


async def refund(name: str) -> None:
    if f"-{name}!" in BROKEN:
        raise steps.Declined(7)
    _attempt(f"-{name}")


async def stubborn(name: str) -> Receipt:
    """Fails once. Its second attempt waits for the test, and hears no cancel."""
    if sdk.info().attempt == 1:
        raise ConnectionError(name)
    await asyncio.shield(steps.gate(name))
    return await pay(name)


ACTIVITIES = [pay, refund, stubborn]


def paid(name, retry=THRICE, **options):
    """A payment, with a refund that is made from its receipt."""
    return Compensate(
        Activity(pay, name, **options), undo=lambda it: Activity(refund, it.name, retry=retry)
    )


def pay_and_wait(names: list[str]) -> Program[str]:
    for name in names:
        yield paid(name)
    yield Signal(go)
    return "done"


@workflow
def waits(names: list[str]) -> Program[str]:
    return (yield from pay_and_wait(names))


@workflow
def declined(names: list[str]) -> Program[None]:
    for name in names:
        yield paid(name)
    yield Activity(steps.decline, 51)


async def until_status(stage, run, check):
    """Wait until the run's status passes a check, and answer it."""

    async def passing():
        status = await run.status()
        return check(status) and status

    return await stage.until(passing)


async def failing(stage, run, count=1):
    """Wait until so many steps are failing, and answer them."""
    return (await until_status(stage, run, lambda it: len(it.failing) == count)).failing


async def at_signal(stage, run):
    await until_status(stage, run, lambda it: it.waiting == ("Signal(go)",))
