"""Values and failures keep their types at every crossing, or are refused where they stand."""

import threading
from decimal import Decimal
from enum import Enum
from typing import Any

import attrs
import pytest
from temporalio import activity as sdk_activity
from temporalio.exceptions import ApplicationError

from tests.corpus.steps import Declined, crash, step
from yieldwork.dsl import (
    Activity,
    ActivityFailed,
    All,
    Call,
    Child,
    CodecError,
    Failure,
    Program,
    Retry,
    Serve,
    Sleep,
    Spawn,
    UnknownFailure,
    Update,
    activity,
    workflow,
)


@attrs.frozen
class Order:
    id: str
    extra: Any = None


@attrs.frozen
class RushOrder(Order):
    fee: int = 5


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


async def ship(order: Order, speed: Speed, gift: bool = False) -> str:
    return f"{order!r} {speed!r} {gift}"


@workflow
def ships_with_a_lock() -> Program[str]:
    try:
        yield Activity(ship, Order("o1", LOCK), Speed.FAST)
    except CodecError as error:
        yield Activity(step, "recovered")
        return str(error)
    return "sent"


LOCK = threading.Lock()


async def test_an_argument_that_cannot_cross_is_refused_at_its_yield(driver):
    async with driver(ships_with_a_lock, activities=[ship]) as stage:
        run = await stage.start(ships_with_a_lock)
        refusal = await run.result()
        assert "argument order of ship" in refusal and "$.extra" in refusal
        assert stage.ledger == ["recovered"]
        if stage.name == "workflow":
            history = await stage.client.sdk.get_workflow_handle(run.id).fetch_history()
            scheduled = [e.activity_task_scheduled_event_attributes for e in history.events]
            assert [s.activity_type.name for s in scheduled if s.activity_id] == ["step"]


@workflow
def ships(rush: bool) -> Program[str]:
    return (yield from Activity(ship, RushOrder("o1") if rush else Order("o1"), Speed.FAST))


async def test_arguments_keep_their_types_when_a_default_is_left_out(driver):
    async with driver(ships, activities=[ship]) as stage:
        run = await stage.start(ships, False)
        assert await run.result() == "Order(id='o1', extra=None) <Speed.FAST: 'fast'> False"


async def test_a_subclass_is_refused_rather_than_cut_down(driver):
    async with driver(ships, activities=[ship]) as stage:
        with pytest.raises(CodecError, match="RushOrder"):
            await (await stage.start(ships, True)).result()


@attrs.frozen
class Approved:
    id: str


@attrs.frozen
class Rejected:
    id: str


def echo(verdict: Approved | Rejected) -> Approved | Rejected:
    return verdict


@workflow
def reviews(verdict: Approved | Rejected) -> Program[Approved | Rejected]:
    return (yield from Activity(echo, verdict))


async def test_a_union_of_one_shape_keeps_its_member(driver):
    async with driver(reviews, activities=[echo]) as stage:
        assert await (await stage.start(reviews, Rejected("r"))).result() == Rejected("r")


def charge() -> None:
    cause = OSError("link 0")
    for depth in range(1, 1_000):
        cause, cause.__cause__ = OSError(f"link {depth}"), cause
    raise Declined(51, Decimal("9.50")) from cause


def chain_of(error):
    return [] if error is None else [error, *chain_of(error.__cause__)]


@workflow
def pays() -> Program[None]:
    try:
        yield Activity(charge)
    except Declined as declined:
        assert (declined.code, declined.amount) == (51, Decimal("9.50"))
        raise


pay = Update("pay", None, None)


@workflow(updates=[pay])
def shop() -> Program[None]:
    def handle(_: None) -> Program[None]:
        try:
            yield Child(pays)
        except Declined as declined:
            assert (declined.code, declined.amount) == (51, Decimal("9.50"))
            raise

    yield Spawn(Serve(pay, handle))
    yield Sleep(600)


