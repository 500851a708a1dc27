from decimal import Decimal

import attrs
import pytest

from yieldwork.codecs import Codec
from yieldwork.dsl.failures import CodecError, UsageError


@attrs.frozen
class FeeV1:
    euros: int


@attrs.frozen
class FeeV2:
    cents: int = 0


@attrs.frozen
class Fee:
    cents: int = 0
    currency: str = "USD"


@attrs.frozen
class Waived:
    reason: str


@pytest.fixture
def codec():
    codec = Codec()
    codec.migrate(FeeV1, FeeV2, lambda old: FeeV2(old.euros * 100))
    codec.migrate(FeeV2, Fee, lambda old: Fee(old.cents, "EUR"))
    return codec


@pytest.mark.parametrize(
    ("data", "fee"),
    [
        (b'{"cents":5,"currency":"GBP"}', Fee(5, "GBP")),
        (b'{"cents":5,"currency":"GBP","later":1}', Fee(5, "GBP")),
        (b'{"cents":5}', Fee(5, "EUR")),
        (b'{"euros":5}', Fee(500, "EUR")),
    ],
)
def test_each_shape_in_a_chain_is_read_although_the_newest_would_take_them_all(codec, data, fee):
    assert codec.decode(data, Fee) == fee
    assert codec.copy().decode(b'{"a":[%b]}' % data, dict[str, list[Fee | None]]) == {"a": [fee]}


@pytest.mark.parametrize("tag", [b"", b'"_type":"FeeV1",', b'"_type":"Fee",'])
def test_an_old_shape_is_read_inside_a_union(codec, tag):
    assert codec.decode(b'{%b"euros":5}' % tag, Fee | Waived) == Fee(500, "EUR")


def test_damaged_new_data_is_not_taken_for_old_data(codec):
    with pytest.raises(CodecError, match=r"\$\.currency"):
        codec.decode(b'{"cents":5,"currency":7}', Fee)


def test_an_old_value_is_not_written(codec):
    with pytest.raises(CodecError):
        codec.encode(FeeV2(1), Fee)


def test_a_scalar_can_be_migrated():
    codec = Codec()
    codec.migrate(int, Decimal, lambda cents: Decimal(cents) / 100)
    assert codec.decode(b'[150,"150"]', list[Decimal]) == [Decimal("1.5"), Decimal(150)]


@pytest.mark.parametrize("upgrade", [lambda old: 1 / 0, lambda old: old, lambda old: Fee("5")])
def test_a_faulty_upgrade_is_a_refusal(upgrade):
    codec = Codec()
    codec.migrate(FeeV2, Fee, upgrade)
    with pytest.raises(CodecError, match="a migration failed"):
        codec.decode(b'{"cents":5}', Fee)


def test_a_circle_of_migrations_is_refused(codec):
    with pytest.raises(UsageError, match="circle"):
        codec.migrate(Fee, FeeV1, lambda new: FeeV1(0))


def price(kind, name="Price"):
    return attrs.make_class(name, {"amount": attrs.field(type=kind)}, frozen=True)


@pytest.mark.parametrize(
    ("before", "after"),
    [(int, Decimal), (int, float), (int, int), (int, int | None), (list[int], list[float])],
)
@pytest.mark.parametrize("name", ["Price", "PriceV1"])
def test_a_migration_that_could_never_run_is_refused(before, after, name):
    old, new = price(before, name), price(after)
    with pytest.raises(UsageError, match="would never run"):
        Codec().migrate(old, new, lambda cents: new(cents.amount // 100))


def test_the_same_keys_are_allowed_where_old_data_does_not_fit():
    codec, old, new = Codec(), price(str), price(int)
    codec.migrate(old, new, lambda text: new(int(text.amount)))
    assert codec.decode(b'{"amount":"950"}', new) == new(950)


def test_the_same_keys_are_allowed_to_rename_a_unions_member():
    codec, old, new = Codec(), price(int, "Cost"), price(int)
    codec.migrate(old, new, lambda cost: new(**attrs.asdict(cost)))
    assert codec.decode(b'{"_type":"Cost","amount":950}', new | Waived) == new(950)


def test_the_same_keys_can_be_vouched_for():
    codec, old, new = Codec(), price(int, "Cents"), price(Decimal)
    codec.migrate(old, new, lambda cents: new(Decimal(cents.amount) / 100), same_keys=True)
    assert codec.decode(b'{"_type":"Cents","amount":950}', new | Waived) == new(Decimal("9.5"))
