"""Defaults that C code calls, in models that workflow code builds."""

import dataclasses
import datetime
import functools
import random
import time

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field, RootModel, TypeAdapter

from yieldwork.dsl import NonDeterminism, Sleep
from yieldwork.interpreters.determinism import check, guarded

NOW = functools.partial(datetime.datetime.now, datetime.UTC)


class Event(BaseModel):
    at: float = Field(default_factory=time.time)


class Aliased(BaseModel):
    at: datetime.datetime = Field(default_factory=NOW, validation_alias=pydantic.AliasPath("t", 0))


class Filled(Event):
    @pydantic.model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"at": data["when"]} if "when" in data else data


class Note(BaseModel):
    text: str


class Draw(BaseModel):
    odds: int
    roll: float = Field(default_factory=random.random)


@dataclasses.dataclass
class Row:
    at: float = dataclasses.field(default_factory=time.time)


class Batch(BaseModel):
    events: list[Event] = []
    default: dict[str, Event | None] = {}
    aliased: Aliased | None = None
    filled: Filled | None = None
    either: Draw | Note | None = None
    row: Row | None = None
    more: Batch | None = None


class Envelope(BaseModel):
    event: Event = Field(default_factory=Event)


@pydantic.dataclasses.dataclass
class Parcel:
    event: Event
    at: float = Field(default_factory=time.time)


EVENTS = TypeAdapter(list[Event])
MADE_EARLIER = Event()

REFUSED = [
    (lambda: Batch(events=[{"at": 1}, {}]), "Event.at"),
    (lambda: Batch(default={"a": None, "b": {}}), "Event.at"),
    (lambda: Batch(more={"more": {"events": [{}]}}), "Event.at"),
    (lambda: Batch(aliased={}), "Aliased.at"),
    (lambda: Batch(filled={}), "Filled.at"),
    (lambda: Batch(either={"odds": 1}), "Draw.roll"),
    (lambda: Batch(row={}), "Row.at"),
    (lambda: Batch.model_validate({"events": [{}]}), "Event.at"),
    (lambda: Batch.model_validate_json('{"row": {}}'), "Row.at"),
    (lambda: Event.model_validate_strings({}), "Event.at"),
    (lambda: RootModel[list[Event]]([{}]), "Event.at"),
    (lambda: EVENTS.validate_python([{}]), "Event.at"),
    (lambda: EVENTS.validate_json(b"[{}]"), "Event.at"),
    (lambda: Envelope(), "Event.at"),
    (lambda: Parcel({}, at=1), "Event.at"),
    (lambda: Parcel({"at": 1}), "Parcel.at"),
]
HONEST = [
    lambda: Batch(events=[{"at": 1}], default={"a": None}, row={"at": 1}),
    lambda: Batch(aliased={"t": ["2026-01-02T00:00:00Z"]}),
    lambda: Batch(filled={"when": 1}),
    lambda: Filled(when=1),
    lambda: Batch(either={"text": "a"}),
    lambda: Batch(events=[MADE_EARLIER], row=Row(1)),
    lambda: Batch(events=({"at": n} for n in range(3))),
    lambda: EVENTS.validate_json(b'[{"at": 1}]'),
    lambda: Envelope(event={"at": 1}),
    lambda: Parcel({"at": 1}, 2),
]


@pytest.mark.parametrize(("step", "field"), REFUSED)
def test_a_default_that_ran_is_named_with_the_line(step, field):
    step()
    with pytest.raises(NonDeterminism, match=f"the default of {field}") as raised:
        guarded(step)
    assert str(raised.value).startswith(f"{__file__}:{step.__code__.co_firstlineno}: ")


@pytest.mark.parametrize("step", HONEST)
def test_a_default_that_the_result_does_not_hold_is_no_fault(step):
    assert guarded(step) == step()


def test_invalid_input_raises_pydantics_own_error():
    with pytest.raises(pydantic.ValidationError):
        guarded(lambda: Batch(events=3))
    with pytest.raises(pydantic.ValidationError):
        guarded(lambda: Batch.model_validate_json("{"))


class Stamp(msgspec.Struct):
    at: float = msgspec.field(default_factory=time.time)


class Stamped(msgspec.Struct):
    stamp: Stamp = msgspec.field(default_factory=Stamp)


def test_the_check_follows_a_struct_into_the_struct_that_is_its_default():
    def program():
        yield Sleep(1)
        Stamped(Stamp(1.0))
        return Stamped()

    [finding] = check(program)
    assert "the default of Stamp.at" in str(finding)
    assert finding.line == program.__code__.co_firstlineno + 3
