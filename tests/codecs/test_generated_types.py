"""Properties over types that are themselves generated, each with a strategy for its values."""

import dataclasses
import enum
import itertools
import typing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.codecs.cases import described
from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError

seeded = settings(
    max_examples=250,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
serial = itertools.count()


class Colour(enum.Enum):
    RED = "a"
    NONE = 0


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Typed(NamedTuple):
    hint: Any
    values: st.SearchStrategy


words = st.sampled_from(["a", "1", "NaN", "null", "_type", "_value", "2026-01-02", "é\0"])
zones = st.sampled_from([None, UTC, timezone(timedelta(minutes=-90)), ZoneInfo("Europe/Paris")])
scalars = st.sampled_from(
    [
        Typed(type(None), st.none()),
        Typed(bool, st.booleans()),
        Typed(int, st.integers() | st.integers(min_value=2**64)),
        Typed(float, st.floats(allow_nan=False)),
        Typed(str, words),
        Typed(bytes, st.binary(max_size=4)),
        Typed(Decimal, st.decimals(allow_nan=False)),
        Typed(UUID, st.uuids()),
        Typed(Path, st.sampled_from([Path("a"), Path("/")])),
        Typed(date, st.dates()),
        Typed(time, st.times()),
        Typed(datetime, st.datetimes(timezones=zones)),
        Typed(timedelta, st.timedeltas()),
        Typed(Colour, st.sampled_from(Colour)),
        Typed(Level, st.sampled_from(Level)),
        Typed(Literal["a", 1, False], st.sampled_from(["a", 1, False])),
        Typed(Literal[0, 1], st.sampled_from([0, 1])),
    ]
)


def union(members):
    hint = typing.Union[tuple(each.hint for each in members)]
    return Typed(hint, st.one_of(each.values for each in members))


def fixed(items):
    return Typed(tuple[*(each.hint for each in items)], st.tuples(*(each.values for each in items)))


def record(style, fields):
    name, hints = f"Record{next(serial)}", {f"f{n}": each.hint for n, each in enumerate(fields)}
    if style in (TypedDict, NamedTuple):
        cls = style(name, hints if style is TypedDict else list(hints.items()))
    else:
        cls = style(type(name, (), {"__annotations__": hints}))
    values = st.fixed_dictionaries({f"f{n}": each.values for n, each in enumerate(fields)})
    # In the order of the fields, which is how a TypedDict comes back.
    return Typed(cls, values.map(lambda found: cls(**{name: found[name] for name in hints})))


def several(of, least=0):
    return st.lists(of, min_size=least, max_size=3)


keys = scalars | several(scalars, 2).map(union) | several(scalars).map(fixed)
styles = st.sampled_from([attrs.define, attrs.frozen, dataclasses.dataclass, TypedDict, NamedTuple])
types = st.recursive(
    scalars
    | keys.map(lambda key: Typed(frozenset[key.hint], st.frozensets(key.values, max_size=3))),
    lambda inner: st.one_of(
        inner.map(lambda item: Typed(list[item.hint], several(item.values))),
        inner.map(lambda item: Typed(tuple[item.hint, ...], several(item.values).map(tuple))),
        st.builds(
            lambda key, item: Typed(
                dict[key.hint, item.hint], st.dictionaries(key.values, item.values, max_size=3)
            ),
            keys,
            inner,
        ),
        several(inner).map(fixed),
        several(inner, 2).map(union),
        st.builds(record, styles, several(inner)),
    ),
    max_leaves=8,
)
cases = types.flatmap(lambda typed: st.tuples(st.just(typed.hint), typed.values))


@seeded
@given(cases)
def test_every_value_comes_back_equal_and_of_the_same_type(case):
    hint, value = case
    data = Codec().encode(value, hint)
    assert described(Codec().decode(data, hint)) == described(value)
    assert described(Codec().decode(data, hint, exact=True)) == described(value)


@seeded
@given(types, cases)
def test_a_value_of_any_other_type_comes_back_equal_or_is_refused_with_its_path(typed, case):
    holder, value = record(attrs.define, [Typed(list[typed.hint], st.nothing())]).hint, case[1]
    try:
        data = Codec().encode(holder([value]), holder)
    except CodecError as error:
        assert error.path.startswith("$.f0[0]")
    else:
        assert Codec().decode(data, holder) == holder([value])
