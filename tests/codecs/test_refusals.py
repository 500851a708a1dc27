import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Literal, TypedDict
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
from temporalio.api.common.v1 import WorkflowExecution

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError, UsageError


@attrs.define
class Line:
    qty: int


@attrs.define
class GiftLine(Line):
    note: str = ""


@dataclasses.dataclass
class Order:
    lines: list[Line]


@attrs.define
class Twin:
    qty: int


@attrs.define
class Positive:
    n: int = attrs.field(validator=attrs.validators.gt(0))


@attrs.define
class Node:
    next: "Node | None" = None


class Row(TypedDict):
    a: int


class Level(enum.IntEnum):
    LOW = 1

    @classmethod
    def _missing_(cls, value):
        return cls.LOW


class Inner(pydantic.BaseModel):
    n: int


class Wider(Inner):
    m: int


class Outer(pydantic.BaseModel):
    items: list[Inner] = []
    ratio: float | None = None


def refusal(call, *args, **options):
    with pytest.raises(CodecError) as caught:
        call(*args, **options)
    return caught.value


@pytest.mark.parametrize(
    ("hint", "value", "path"),
    [
        (str, None, "$"),
        (int, True, "$"),
        (int, 1.0, "$"),
        (int, Level.LOW, "$"),
        (Level, 1, "$"),
        (float, True, "$"),
        (float, 2**53 + 1, "$"),
        (Literal[1], True, "$"),
        (Decimal, 1.5, "$"),
        (date, datetime(2026, 1, 1), "$"),
        (time, time(1, tzinfo=ZoneInfo("Europe/Paris")), "$"),
        (list[str], "abc", "$"),
        (Sequence[int], (1,), "$"),
        (tuple[int, int], (1,), "$"),
        (set[int], {1, "a"}, "$[*]"),
        (dict[str, int], {1: 1}, "$[1]"),
        (Order, Order([Line(1), Line(2), Line("3")]), "$.lines[2].qty"),
        (Order, Order([GiftLine(1)]), "$.lines[0]"),
        (Line, Line.__new__(Line), "$.qty"),
        (Line | Twin, Twin("1"), "$.qty"),
        (Line | Twin, GiftLine(1), "$"),
        (Row, {"a": 1, "b": 2}, "$.b"),
        (Row, {}, "$.a"),
        (list[str], ["a", "\ud800"], "$[1]"),
        (dict[str, int], {"\ud800": 1}, "$"),
        (list[GiftLine], [GiftLine(1), GiftLine(2, "\ud800")], "$[1].note"),
        pytest.param(list[int], [10**5000], "$[0]", id="too many digits"),
        (Any, {"a": [(1,)]}, "$['a'][0]"),
        (Any, {1: 2}, "$"),
        (Any, [math.nan], "$[0]"),
        (Any, Line(1), "$"),
        (Outer, Outer(ratio=math.inf), "$.ratio"),
        (Outer, Outer(items=[Wider(n=1, m=2)]), "$.items"),
    ],
)
def test_a_value_that_would_not_come_back_is_refused_with_its_path(hint, value, path):
    assert refusal(Codec().encode, value, hint).path == path


@pytest.mark.parametrize(
    ("hint", "data", "path"),
    [
        (str, b"null", "$"),
        (bool, b'"false"', "$"),
        (int, b"1.9", "$"),
        (int, b"1.0", "$"),
        (int, b"true", "$"),
        (float, b"null", "$"),
        (float, b"1e999", "$"),
        (None, b"0", "$"),
        (Level, b"7", "$"),
        (Literal[1], b"true", "$"),
        (Decimal, b"0.1", "$"),
        (bytes, b'"not base64"', "$"),
        (datetime, b'"2026-01-01"', "$"),
        (datetime, b'"2026-01-01T00:00:00+00:00[No/Where]"', "$"),
        (list[str], b'"abc"', "$"),
        (set[int], b"[1,1]", "$"),
        (dict[float, int], b'{"1":1,"1.0":2}', "$"),
        (dict[int, int], b'{"a":1}', "$['a']"),
        (Order, b'{"lines":[{"qty":1},{"qty":"2"}]}', "$.lines[1].qty"),
        (Order, b'{"lines":[{}]}', "$.lines[0].qty"),
        (Order, b'{"lines":[[1]]}', "$.lines[0]"),
        (list[Positive], b'[{"n":1},{"n":0}]', "$[1]"),
        (Line | Twin, b'{"qty":1}', "$"),
        (Line | Twin, b'{"_type":"Other","qty":1}', "$._type"),
        (Line | Twin, b'{"_type":[],"qty":1}', "$._type"),
        (Line | Twin, b'{"_type":"Twin","qty":null}', "$.qty"),
        (Line | int, b'{"qty":null}', "$.qty"),
        (Outer, b'{"items":[{"n":"1"}]}', "$.items[0].n"),
        (WorkflowExecution, b"[]", "$"),
        (Any, b"", "$"),
        (Any, b"{", "$"),
        (str, b'"\xff"', "$"),
        (str, b'"\\ud800"', "$"),
        (Any, b'[NaN,"\\ud800"]', "$"),
        pytest.param(Any, b"[" * 100_000, "$", id="too deep"),
    ],
)
def test_data_that_does_not_fit_is_refused_with_its_path(hint, data, path):
    assert refusal(Codec().decode, data, hint).path == path


