"""Finding runs in trouble, and the six actions that mend them."""

import asyncio
import shlex

import pytest

from tests.cli import desk
from tests.cli.operating import until
from yieldwork.dsl import ActivityFailed, Channel, RunCancelled

MANY = "--yes", "--json", "--rate", "1000"


def calls(name):
    return sorted(each.split()[1] for each in desk.done if each.startswith(name))


async def test_attention_says_what_is_wrong_and_groups_by_cause(op):
    await op.start(desk.account, "healthy")
    await op.parked("a", "bb", "c")
    await op.unrefunded("d", "e")
    await op.terminated("f")
    groups = (await op("list", "--attention", *op.mine)).out.split("\n\n")
    assert [each.splitlines()[0] for each in groups] == [
        "3 runs of checkout: step ship is parked: ConnectionError: no answer to ship *",
        "2 runs of checkout: undo refund is failing: ConnectionError: no answer to refund 8",
        "1 run of checkout: terminated, owing refund: the run was ended before this undo had run",
    ]
    assert "no answer to ship 7" in next(e for e in groups[0].splitlines() if "-bb " in e)
    records = (await op("list", "--attention", *op.mine, "--json")).records
    assert len(records) == 6 and all(each["needs_attention"] for each in records)


async def test_status_gives_a_command_that_can_be_pasted(op):
    (run,) = await op.parked("it's $(a)")
    shown = (await op("status", run.id)).out
    assert "running, and needs attention" in shown and "parked after 1 failed attempt" in shown
    desk.broken.clear()
    command = next(each for each in shown.splitlines() if "yieldwork retry" in each)
    assert (await op(*shlex.split(command.partition("yieldwork")[2]))).status == 0
    assert await run.result() == desk.Parcel("it's $(a)")


MISTAKES = {
    "retry ID shp": "what is failing is ship (id ",
    'resolve ID charge {"code":"x"}': "no step charge is failing",
    "resolve ID ship": "needs a value of type Parcel",
    "resolve ID ship 7": "an object for Parcel",
    'resolve ID ship {"code":"x","insurd":true}': "did you mean 'insured'",
    "fail ID": "write `yieldwork fail ID STEP`",
    "skip ID ship": "ship is not an undo",
    "undo ID": "`cancel` has an open run undo its work",
    "rerun ID": "only a closed run",
}


async def test_a_wrong_step_or_value_changes_nothing_and_the_right_one_resolves(op):
    (run,) = await op.parked("a")
    history = op.client.sdk.get_workflow_handle(run.id).fetch_history
    before = len((await history()).events)
    for line, message in MISTAKES.items():
        assert message in (await op(*line.replace("ID", run.id).split())).complaint, line
    assert "what is failing is ship" in (await op("fail", "shp", *op.mine, *MANY)).complaint
    assert "an object for Parcel" in (await op("resolve", "ship", "7", *op.mine, *MANY)).complaint
    assert len((await history()).events) == before
    author = "--by", "ada", "--reason", "taken by hand"
    assert (await op("resolve", run.id, "ship", '{"code": "x"}', *author)).status == 0
    assert await run.result() == desk.Parcel("x")
    assert "resolve by ada: taken by hand" in str(await run.transcript())


async def test_steps_of_one_name_are_told_apart_by_id(op):
    desk.broken.add("ship a")
    (run,) = await op.start(desk.splits, "a")
    await until(run, lambda status: len(status.failing) == 2)
    first, second = (
        each["id"] for each in (await op("status", run.id, "--json")).records[0]["failing"]
    )
    assert f"give one's id: {first}, {second}" in (await op("fail", run.id, "ship")).complaint
    assert (await op("resolve", run.id, second, '{"code": "x"}')).status == 0
    desk.broken.clear()
    assert (await op("retry", run.id)).status == 0
    assert (await run.result())[int(second) > int(first)] == desk.Parcel("x")
    assert calls("ship") == ["a"]


