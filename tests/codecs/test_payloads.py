import dataclasses
import sys
import types
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Generic, TypeVar
from uuid import UUID

import pytest
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.common import RawValue
from temporalio.converter import DataConverter
from temporalio.worker.workflow_sandbox import SandboxRestrictions
from temporalio.worker.workflow_sandbox._importer import Importer
from temporalio.worker.workflow_sandbox._restrictions import RestrictionContext

from yieldwork.codecs import Codec, data_converter
from yieldwork.codecs.payloads import data_converter_for, from_payload, to_payload
from yieldwork.dsl.failures import CodecError

T = TypeVar("T")
STOCK = DataConverter.default.payload_converter
STRICT = data_converter.payload_converter


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class Line:
    sku: str
    weight: float | None


@dataclasses.dataclass
class Order:
    id: UUID
    placed: datetime
    lines: list[Line]
    tags: set[str]
    counts: dict[int, int]


ORDER = Order(UUID(int=1), datetime(2026, 1, 2, tzinfo=UTC), [Line("a", 1.5)], {"x"}, {1: 2})


def test_a_payload_is_plain_json():
    assert to_payload(b"1") == Payload(metadata={"encoding": b"json/plain"}, data=b"1")


@pytest.mark.parametrize("value", [ORDER, None, b"\xff", WorkflowExecution(workflow_id="w")])
def test_what_the_sdk_writes_is_read(value):
    assert Codec().decode(from_payload(STOCK.to_payload(value)), type(value)) == value


@pytest.mark.parametrize("value", [ORDER, None])
def test_the_sdk_reads_what_is_written(value):
    assert STOCK.from_payload(to_payload(Codec().encode(value, type(value))), type(value)) == value


@pytest.mark.parametrize("metadata", [{"encoding": b"binary/encrypted"}, {}])
def test_an_unknown_encoding_is_named_when_it_is_decoded(metadata):
    data = from_payload(Payload(metadata=metadata, data=b"1"))
    with pytest.raises(CodecError, match=f"'{metadata.get('encoding', b'').decode()}'"):
        Codec().decode(data, int)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Order, ORDER),
        (dict[int, list[Order]], {1: [ORDER]}),
        (tuple[Decimal, set[int]], (Decimal("1.0"), {1})),
        (Box[Line], Box(Line("a", None))),
        (int | None, None),
        (bytes, b"\xff"),
        (WorkflowExecution, WorkflowExecution(workflow_id="w")),
        (RawValue, RawValue(Payload(data=b"?"))),
        (None, {"a": [1]}),
    ],
)
def test_the_data_converter_writes_without_being_told_the_type(hint, value):
    assert STRICT.from_payloads(STRICT.to_payloads([value]), hint and [hint]) == [value]


def test_the_data_converter_is_strict_both_ways():
    with pytest.raises(CodecError, match=r"\$\[0\]\.sku"):
        STRICT.to_payloads([[Line(1, None)]])
    with pytest.raises(CodecError):
        STRICT.from_payloads(STOCK.to_payloads([None]), [str])


def test_a_data_converter_uses_its_codecs_hooks():
    codec = Codec()
    codec.register_unstructure_hook(Fraction, str)
    codec.register_structure_hook(Fraction, lambda text, _: Fraction(text))
    payload = data_converter_for(codec).payload_converter.to_payload([Fraction(1, 3)])
    assert payload.data == b'["1/3"]'


SANDBOXED = """
import dataclasses
from datetime import date, datetime
from pathlib import Path

@dataclasses.dataclass
class Visit:
    at: datetime
    days: list[date | None]
    either: "date | datetime"
    file: Path

proxied = type(datetime) is not type
visit = Visit(datetime(2026, 1, 2), [date(2026, 1, 2)], date(2026, 1, 2), Path("a"))
"""


def test_the_sandboxs_stand_ins_are_seen_through():
    codec, context = Codec().copy(), RestrictionContext()
    restrictions = SandboxRestrictions.default.with_passthrough_modules("yieldwork")
    with Importer(restrictions, context).applied():
        module = sys.modules["visits"] = types.ModuleType("visits")
        exec(SANDBOXED, vars(module))
        context.is_runtime = True
        data = codec.encode(module.visit, module.Visit)
        found = codec.decode(data, module.Visit)
    assert module.proxied
    assert module.visit == found
