import importlib.metadata
import json
import shlex
import sys
import uuid

import pytest

from tests.cli import shop
from tests.cli.console import ORDER
from tests.drivers import eventually
from yieldwork.interpreters.workflow import Worker

both = pytest.mark.parametrize("interpreter", ["worker", "client"])


def unique_order():
    id = uuid.uuid4().hex[:8]
    return id, json.dumps({"id": id, "amount": "1"})


@both
async def test_the_result_is_alone_on_stdout_and_the_stream_on_stderr(cli, interpreter):
    done = await cli("run", "shop:checkout", ORDER, "--in", interpreter)
    assert (done.status, done.out) == (0, '"12.50"\n'), done.err
    (line,) = [each for each in done.err.splitlines() if "Activity(charge" in each]
    assert line.endswith("  " + cli.line_of("Activity(charge"))
    assert "a stray print" in done.err


@both
async def test_a_failure_is_undone_and_named(cli, interpreter):
    done = await cli("run", "shop:checkout", '{"id": "7", "amount": "101"}', "--in", interpreter)
    assert (done.status, done.out, cli.ledger) == (1, "", ["reserve 7", "release hold-7"])
    assert done.err.endswith("failed: Declined: reason='over the limit'\n")
    assert "Traceback" not in done.err


@both
async def test_ctrl_c_undoes_even_on_the_embedded_server(cli, interpreter):
    process = cli.start(
        "run", "shop.py:approved", ORDER, "--in", interpreter, TEMPORAL_ADDRESS=None
    )
    await process.says(r"Signal\(approval\)")
    process.ctrl_c()
    await process.ended()
    assert (process.status, cli.ledger) == (130, ["reserve 7", "release hold-7"]), process.err
    assert "the embedded server at 127.0.0.1:" in process.err


async def test_a_second_ctrl_c_leaves_the_run_and_says_how_to_resume_it(cli, temporal_client):
    id = str(uuid.uuid4())
    process = cli.start("run", "shop:gates", '["a"]', "--id", id)
    await cli.begun("a")
    process.ctrl_c()
    await process.says("cancelling")
    process.ctrl_c()
    assert (await process.ended()).status == 130
    queue = (await temporal_client.sdk.get_workflow_handle(id).describe()).task_queue
    assert (
        f"`yieldwork worker shop --storage .yieldwork/storage --task-queue {queue}`" in process.err
    )


@pytest.mark.parametrize(
    ("interpreter", "ledger"), [("worker", []), ("client", ["release hold-7"])]
)
async def test_a_bug_ends_the_command_with_its_line(cli, interpreter, ledger):
    order = '{"id": "7", "amount": "1", "quantity": 0}'
    done = await cli("run", "shop:divides", order, "--in", interpreter)
    assert (done.status, cli.ledger) == (4, ["reserve 7", *ledger]), done.err
    last = done.err.splitlines()[-1]
    assert "ZeroDivisionError" in last and cli.line_of("12 //") in last
    assert "Traceback" not in done.err
    assert done.err.count("Activity(reserve") == 1


async def test_a_stuck_child_ends_the_command_too(cli):
    cli.edit("    return text\n", "    return text[99]\n")
    done = await cli("run", "shop:family", "1", TEMPORAL_ADDRESS=None)
    assert done.status == 4
    assert "child-1 is stuck, with nothing undone: IndexError" in done.err


async def test_workflow_code_may_log(cli):
    cli.edit(
        "    return text\n", "    import logging\n    logging.warning(text)\n    return text\n"
    )
    done = await cli("run", "shop:echo", '"noted"')
    assert done.status == 0 and "\nnoted\n" in done.err


async def test_children_and_continuations_are_served_and_shown(cli):
    done = await cli("run", "shop:family", "2", TEMPORAL_ADDRESS=None)
    assert done.out == '"round 1"\n'
    assert "[child-2]" in done.err and "[child-1]" in done.err


async def test_it_takes_no_task_from_the_workflows_own_queue(cli, temporal_client):
    queue = temporal_client.task_queue
    cli.edit("@workflow\ndef gates", f"@workflow(task_queue={queue!r})\ndef gates")
    theirs = await temporal_client.start(shop.echo, "theirs")
    cli.write("open-a", "")
    assert (await cli("run", "shop:gates", '["a"]')).status == 0
    history = await temporal_client.sdk.get_workflow_handle(theirs.id).fetch_history()
    assert len(history.events) == 2  # Started, and its first task scheduled.


async def test_the_embedded_server_has_every_named_queue_served(cli):
    cli.edit("Activity(charge, order)", 'Activity(charge, order, task_queue="billing")')
    assert (await cli("run", "shop:checkout", ORDER, TEMPORAL_ADDRESS=None)).out == '"12.50"\n'


