"""Our check and guard beside the SDK's sandbox, on the same ways to go wrong."""

import importlib
import inspect
import pathlib
import socket
import threading
import uuid
import warnings

import pytest
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxRestrictions

from tests.determinism import catalogue
from yieldwork.dsl import NonDeterminism, Sleep
from yieldwork.interpreters.determinism import check, guarded

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "determinism.md"
KINDS = {
    "direct": "Direct",
    "aliased": "Aliased",
    "library": "In a library",
    "state": "Module state",
    "unseen": "Out of sight",
}


@pytest.fixture
def place(tmp_path):
    (tmp_path / "rates").write_text("1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield catalogue.Place(str(tmp_path / "rates"), listener.getsockname()[1])


def ours(function, place):
    def program():
        yield Sleep(1)
        return function(place)

    if check(program):
        return "refused at registration"
    steps = program()
    guarded(next, steps)
    try:
        guarded(next, steps, None)
    except NonDeterminism:
        return "stopped at the call"
    return "missed"


async def sandboxes(worker, title, kind, place):
    async def run():
        return await worker.client.execute_workflow(
            catalogue.Sandboxed.run,
            args=[title, *place],
            id=str(uuid.uuid4()),
            task_queue=worker.task_queue,
        )

    first = await run()
    if first == "refused":
        return "stopped at the call"
    if kind != "state":
        return "missed"
    catalogue.look_up_price(title)
    return "isolated" if await run() == first else "missed"


async def test_the_documented_table_is_what_happens(temporal_server, place):
    lines = ["| Kind | Workflow code | yieldwork | SDK sandbox |", "|---|---|---|---|"]
    queue = str(uuid.uuid4())
    worker = Worker(temporal_server.client, task_queue=queue, workflows=[catalogue.Sandboxed])
    async with worker:
        for title, (kind, function) in catalogue.CASES.items():
            here, there = ours(function, place), await sandboxes(worker, title, kind, place)
            assert (here == "missed") == (kind == "unseen"), title
            assert here != "missed" or there == "missed", title
            lines.append(f"| {KINDS[kind]} | {title} | {here} | {there} |")

    table = "\n".join(lines)
    documented = PAGE.read_text().split("<!-- determinism table -->")[1].split("<!-- end -->")[0]
    assert documented.strip() == table, f"{PAGE.name} should have this table:\n{table}"


def restricted(path, matcher):
    """The dotted name of each public function that one of the SDK's matchers restricts."""
    for name, child in matcher.children.items():
        yield from restricted([*path, name], child)
    if matcher.match_self:
        yield ".".join(part for part in path if part != "__call__")
    for name in matcher.use - {"*"}:
        yield ".".join([*path, name])
    if "*" in matcher.use and (module := load(".".join(path))):
        for name, member in vars(module).items():
            public = name in getattr(module, "__all__", [name]) and not name.startswith("_")
            if public and inspect.isroutine(member) and name not in matcher.exclude:
                yield ".".join([*path, name])


def load(name):
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module(name)
    except ImportError:
        return None


def test_whatever_the_sandbox_restricts_is_refused_unless_it_is_harmless(module, monkeypatch):
    monkeypatch.setattr(threading, "excepthook", threading.__excepthook__)  # pytest has its own.
    names = sorted(
        name.removeprefix("__builtins__.")
        for name in restricted([], SandboxRestrictions.invalid_module_members_default)
    )
    packages = sorted({name.partition(".")[0] for name in names if "." in name})
    header = f"import {', '.join(filter(load, packages))}\ndef program():\n    yield\n"
    written = module(header + "".join(f"    {name}()\n" for name in names))
    refused = {names[finding.line - 4] for finding in check(written.program)}

    def exists(name):
        try:
            return callable(eval(name, vars(written)))
        except AttributeError, NameError:
            return False

    assert len(refused) > 400
    assert set(filter(exists, set(names) - refused)) <= {
        *("breakpoint", "selectors.abstractmethod", "selectors.namedtuple"),
        *("getopt.getopt", "getopt.gnu_getopt", "glob.escape", "glob.translate"),
        *("os.fsdecode", "os.fsencode", "os.fspath", "os.strerror"),
        *("socket.htonl", "socket.htons", "socket.ntohl", "socket.ntohs"),
        *("socket.inet_aton", "socket.inet_ntoa", "socket.inet_ntop", "socket.inet_pton"),
    }
