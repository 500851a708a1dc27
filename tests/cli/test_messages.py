"""`start`, `send`, `ask`, `read` and `cancel`, on one run."""

from decimal import Decimal

import pytest

from tests.cli import desk
from yieldwork.dsl import RunCancelled


async def test_a_run_from_start_to_result(op):
    id, queue = f"{op.prefix}ada", op.client.task_queue
    start = "start", "tests.cli.desk:account", '"ada"', "--id", id, "--task-queue", queue
    assert await op(*start) == (0, f"{id}\n", "")
    assert "started already" in (await op(*start)).err
    assert (await op("send", id, "deposit", "@-", stdin=b'{"amount": "10.50"}')).status == 0
    for _ in range(2):
        assert (await op("ask", id, "withdraw", '"3"', "--key", "k")).records == ["7.50"]
    assert (await op("read", id, "balance")).records == ["7.50"]
    assert (await op("read", id, "covers", '"8"')).records == [False]
    refused = await op("ask", id, "withdraw", '"9"')
    assert refused.status == 1 and "Overdrawn" in refused.err and "ada lacks 1.50" in refused.err
    assert (await op("send", id, "close", "--json")).outcomes == {id: "done"}
    assert await op.client.handle(desk.account, id).result() == Decimal("7.50")
    assert "it has closed, as completed" in (await op("send", id, "close")).complaint


MISTAKES = {
    "send IDx close": "did you mean ID",
    "send ID depsit 1": "has no signal depsit; it has: ",
    "send ID audit 1": "has no signal audit",
    "send ID tests.cli.desk:audit 1": "expected str",
    "send ID tests.cli.desk:balance 1": "is not the declaration of a signal",
    "send ID withdraw 1": "use `yieldwork ask`",
    "send ID deposit": "needs a value of type Deposit",
    'send ID deposit {"amont":"1"}': "did you mean 'amount'",
    "send ID close 1": "the value for close",
    "send ID close --module tests.cli.shop": "has no workflow account; it has checkout",
    "send ID": "write `yieldwork send ID NAME [VALUE]`",
    "send close --workflow account": "needs a --key",
    "ask ID withdraw ten": "is not JSON",
    "read ID covers": "needs a value of type Decimal",
    "cancel": "with either ID or --query",
    "cancel ID --workflow account": "with either ID or --query",
    "cancel --query= --yes": "it is empty",
    "cancel --ids x --state running": "not both",
    "cancel --state runing --yes": "running, completed",
    "cancel --query Nonsense --yes": "query",
    "cancel --state running --rate nan --yes": "--rate",
}


async def test_a_mistake_changes_nothing_and_says_what_is_right(op):
    (run,) = await op.start(desk.account, "ada")
    await run.read(desk.balance)
    history = op.client.sdk.get_workflow_handle(run.id).fetch_history
    before = len((await history()).events)
    for line, message in MISTAKES.items():
        complaint = (await op(*line.replace("ID", run.id).split())).complaint
        assert message in complaint or message.replace("ID", run.id) in complaint, line
    assert len((await history()).events) == before


async def test_cancel_undoes_and_records_the_reason(op):
    (run,) = await op.start(desk.account, "ada")
    await run.read(desk.balance)
    assert (await op("cancel", run.id, "--dry-run")).out.split() == ["planned", run.id, "cancel"]
    assert (await op("cancel", run.id, "--reason", "fraud")).status == 0
    with pytest.raises(RunCancelled):
        await run.result()
    assert desk.done == ["freeze ada"]
    history = await op.client.sdk.get_workflow_handle(run.id).fetch_history()
    assert history.to_json().count("fraud") == 1
