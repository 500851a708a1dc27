"""`lazy` imports in the user's modules, and `-X lazy_imports=all`."""

import importlib
import subprocess
import sys
import textwrap

import pytest

from yieldwork.codecs import Codec
from yieldwork.codecs.failures import FailureData, decode_failure
from yieldwork.dsl import NonDeterminism, UnknownFailure
from yieldwork.interpreters.determinism import check, find_dependencies, guarded
from yieldwork.interpreters.introspection import frames

UNUSED = {
    "__init__": "",
    "helpers": "import time\ndef stamp():\n    return time.time()\ndef double(n): return 2 * n",
    "store": "CACHE, HITS = {}, []",
    "where": "from temporalio import workflow\nINSIDE = workflow.unsafe.in_sandbox()",
    "heavy": "def crunch() -> int: ...",
    "settings": "import os, time\nREGION = os.environ.get('NONE', 'eu')\nLOADED = time.time()",
    "errors": """
        import attrs
        from yieldwork.dsl import Failure
        @attrs.define
        class Declined(Failure):
            code: int
    """,
    "bank": """
        from .errors import Declined
        from .models import Card
        async def charge(card: Card) -> None:
            raise Declined(51)
    """,
    "models": """
        import dataclasses, datetime
        @dataclasses.dataclass
        class Card:
            expires: datetime.date
    """,
}


@pytest.fixture
def flows(tmp_path, monkeypatch):
    """Imports source as the module `flows` of a package whose other modules are not loaded."""
    # Python remembers lazy imports by name, so each test has a package of its own.
    package = f"app_{tmp_path.name}"
    (tmp_path / package).mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def save(source):
        for name, text in {**UNUSED, "flows": source.replace("APP", package)}.items():
            (tmp_path / package / f"{name}.py").write_text(textwrap.dedent(text))
        return importlib.import_module(f"{package}.flows")

    yield save
    for name in [each for each in sys.modules if each.partition(".")[0] == package]:
        del sys.modules[name]


def is_loaded(module, sibling):
    return f"{module.__package__}.{sibling}" in sys.modules


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("lazy import time", "time.time()"),
        ("lazy from time import time as now", "now()"),
        ("lazy from .helpers import stamp", "stamp()"),
        ("lazy from . import helpers", "helpers.stamp()"),
        ("lazy import APP.helpers", "APP.helpers.stamp()"),
        ("lazy import APP.helpers as helpers", "helpers.stamp()"),
        ("__lazy_modules__ = ['APP.helpers']\nfrom APP.helpers import stamp", "stamp()"),
    ],
)
@pytest.mark.parametrize("seen_by", ["check", "guard"])
def test_a_clock_behind_a_lazy_import_is_refused(statement, call, seen_by, flows):
    module = flows(f"{statement}\ndef program():\n    yield {call}")
    assert not is_loaded(module, "helpers")
    if seen_by == "check":
        [finding] = check(module.program)
        assert "time.time() reads the clock" in finding.message
    else:
        with pytest.raises(NonDeterminism, match="reads the clock"):
            guarded(next, module.program())


def test_an_import_inside_a_step_may_do_what_any_import_may(flows):
    module = flows("lazy from .settings import REGION\ndef program():\n    yield REGION")
    assert guarded(next, module.program()) == "eu"


def test_lazy_state_is_followed_and_what_only_activities_use_stays_unloaded(flows):
    module = flows("""
        from yieldwork.dsl import activity
        lazy from . import heavy
        lazy from .store import CACHE, HITS
        LIMITS = {}
        @activity
        def fill() -> None:
            CACHE["a"] = heavy.crunch()
        def earlier():
            yield LIMITS
        def program():
            HITS.append(1)
            yield CACHE["a"]
    """)
    assert check(module.earlier) == []
    assert not is_loaded(module, "store")
    write, read = check(module.program)
    assert "changes `HITS`" in write.message
    assert "reads `CACHE`" in read.message
    assert not is_loaded(module, "heavy")


def test_an_import_that_fails_is_left_to_the_run(flows):
    module = flows("lazy import nowhere\ndef program():\n    yield nowhere.call()")
    assert check(module.program) == []
    with pytest.raises(ImportError):
        guarded(next, module.program())


def test_a_lazily_imported_activity_is_found(flows):
    module = flows("""
        from yieldwork.dsl import Activity
        lazy from . import heavy
        def program():
            yield Activity(heavy.crunch)
    """)
    assert [each.target.__name__ for each in find_dependencies(module.program)] == ["crunch"]


