"""Actions on many runs: the preview, the question, the rate, and a repeat."""

import asyncio
import itertools
import time
from decimal import Decimal
from pathlib import Path

import pytest

from tests.cli import desk
from tests.drivers import eventually
from yieldwork.cli import bulk
from yieldwork.cli.options import Bulk, Filters
from yieldwork.dsl import Activity, NotHandled, Program, Retry, ServerUnavailable, workflow
from yieldwork.interpreters.client.server_transport import ServerTransport
from yieldwork.interpreters.protocol.status import SURVEY
from yieldwork.interpreters.sdk.errors import builtin_failure

MANY = "--yes", "--json", "--rate", "1000"
PAY = "send", "deposit", '{"amount": "1"}', "--key", "bonus", "--json", "--rate", "1000"


async def balances(runs):
    return [await run.read(desk.balance) for run in runs]


async def test_nothing_is_done_without_a_yes(op):
    runs = await op.start(desk.account, "a", "b")
    unanswered = await op(*PAY, *op.mine)
    assert "give --yes" in unanswered.complaint and "2 runs  would send deposit" in unanswered.err
    assert (await op(*PAY, *op.mine, stdin=b"\n"))[:2] == (1, "")
    rehearsed = await op(*PAY, *op.mine, "--dry-run", "--yes")
    assert rehearsed.outcomes == {run.id: "planned" for run in runs}
    assert await balances(runs) == [0, 0]
    assert (await op(*PAY, *op.mine, stdin=b"Y\r\n")).outcomes == {run.id: "done" for run in runs}
    assert await balances(runs) == [1, 1]


async def test_a_value_that_one_workflow_refuses_is_sent_to_none(op):
    await op.start(desk.parses, "x")
    runs = await op.start(desk.account, "a")
    assert "parses has no signal deposit" in (await op(*PAY, *op.mine, "--yes")).complaint
    assert await balances(runs) == [0]


async def test_ids_come_from_a_file_as_editors_save_it(op, tmp_path):
    a, b, _ = runs = await op.start(desk.account, "a", "b, c", "d")
    wrong = await op(*PAY, "--yes", "--ids", "-", stdin=f"id\n{a.id}\n".encode())
    assert "there is no run id in" in wrong.complaint
    (tmp_path / "ids").write_bytes(f"\ufeff{a.id} \r\n\r\n{b.id}\r{a.id}".encode())
    done = await op(*PAY, "--yes", "--ids", str(tmp_path / "ids"))
    assert sorted(each["id"] for each in done.records) == [a.id, b.id]
    assert await balances(runs) == [1, 1, 0]


async def test_a_query_for_an_earlier_run_spares_the_later_run_of_its_id(op):
    (run,) = await op.start(desk.account, "a")
    await op.client.start(desk.account, "a", id=run.id, if_running="terminate")
    await op.indexed(1, state="terminated")
    done = await op("cancel", *op.mine, "--state", "terminated", "--yes", "--json")
    assert done.outcomes == {run.id: "unchanged"} and "a later run has its id" in done.err


async def act(op, action, **options):
    return await bulk.act(
        op.client, bulk.Action(action), None, Filters(op.mine[1]), Bulk(yes=True, **options)
    )


async def test_the_rate_holds_and_one_run_does_not_stop_the_rest(op, capsys):
    await op.start(desk.account, *"abcd")
    times = []

    async def perform(name):
        times.append(time.monotonic())
        if name == "b":
            raise NotHandled("no")
        if name == "d":
            await asyncio.Event().wait()

    def action(run):
        return bulk.Plan("poke", lambda: perform(run.id[-1]))

    began = time.monotonic()
    assert await act(op, action, rate=20, wait=0.2) == 1
    assert all(at - began >= turn / 20 for turn, at in enumerate(times)) and len(times) == 4
    outcomes = {
        line.split()[1][-1]: line.split()[0] for line in capsys.readouterr().out.splitlines()
    }
    assert outcomes == {"a": "done", "b": "failed", "c": "done", "d": "unfinished"}


