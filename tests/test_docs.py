"""Every `python` block in the manual runs.

A page's blocks are joined into one test module. Its top level runs, then its `test_` functions,
then `async def main(client)`, if it has one, against a real server.
"""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from tests.conftest import ROOT
from yieldwork.dsl import ActivityOptions, StartOptions
from yieldwork.interpreters.kernel.table import TABLE

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name(page):
    return page.name


def run_code(page, tmp_path):
    code = "\n\n".join(BLOCK.findall(page.read_text()))
    if "async def main(" in code:
        code += "\n\nasync def test_main(temporal_client):\n    await main(temporal_client)\n"
    (tmp_path / "test_page.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "-q", "--snapshot-update", "--asyncio-mode=auto"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    passed = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    assert done.returncode in passed, done.stdout + done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_the_code_on_a_page_runs(page, tmp_path):
    run_code(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", BLOCK.sub("", page.read_text()))
    assert [each for each in targets if not (page.parent / each).exists()] == []


def test_the_readme_shows_the_snapshot_of_its_own_test(tmp_path):
    run_code(ROOT / "README.md", tmp_path)
    stored = (tmp_path / "__snapshots__" / "test_page.ambr").read_text().split("'''")[1]
    assert textwrap.dedent(stored).strip() in (ROOT / "README.md").read_text()


def test_the_manual_shows_the_diagram_that_explore_draws():
    drawn = (ROOT / "snapshots" / "test_diagram" / "test_the_order_saga.txt").read_text()
    assert drawn.strip() in (ROOT / "docs" / "testing.md").read_text()


def test_the_reference_has_every_command_and_option():
    reference = (ROOT / "docs" / "commands.md").read_text()
    names = [f"`{command.__name__}(" for command in TABLE if ".dsl." in command.__module__]
    names += [
        f"`{name}" for kind in (ActivityOptions, StartOptions) for name in kind.__optional_keys__
    ]
    assert [name for name in names if name not in reference] == []
