"""Each example, as a user runs it: in a process of its own, on a real server."""

import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

NAMES = sorted({path.stem for path in ROOT.glob("examples/*.py")} - {"__init__", "embedded"})


def python(*words, cwd=ROOT):
    done = subprocess.run([sys.executable, "-m", *words], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


@pytest.mark.parametrize("name", [name for name in NAMES if name != "demo"])
def test_an_example_prints_its_outcome(name, snapshot):
    assert python(f"examples.{name}").strip() == snapshot


def test_the_demo_shows_a_success_and_an_undo_under_both_interpreters():
    shown = python("examples.demo")
    for text in ("(client.start", "(client.interpret", "return Receipt", "raise Undeliverable"):
        assert shown.count(text) == 2, shown
    assert shown.endswith("The shop holds payments for orders 1 and 3\n")


def test_the_table_of_examples_lists_each():
    table = (ROOT / "examples" / "README.md").read_text()
    assert [name for name in NAMES if f"]({name}.py)" not in table] == []


def test_the_examples_pass_strict_mypy(tmp_path):
    # From the root, mypy takes codecs/ for the standard library's.
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for folder in ("dsl", "codecs", "interpreters", "testing"):
        shutil.copytree(ROOT / folder, tmp_path / "yieldwork" / folder)
    report = python("mypy", "--strict", "--follow-imports=silent", "-p", "examples", cwd=tmp_path)
    assert report.startswith("Success")