async def test_a_run_that_has_changed_since_the_preview_is_left(op, capsys):
    await op.start(desk.account, "a")
    steps = itertools.count()
    assert await act(op, lambda run: bulk.Plan("poke", pytest.fail, next(steps))) == 0
    assert "moved on since the preview" in capsys.readouterr().out


async def test_an_interrupted_command_is_finished_by_a_repeat(op, cli):
    runs = await op.start(desk.account, *"abc")
    cli.write("desk.py", Path(desk.__file__).read_text())
    first = cli.start(*PAY, *op.mine, "--yes", "--rate", "0.01")
    await eventually(lambda: first.out or first.status)
    first.ctrl_c()
    assert (await first.ended()).status == 130 and "1 done, 2 not reached" in first.err
    assert sorted(await balances(runs)) == [0, 0, 1]
    assert (await op(*PAY, *op.mine, "--yes")).status == 0
    assert await balances(runs) == [Decimal(1)] * 3


async def test_ctrl_c_at_the_question_changes_nothing(op, cli):
    (run,) = await op.start(desk.account, "a")
    asking = cli.start("cancel", *op.mine, stdin=None)
    await asking.says(r"\[y/N\]")
    asking.ctrl_c()
    assert (await asking.ended()).status == 130
    assert await balances([run]) == [0] and desk.done == []


async def test_a_terminal_gets_a_progress_bar_and_every_outcome(op, cli):
    runs = await op.start(desk.account, "a", "b")
    status, shown = await cli.at_a_terminal("cancel", *op.mine, "--yes", "--json")
    assert status == 0 and "acting" in shown and "━" in shown
    assert all(f'{{"id":"{run.id}","outcome":"done"' in shown for run in runs)


async def test_a_run_that_closes_while_it_is_read_is_planned_as_closed(op, monkeypatch):
    (run,) = await op.parked("a")
    drive, closing = ServerTransport.drive, [run]

    async def closes_first(transport, request):
        if closing:
            await op.client.sdk.get_workflow_handle(closing.pop().id).terminate()
        return await drive(transport, request)

    monkeypatch.setattr(ServerTransport, "drive", closes_first)
    assert (await op("skip", "refund", *op.mine, *MANY)).outcomes == {run.id: "done"}


def stop_answering(monkeypatch, id, after=0):
    """Have a run's worker answer `status()` only so many times, as when it is overloaded."""
    perform, asked = ServerTransport.perform, itertools.count()

    async def overloaded(transport, effect):
        if effect.id == id and getattr(effect, "name", "") == SURVEY and next(asked) >= after:
            return builtin_failure(ServerUnavailable("its query has had no answer"))
        return await perform(transport, effect)

    monkeypatch.setattr(ServerTransport, "perform", overloaded)


@pytest.mark.parametrize("answers", [0, 1], ids=["in-the-preview", "at-its-turn"])
async def test_a_run_whose_debts_no_worker_tells_fails_alone(op, monkeypatch, answers):
    silent, other = await op.terminated("a", "b")
    stop_answering(monkeypatch, silent.id, answers)
    done = await op("skip", "refund", *op.mine, *MANY)
    assert (done.status, done.outcomes) == (1, {silent.id: "failed", other.id: "done"})
    rerun = await op("rerun", "--workflow", "checkout", *op.mine, *MANY, "--dry-run")
    assert (rerun.status, rerun.outcomes) == (1, {silent.id: "failed", other.id: "planned"})


@workflow
def keeps_shipping(name: str) -> Program[desk.Parcel]:
    return (yield from Activity(desk.ship, name, retry=Retry(attempts=None, first=3600, cap=3600)))


@pytest.mark.parametrize("action", [["retry"], ["retry", "ship"], ["fail", "ship"]])
async def test_no_answer_is_not_taken_to_mean_that_no_step_is_failing(op, monkeypatch, action):
    desk.broken.add("ship a")
    # Only its process knows that a step of an interpreted run is failing.
    run = await op.client.interpret(keeps_shipping, "a", activities=[desk.ship])

    async def failing():
        return (await run.status()).failing

    await eventually(failing)
    stop_answering(monkeypatch, run.id)
    done = await op(*action, "--ids", "-", *MANY, stdin=run.id.encode())
    await run.terminate()
    assert (done.status, done.outcomes) == (1, {run.id: "failed"})
