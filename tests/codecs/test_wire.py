"""The bytes here are a stored format: histories hold them. Add rows; never change one."""

import dataclasses
import enum
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal, localcontext
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
from google.protobuf.duration_pb2 import Duration
from temporalio.api.common.v1 import WorkflowExecution

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError

T = TypeVar("T")
PARIS = ZoneInfo("Europe/Paris")
ID = UUID(int=1)
ID_TEXT = b'"00000000-0000-0000-0000-000000000001"'


@attrs.frozen
class Approved:
    id: int


@dataclasses.dataclass(frozen=True)
class Rejected:
    id: int


@attrs.frozen
class Box(Generic[T]):
    item: T


@attrs.frozen
class Private:
    _secret: int
    shown: int = attrs.field(alias="given")


class Point(NamedTuple):
    x: int
    y: int = 0


class Row(TypedDict):
    a: int


class Colour(enum.Enum):
    RED = "red"


class Planet(enum.Enum):
    EARTH = (5.97, 6.37)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Model(pydantic.BaseModel):
    unit_price: Decimal = pydantic.Field(alias="unitPrice")


WIRE = [
    (None, None, b"null"),
    (bool, True, b"true"),
    (int, -(2**70), b"-1180591620717411303424"),
    (float, 1.0, b"1.0"),
    (float, -0.0, b"-0.0"),
    (float, 1e-7, b"1e-7"),
    (float, math.inf, b'"Infinity"'),
    (float, -math.inf, b'"-Infinity"'),
    (float | None, math.nan, b'"NaN"'),
    (str, 'é"\n', '"é\\"\\n"'.encode()),
    (bytes, b"\xfb\xff", b'"+/8="'),
    (Decimal, Decimal("12.50"), b'"12.50"'),
    (Decimal, Decimal("1E+40"), b'"1E+40"'),
    (UUID, ID, ID_TEXT),
    (Path, Path("a/b"), b'"a/b"'),
    (date, date(2026, 1, 2), b'"2026-01-02"'),
    (time, time(3, 4, 5, 6), b'"03:04:05.000006"'),
    (time, time(3, tzinfo=UTC), b'"03:00:00+00:00"'),
    (datetime, datetime(2026, 1, 2, 3), b'"2026-01-02T03:00:00"'),
    (datetime, datetime(2026, 1, 2, tzinfo=UTC), b'"2026-01-02T00:00:00Z"'),
    (datetime, datetime(1, 1, 2, 3, 4, 5, 600, UTC), b'"0001-01-02T03:04:05.000600Z"'),
    (
        datetime,
        datetime(2026, 1, 2, tzinfo=timezone(timedelta(seconds=-61))),
        b'"2026-01-02T00:00:00-00:01:01"',
    ),
    (
        datetime,
        datetime(2026, 10, 25, 2, 30, tzinfo=PARIS),
        b'"2026-10-25T02:30:00+02:00[Europe/Paris]"',
    ),
    (
        datetime,
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS),
        b'"2026-10-25T02:30:00+01:00[Europe/Paris]"',
    ),
    (timedelta, timedelta(0), b'"P0D"'),
    (timedelta, timedelta(days=400, seconds=90, microseconds=5), b'"P400DT90.000005S"'),
    (timedelta, timedelta(seconds=-1), b'"-PT1S"'),
    (Colour, Colour.RED, b'"red"'),
    (Planet, Planet.EARTH, b'"EARTH"'),
    (Access, Access.READ | Access.WRITE, b"3"),
    (Literal[1, True], True, b"true"),
    (NewType("Sku", str), "a", b'"a"'),
    (Any, {"a": [1, 1.0, None]}, b'{"a":[1,1.0,null]}'),
    (Sequence[int], [1], b"[1]"),
    (list[float], [1.0, math.inf], b'[1.0,"Infinity"]'),
    (dict[str, float], {"a": math.nan}, b'{"a":"NaN"}'),
    (tuple[int, str], (1, "a"), b'[1,"a"]'),
    (tuple[()], (), b"[]"),
    (Point, Point(1), b"[1,0]"),
    (frozenset[int], frozenset({10, 9, -1}), b"[-1,9,10]"),
    (set[int | str], {10, 9, "a"}, b'["a",10,9]'),
    (Mapping[str, int], {"b": 1, "a": 2}, b'{"b":1,"a":2}'),
    (dict[int, int], {1: 2}, b'{"1":2}'),
    (dict[Colour, int], {Colour.RED: 2}, b'{"red":2}'),
    (dict[tuple[int, str], int], {(1, "a"): 2}, b'{"[1,\\"a\\"]":2}'),
    (dict[int | str, int], {1: 2, "1": 3}, b'{"1":2,"\\"1\\"":3}'),
    (Row, {"a": 1}, b'{"a":1}'),
    (Box[UUID], Box(ID), b'{"item":%b}' % ID_TEXT),
    (Private, Private(1, 2), b'{"_secret":1,"shown":2}'),
    (CodecError, CodecError("a"), b'{"problem":"a","path":"$","crossing":""}'),
    (Model, Model(unitPrice=Decimal("1.0")), b'{"unitPrice":"1.0"}'),
    (WorkflowExecution, WorkflowExecution(workflow_id="w"), b'{"workflowId":"w"}'),
    (Duration, Duration(seconds=3), b'"3s"'),
    (Approved | None, Approved(1), b'{"id":1}'),
    (Approved | str | list[int], Approved(1), b'{"id":1}'),
    (Approved | Rejected, Rejected(1), b'{"_type":"Rejected","id":1}'),
    (Box[int] | Rejected, Box(1), b'{"_type":"Box","item":1}'),
    (Box[str] | Box[UUID], Box("a"), b'{"_type":"Box[str]","item":"a"}'),
    (Model | Row, Model(unitPrice=Decimal(1)), b'{"_type":"Model","unitPrice":"1"}'),
    (int | float, 1, b"1"),
    (str | UUID, str(ID), ID_TEXT),
    (str | UUID, ID, b'{"_type":"UUID","_value":%b}' % ID_TEXT),
    (float | str, math.inf, b'{"_type":"float","_value":"Infinity"}'),
    (Literal[Colour.RED, "x"] | str, "red", b'"red"'),
    (list[int] | tuple[int, ...], [1], b"[1]"),
    (list[int] | tuple[int, ...], (1,), b'{"_type":"tuple","_value":[1]}'),
    (list[float] | list[int], [1], b'{"_type":"list[int]","_value":[1]}'),
    (dict[str, int] | int, {"a": 1}, b'{"a":1}'),
    (dict[str, int] | int, {"_type": 1}, b'{"_type":"dict","_value":{"_type":1}}'),
]


