"""The guard on the standard library's newer functions, and on what `sys.monitoring` allows."""

import _thread
import compression.zstd
import datetime
import os
import pathlib
import subprocess
import sys
import time
import uuid
from concurrent import interpreters
from concurrent.futures import InterpreterPoolExecutor

import pytest

from yieldwork.dsl import NonDeterminism
from yieldwork.interpreters.determinism import guarded
from yieldwork.interpreters.introspection.formatting import format_value


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda path: uuid.uuid6(), r"uuid6.*NewId"),
        (lambda path: uuid.uuid7(), r"uuid7.*NewId"),
        (lambda path: uuid.uuid8(1, 2), r"uuid8.*NewId"),
        (lambda path: datetime.datetime.today(), "clock"),
        (lambda path: path.info.is_file(), r"Path\.info"),
        (lambda path: path.copy(path.with_name("b")), r"Path\.copy"),
        (lambda path: path.move(path.with_name("b")), r"Path\.move"),
        (lambda path: list(path.parent.walk()), r"Path\.walk"),
        (lambda path: list(path.parent.glob("*")), "files"),
        (lambda path: compression.zstd.open(path.with_name("b"), "w"), r"zstd\.open"),
        (lambda path: compression.zstd.ZstdFile(path), "files"),
        (lambda path: os.process_cpu_count(), "process_cpu_count"),
        (lambda path: os.reload_environ(), "reload_environ"),
        (lambda path: interpreters.create(), r"interpreters\.create"),
        (lambda path: interpreters.get_current().call(int), r"Interpreter\.call"),
        (lambda path: interpreters.create_queue().get_nowait(), r"Queue\.get_nowait"),
        (lambda path: InterpreterPoolExecutor(1).submit(int), "threads"),
    ],
)
def test_a_newer_function_is_stopped_before_its_effect(step, words, tmp_path):
    (path := tmp_path / "a").touch()
    assert path.info.is_file()  # It now has the answer in its cache.
    with pytest.raises(NonDeterminism, match=words):
        guarded(step, path)
    assert list(tmp_path.iterdir()) == [path]


def test_the_pure_ones_pass():
    def step():
        packed = compression.zstd.compress(b"a")
        matches = pathlib.Path("a/b.py").full_match("**/*.py")
        return uuid.uuid8(1, 2, 3), compression.zstd.decompress(packed), matches

    assert guarded(step) == step()


CALLERS = {
    "parameter": "def call(f): return f(1)",
    "beside its name": "def call(f): return f(abs(1))",
    "keyword": "def call(f): return f(*[1], **{})",
    "closure": "def call(f): return (lambda: f(1))()",
    "attribute": "def call(f): return types.SimpleNamespace(draw=f).draw(1)",
    "table": "def call(f): return {0: f}[0](1)",
    "choice": "def call(f): return (f if f is not abs else abs)(1)",
}


@pytest.mark.parametrize("folder", ["", "site-packages"])
@pytest.mark.parametrize("name", CALLERS)
def test_a_call_with_arguments_through_a_variable_stays_watched(name, folder, module):
    call = module(f"import types, yieldwork.dsl\n{CALLERS[name]}", "deployed", folder).call
    for _ in range(300):
        assert call(abs) == guarded(call, abs) == 1
    with pytest.raises(NonDeterminism, match="urandom"):
        guarded(call, os.urandom)


def test_such_a_call_in_a_hot_loop_is_switched_off():
    def draw(function, times):
        return [function(1) for _ in range(times)]

    guarded(draw, abs, 101)
    assert len(guarded(draw, os.urandom, 1)) == 1


@pytest.mark.parametrize("effect", [time.sleep, _thread.start_joinable_thread])
def test_an_audited_effect_is_stopped_at_a_call_that_is_switched_off(effect):
    def call(function, times):
        return [function(int if function is not time.sleep else 0) for _ in range(times)]

    guarded(call, callable, 101)
    with pytest.raises(NonDeterminism):
        guarded(call, effect, 1)


TAKEN = """
import sys
from yieldwork.dsl import Program, Sleep, workflow
from yieldwork.testing import Simulation

@workflow
def nap() -> Program[str]:
    yield Sleep(1)
    return "rested"

sys.monitoring.use_tool_id(3, "one")
sys.monitoring.use_tool_id(4, "other")
try:
    Simulation().execute(nap)
except Exception as error:
    print(type(error).__name__, error)
sys.monitoring.free_tool_id(3)
print(Simulation().execute(nap))
"""


def test_the_guard_says_which_tools_have_taken_its_ids(tmp_path):
    command = [sys.executable, "-c", TAKEN]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "UsageError the determinism guard needs tool id 3 or 4 of sys.monitoring, which other and "
        "one have taken; run this process without one of them",
        "rested",
    ], done.stderr


def test_newer_values_are_shown_with_no_hash_order():
    names = set("fedcba")
    shown = format_value([frozendict(to=names), sentinel("UNSET"), t"to {names}!"])
    ordered = "{'a', 'b', 'c', 'd', 'e', 'f'}"
    assert shown == f"""[{{'to': {ordered}}}, UNSET, t"to {{{ordered}}}!"]"""
