"""What cattrs documents for customising a converter, and that the rest stays strict."""

from __future__ import annotations

import collections
import dataclasses
import functools
from datetime import date
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import attrs
import pytest
from cattrs import cols, strategies
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.preconf import json as json_preset

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError

DAY = date(2026, 1, 2)


def crosses(codec, value, hint, data):
    assert codec.encode(value, hint) == data
    assert codec.decode(data, hint) == codec.decode(data, hint, exact=True) == value


def refusal(call, *args):
    with pytest.raises(CodecError) as caught:
        call(*args)
    return str(caught.value)


def options(**settings):
    return Codec(lambda converter: [setattr(converter, *each) for each in settings.items()])


@attrs.frozen
class Rule:
    name: str


@attrs.frozen
class Limit(Rule):
    cents: int


@attrs.frozen
class Daily(Limit):
    day: date


@attrs.frozen
class Both(Rule):
    rules: list[Rule]


RULES = Both("b", [Rule("r"), Limit("l", 1), Daily("d", 2, DAY), Both("e", [])])
TAGGED = functools.partial(strategies.configure_tagged_union, tag_name="kind")


@pytest.mark.parametrize("strategy", [None, TAGGED], ids=["by fields", "by tag"])
@pytest.mark.parametrize("overrides", [None, {"name": override(rename="id")}], ids=["", "renamed"])
def test_include_subclasses(strategy, overrides):
    codec = Codec(lambda c: strategies.include_subclasses(Rule, c, None, strategy, overrides))
    data = codec.encode(RULES, Rule)
    assert (b'"kind":"Daily"' in data, b'"id":"d"' in data) == (bool(strategy), bool(overrides))
    assert codec.decode(data, Rule) == RULES
    assert refusal(codec.decode, data.replace(b":2", b':"2"'), Rule).endswith("$.rules[2].cents")
    assert "expected int" in refusal(codec.encode, Limit("l", True), Rule)


def test_a_tagged_union():
    codec = Codec(lambda converter: TAGGED(Limit | Both, converter))
    crosses(codec, Limit("l", 1), Limit | Both, b'{"name":"l","cents":1,"kind":"Limit"}')


@attrs.frozen
class Line:
    unit_price: Annotated[int, override(rename="unitPrice")]
    qty: Annotated[int, override(omit_if_default=True)] = 1
    cache: Annotated[complex, override(omit=True)] = 0j


@dataclasses.dataclass
class Header:
    cl: Annotated[int, override(rename="content-length")]
    attrs: Annotated[
        date, override(None, None, None, lambda n, _: date.fromordinal(n), date.toordinal)
    ]


class Row(TypedDict):
    from_: Annotated[date, override(rename="from")]
    to: NotRequired[Annotated[date, override(rename="until")]]


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (list[Line], [Line(5), Line(5, 2)], b'[{"unitPrice":5},{"unitPrice":5,"qty":2}]'),
        (Line | Rule, Line(5), b'{"_type":"Line","unitPrice":5}'),
        (Header, Header(1, DAY), b'{"content-length":1,"attrs":739618}'),
        (Row, {"from_": DAY, "to": DAY}, b'{"from":"2026-01-02","until":"2026-01-02"}'),
    ],
)
def test_an_override_in_an_annotation(hint, value, data):
    crosses(Codec(), value, hint, data)


def test_a_renamed_field_is_refused_under_the_name_that_the_reader_has_before_them():
    assert refusal(Codec().decode, b'{"unitPrice":"5"}', Line).endswith("$.unitPrice")
    assert refusal(Codec().decode, b"{}", Line) == "a required field is missing at $.unitPrice"
    assert refusal(Codec().encode, Line("5"), Line).endswith("$.unit_price")


def test_a_fields_hooks_keep_their_right_to_refuse():
    def positive(n, _):
        assert n > 0, "not positive"
        return n

    hint = Annotated[int, override(struct_hook=positive, unstruct_hook=int)]
    cls = dataclasses.make_dataclass("Count", [("n", hint)])
    assert "not positive" in refusal(Codec().decode, b'{"n":0}', cls)


@attrs.frozen
class Account:
    _owner: str
    tags: list[str] = attrs.Factory(list)
    opened: date = DAY


@pytest.mark.parametrize(
    ("settings", "data"),
    [
        ({"omit_if_default": True}, b'{"_owner":"a"}'),
        ({"use_alias": True}, b'{"owner":"a","tags":[],"opened":"2026-01-02"}'),
        (
            {"type_overrides": {date: override(rename="since")}},
            b'{"_owner":"a","tags":[],"since":"2026-01-02"}',
        ),
    ],
)
def test_a_converters_option(settings, data):
    crosses(options(**settings), Account("a"), Account, data)


