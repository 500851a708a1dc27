"""Every `python` block in the manual runs.

A page's blocks are joined into one test module. Its top level runs, then its `test_` functions,
then `async def main(client)`, if it has one, against a real server.
"""

import os
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name(page):
    return page.name


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_the_code_on_a_page_runs(page, tmp_path):
    code = "\n\n".join(BLOCK.findall(page.read_text()))
    if "async def main(" in code:
        code += "\n\nasync def test_main(temporal_client):\n    await main(temporal_client)\n"
    (tmp_path / "test_page.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "-q", "--snapshot-update", "--asyncio-mode=auto"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    passed = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    assert done.returncode in passed, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", BLOCK.sub("", page.read_text()))
    assert [each for each in targets if not (page.parent / each).exists()] == []
