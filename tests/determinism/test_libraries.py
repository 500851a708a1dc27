"""A sample of the calls that `python -m tests.determinism.libraries` makes into real libraries."""

import pytest

from tests.determinism.libraries import Outcome, cold_and_warm, faults
from tests.determinism.library_calls import IMPURE, PURE

#: The start of each call's expression, and whether it is refused.
SAMPLE = {
    "babel.numbers.format_currency": False,
    "DAY in holidays": False,
    "mimetypes.guess_type": False,
    "gzip.open(io.BytesIO": False,
    "PAID.labels": False,
    'pyarrow.table(ORDERS).sort_by("cents")': False,
    'dateutil.parser.parse("2024': True,
    "babel.dates.format_date(": True,
    "mimetypes.read_mime_types": True,
}
CALLS = {
    start: next(call for call in PURE + IMPURE if call.expression.startswith(start))
    for start in SAMPLE
}


def test_the_sample_has_the_same_verdicts_cold_and_warm():
    outcomes = cold_and_warm(list(CALLS.values()))
    assert [fault for call, pair in outcomes.items() for fault in faults(call, *pair)] == []
    assert {start: bool(outcomes[call][0].refusal) for start, call in CALLS.items()} == SAMPLE


PASSED, REFUSED = Outcome(None, "1"), Outcome("moneyed, arrow: `with unguarded():`", "1")


@pytest.mark.parametrize(
    ("call", "cold", "warm", "fault"),
    [
        (PURE[0], REFUSED, PASSED, "refused in only one process"),
        (PURE[0], PASSED, Outcome(None, "2"), "gave 1 cold and 2 warm"),
        (PURE[0], Outcome("no", "1"), Outcome("no", "1"), "lacks the library or the way out"),
        (IMPURE[0], PASSED, PASSED, "was not refused"),
    ],
)
def test_each_kind_of_fault_is_reported(call, cold, warm, fault):
    (found,) = faults(call, cold, warm)
    assert found.startswith(fault)
