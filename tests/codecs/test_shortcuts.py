"""Decoding leaves what it can to msgspec. `exact` takes no shortcut, so the two must agree."""

import dataclasses
import enum
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import attrs
import pytest

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError


class Status(enum.Enum):
    OPEN = "open"


class Huge(enum.Enum):
    ONE = 1
    VAST = 2**70


@attrs.frozen
class Card:
    last4: str


@attrs.frozen
class Cash:
    cents: int


KINDS = [
    *(int, float, bool, str, Decimal, UUID, datetime, date, time, timedelta, Status, Huge),
    *(Decimal | None, list[Decimal], tuple[Decimal, ...], set[str], frozenset[int]),
    *(Card | None, Card | Cash, list[Card]),
]
TEXTS = [
    *("null", "true", "1", "1.0", "1.5", str(2**70), '"1"', '"1.50"', '"1e3"', '" 1"', '"NaN"'),
    *('"open"', '"2026-01-02"', '"09:00:00"', '"2026-01-02T09:00:00Z"', '"P1D"'),
    *('"2026-01-02T09:00:00+01:00[Europe/Paris]"', f'"{UUID(int=1)}"'),
    *("[]", "[1]", "[1,1]", "[1.5]", '["1"]', '["a","a"]', "[true]", "{}", '[{"last4":"1"}]'),
    *('{"last4":"1"}', '{"last4":1}', '{"_type":"Cash","cents":1}', '{"_type":[],"cents":1}'),
]


def outcome(data, cls, exact):
    try:
        return repr(Codec().decode(data, cls, exact=exact))
    except CodecError:
        return "refused"


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("body", [{}, {"__post_init__": lambda self: None}], ids=["inert", "not"])
def test_a_shortcut_gives_the_same_value_or_refuses_too(kind, body):
    cls = dataclasses.make_dataclass("Holder", [("it", kind)], namespace=body)
    for text in TEXTS:
        data = b'{"it":%s}' % text.encode()
        assert outcome(data, cls, False) == outcome(data, cls, True), text
