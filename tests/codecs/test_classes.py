"""The many ways to declare a record, all under string annotations."""

from __future__ import annotations

import dataclasses
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import (
    Annotated,
    ClassVar,
    Generic,
    Literal,
    NotRequired,
    TypeAliasType,
    TypedDict,
    TypeVar,
)

import attrs
import pytest

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError, Failure

T = TypeVar("T")
DAY = date(2026, 1, 2)
Tree = TypeAliasType("Tree", "int | date | list[Tree] | dict[str, Tree]")
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))
Maybe = TypeAliasType("Maybe", T | None, type_params=(T,))


def again(value, hint=None):
    hint = hint or type(value)
    return Codec().decode(Codec().encode(value, hint), hint)


@attrs.define
class Page(Generic[T]):
    items: list[T]
    rest: Page[T] | None = None


@attrs.define
class Diary(Page[date], Generic[T]):
    owner: T = None


@attrs.define
class Add:
    left: Add | Negate | int
    right: Add | Negate | int


@dataclasses.dataclass
class Negate:
    of: Add | Negate | int


@dataclasses.dataclass
class Options:
    kind: ClassVar[Unresolvable]  # noqa: F821 (not a field, so never resolved)
    first: int = dataclasses.field(kw_only=True)
    second: int
    date: date | None = None


@attrs.define
class Account:
    balance: int = attrs.field(init=False, default=0)


@attrs.frozen(cache_hash=True)
class Hashed:
    n: int


class Draft(TypedDict, Generic[T]):
    title: T
    due: NotRequired[date]


class Dated(Draft[date]):
    pages: int


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Page[date], Page([DAY], Page([DAY]))),
        (Diary[bytes], Diary([DAY], None, b"me")),
        (Add, Add(Negate(Add(1, 2)), 3)),
        (Options, Options(2, DAY, first=1)),
        (Dated, {"title": DAY, "pages": 1}),
        (Tree, {"_type": [1, DAY, {"a": []}]}),
        (Pair[date], (DAY, DAY)),
        (Maybe[Maybe[date]] | None, None),
        (Maybe[date] | Literal["soon", None], DAY),
        (Annotated[date, {"unhashable": []}], DAY),
    ],
)
def test_a_declaration_comes_back_equal(hint, value):
    assert again(value, hint) == value


def test_a_field_outside_init_keeps_its_value():
    account = Account()
    account.balance = 5
    assert again(account).balance == 5
    assert Codec().decode(b"{}", Account).balance == 0


def test_a_decoded_record_has_its_cached_hash():
    assert again(Hashed(1)) in {Hashed(1)}


def test_a_subclass_is_not_decoded_with_its_parents_fields():
    parent = dataclasses.make_dataclass("Parent", [("a", int)])
    child = dataclasses.make_dataclass("Child", [("b", int)], bases=(parent,))
    assert again(parent(1)) == parent(1)
    assert again(child(1, 2)) == child(1, 2)


def test_an_inherited_class_attribute_is_not_a_default():
    parent = type("Parent", (), {"n": 1})
    child = attrs.make_class("Child", {"n": attrs.field()}, bases=(parent,))
    child.__annotations__ = {"n": int}
    with pytest.raises(CodecError, match="missing"):
        Codec().decode(b"{}", child)


def test_a_converter_tidies_what_arrives():
    @attrs.define
    class Price:
        currency: str = attrs.field(converter=str.upper)
        since: date = DAY

    assert Codec().decode(b'{"currency":"eur"}', Price).currency == "EUR"
    assert again(Price("eur")) == Price("EUR")


def test_a_value_that_its_own_class_would_change_again_is_refused():
    @attrs.define
    class Cents:
        amount: int = attrs.field(converter=lambda units: units * 100)

    @dataclasses.dataclass
    class Stamped:
        marks: list[str]

        def __post_init__(self):
            self.marks.append("seen")

    stamped = Stamped([])
    for value, path in ((Cents(1), "$.amount"), (stamped, "$.marks")):
        with pytest.raises(CodecError) as caught:
            Codec().encode(value, type(value))
        assert caught.value.path == path
    assert stamped.marks == ["seen"]


@pytest.mark.parametrize("declare", [attrs.define, attrs.frozen, dataclasses.dataclass])
def test_a_failure_crosses_as_its_fields(declare):
    @declare
    class Declined(Failure):
        code: int

    found = again(Declined(51))
    assert (type(found), found.code, found.args) == (Declined, 51, (51,))


def test_hints_that_look_alike_do_not_share_a_function():
    assert Codec().encode([1], list[Literal[1]]) == b"[1]"
    assert Codec().encode([True], list[Literal[True]]) == b"[true]"


def test_plain_codecs_share_their_functions_and_a_copy_does_not():
    assert Codec().decoder(list[Add]) is Codec().decoder(list[Add])
    assert Codec().copy().decoder(list[Add]) is not Codec().decoder(list[Add])


def test_threads_that_compile_at_once_get_one_working_function():
    codec, start = Codec().copy(), threading.Barrier(8)

    def compile_and_use(_):
        start.wait()
        encode = codec.encoder(Add)
        return encode, encode(Add(Negate(1), 2))

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(compile_and_use, range(8)))) == 1


def test_importing_the_codec_loads_no_heavy_library():
    script = (
        "import sys, yieldwork.codecs\n"
        "print([m for m in ('temporalio', 'pydantic', 'google.protobuf') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
