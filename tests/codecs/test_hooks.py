from datetime import date
from fractions import Fraction

import attrs
import pytest
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError, UsageError


@attrs.frozen
class Share:
    owner_id: int
    part: Fraction


def fractions():
    codec = Codec()
    codec.register_unstructure_hook(Fraction, str)
    codec.register_structure_hook(Fraction, lambda text, _: Fraction(text))
    return codec


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (list[Share], [Share(1, Fraction(1, 3))], b'[{"owner_id":1,"part":"1/3"}]'),
        (Fraction | None, None, b"null"),
        (dict[Fraction, int], {Fraction(1, 3): 1}, b'{"1/3":1}'),
        (Fraction | str, "1/3", b'"1/3"'),
        (Fraction | str, Fraction(1, 3), b'{"_type":"Fraction","_value":"1/3"}'),
    ],
)
def test_hooks_apply_wherever_their_type_sits(hint, value, data):
    for codec in (fractions(), fractions().copy()):
        assert codec.encode(value, hint) == data
        assert codec.decode(data, hint) == value


def test_one_codecs_hooks_do_not_reach_another():
    fractions().encoder(Fraction)
    with pytest.raises(UsageError):
        Codec().encoder(Fraction)


def test_a_hook_for_one_direction_leaves_the_other_alone():
    codec = Codec()
    assert codec.decode(b'"2026-01-02"', date) == date(2026, 1, 2)
    codec.register_structure_hook(date, lambda text, _: date(*map(int, text.split("/"))))
    assert codec.decode(b'["2026/1/2"]', list[date]) == [date(2026, 1, 2)]
    assert codec.encode(date(2026, 1, 2), date) == b'"2026-01-02"'


def test_a_hook_can_take_a_whole_union():
    codec = Codec()
    codec.register_structure_hook(int | date, lambda data, _: int(data))
    assert codec.decode(b'["1"]', list[date | int]) == [1]


def test_a_hook_factory_serves_a_family_of_types():
    def as_text(converter):
        is_number = (Fraction, complex).__contains__
        converter.register_unstructure_hook_factory(is_number, lambda cls: str)
        converter.register_structure_hook_factory(is_number, lambda cls: lambda text, _: cls(text))

    hint, value = tuple[Fraction, complex], (Fraction(1, 2), 1j)
    assert Codec(as_text).encode(value, hint) == b'["1/2","1j"]'
    assert Codec(as_text).decode(b'["1/2","1j"]', hint) == value


def test_fields_under_a_generated_cattrs_hook_stay_strict():
    def renamed(converter):
        rename = {"owner_id": override(rename="ownerId")}
        converter.register_unstructure_hook(
            Share, make_dict_unstructure_fn(Share, converter, **rename)
        )
        converter.register_structure_hook(Share, make_dict_structure_fn(Share, converter, **rename))
        converter.register_unstructure_hook(Fraction, str)
        converter.register_structure_hook(Fraction, lambda text, _: Fraction(text))

    codec, share = Codec(renamed), Share(1, Fraction(1, 2))
    assert codec.encode(share, Share) == b'{"ownerId":1,"part":"1/2"}'
    assert codec.decode(b'{"ownerId":1,"part":"1/2"}', Share) == share
    with pytest.raises(CodecError, match="expected int"):
        codec.decode(b'{"ownerId":1.9,"part":"1/2"}', Share)
    with pytest.raises(CodecError, match="expected int"):
        codec.encode(Share("1", Fraction(1)), Share)


def test_what_a_hook_raises_is_refused_with_its_path():
    with pytest.raises(CodecError, match=r"ZeroDivisionError.* at \$\.part"):
        fractions().decode(b'{"owner_id":1,"part":"1/0"}', Share)


def test_a_hook_cannot_let_another_class_through():
    class Half(Fraction):
        def __init__(self, *parts):
            self.of = "a cake"

    for value in (0.5, Half(1, 2)):
        with pytest.raises(CodecError):
            fractions().encode(value, Fraction)
    careless = Codec()
    careless.register_unstructure_hook(Fraction, lambda value: None)
    careless.register_structure_hook(Fraction, lambda data, _: data)
    with pytest.raises(CodecError, match="expected the hook to give Fraction"):
        careless.decode(b"1", Fraction)
    with pytest.raises(CodecError, match="come back as None"):
        careless.encode(Fraction(1), Fraction | None)
