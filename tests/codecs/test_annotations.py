"""Annotations as Python defers them, `type` statements, and the types that are new since 3.11."""

import dataclasses
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Never, NotRequired, ReadOnly, TypedDict

import attrs
import pydantic
import pytest
import typing_extensions

from yieldwork.codecs import Codec, data_converter
from yieldwork.dsl import Activity, Call, CodecError, Failure, Program, Sleep, UsageError, workflow
from yieldwork.testing import Simulation

if TYPE_CHECKING:
    from nowhere import Absent

DAY = date(2026, 1, 2)
UNSET = sentinel("UNSET")
type Step[T] = Program[T]
type Ids = list[int]
type Pair[T, U = list[T]] = tuple[T, U]
type Row[*Ts] = tuple[date, *Ts]
type Nest[T] = T | list[Nest[T]]
type Broken = list[Absent]


def declare(style):
    """The bases and the decorator of a record of this style."""
    if style in (NamedTuple, TypedDict, pydantic.BaseModel):
        return style, lambda cls: cls
    return object, style


STYLES = pytest.mark.parametrize(
    "style",
    [
        *(dataclasses.dataclass, dataclasses.dataclass(slots=True), attrs.frozen),
        *(NamedTuple, TypedDict, pydantic.BaseModel),
    ],
)


@STYLES
def test_a_local_record_may_name_itself_and_a_local_class(style):
    base, decorate = declare(style)

    @dataclasses.dataclass
    class Leaf:
        day: date

    @decorate
    class Tree(base):
        leaf: Leaf
        below: list[Tree]

    value = Tree(leaf=Leaf(DAY), below=[Tree(leaf=Leaf(DAY), below=[])])
    assert Codec().decode(Codec().encode(value, Tree), Tree) == value


@STYLES
def test_a_local_record_may_name_a_class_that_is_defined_after_it(style):
    base, decorate = declare(style)

    @decorate
    class Tree(base):
        leaves: list[Leaf] | None

    @dataclasses.dataclass
    class Leaf:
        day: date

    if base is pydantic.BaseModel:  # It keeps no link to the function's variables.
        Tree.model_rebuild()
    value = Tree(leaves=[Leaf(DAY)])
    assert Codec().decode(Codec().encode(value, Tree), Tree) == value


@STYLES
def test_a_field_that_does_not_resolve_is_refused_by_name(style):
    base, decorate = declare(style)

    @decorate
    class Order(base):
        number: int
        lines: list[Absent]

    with pytest.raises(UsageError, match=r"Order.*Absent.* does not resolve.*lazy import"):
        Codec().encoder(Order)


@dataclasses.dataclass
class Box[T, U = date]:
    item: T
    other: U


@dataclasses.dataclass
class Priced[T = Decimal]:
    price: T


@dataclasses.dataclass
class Bounded[T: Absent]:
    item: T


@dataclasses.dataclass
class Hiding:
    registry: ClassVar[dict[str, Absent]] = {}
    due: date
    days: list[date]

    def date(self) -> Absent: ...
    def list(self) -> Absent: ...


@attrs.frozen
class Dated:
    date: date | None = None


@attrs.frozen
class Defaulted:
    date: list[date] = attrs.Factory(list)


class Early(pydantic.BaseModel):
    late: Late


class Late(pydantic.BaseModel):
    day: date


class Closed(TypedDict, closed=True):
    day: ReadOnly[date]
    note: ReadOnly[NotRequired[str]]


class Prices[T](TypedDict, extra_items=ReadOnly[T]):
    day: date


class Inherited(Prices[Decimal]):
    note: NotRequired[str]


class Backported(typing_extensions.TypedDict, extra_items=date):
    n: int


class Shut(TypedDict, extra_items=Never):
    n: int


@attrs.frozen
class Patch:
    seats: int | UNSET = UNSET
    note: str | UNSET | None = UNSET


