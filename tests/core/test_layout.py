"""Imports point one way, and the kernel knows nothing of I/O."""

import ast
import subprocess
import sys
import tomllib
from importlib.util import resolve_name

import pytest

from tests.conftest import ROOT

LAYERS = [
    "dsl",
    "codecs",
    "interpreters.determinism",
    "interpreters.kernel",
    "interpreters.sdk",
    "interpreters.workflow",
    "interpreters.client",
    "testing",
    "cli",
]
WORLDLY = {"temporalio", "asyncio", "socket", "subprocess", "threading", "time", "os", "pathlib"}


def imports(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def breaches(layer, source, package):
    later = [f"yieldwork.{each}." for each in LAYERS[LAYERS.index(layer) + 1 :]]
    outside = WORLDLY if layer in ("dsl", "interpreters.kernel") else ()
    return [
        name
        for name in imports(source, package)
        if f"{name}.".startswith(tuple(later)) or name.partition(".")[0] in outside
    ]


def package_of(path):
    return ".".join(("yieldwork", *path.relative_to(ROOT).parent.parts))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    files = list((ROOT / layer.replace(".", "/")).rglob("*.py"))
    found = {path.name: breaches(layer, path.read_text(), package_of(path)) for path in files}
    assert files and {name: each for name, each in found.items() if each} == {}


@pytest.mark.parametrize(
    "line", ["from ..client import Client", "from .. import sdk", "import asyncio"]
)
def test_an_import_the_wrong_way_is_seen(line):
    assert breaches("interpreters.kernel", line, "yieldwork.interpreters.kernel")


def test_the_simulation_loads_without_temporal():
    code = "import sys, yieldwork.dsl, yieldwork.testing; sys.exit('temporalio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT / "docs").returncode == 0


def test_every_package_is_listed_for_the_build():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    tops = {layer.partition(".")[0] for layer in LAYERS}
    found = {package_of(path) for top in tops for path in (ROOT / top).rglob("*.py")}
    assert sorted(listed) == sorted(found)
