"""Decoding leaves what it can to msgspec. `exact` takes no shortcut, so the two must agree."""

import dataclasses
import enum
import random
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import attrs
import pytest

from tests.codecs.cases import Generator, damaged, described, with_fractions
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


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)], ids=str)
def test_generated_data_gets_one_verdict_with_and_without_the_shortcut(seeds):
    codec = with_fractions()

    def verdict(data, hint):
        try:
            return described(codec.decode(data, hint)[0])
        except CodecError as error:
            return error.problem, error.path

    for seed in seeds:
        case, chance = Generator(seed).case(), random.Random(seed)
        hint, value = case.load()
        written = codec.encode(value, hint)
        for data in (written, *(damaged(written, chance) for _ in range(10))):
            # msgspec is given no part of a tuple that holds bytes.
            by_hooks = verdict(b'[%b,""]' % data, tuple[hint, bytes])
            assert verdict(b"[%b]" % data, list[hint]) == by_hooks, (case, data)