async def test_failing_undos_are_retried_or_skipped_and_a_repeat_does_nothing(op):
    *mended, given_up = runs = await op.unrefunded("a", "b", "c")
    assert (await op("skip", given_up.id, "refund", "--reason", "paid in cash")).status == 0
    await until(given_up, lambda status: status.state == "cancelled")
    desk.broken.clear()
    retry = "retry", "refund", "--attention", *op.mine, *MANY
    assert (await op(*retry)).outcomes == {each.id: "done" for each in mended}
    for run in runs:
        with pytest.raises(RunCancelled):
            await run.result()
    assert (await op(*retry))[:2] == (0, "")
    assert calls("refund") == ["a", "b"]


async def test_terminated_runs_are_undone_once_and_can_then_be_rerun_once(op):
    a, b = await op.terminated("a", "b")
    desk.broken.clear()
    assert "it owes refund" in (await op("rerun", a.id)).complaint
    assert "it owes refund" in (await op("skip", a.id, "charge")).complaint
    chosen = "--state", "terminated", *op.mine, *MANY
    assert (await op("undo", *chosen)).outcomes == {a.id: "done", b.id: "done"}
    assert (await op("undo", *chosen)).outcomes == {a.id: "unchanged", b.id: "unchanged"}
    assert (await op("undo", a.id)).status == 0
    await op.indexed(2, state="completed")
    undo_runs = await op("rerun", "--state", "completed", *op.mine, *MANY)
    assert undo_runs.out.count("one of yieldwork's own runs") == 2
    assert calls("refund") == ["a", "b"]
    assert (await op("list", "--attention", *op.mine)).out == ""

    assert (await op("rerun", *chosen)).outcomes == {a.id: "done", b.id: "done"}
    assert [await a.result(), await b.result()] == [desk.Parcel("a"), desk.Parcel("b")]
    repeated = await op("rerun", "--workflow", "checkout", *op.mine, *MANY)
    assert repeated.outcomes == {a.id: "unchanged", b.id: "unchanged"}
    assert "--completed" in (await op("rerun", a.id)).complaint
    assert (await op("rerun", a.id, "--completed")).status == 0
    await a.result()
    assert calls("ship") == ["a", "a", "b"]


async def test_two_operators_at_once_run_nothing_twice(op):
    (run,) = await op.terminated("a")
    desk.broken.clear()
    for action in ("undo", "rerun"):
        both = await asyncio.gather(op(action, run.id), op(action, run.id))
        assert {each.status for each in both} <= {0, 2}  # The later may find that it is too late.
    await run.result()
    assert desk.done == ["charge a", "refund a", "charge a", "ship a"]


async def test_an_undo_that_keeps_failing_is_left_going_and_can_be_skipped(op):
    (run,) = await op.terminated("a")
    desk.broken.add("refund a")
    waited = await op("undo", run.id, "--wait", "1", "--json")
    assert (waited.status, waited.outcomes) == (1, {run.id: "unfinished"})
    await until(run, lambda status: status.failing)
    assert (await op("skip", run.id, "refund")).status == 0
    await until(run, lambda status: not status.needs_attention)
    assert calls("refund") == []


async def test_what_a_closed_run_owes_can_be_skipped(op):
    (run,) = await op.terminated("a")
    assert (await op("skip", "refund", *op.mine, *MANY)).outcomes == {run.id: "done"}
    assert not (await run.status()).owed and calls("refund") == []


async def test_a_step_that_is_failed_by_hand_has_the_run_undone(op):
    (run,) = await op.parked("a")
    assert (await op("fail", run.id, "ship")).status == 0
    with pytest.raises(ActivityFailed):
        await run.result()
    assert calls("refund") == ["a"]
    traced = await op("status", run.id)
    assert "FailedByOperator" in traced.out and "yieldwork rerun" in traced.out


async def test_a_signal_that_no_worker_can_read_is_skipped(op):
    (run,) = await op.start(desk.account, "a")
    await run.send(Channel("deposit", str), "a newer kind")
    await until(run, lambda status: status.error)
    assert "deposit" in (await op("list", "--attention", *op.mine)).out
    assert "deposit" in (await op("skip", run.id, "dep")).complaint
    assert (await op("skip", run.id, "deposit")).status == 0
    await until(run, lambda status: status.unread)
    assert 'deposit "a newer kind"' in (await op("status", run.id)).out
