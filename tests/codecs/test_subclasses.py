"""A value of another class is written as the declared one, where nothing is lost."""

import collections
import dataclasses
import datetime as clock
import enum
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import attrs
import numpy as np
import pandas as pd
import pydantic
import pytest
from freezegun import freeze_time

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError


@attrs.frozen
class Line:
    qty: int


@dataclasses.dataclass
class Decision:
    pass


class Model(pydantic.BaseModel):
    n: int


class Point(NamedTuple):
    x: int


def subclass(cls, **body):
    return type(cls)("Sub", (cls,), {"__module__": __name__, **body})


def holding(value):
    vars(value)["currency"] = "EUR"
    return value


@pytest.mark.parametrize(
    ("hint", "value", "declared"),
    [
        (float, np.float64(1.5), 1.5),
        (float, np.float32(0.5), 0.5),
        (float, np.int8(2), 2.0),
        (int, np.uint64(2**63), 2**63),
        (bool, np.True_, True),
        (list[str], [np.str_("a")], ["a"]),
        (Literal["a"], np.str_("a"), "a"),
        (int | float | None, np.int64(1), 1),
        (dict[str, Any], {"mean": np.float64(1.5)}, {"mean": 1.5}),
        (clock.datetime, pd.Timestamp(2026, 1, 2), clock.datetime(2026, 1, 2)),
        (Decimal, subclass(Decimal)("1.50"), Decimal("1.50")),
        (str, subclass(str, __str__=lambda _: "***")("a"), "a"),
        (dict[str, int], collections.Counter("aa"), {"a": 2}),
        (tuple[int], Point(1), (1,)),
        (Line, subclass(Line, double=lambda self: 2 * self.qty)(1), Line(1)),
        (Model, subclass(Model)(n=1), Model(n=1)),
    ],
)
def test_it_is_written_as_the_declared_type(hint, value, declared):
    data = Codec().encode(value, hint)
    assert data == Codec().encode(declared, hint)
    assert repr(Codec().decode(data, hint)) == repr(declared)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, np.float64(1)),
        (int, np.True_),
        (int, np.timedelta64(1, "ns")),
        (float, np.int64(2**53 + 1)),
        (float, np.array([1.0])),
        (str, enum.StrEnum("Status", ["open"]).open),
        (clock.datetime, pd.Timestamp("2026-01-02T00:00:00.000000001")),
        (clock.datetime, pd.NaT),
        (clock.date, pd.Timestamp(2026, 1, 2)),
        (Decimal, holding(subclass(Decimal)(1))),
        (Line, holding(subclass(Line)(1))),
        (Line, subclass(Line, kind="refund")(1)),
        (Decision, subclass(Decision)()),
    ],
)
def test_it_is_refused_if_something_would_be_lost(hint, value):
    with pytest.raises(CodecError, match="expected"):
        Codec().encode(value, hint)


def test_freezeguns_classes_cross_as_values_and_as_annotations():
    real = clock.datetime, clock.date
    with freeze_time("2026-01-02 03:00", ignore=["pandas", "openai", "anthropic"]):
        value = clock.datetime.now(clock.UTC), clock.date.today()
        assert type(value[0]) is not real[0]
        for hint in (tuple[*real], tuple[clock.datetime, clock.date]):
            data = Codec().copy().encode(value, hint)
            assert data == b'["2026-01-02T03:00:00Z","2026-01-02"]'
            assert Codec().copy().decode(data, hint) == value
