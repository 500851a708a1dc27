"""Imports point one way, never in a circle, and the kernel knows nothing of I/O."""

import ast
import graphlib
import re
import subprocess
import sys
import tomllib
from importlib.util import resolve_name

import pytest

from tests.conftest import ROOT

#: Each may import only those before it.
LAYERS = [
    "dsl",
    "codecs",
    "interpreters.introspection",
    "interpreters.determinism",
    "interpreters.protocol",
    "interpreters.maps",
    "interpreters.kernel",
    "interpreters.transcript",
    "interpreters.local",
    "interpreters.sdk",
    "interpreters.storage",
    "interpreters.workflow",
    "interpreters.client",
    "testing.simulation",
    "testing.replay",
    "testing.exploration",
    "cli",
]
WITHOUT_IO = (
    "dsl",
    "interpreters.protocol",
    "interpreters.maps",
    "interpreters.kernel",
    "interpreters.local",
)
IO = {"temporalio", "asyncio", "socket", "subprocess", "threading", "time", "os", "pathlib"}
KERNEL = "yieldwork.interpreters.kernel"
CPYTHON = re.compile(r"\b_getframe\(|\.(f_(back|code|lasti)|gi_\w+|co_\w+|tb_frame)\b|import dis\b")


def package_of(path):
    return ".".join(("yieldwork", *path.relative_to(ROOT).parent.parts))


FILES = {
    f"{package_of(path)}.{path.stem}".removesuffix(".__init__"): path
    for top in {layer.partition(".")[0] for layer in LAYERS}
    for path in (ROOT / top).rglob("*.py")
}


def imports(node, package, *, for_types=True):
    """The dotted names that are imported anywhere under a node, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{base}.{alias.name}" for alias in node.names)
    types_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if types_only and not for_types else ast.iter_child_nodes(node):
        yield from imports(child, package, for_types=for_types)


def module_in(name):
    return name if name in FILES else name.rpartition(".")[0]


def forbidden(layer, source, package):
    later = tuple(f"yieldwork.{each}." for each in LAYERS[LAYERS.index(layer) + 1 :])
    return [
        name
        for name in imports(ast.parse(source), package)
        if f"{name}.".startswith(later)
        or (layer in WITHOUT_IO and name.partition(".")[0] in IO)
        or (not package.startswith(KERNEL) and module_in(name).startswith(f"{KERNEL}."))
    ]


def require_no_circle(sources):
    graph = {
        module: {module_in(name) for name in imports(ast.parse(text), package, for_types=False)}
        for module, (text, package) in sources.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    paths = [path for name, path in FILES.items() if f"{name}.".startswith(f"yieldwork.{layer}.")]
    found = {path: forbidden(layer, path.read_text(), package_of(path)) for path in paths}
    assert paths and {path: each for path, each in found.items() if each} == {}


@pytest.mark.parametrize(
    ("layer", "line"),
    [
        ("interpreters.kernel", "from ..client import Client"),
        ("interpreters.kernel", "from .. import sdk"),
        ("interpreters.kernel", "import asyncio"),
        ("interpreters.local", "from ..kernel.scope import Scope"),
        ("testing.simulation", "def late():\n    from ..replay import check_replay"),
    ],
)
def test_an_import_the_wrong_way_is_seen(layer, line):
    assert forbidden(layer, line, f"yieldwork.{layer}")


def test_no_modules_import_each_other_in_a_circle():
    require_no_circle({name: (path.read_text(), package_of(path)) for name, path in FILES.items()})


def test_a_circle_is_seen():
    sources = {"p.a": ("from .b import x", "p"), "p.b": ("def f():\n    from .a import y", "p")}
    with pytest.raises(graphlib.CycleError):
        require_no_circle(sources)


def test_each_package_says_what_it_may_import():
    packages = [path for path in FILES.values() if path.stem == "__init__"]
    texts = {path: ast.get_docstring(ast.parse(path.read_text())) or "" for path in packages}
    assert [path for path, text in texts.items() if not re.search(r"(?i)may\s+import", text)] == []


def test_only_introspection_reads_frames_and_bytecode():
    # `dsl` and `codecs` come before it, and read no more than a function's first line or its names.
    exempt = re.compile(r"\.(introspection|dsl|codecs)\b")
    elsewhere = (path for name, path in FILES.items() if not exempt.search(name))
    assert [path for path in elsewhere if CPYTHON.search(path.read_text())] == []


def test_the_simulation_loads_without_temporal():
    code = "import sys, yieldwork.dsl, yieldwork.testing; sys.exit('temporalio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT / "docs").returncode == 0


def test_every_package_is_listed_for_the_build():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert sorted(listed) == sorted({package_of(path) for path in FILES.values()})


def test_a_client_loads_neither_the_kernel_nor_a_worker():
    code = (
        "import sys; from yieldwork.interpreters.client import BlockingClient, Client; "
        "print([each for each in sys.modules if each.endswith(('.kernel', '.plugin', '.lint'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "docs") == b"[]\n"
