"""Payloads that release 0.1.0 wrote, some while it ignored a customisation. Never change them."""

import json
from pathlib import Path

import pytest

from tests.codecs.cases import Case, described, with_fractions
from yieldwork.codecs import Codec

LINES = Path(__file__).with_name("stored_payloads.jsonl").read_text().splitlines()


@pytest.mark.parametrize("line", LINES, ids=range(1, len(LINES) + 1))
def test_a_stored_payload_decodes_to_the_value_that_was_written(line):
    stored = json.loads(line)
    data, case = stored.pop("data").encode(), Case(**stored)
    names = case.names()
    hint, value = case.load(names)
    configure = names.get("configure")
    codec = Codec(configure) if configure else with_fractions()
    assert described(codec.decode(data, hint)) == described(value)
    if configure is None:
        assert codec.encode(value, hint) == data
