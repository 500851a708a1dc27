"""The progress bar of a long exploration."""

import io
import sys

import pytest

from tests.explore.bank import balanced
from tests.explore.test_search import careless, transfer
from yieldwork.testing import explore
from yieldwork.testing.exploration import progress

SHOW_CURSOR = "\x1b[?25h"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def every_search_is_long(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")


def test_a_long_search_shows_a_bar_at_a_terminal(every_search_is_long, monkeypatch):
    unwatched = explore(balanced(transfer))
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    assert explore(balanced(transfer)) == unwatched
    pairs = sum(len(path.faults) == 2 for path in unwatched.paths)
    assert "plans of 2 faults" in terminal.getvalue()
    assert f"{pairs}/{pairs}" in terminal.getvalue()


def test_a_failure_takes_the_bar_away(every_search_is_long, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(AssertionError, match="fails with 2 faults"):
        explore(balanced(careless))
    assert sys.stderr is terminal
    assert SHOW_CURSOR in terminal.getvalue().rpartition("plans of 2 faults")[2]


def test_captured_output_has_no_bar(every_search_is_long, capfd):
    explore(balanced(transfer))
    assert capfd.readouterr() == ("", "")


def test_a_short_search_has_no_bar(monkeypatch):
    monkeypatch.setattr(progress, "monotonic", lambda: 0.0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    explore(balanced(transfer))
    assert terminal.getvalue() == ""
