"""`list` and `status`."""

import subprocess
import sys

import pytest

from tests.cli import desk
from tests.cli.operating import until
from yieldwork.cli.problems import Problem


async def test_runs_that_share_a_cause_are_listed_together(op):
    *stuck, finished = await op.start(desk.parses, "x1", "x2", "0", "1")
    await finished.result()
    for run in stuck:
        await until(run, lambda status: status.state == "stuck")
    shared, single, rest = (await op("list", *op.mine)).out.split("\n\n")
    assert shared.startswith("2 runs of parses: stuck: ") and "bad line x2" in shared
    assert single.startswith("1 run of parses: stuck: ") and "ZeroDivisionError" in single
    assert rest.splitlines()[1].split()[:3] == [finished.id, "parses", "completed"]
    causes = {each["id"]: each["cause"] for each in (await op("list", *op.mine, "--json")).records}
    assert causes[stuck[0].id] == causes[stuck[1].id] != causes[stuck[2].id]
    assert causes[finished.id] is None
    some = await op("list", *op.mine, "--json", "--limit", "3")
    assert len(some.records) == 3 and "there are more" in some.err


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("no stock of 'tea' for order-a", "no stock of 'jam' for order-b", True),
        ("can't reach 10.0.0.1, it's 3f2a-11", "can't reach 10.0.0.22, it's 9c1b-07", True),
        ("HTTP 503", "HTTP 404", False),
        ("can't connect, it's down", "can't log in, it's down", False),
    ],
)
def test_a_cause_leaves_out_what_is_particular_to_a_run(first, second, same):
    causes = Problem("x", first).cause("order-a"), Problem("x", second).cause("order-b")
    assert (causes[0] == causes[1]) == same


async def test_text_from_a_run_alters_neither_a_terminal_nor_a_query(op):
    text = "\x1b[2J\x9b\u202e[red]' OR WorkflowId != '\ndone  forged"
    (run,) = await op.start(desk.parses, text)
    await until(run, lambda status: status.state == "stuck")
    lines = ("list", *op.mine), ("status", run.id), ("status", run.id[:-1])
    for words in (*lines, ("cancel", *op.mine, "--dry-run"), ("read", run.id, "x")):
        shown = "".join((await op(*words))[1:]).split("\n")
        assert all(line.isprintable() and not line.startswith("done") for line in shown), shown
    as_json = await op("status", run.id, "--json")
    assert as_json.out.strip().isprintable() and as_json.records[0]["id"] == run.id
    assert (await op("list", "--workflow", "x' OR WorkflowId != '")).out == ""


async def test_status_names_a_queue_that_nobody_polls(op):
    run = await op.client.start(desk.account, "a", task_queue=f"{op.prefix}nobody")
    assert f"nothing polls task queue {op.prefix}nobody" in (await op("status", run.id)).out


def test_help_loads_none_of_the_library(tmp_path):
    code = (
        "import sys; from yieldwork.cli.app import run_command; run_command(['--help']);"
        "sys.exit(any(each in sys.modules for each in ('temporalio', 'yieldwork.dsl')))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0
