import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

FOLDERS = ["dsl", "codecs", "interpreters", "testing", "cli"]
LINES = Path(__file__).with_name("lines.py")
REJECTED = {
    n for n, line in enumerate(LINES.read_text().splitlines(), 1) if line.endswith("rejected")
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A copy of the library as it is installed, with the lines to check beside it."""
    tree = tmp_path_factory.mktemp("types")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tree / "yieldwork" / folder)
    shutil.copy(LINES, tree)
    return tree


def output(tree, *words):
    command = [sys.executable, "-m", *words]
    return subprocess.run(command, cwd=tree, capture_output=True, text=True).stdout


def test_mypy_rejects_exactly_the_marked_lines(tree):
    report = output(tree, "mypy", "--strict", "--namespace-packages", "lines.py")
    assert {int(n) for n in re.findall(r"^lines.py:(\d+): error", report, re.M)} == REJECTED, report


def test_pyright_rejects_exactly_the_marked_lines(tree):
    report = output(tree, "pyright", "--outputjson", "--pythonpath", sys.executable, "lines.py")
    errors = json.loads(report[report.index("{\n") :])["generalDiagnostics"]
    found = {each["range"]["start"]["line"] + 1: each["message"] for each in errors}
    assert {n: found.get(n) for n in found.keys() ^ REJECTED} == {}


def test_the_type_check_sees_an_error_in_each_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # mypy would check the library that it names.
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder)
        (tmp_path / folder / "planted.py").write_text("number: int = 'one'\n")
    command = ["make", "--assume-old=setup", "types", f"VENV={sys.prefix}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert set(re.findall(r"(\w+)/planted.py:1: error", done.stdout)) == set(FOLDERS), done.stdout
