import dataclasses
import uuid
from datetime import UTC, datetime
from typing import Literal
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import BaseModel, Field, RootModel

from yieldwork.codecs import Codec

PARIS = datetime(2027, 1, 1, 9, tzinfo=ZoneInfo("Europe/Paris"))
BERLIN = PARIS.replace(tzinfo=ZoneInfo("Europe/Berlin"))


def again(value):
    data = Codec().encode(value, type(value))
    found = Codec().decode(data, type(value))
    assert repr(Codec().decode(data, type(value), exact=True)) == repr(found)
    return found


class Patch(BaseModel):
    card: str | None = None
    coupon: str | None = None
    seats: int = Field(1, alias="seatCount")


class Closed(BaseModel, extra="forbid"):
    kind: Literal["closed"] = "closed"
    seats: int = 1
    notes: list[str] = Field(default_factory=list)


class Open(BaseModel, extra="allow"):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Card(BaseModel):
    last4: str | None = None


class Iban(BaseModel):
    iban: str | None = None


class Batch(BaseModel):
    patches: dict[str, list[Patch]] = {}
    method: Card | Iban | None = None


@pytest.mark.parametrize(
    "value",
    [
        Patch(card="new"),
        Patch(coupon=None, seatCount=1),
        Open(extra=1),
        Batch(patches={"a": [Patch(), Patch(seatCount=2)]}),
        Batch(method=Iban()),
        RootModel[list[Patch]]([Patch(card="new")]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unset_fields_stay_unset_and_keep_their_values(value):
    found = again(value)
    assert found == value
    assert found.model_dump(exclude_unset=True) == value.model_dump(exclude_unset=True)


def test_a_default_that_was_changed_in_place_is_kept():
    (value := Closed()).notes.append("a")
    assert again(value).notes == ["a"]


def test_other_readers_find_every_default_but_none():
    assert Codec().encode(Patch(), Patch) == b'{"seatCount":1,"__unset__":["seats"]}'


@pytest.mark.parametrize("value", [Patch(card="new"), Closed()], ids=repr)
def test_pydantic_alone_reads_what_is_written(value):
    assert type(value).model_validate_json(Codec().encode(value, type(value))) == value


@dataclasses.dataclass
class Slot:
    at: datetime


class Anchor(BaseModel, frozen=True):
    at: datetime


class Plan(BaseModel):
    anchor: Anchor
    times: list[datetime | None]
    by_name: dict[str, tuple[Slot, datetime]]
    unique: frozenset[Anchor]


@pytest.mark.parametrize(
    "value",
    [
        Plan(
            anchor=Anchor(at=PARIS),
            times=[PARIS, None, BERLIN],
            by_name={"a": (Slot(BERLIN), PARIS)},
            unique=frozenset({Anchor(at=PARIS)}),
        ),
        Anchor(at=datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS.tzinfo)),
        RootModel[list[datetime]]([PARIS]),
    ],
)
def test_a_zone_is_kept(value):
    assert repr(again(value)) == repr(value)


def test_july_is_not_an_hour_out():
    july = again(Anchor(at=PARIS)).at.replace(month=7)
    assert july.astimezone(UTC).hour == 7


def test_sets_are_sorted():
    cls = pydantic.create_model("Tags", words=(set[str], ...), pairs=(list[set[tuple[int]]], ...))
    value = cls(words=set("hgfedcba"), pairs=[{(10,), (9,), (-1,)}])
    data = b'{"words":["a","b","c","d","e","f","g","h"],"pairs":[[[-1],[9],[10]]]}'
    assert Codec().encode(value, cls) == data


def test_a_payload_without_notes_compares_equal_to_one_with_them():
    stored, now = b'{"card":null,"coupon":null,"seatCount":1}', Codec().encode(Patch(), Patch)
    assert Codec().comparable(stored, Patch) == Codec().comparable(now, Patch)
    assert Codec().comparable(b'{"seatCount":2}', Patch) != Codec().comparable(now, Patch)