async def test_a_failure_keeps_its_class_and_fields_at_each_hop(driver):
    async with driver(shop, pays, activities=[charge]) as stage:
        run = await stage.start(shop)
        with pytest.raises(Declined) as asked:
            await run.ask(pay)
        with pytest.raises(Declined) as awaited:
            await (await stage.start(pays)).result()
        await run.terminate()
    for declined in (asked.value, awaited.value):
        assert (declined.code, declined.amount) == (51, Decimal("9.50"))
        causes = chain_of(declined.__cause__)
        assert str(causes[0]) == "OSError: link 999" and len(causes) < 10


class Plain(Failure):
    def __init__(self, shelf):
        super().__init__(f"shelf {shelf} is empty")
        self.shelf = shelf


@attrs.define
class Unsendable(Failure):
    count: int


async def fail(how: str) -> int:
    if how == "wrong result":
        return "seven"
    raise {
        "plain": Plain(3),
        "wrong field": Unsendable("many"),
        "sdk": ApplicationError("no stock", {"sku": "a"}, type="NoStock", non_retryable=True),
    }[how]


@workflow
def fails(how: str) -> Program[int]:
    return (yield from Activity(fail, how))


@pytest.mark.parametrize(
    ("how", "kind", "text", "fields"),
    [
        ("plain", Plain, "shelf 3 is empty", {"shelf": 3}),
        ("wrong field", CodecError, "failure Unsendable", {"path": "$.count"}),
        ("wrong result", CodecError, "result of fail", {"path": "$"}),
        ("sdk", UnknownFailure, "NoStock: no stock", {"details": {"sku": "a"}}),
    ],
)
async def test_other_failures_arrive_with_their_cause_named(driver, how, kind, text, fields):
    async with driver(fails, activities=[fail]) as stage:
        with pytest.raises(kind, match=text) as raised:
            await (await stage.start(fails, how)).result()
    assert {name: getattr(raised.value, name) for name in fields} == fields


@workflow
def crashes() -> Program[None]:
    yield Activity(crash, "no route", retry=Retry(attempts=2, first=0.01))


async def test_an_unexpected_error_arrives_with_its_type_message_and_stack(driver):
    async with driver(crashes) as stage:
        with pytest.raises(ActivityFailed) as raised:
            await (await stage.start(crashes)).result()
    assert (raised.value.type, raised.value.message) == ("ConnectionError", "no route")
    assert "raise ConnectionError(text)" in raised.value.stack


async def total(amounts: list[int]) -> int:
    return sum(amounts)


@workflow
def mutates() -> Program[tuple[int, int]]:
    amounts = [1]

    def spoil() -> Program[int]:
        amounts.append(100)
        return (yield from Activity(total, amounts))

    return (yield from All(Call(spoil), Activity(total, amounts), limit=1))


async def test_mutation_after_the_yield_changes_nothing(driver):
    async with driver(mutates, activities=[total]) as stage:
        assert await (await stage.start(mutates)).result() == (101, 1)


class Till:
    def __init__(self, rate):
        self.rate = rate

    def convert(self, amount: int) -> int:
        return amount * self.rate

    @activity(name="till.rate", timeout=7)
    async def current(self) -> str:
        return f"{sdk_activity.info().activity_type} {self.rate}"


@sdk_activity.defn(name="Adopted")
async def adopted(*words: str) -> str:
    return " ".join([sdk_activity.info().activity_type, *words])


@workflow
def uses_every_kind() -> Program[tuple[int, str, str]]:
    return (
        yield from All(
            Activity.method(Till.convert, 2),
            Activity.method(Till.current),
            Activity(adopted, "a", "b"),
        )
    )


async def test_methods_and_sdk_activities_work_as_they_are(driver):
    till = Till(3)
    async with driver(uses_every_kind, activities=[till.convert, till.current, adopted]) as stage:
        run = await stage.start(uses_every_kind)
        assert await run.result() == (6, "till.rate 3", "Adopted a b")