@pytest.mark.parametrize(("hint", "value", "data"), WIRE)
def test_a_value_and_its_stored_bytes_give_each_other(hint, value, data):
    assert Codec().encode(value, hint) == data
    assert Codec().encode(Box(value), Box[hint]) == b'{"item":%b}' % data
    for exact in (False, True):
        found = Codec().decode(data, hint, exact=exact)
        show = (lambda items: sorted(map(repr, items))) if type(value) in (set, frozenset) else repr
    assert (type(found), show(found)) == (type(value), show(value))


@pytest.mark.parametrize(
    ("hint", "data", "value"),
    [
        (float, b"1", 1.0),
        (list[float], b"[Infinity]", [math.inf]),
        (Decimal, b"12", Decimal(12)),
        (bytes, b"[1,2]", b"\1\2"),
        (datetime, b'"2026-01-02T00:00:00+00:00"', datetime(2026, 1, 2, tzinfo=UTC)),
        (
            datetime,
            b'"2026-01-02T00:00:00+05:00[Europe/Paris]"',
            datetime(2026, 1, 1, 20, tzinfo=PARIS),
        ),
        (timedelta, b'"PT1H30M"', timedelta(minutes=90)),
        (Point, b"[1]", Point(1)),
        (Approved, b'{"id":1,"later":[]}', Approved(1)),
        (Approved | Box[int], b'{"item":1}', Box(1)),
        (Approved | Row, b'{"id":1,"later":2}', Approved(1)),
        (UUID | date, ID_TEXT, ID),
        (float | str, b"1", 1.0),
    ],
)
def test_other_writers_spellings_are_read(hint, data, value):
    assert repr(Codec().decode(data, hint)) == repr(value)


def test_an_int_is_written_as_the_float_that_it_equals():
    assert Codec().encode([1], list[float]) == b"[1.0]"


def test_the_callers_decimal_context_changes_nothing():
    with localcontext(prec=2, capitals=0, traps=[]):
        assert Codec().encode(Box(Decimal("1.2345E+40")), Box[Decimal]) == b'{"item":"1.2345E+40"}'
        assert Codec().decode(b'"1.2345"', Decimal) == Decimal("1.2345")
        with pytest.raises(CodecError):
            Codec().decode(b'"ten"', Decimal)
