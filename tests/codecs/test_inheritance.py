"""Classes that build on others: each value comes back as it was, or is refused."""

import dataclasses
import enum
import functools
import math
import threading
from collections import OrderedDict, defaultdict, deque
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple, NewType, TypedDict
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest

from yieldwork.codecs import Codec, data_converter
from yieldwork.dsl import Activity, AlreadyStarted, CodecError, Program, Ref, workflow
from yieldwork.testing import Simulation

PARIS = ZoneInfo("Europe/Paris")


def round_trip(value, hint):
    return Codec().decode(Codec().encode(value, hint), hint)


@attrs.frozen
class Payment:
    cents: int


@attrs.frozen
class Refund(Payment):
    pass


class Chargeback(Refund):
    def reason(self): ...


class Base(pydantic.BaseModel):
    cents: int


class Middle(Base):
    pass


class Leaf(Middle):
    pass


type Either = Payment | str


@pytest.mark.parametrize(
    ("value", "hint", "arrives"),
    [
        ([Refund(5)], list[Payment] | list[Refund], [Refund(5)]),
        ([Payment(5)], list[Payment] | list[Refund], [Payment(5)]),
        (Chargeback(5), Payment | Refund, Refund(5)),
        ({"a": Chargeback(5)}, dict[str, Payment] | dict[str, Refund], {"a": Refund(5)}),
        ([Refund(5)], list[Either] | list[Refund], [Refund(5)]),
        (
            (Chargeback(1), Refund(2)),
            tuple[Either, Payment] | tuple[Either, Refund],
            (Payment(1), Refund(2)),
        ),
        (Leaf(cents=5), Base | Middle, Middle(cents=5)),
    ],
)
def test_a_union_writes_a_value_as_its_nearest_member(value, hint, arrives):
    assert round_trip(value, hint) == arrives


class Debit(NamedTuple):
    cents: int


class Credit(NamedTuple):
    cents: int


def test_a_ref_stays_the_member_that_it_was_received_as():
    def make() -> Ref[Debit]:
        return Ref.of(Debit(5))

    def use(entry: Ref[Debit] | Ref[Credit]) -> str:
        return repr(entry.load())

    @workflow
    def passes() -> Program[str]:
        return (yield from Activity(use, (yield from Activity(make))))

    assert Simulation(activities=[make, use], storage=True).execute(passes) == "Debit(cents=5)"


class Opened(TypedDict):
    kind: Literal["opened", "reopened"]


class Closed(TypedDict):
    kind: Literal["closed"]


class Other(TypedDict):
    kind: str


@pytest.mark.parametrize(
    ("kind", "tag"), [("reopened", "Opened"), ("closed", "Closed"), ("lost", "Other")]
)
def test_a_literal_field_picks_among_typed_dicts(kind, tag):
    data = Codec().encode({"kind": kind}, Opened | Closed | Other)
    assert data.decode() == f'{{"_type":"{tag}","kind":"{kind}"}}'


@attrs.define
class Account:
    number: int


@dataclasses.dataclass
class Charged(Account):
    number: int
    fee: int = 0


class WithFee(Account):
    def __init__(self, number, fee=0):
        super().__init__(number)
        self.fee, self.lock, self._calls = fee, threading.Lock(), 0

    @functools.cached_property
    def label(self):
        return str(self.number)


class InCents(Debit):
    def __new__(cls, units):
        return super().__new__(cls, units * 100)


def test_a_dataclass_under_an_attrs_class_keeps_its_fields():
    assert round_trip(Charged(1, 5), Charged).fee == 5


def test_a_subclass_is_refused_only_if_its_constructor_loses_something():
    harmless = WithFee(1)
    harmless._calls += len(harmless.label)
    assert round_trip(harmless, WithFee).number == 1
    with pytest.raises(CodecError, match=r"would be lost at \$\.fee"):
        round_trip(WithFee(1, 5), WithFee)
    with pytest.raises(CodecError, match=r"would not come back at \$\.cents"):
        round_trip(InCents(1), InCents)


def test_nested_values_that_do_not_compare_are_not_built_exponentially_often():
    built = []

    @dataclasses.dataclass
    class Node:
        rate: float
        below: list[Node]

        def __post_init__(self):
            built.append(None)

    value = Node(math.nan, [])
    for _ in range(9):
        value = Node(1.0, [value])
    Codec().encode(value, Node)
    assert len(built) <= 10**2


Cents = NewType("Cents", int)
type Ids = list[int]
type Tree = defaultdict[str, Tree]


def tree():
    return defaultdict(tree)


@pytest.mark.parametrize(
    ("factory", "item"),
    [
        (int, Cents),
        (int, Decimal),
        (list, Ids),
        (lambda: defaultdict(int), defaultdict[str, int]),
        (tree, Tree),
    ],
)
def test_a_defaultdict_keeps_its_default(factory, item):
    arrived = round_trip(defaultdict(factory), defaultdict[str, item])["new"]
    assert arrived == factory()
    if isinstance(arrived, defaultdict):
        assert arrived["new"] == factory()["new"]


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (deque([1], maxlen=2), deque[int]),
        (defaultdict(lambda: 100), defaultdict[str, int]),
        (defaultdict(None), defaultdict[str, int]),
        (defaultdict(lambda: defaultdict(lambda: 1)), defaultdict[str, defaultdict[str, int]]),
        (defaultdict(lambda: Payment(0)), defaultdict[str, Payment]),
    ],
)
def test_a_collection_that_would_behave_otherwise_is_refused(value, hint):
    with pytest.raises(CodecError, match="would not come back"):
        Codec().encode(value, hint)


def test_a_defaultdict_with_no_annotation_is_written_as_a_dict():
    assert data_converter.payload_converter.to_payload(defaultdict(int, a=1)).data == b'{"a":1}'


def test_a_zone_is_kept_in_a_models_ordered_dict():
    class Plan(pydantic.BaseModel):
        times: OrderedDict[str, datetime]

    plan = Plan(times=OrderedDict(a=datetime(2030, 1, 1, tzinfo=PARIS)))
    assert round_trip(plan, Plan).times["a"].tzinfo is PARIS


class In(enum.IntEnum):
    ONE = 1


class Out(enum.IntEnum):
    ONE = 1


@workflow
def posts(entry: list[Debit | Credit | In | Out | datetime | Decimal]) -> Program[None]:
    yield from ()


NIGHT = datetime(2030, 10, 27, 2, 30, tzinfo=PARIS)


@pytest.mark.parametrize(
    ("first", "second"),
    [(Debit(5), Credit(5)), (In.ONE, Out.ONE), (NIGHT, NIGHT.replace(fold=1))],
)
def test_a_start_with_an_equal_value_that_means_something_else_is_refused(first, second):
    sim, noon = Simulation(), NIGHT.replace(hour=12)
    sim.start(posts, [first, Decimal(1), noon], id="a")
    alike = [first, Decimal("1.0"), noon.astimezone(ZoneInfo("UTC"))]
    assert sim.start(posts, alike, id="a").attached
    with pytest.raises(AlreadyStarted):
        sim.start(posts, [second, Decimal(1), noon], id="a")