@pytest.mark.parametrize("inner", [int, list[list[list[int]]]], ids=["shallow", "deep"])
def test_the_path_through_a_tuple_keeps_its_field(inner):
    cls = dataclasses.make_dataclass("Holder", [("pair", tuple[str, inner] | None)])
    assert refusal(Codec().encode, cls(("a", "b")), cls).path == "$.pair[1]"
    assert refusal(Codec().decode, b'{"pair":["a","b"]}', cls).path == "$.pair[1]"


def test_a_refusal_says_what_was_expected_and_what_was_found():
    error = refusal(Codec().decode, b'{"qty":"2"}', Line)
    assert str(error) == "expected int, got str '2' at $.qty"


def test_a_validators_exception_is_the_cause_of_the_refusal():
    error = refusal(Codec().decode, b'{"n":0}', Positive)
    assert "must be > 0" in error.problem
    assert isinstance(error.__cause__, ValueError)


def test_a_cycle_is_refused():
    node = Node()
    node.next = node
    assert "cyclic" in refusal(Codec().encode, node, Node).problem


def test_the_depth_limit_is_fixed():
    node = None
    for _ in range(100):
        node = Node(node)
    assert Codec().decode(Codec().encode(node, Node), Node, exact=True) == node
    assert "100 deep" in refusal(Codec().encode, Node(node), Node).problem


@pytest.mark.parametrize(
    ("hint", "data", "message"),
    [
        (
            Order,
            b'{"lines":[{"qyt":1}]}',
            "unknown field 'qyt' (did you mean 'qty'?) at $.lines[0].qyt",
        ),
        (Row, b'{"a":1,"aa":1}', "unknown field 'aa' (did you mean 'a'?) at $.aa"),
        (Outer, b'{"item":[]}', "unknown field 'item' (did you mean 'items'?) at $.item"),
        (Order, b'{"lines":[{"qty":1,"qty":2}]}', "duplicate key 'qty' at $.lines[0].qty"),
    ],
)
def test_exact_decoding_names_what_a_person_mistyped(hint, data, message):
    assert str(refusal(Codec().decode, data, hint, exact=True)) == message


@attrs.define
class Job:
    parent: "Job | None"
    run: Callable[[], None]


@attrs.define
class Untyped:
    x = attrs.field()


@attrs.define
class Dangling:
    x: "Nowhere"  # noqa: F821 (the mistake under test)


@dataclasses.dataclass
class Seeded:
    seed: dataclasses.InitVar[int]


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (complex, "complex is not a supported type"),
        (list[Job], r"Callable.* at list\[Job\].run"),
        (Job | None, "Callable"),
        (Untyped, "no annotation at Untyped.x"),
        (Dangling, "Dangling.x: `Nowhere` does not resolve"),
        (Seeded, "Seeded cannot be built from its fields"),
        (Line | attrs.make_class("Line", []), "both called Line"),
    ],
)
def test_an_unsupported_type_is_refused_before_any_value_is_seen(hint, message):
    for compile_one in (Codec().encoder, Codec().decoder):
        with pytest.raises(UsageError, match=message):
            compile_one(hint)


@attrs.frozen
class Charge:
    amount: Decimal
    tip: Decimal | None = None


@pytest.mark.parametrize(
    "charge",
    [
        b'{"amount":12.5}',
        b'{"amount" : 12.5}',
        b'{"\\u0061mount":12.5}',
        b'{"amount":"1","amount":12.5}',
        b'{"amount":"1","tip":1e2}',
        b'{"amount":" 1"}',
        b'{"amount":"1_0"}',
        b'{"amount":null}',
    ],
)
def test_a_decimal_is_no_less_strict_as_a_field(charge):
    good = b'{"amount":"-1.50","tip":null}'
    [first] = Codec().decode(b"[%s]" % good, list[Charge])
    assert (str(first.amount), first.tip) == ("-1.50", None)
    with pytest.raises(CodecError, match=r"at \$\[1\]\.(amount|tip)"):
        Codec().decode(b"[%s,%s]" % (good, charge), list[Charge])


@attrs.define
class Holder:
    held: Any


def test_records_inside_a_list_count_towards_the_depth():
    held = 1
    for _ in range(98):
        held = [held]
    codec, hint = Codec(), list[Holder]
    assert codec.decode(codec.encode([Holder(held)], hint), hint) == [Holder(held)]
    assert "100 deep" in refusal(codec.encode, [Holder([held])], hint).problem
