import io
import sys
from decimal import Decimal

import pytest

from tests.cli import shop
from tests.cli.console import ORDER
from yieldwork.cli.arguments import decode
from yieldwork.cli.outcomes import Misuse
from yieldwork.codecs import Codec
from yieldwork.dsl.workflows import workflow_definition

EXPECTED = [shop.Order("7", Decimal("12.50"))]


def decoded(*words):
    return decode(words, workflow_definition(shop.checkout).signature, Codec())


@pytest.mark.parametrize("text", [ORDER, f"\ufeff{ORDER}", ORDER.replace(",", ",\r\n") + "\r\n"])
def test_a_file_is_read_as_editors_save_it(tmp_path, text):
    (tmp_path / "order.json").write_bytes(text.encode())
    assert decoded(f"@{tmp_path}/order.json") == EXPECTED


def test_an_argument_can_come_from_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(ORDER.encode())))
    assert decoded("@-") == EXPECTED


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], r"checkout\(order\) cannot take 0 arguments"),
        (['{"id": "7", "amount": "1", "quantty": 2}'], "'quantty'.*did you mean 'quantity'"),
        (['{"id": "7", "amount": "1", "amount": "2"}'], "duplicate key 'amount'"),
        (['{"id": 7, "amount": "1"}'], r"argument order: .* at \$\.id"),
        (['{\n"id": "7",\n}'], "is not JSON: .* line [23] column"),
        ([" "], "argument order is empty"),
        (["seven"], """for a string, write '"seven"'"""),
        (["order.json"], "write @order.json"),
        (["@absent.json"], r"\(@absent.json\) cannot be read: No such file"),
        (['"\udcff"'], "not UTF-8"),
        (["[" * 100_000], "nested too deeply"),
    ],
)
def test_a_refusal_names_the_cause(words, message):
    with pytest.raises(Misuse, match=message):
        decoded(*words)


def test_a_file_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "order.json").write_text(ORDER, encoding="utf-16")
    with pytest.raises(Misuse, match="save it as UTF-8"):
        decoded(f"@{tmp_path}/order.json")