async def test_ctrl_c_spares_a_run_that_someone_else_started(cli, temporal_client):
    id, order = unique_order()
    theirs = await temporal_client.start(shop.approved, shop.Order(id, shop.Decimal(1)))
    process = cli.start("run", "shop:approved", order)
    await process.says("exists")
    process.ctrl_c()
    assert (await process.ended()).status == 130
    history = await temporal_client.sdk.get_workflow_handle(theirs.id).fetch_history()
    assert "CANCEL" not in history.to_json()


async def test_a_repeated_id_gives_the_first_result_and_runs_nothing(cli, temporal_client):
    id, order = unique_order()
    first = cli.start("run", "shop:approved", order)
    await first.says(r"Signal\(approval\)")
    await temporal_client.handle(shop.approved, f"order-{id}").send(shop.approval, "ops")
    await first.ended()
    second = await cli("run", "shop:approved", order)
    assert (first.out, second.out, cli.ledger) == ('"ops"\n', '"ops"\n', [f"reserve {id}"])


async def test_an_existing_run_that_cannot_be_used_is_not_called_a_failure(cli):
    id = ["--id", str(uuid.uuid4())]
    await cli("run", "shop:echo", '"text"', *id)
    assert "another workflow" in (await cli("run", "shop:checkout", ORDER, *id)).complaint(2)
    cli.edit("False) -> Program[str]", "False) -> Program[int]")
    done = await cli("run", "shop:echo", '"text"', *id)
    assert done.status == 2 and "completed, but this cannot be read" in done.err


async def test_task_queue_hands_the_run_to_its_workers(cli, temporal_client):
    id, queue = str(uuid.uuid4()), temporal_client.task_queue
    process = cli.start("run", "shop:echo", '"hi"', "--task-queue", queue, "--id", id)
    await process.says(id)
    assert (await temporal_client.sdk.get_workflow_handle(id).describe()).history_length == 2
    async with Worker(temporal_client, workflows=[shop.echo]):
        await eventually(lambda: process.out)
    assert (await process.ended()).out == '"hi"\n'


@pytest.mark.parametrize("fails", ["false", "true"])
async def test_a_users_text_reaches_the_terminal_as_text(cli, fails):
    text = "[bold]x[/nothing] :smile: \x1b]0;title\x07 \x9b2J \x7f \u202e \U000e0001 é"
    cli.edit("    reason: str\n", "    reason: str\n    __str__ = lambda self: self.reason\n")
    done = await cli("run", "shop:echo", json.dumps(text), fails)
    assert (done.out + done.err).replace("\n", "").isprintable()
    if fails == "true":
        assert "Declined: [bold]x[/nothing] :smile: \\x1b]0" in done.err
    else:
        assert json.loads(done.out) == text


BANK = """
import contextlib
from fractions import Fraction
from yieldwork.codecs import Codec
from yieldwork.dsl import Activity, Program, workflow
from yieldwork.interpreters.workflow import Limits
from shop import note

class Bank:
    def __init__(self, share): self.share = share
    def keep(self, amount: Fraction) -> Fraction: return amount * self.share

@contextlib.asynccontextmanager
async def bank():
    yield Bank(Fraction(1, 2))
    note("closed")

codec = Codec()
codec.register_unstructure_hook(Fraction, str)
codec.register_structure_hook(Fraction, lambda text, _: Fraction(text))
tight = {"limits": Limits(payload_bytes=2)}
mistyped = {"max_concurent_activities": 1}

@workflow
def fee(amount: Fraction) -> Program[Fraction]:
    return (yield from Activity.method(Bank.keep, amount))
"""


async def test_objects_a_codec_and_options_can_be_supplied(cli):
    cli.write("bank.py", BANK)
    bare = ["run", "bank:fee", '"1/3"', "--codec", "bank:codec"]
    assert "Bank.keep needs an object" in (await cli(*bare)).complaint(2)
    command = [*bare, "--activities", "bank:bank"]
    assert ((await cli(*command)).out, cli.ledger) == ('"1/6"\n', ["closed"])
    assert "over the limit of 2" in (await cli(*command, "--options", "bank:tight")).complaint(2)
    mistyped = await cli(*command, YIELDWORK_OPTIONS="bank:mistyped")
    assert "did you mean max_concurrent_activities?" in mistyped.complaint(2)


@both
async def test_a_run_goes_on_when_its_stream_is_no_longer_read(cli, interpreter):
    words = shlex.join(["-m", "yieldwork.cli", "run", "shop:checkout", ORDER, "--in", interpreter])
    process = cli.spawn("sh", "-c", f"{sys.executable} {words} 2>&1 >result.json | head -1")
    await process.ended()
    assert (cli.folder / "result.json").read_text() == '"12.50"\n'


async def test_it_says_so_when_nobody_polls_the_queue(cli):
    process = cli.start("run", "shop:checkout", unique_order()[1], "--task-queue", "defualt")
    await process.says("no worker is polling task queue defualt")


async def test_it_tells_its_version(cli):
    done = await cli("--version")
    assert (done.status, done.out) == (0, f"yieldwork {importlib.metadata.version('yieldwork')}\n")