def test_a_failure_has_its_class_before_anything_has_used_the_name(flows):
    module = flows("lazy from .errors import Declined")
    sent = FailureData("Declined", fields='{"code":51}', module=f"{module.__package__}.errors")
    assert type(decode_failure(Codec(), sent)) is module.Declined


def test_a_failure_cannot_have_any_other_module_imported(flows):
    module = flows("")
    sent = FailureData("Lost", module=f"{module.__package__}.errors")
    assert type(decode_failure(Codec(), sent)) is UnknownFailure
    assert not is_loaded(module, "errors")


def test_a_clause_with_a_lazy_class_is_read_as_it_is_once_loaded(flows):
    module = flows("""
        lazy from .errors import Declined
        def program():
            try:
                try:
                    yield
                finally:
                    yield
            except Declined:
                pass
    """)
    running, error = module.program(), KeyError()
    next(running)
    running.throw(error)
    assert frames.uncaught_in_finally(running) == [error]
    frames.close(running)


SHOP = """
    from typing import TYPE_CHECKING
    from yieldwork.dsl import Activity, Program, workflow
    lazy import time
    lazy import nowhere
    lazy from . import bank, helpers, where
    __lazy_modules__ = ["APP.errors"]
    from .errors import Declined
    lazy from .models import Card

    if TYPE_CHECKING:
        from nowhere import Absent

    type Step[T] = Program[T]
    UNSET = sentinel("UNSET")

    def doubled(code: Absent) -> Absent:
        return helpers.double(code)

    @workflow
    def pay(card: Card, tip: int | UNSET = UNSET) -> Step[frozendict[str, int | bool]]:
        try:
            yield from Activity(bank.charge, card)
        except Declined as declined:
            return frozendict(code=doubled(declined.code), tip=tip is not UNSET, copy=where.INSIDE)

    @workflow
    def cheat(name: str) -> float:
        return getattr(time, name)()
"""
MAIN = """
import sys
sys.set_lazy_imports_filter(lambda importer, name, names: not str(importer).endswith("_pb2"))

import asyncio, datetime
from yieldwork.dsl import NonDeterminism
from yieldwork.interpreters.client import Client
from yieldwork.interpreters.workflow import Worker
from yieldwork.testing import Simulation
from APP import flows

card = flows.Card(datetime.date(2030, 1, 1))

async def main(address):
    client = await Client.connect(address, task_queue="APP")
    options = {"workflows": [flows.pay], "activities": [flows.bank.charge]}
    async with Worker(client, sandbox=sys.argv[1] == "sandbox", **options):
        print(await client.execute(flows.pay, card, flows.UNSET))

if sys.argv[1] == "simulation":
    print(Simulation(activities=[flows.bank.charge]).execute(flows.pay, card, flows.UNSET))
    try:
        Simulation().execute(flows.cheat, "time")
    except NonDeterminism:
        pass
    else:
        print("missed")
else:
    asyncio.run(main(sys.argv[2]))
"""


def run_python(folder, mode, *args):
    command = [sys.executable, "-X", f"lazy_imports={mode}", *args]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("mode", ["normal", "all"])
@pytest.mark.parametrize("host", ["simulation", "worker", "sandbox"])
def test_a_new_process_runs_a_workflow_with_lazy_imports(
    host, mode, flows, tmp_path, temporal_client
):
    (tmp_path / "main.py").write_text(MAIN.replace("APP", flows(SHOP).__package__))
    address = temporal_client.sdk.service_client.config.target_host
    done = run_python(tmp_path, mode, "main.py", host, address)
    if (host, mode) == ("sandbox", "all"):
        assert "UsageError: the SDK's sandbox does not work under" in done.stderr
    else:
        assert not done.stderr, done.stderr
        assert done.stdout == f"{frozendict(code=102, tip=False, copy=host == 'sandbox')}\n"


FIRST_STEP = """
import decimal, uuid
from yieldwork.dsl import NonDeterminism, unguarded
from yieldwork.interpreters.determinism import guarded
try:
    guarded(lambda: (print(decimal.Decimal(1)), unguarded(), uuid.uuid4()))
except NonDeterminism as error:
    print(error)
"""


def test_the_first_step_of_a_process_is_guarded_when_every_import_is_lazy(tmp_path):
    done = run_python(tmp_path, "all", "-c", FIRST_STEP)
    assert done.stdout.startswith("1\n<string>:6: uuid.uuid4() makes a new id"), done.stderr
