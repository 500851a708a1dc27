"""Bad input is refused with a `CodecError`, after work that is linear in its size."""

from __future__ import annotations

import re
import subprocess
import sys
from typing import Literal, TypedDict

import attrs
import pytest
from cattrs.gen import make_dict_structure_fn

from tests.codecs.fuzz import PAYLOADS_A_CASE
from tests.conftest import ROOT
from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError


@attrs.frozen
class Not:
    of: Not | Always | None
    n: int = 0


@attrs.frozen
class Always:
    of: Not | Always | None
    n: str = ""


@attrs.frozen
class ChainV1:
    of: Chain | None
    old: int = 0


@attrs.frozen
class Chain:
    of: Chain | None
    new: int = 0


class Left(TypedDict):
    of: Left | Right | None
    side: Literal["left"]


class Right(TypedDict):
    of: Left | Right | None
    side: Literal["right"]


def generated_hooks(converter):
    for cls in (Not, Always):
        converter.register_structure_hook(cls, make_dict_structure_fn(cls, converter))


def with_migration():
    codec = Codec()
    codec.migrate(ChainV1, Chain, lambda old: Chain(old.of))
    return codec


def calls_made(action):
    """A measure of work that a busy machine does not change."""
    calls, before = [], sys.getprofile()
    sys.setprofile(lambda *_: calls.append(None))
    try:
        action()
    finally:
        sys.setprofile(before)
    return len(calls)


def assert_linear(action):
    action(2)
    small, large = (calls_made(lambda depth=depth: action(depth)) for depth in (6, 12))
    assert large < 2.6 * small
    action(40)


@pytest.mark.parametrize(
    ("codec", "hint"),
    [(Codec(), Not), (Codec(generated_hooks), Not), (with_migration(), Chain)],
    ids=["union", "hooks", "migration"],
)
def test_untagged_recursive_data_is_refused_in_linear_time(codec, hint):
    def refuse(depth):
        with pytest.raises(CodecError) as caught:
            codec.decode(b'{"of":' * depth + b"1" + b"}" * depth, hint)
        assert len(str(caught.value)) < 1_000

    assert_linear(refuse)


def test_members_that_differ_only_after_the_recursive_field_are_read_in_linear_time():
    def read(depth):
        found = Codec().decode(b'{"of":' * depth + b"null" + b',"n":1}' * depth, Not | Always)
        assert repr(found).count("Not(") == depth

    assert_linear(read)


def test_a_recursive_union_of_dicts_is_written_in_linear_time():
    def write(depth):
        value = None
        for _ in range(depth):
            value = {"of": value, "side": "right"}
        assert Codec().encode(value, Left | Right).count(b'"Right"') == depth

    assert_linear(write)


def test_only_the_first_of_many_bad_items_is_looked_at():
    def refuse(data):
        with pytest.raises(CodecError, match=r"\$\[0\]"):
            Codec().decode(data, list[bytes])

    refuse(b"[1]")
    many = b"[%b1]" % (b"1," * 10_000)
    assert calls_made(lambda: refuse(many)) < 2 * calls_made(lambda: refuse(b"[1]"))


@pytest.mark.parametrize("hint", [Not, Left])
def test_the_deepest_value_that_may_be_written_is_read_with_stack_to_spare(hint):
    value = None
    for _ in range(100):
        value = Not(value) if hint is Not else {"of": value, "side": "left"}

    def from_depth(frames):
        if frames:
            return from_depth(frames - 1)
        return Codec().decode(Codec().encode(value, hint), hint)

    assert from_depth(150) == value


def test_damaged_payloads_raise_nothing_else_within_the_caps():
    command = [sys.executable, "-m", "tests.codecs.fuzz", "160"]
    output = subprocess.check_output(command, cwd=ROOT, text=True, timeout=150)
    decoded, refused = map(int, re.findall(r"\d+", output))
    assert refused > decoded > 0 and decoded + refused == 160 * PAYLOADS_A_CASE
