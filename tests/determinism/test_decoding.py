"""A run decodes its payloads again on each replay, so decoding is guarded too."""

import dataclasses
import functools
import time
import uuid
from datetime import UTC, datetime
from fractions import Fraction

import attrs
import pydantic
import pytest

from yieldwork.codecs import Codec
from yieldwork.dsl import Channel, NonDeterminism, Program, Signal, workflow
from yieldwork.dsl.failures import CodecError
from yieldwork.interpreters.determinism import watched
from yieldwork.testing import Simulation

FACTORIES = {
    "datetime.now": (datetime, datetime.now),
    "partial": (datetime, functools.partial(datetime.now, UTC)),
    "lambda": (datetime, lambda: datetime.now(UTC)),
    "time.time": (float, time.time),
    "uuid4": (uuid.UUID, uuid.uuid4),
}


def with_attrs(name, kind, **default):
    field = attrs.field(factory=default.get("default_factory"))
    return attrs.frozen(type(name, (), {"__annotations__": {"it": kind}, "it": field}))


def with_dataclass(name, kind, **default):
    return dataclasses.make_dataclass(name, [("it", kind, dataclasses.field(**default))])


def with_pydantic(name, kind, **default):
    return pydantic.create_model(name, it=(kind, pydantic.Field(**default)))


def with_pydantic_dataclass(name, kind, **default):
    body = {"__annotations__": {"it": kind}, "it": pydantic.Field(**default)}
    return pydantic.dataclasses.dataclass(type(name, (), body))


NESTINGS = [
    (with_attrs, with_attrs),
    (with_dataclass, with_dataclass),
    (with_pydantic, with_pydantic),
    (with_attrs, with_pydantic),
    (with_pydantic, with_dataclass),
    (with_dataclass, with_pydantic_dataclass),
]


@pytest.mark.parametrize("factory", FACTORIES)
@pytest.mark.parametrize(("outer", "inner"), NESTINGS)
def test_a_varying_default_is_refused_only_in_a_run_and_only_if_it_is_used(outer, inner, factory):
    kind, make = FACTORIES[factory]
    cls = outer("Batch", list[inner("Event", kind, default_factory=make)])
    free = Codec()
    value = free.decode(b'{"it":[{}]}', cls)
    strict = free.watched(watched)
    assert strict.decode(strict.encode(value, cls), cls) == value
    with pytest.raises(NonDeterminism, match=r"default of Event\.it|defaults of (Batch|Event)"):
        strict.decode(b'{"it":[{}]}', cls)
    assert len(free.decode(b'{"it":[{}]}', cls).it) == 1


@attrs.frozen
class Validated:
    n: int = attrs.field(validator=lambda *_: time.time())


@attrs.frozen
class Converted:
    n: int = attrs.field(converter=lambda n: n + 0 * time.time_ns())


@attrs.frozen
class Derived:
    n: int
    at: float = attrs.Factory(lambda self: self.n + time.time(), takes_self=True)


@dataclasses.dataclass
class Finished:
    n: int

    def __post_init__(self):
        time.time()


class Checked(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def recent(cls, n):
        return min(n, time.time_ns())


class Private(pydantic.BaseModel):
    n: int
    _at: float = pydantic.PrivateAttr(default_factory=lambda: time.time())


@pytest.mark.parametrize("cls", [Validated, Converted, Derived, Finished, Checked, Private])
def test_a_clock_in_a_classs_own_code_is_refused(cls):
    assert Codec().decode(b'[{"n":1}]', list[cls])[0].n == 1
    with pytest.raises(NonDeterminism, match=rf"of {cls.__name__}\b.*{__file__}:\d+: time\.time"):
        Codec().watched(watched).decode(b'[{"n":1}]', list[cls])


@attrs.frozen
class Old:
    n: int = attrs.field(validator=attrs.validators.ge(0))
    tags: list[str] = attrs.Factory(lambda: ["new"])


@attrs.frozen
class New:
    at: float


def test_hooks_and_migrations_are_named():
    codec = Codec()
    codec.migrate(Old, New, lambda old: New(time.time()))
    codec.register_unstructure_hook(Fraction, str)
    codec.register_structure_hook(Fraction, lambda text, _: Fraction(time.time()))
    strict = codec.watched(watched).copy()
    assert strict.decode(b'{"at":1}', New) == New(1)
    assert codec.decode(b'{"n":1}', New).at > 0 < codec.decode(b'"1"', Fraction)
    with pytest.raises(NonDeterminism, match="the migration from Old to New"):
        strict.decode(b'{"n":1}', New)
    with pytest.raises(NonDeterminism, match="the hook for Fraction"):
        strict.decode(b'"1"', Fraction | None)


def test_honest_defaults_and_refusals_are_as_they_were():
    strict = Codec().watched(watched)
    assert strict.decode(b'{"n":1}', Old) == Old(1, ["new"])
    with pytest.raises(CodecError, match="must be >= 0"):
        strict.decode(b'{"n":-1}', Old)


@dataclasses.dataclass
class Kept:
    at: float = dataclasses.field(init=False, default_factory=time.time)

    def __post_init__(self):
        pass


def test_a_default_that_the_payload_overrules_is_no_fault():
    strict = Codec().watched(watched)
    assert strict.decode(b'{"at":1}', Kept).at == 1
    with pytest.raises(NonDeterminism, match=r"Kept\.at"):
        strict.decode(b"{}", Kept)


def test_a_union_member_that_is_not_chosen_is_no_fault():
    loose = with_dataclass("Loose", float, default_factory=time.time)
    assert Codec().watched(watched).decode(b'{"n":1}', loose | Old) == Old(1)


@dataclasses.dataclass
class Event:
    at: float = dataclasses.field(default_factory=time.time)


events = Channel("events", Event)


@workflow
def listen() -> Program[float]:
    return (yield from Signal(events)).at


def test_a_run_stops_at_a_payload_that_a_client_may_read():
    codec = Codec()
    simulation = Simulation(workflows=[listen], codec=codec)
    run = simulation.start(listen)
    with pytest.raises(NonDeterminism, match=r"Event\.at, which the payload lacks"):
        run.send(Channel("events", dict[str, float]), {})
        run.result()
    assert codec.decode(b"{}", Event).at > 0


def test_nothing_is_watched_in_types_that_run_no_code():
    class Model(pydantic.BaseModel):
        at: datetime | None = None
        tags: list[str] = pydantic.Field(default_factory=list)

    @attrs.define
    class Plain:
        model: Model
        new: list[New] = attrs.Factory(list)

    asked = []
    codec = Codec().watched(lambda fn, what: asked.append(what) or fn)
    assert codec.decode(b'{"model":{}}', Plain) == Plain(Model())
    assert asked == []
    codec.decoder(Finished)
    assert len(asked) == 1
