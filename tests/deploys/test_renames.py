"""A renamed field that has a default decodes with no error, so only the check can tell."""

import dataclasses

import attrs
import pydantic
import pytest

from tests.deploys.live import deployed, line, parked, refusal, save
from tests.deploys.shop import go
from yieldwork.codecs import Codec
from yieldwork.dsl import (
    Activity,
    Channel,
    Info,
    Program,
    Send,
    Signal,
    activity,
    workflow,
)
from yieldwork.testing import Simulation, check_replay
from yieldwork.testing.replay.renames import renames


@attrs.frozen
class Line:
    sku: str
    qty: int = 1


@attrs.frozen
class Renamed:
    sku: str
    quantity: int = 1


@attrs.frozen
class Gained:
    sku: str
    qty: int = 1
    gift: bool = False


@attrs.frozen
class Lost:
    sku: str


def migrating():
    codec = Codec()
    codec.migrate(Line, Renamed, lambda old: Renamed(old.sku, old.qty))
    return codec


def ordering(result=Line, message=Line, argument=Line):
    """A workflow whose values are all dropped, so that no later step shows a change."""
    amend = Channel("amend", message)

    @activity
    async def fetch() -> dict[str, list[result]]:
        return {"lines": [Line("tea", 40)] * 2}

    @activity
    async def pack(line: argument) -> None: ...

    @workflow
    def order() -> Program[None]:
        yield Activity(fetch)  # result
        yield Send(Channel("amend", Line), Line("tea", 40), to=(yield from Info()).id)
        yield Signal(amend)  # message
        yield Activity(pack, argument("tea", *[40][: len(attrs.fields(argument)) - 1]))  # argument
        yield Signal(go)

    return order, [fetch, pack]


async def test_a_rename_is_reported_at_its_line_until_it_has_a_migration(stored):
    order, activities = ordering()
    file = await stored(order, activities=activities)
    for crossing, path in ("result", "$.lines[0]"), ("message", "$"), ("argument", "$"):
        renamed = [ordering(**{crossing: Renamed})[0]]
        said = refusal(renamed, file, arguments=False)
        assert f"the stored qty at {path} would be ignored, and quantity would take a" in said
        assert said.count("would be ignored") == 1
        assert line(crossing, __file__) in said
    assert check_replay([ordering(Renamed, Renamed, Renamed)[0]], file, codec=migrating())
    for kind in Gained, Lost:
        assert check_replay([ordering(kind, kind, kind)[0]], file)


def taking(kind):
    @workflow
    def takes(line: kind) -> Program[None]:
        yield Signal(go)

    return takes


async def test_a_rename_in_an_input_is_reported(temporal_client, tmp_path):
    old = taking(Line)
    async with deployed(temporal_client, old):
        run = await parked(temporal_client, old, Line("tea", 40))
    await save(temporal_client, run.id, tmp_path / "history.json")
    sim = Simulation()
    sim.record(sim.start(old, Line("tea", 40))).save(tmp_path / "recording.json")
    said = refusal([taking(Renamed)], tmp_path)
    assert said.count("the stored qty at $ would be ignored") == 2
    assert check_replay([taking(Renamed)], tmp_path, codec=migrating())


@dataclasses.dataclass
class Cart:
    items: list[Renamed]


@dataclasses.dataclass
class CartV1:
    lines: list[Renamed]


@attrs.frozen
class Split:
    lost: Lost
    gained: Gained
    renamed: Renamed


class Model(pydantic.BaseModel):
    sku: str
    quantity: int = 1


class Aliased(pydantic.BaseModel):
    sku: str
    quantity: int = pydantic.Field(1, validation_alias=pydantic.AliasChoices("quantity", "qty"))


LINE = '{"sku":"tea","qty":40}'
SPLIT = f'{{"lost":{LINE},"gained":{LINE},"renamed":{LINE}}}'


def paths(codec, text, kind):
    return [each.split(" at ")[1].split()[0] for each in renames(codec, text.encode(), kind)]


@pytest.mark.parametrize(
    ("text", "kind", "found"),
    [
        (LINE, Model, ["$"]),
        (LINE, Aliased, []),
        (LINE, Renamed | None, ["$"]),
        (f"[{LINE}]", frozenset[Renamed], ["$[0]"]),
        (f'{{"7":{LINE}}}', dict[int, Renamed], ["$.7"]),
        ('{"sku":"tea","qty":1}', Renamed, ["$"]),
        ('{"_type":"Renamed","sku":"tea","qty":40}', Renamed | Cart, ["$"]),
        ('{"_type":"Gained","sku":"tea","qty":40}', Gained, []),
        (SPLIT, Split, ["$.renamed"]),
    ],
)
def test_a_rename_is_found_in_any_shape(text, kind, found):
    assert paths(Codec(), text, kind) == found


def test_a_migration_covers_only_its_own_class():
    assert paths(migrating(), SPLIT, Split) == []
    codec = Codec()
    codec.migrate(CartV1, Cart, lambda old: Cart(old.lines))
    assert paths(codec, f'{{"lines":[{LINE}]}}', Cart) == ["$.lines[0]"]


def test_a_migration_may_say_that_two_fields_are_unrelated():
    codec = Codec()
    codec.migrate(Line, Renamed, lambda old: Renamed(old.sku))
    assert paths(codec, LINE, Renamed) == []