def test_omitted_defaults_are_there_for_comparison():
    assert Codec().comparable(b'{"unitPrice":5}', Line) == {"unitPrice": 5, "qty": 1}


@pytest.mark.parametrize("hint", [Rule, Rule | Limit, Row])
def test_forbid_extra_keys(hint):
    known = b'"from":"2026-01-02"' if hint is Row else b'"_type":"Rule","name":"a"'
    codec, extra = options(forbid_extra_keys=True), b'{%b,"x":1}' % known
    assert codec.decode(b"{%b}" % known, hint) == Codec().decode(extra, hint)
    assert refusal(codec.decode, extra, hint).endswith("$.x")


def test_hook_factories_that_generate_functions():
    def shouting(converter):
        def renames(cls):
            return {each.name: override(rename=each.name.upper()) for each in attrs.fields(cls)}

        converter.register_unstructure_hook_factory(
            attrs.has, lambda cls, c: make_dict_unstructure_fn(cls, c, **renames(cls))
        )
        converter.register_structure_hook_factory(
            attrs.has, lambda cls, c: make_dict_structure_fn(cls, c, True, **renames(cls))
        )

    codec = Codec(shouting)
    crosses(codec, Both("b", [Rule("r")]), Both, b'{"NAME":"b","RULES":[{"NAME":"r"}]}')
    assert refusal(codec.decode, b'{"NAME":"b","RULES":[{}]}', Both).endswith("$.rules[0].NAME")
    assert refusal(codec.decode, b'{"NAME":"r","x":1}', Rule) == "unknown field 'x' at $.x"
    assert refusal(codec.decode, b"[]", Rule) == "expected an object for Rule, got list at $"


def test_a_hook_that_wraps_the_one_before_it():
    def lowercase_keys(converter):
        for change in (str.lower, str.strip):
            base = converter.get_structure_hook(Limit)

            @converter.register_structure_hook
            def read(data, cls, base=base, change=change) -> Limit:
                return base({change(key): item for key, item in data.items()}, cls)

    codec = Codec(lowercase_keys)
    assert codec.decode(b'[{" NAME":"l","Cents ":1}]', list[Limit]) == [Limit("l", 1)]
    assert refusal(codec.decode, b'{"NAME":"l","CENTS":1.5}', Limit).endswith("$.cents")


def test_a_copy_of_the_converter_is_strict_and_has_none_of_the_later_hooks():
    def wrapped(converter):
        base = converter.copy()
        converter.register_unstructure_hook(Rule, lambda rule: [base.unstructure(rule)])
        converter.register_structure_hook(Rule, lambda data, cls: base.structure(data[0], cls))

    crosses(Codec(wrapped), Rule("r"), Rule, b'[{"name":"r"}]')
    assert "expected str" in refusal(Codec(wrapped).decode, b'[{"name":1}]', Rule)


@attrs.frozen
class Span:
    days: list[date]

    @classmethod
    def load(cls, data, converter):
        return cls(converter.structure(data, list[date]))

    def save(self, converter):
        return converter.unstructure(self.days)


class Point(NamedTuple):
    x: int
    y: int


def test_class_methods_named_tuples_as_objects_and_a_preset():
    def configure(converter):
        json_preset.configure_converter(converter)
        strategies.use_class_methods(converter, "load", "save")
        is_named = cols.is_namedtuple
        converter.register_structure_hook_factory(is_named, cols.namedtuple_dict_structure_factory)
        converter.register_unstructure_hook_factory(
            is_named, cols.namedtuple_dict_unstructure_factory
        )

    value, hint = (Span([DAY]), Point(1, 2), b"\xff", 1), tuple[Span, Point, bytes, int | str]
    crosses(Codec(configure), value, hint, b'[["2026-01-02"],{"x":1,"y":2},"{{",1]')


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (collections.deque[date], collections.deque([DAY]), b'["2026-01-02"]'),
        (collections.Counter[str], collections.Counter("aab"), b'{"a":2,"b":1}'),
        (collections.OrderedDict[int, str], collections.OrderedDict({1: "a"}), b'{"1":"a"}'),
        (collections.defaultdict[str, list[int]], collections.defaultdict(list), b"{}"),
    ],
)
def test_the_collections_that_cattrs_knows(hint, value, data):
    assert Codec().encode(value, hint) == data
    assert repr(Codec().decode(data, hint)) == repr(value)