@pytest.mark.parametrize(
    ("hint", "value", "wire"),
    [
        (Box[int], Box(1, DAY), '{"item":1,"other":"2026-01-02"}'),
        (Priced, Priced(Decimal("1.50")), '{"price":"1.50"}'),
        (Bounded[int], Bounded(1), '{"item":1}'),
        (Pair[date], (DAY, [DAY]), '["2026-01-02",["2026-01-02"]]'),
        (Row[int, date], (DAY, 1, DAY), '["2026-01-02",1,"2026-01-02"]'),
        (Nest[date], [DAY, [DAY]], '["2026-01-02",["2026-01-02"]]'),
        (Nest[Priced[date]], [Priced(DAY)], '[{"price":"2026-01-02"}]'),
        (Hiding, Hiding(DAY, [DAY]), '{"due":"2026-01-02","days":["2026-01-02"]}'),
        (Dated, Dated(DAY), '{"date":"2026-01-02"}'),
        (Defaulted, Defaulted([DAY]), '{"date":["2026-01-02"]}'),
        (Closed, {"day": DAY}, '{"day":"2026-01-02"}'),
        (Prices[Decimal], {"eu": Decimal(1), "day": DAY}, '{"day":"2026-01-02","eu":"1"}'),
        (Inherited, {"day": DAY, "eu": Decimal(1)}, '{"day":"2026-01-02","eu":"1"}'),
        (Backported, {"n": 1, "on": DAY}, '{"n":1,"on":"2026-01-02"}'),
        (Backported | Shut, {"n": 1, "on": DAY}, '{"_type":"Backported","n":1,"on":"2026-01-02"}'),
        (frozendict[int, date], frozendict({1: DAY}), '{"1":"2026-01-02"}'),
        (frozendict[str, int], frozendict(b=1, a=2), '{"b":1,"a":2}'),
        (set[frozendict[str, int]], {frozendict(b=1), frozendict(a=2)}, '[{"a":2},{"b":1}]'),
        (frozendict | dict, frozendict(a=1), '{"_type":"frozendict","_value":{"a":1}}'),
        (Patch, Patch(), '{"seats":"UNSET","note":{"_type":"UNSET","_value":"UNSET"}}'),
        (Patch, Patch(1, "UNSET"), '{"seats":1,"note":"UNSET"}'),
    ],
)
def test_a_value_has_this_wire_form_and_comes_back(hint, value, wire):
    assert Codec().encode(value, hint) == wire.encode()
    for exact in (False, True):
        again = Codec().decode(wire.encode(), hint, exact=exact)
        assert (type(again), again) == (type(value), value)


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (Closed, {"day": DAY, "other": 1}, "other"),
        (Shut, {"n": 1, "other": 1}, "other"),
        (Prices[int], {"day": DAY, "eu": "1"}, r"expected int.*eu"),
        (Prices[str], {"day": DAY, "_type": "a"}, "reserved"),
        (frozendict[str, int], {"a": 1}, "expected frozendict"),
        (dict[str, int], frozendict(a=1), "expected dict"),
        (int | UNSET, sentinel("UNSET"), "UNSET"),
    ],
)
def test_a_value_that_would_not_come_back_is_refused(hint, value, message):
    with pytest.raises(CodecError, match=message):
        Codec().encode(value, hint)


def test_a_pydantic_model_may_name_one_that_is_defined_after_it():
    assert Codec().decode(b'{"late":{"day":"2026-01-02"}}', Early).late == Late(day=DAY)


def test_a_value_with_no_annotation_may_be_a_frozendict_or_a_sentinel():
    payload = data_converter.payload_converter.to_payload(frozendict(a=DAY, b=UNSET))
    assert payload.data == b'{"a":"2026-01-02","b":"UNSET"}'


@pytest.mark.parametrize("hint", [Broken, Broken | None, list[Broken], Bounded])
def test_an_alias_or_a_bound_that_does_not_resolve_is_refused(hint):
    with pytest.raises(UsageError, match=r"does not resolve.*Absent"):
        Codec().decoder(hint)


def test_a_tag_is_still_read_once_part_of_its_type_has_become_an_alias():
    stored = Codec().encode([[1]], list[list[int]] | list[str])
    assert stored == b'{"_type":"list[list[int]]","_value":[[1]]}'
    assert Codec().decode(stored, list[Ids] | list[str]) == [[1]]


def test_a_run_needs_only_the_annotations_of_what_crosses():
    @attrs.define
    class Declined(Failure):
        card: Card

    class Bank:
        def charge(self: Absent, card: Card, *, session: Absent | None = None) -> None:
            raise Declined(card)

    def pause(clock: Absent) -> Step[Absent]:
        yield Sleep(1)

    @workflow(id=lambda card: card.number)
    def pay(card: Card, **unused: Absent) -> Step[Card]:
        yield from Call(pause, None)
        try:
            yield from Activity(bank.charge, card)
        except Declined as declined:
            return declined.card

    @dataclasses.dataclass
    class Card:
        number: str

    bank = Bank()
    assert Simulation(activities=[bank.charge]).execute(pay, Card("4")) == Card("4")


def test_a_keyword_only_parameter_that_does_not_resolve_is_refused_once_it_is_given():
    def charge(*, session: Absent = None) -> None: ...

    @workflow
    def pay() -> Program[None]:
        yield Activity(charge, 1)

    with pytest.raises(UsageError, match="`Absent` does not resolve"):
        Simulation().execute(pay)


def takes_absent(order: Absent) -> Program[None]:
    yield Sleep(1)


def gives_absent(order: int) -> Step[list[Absent]]:
    yield Sleep(1)


def takes_broken(order: Broken) -> int:
    return 1


@pytest.mark.parametrize("fn", [takes_absent, gives_absent, takes_broken])
def test_a_workflow_whose_annotation_does_not_resolve_is_refused_when_it_is_used(fn):
    declared = workflow(fn)
    with pytest.raises(UsageError, match=rf"{fn.__name__}.*does not resolve.*Absent"):
        Simulation().execute(declared, 1)


def by_alias() -> Step[Absent]: ...
def as_text() -> "Step[Absent]": ...
def not_imported() -> Absent.Program[int]: ...


@pytest.mark.parametrize("fn", [by_alias, as_text, not_imported])
def test_a_program_that_never_yields_is_refused_however_it_is_annotated(fn):
    with pytest.raises(UsageError, match="never yields"):
        workflow(fn)


def test_a_plain_result_may_be_a_class_called_program():
    @dataclasses.dataclass
    class Program:
        title: str

    @workflow
    def plan() -> Program:
        return Program("news")

    assert Simulation().execute(plan) == Program("news")
