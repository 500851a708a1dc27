"""Each row of the table of the server's limits, on a real server, just under and just over."""

from typing import NamedTuple

import attrs
import pytest
from temporalio import client as sdk
from temporalio.client import WorkflowUpdateStage
from temporalio.service import RetryConfig, RPCError

from tests.conftest import ROOT
from tests.corpus.steps import OPEN
from tests.limits.programs import listener, note, put, staged, verdict
from tests.limits.scaled import LIMITS, SERVER, task_failures
from yieldwork.dsl import LimitExceeded
from yieldwork.interpreters.client import Limits
from yieldwork.interpreters.protocol import server_limits as server

FIELDS = [each.name for each in attrs.fields(Limits) if each.name != "encoding"]
#: With these, nothing on our side stands between a program and the server.
LIFTED = Limits(**dict.fromkeys(FIELDS, 10**9) | {"history_bytes": 10**12})


class Use(NamedTuple):
    """A way to reach a limit, how closely it can aim, and what `Limits` makes of too much."""

    what: str
    slack: int
    answer: str = "LimitExceeded"


BY_A_PROGRAM = {
    server.PAYLOAD: Use("payload", 200),
    server.TASK: Use("task", 3_000, "passed"),
    server.ID: Use("id", 0),
    server.PENDING_ACTIVITIES: Use("activities", 0, "passed"),
    server.PENDING_CHILDREN: Use("children", 0, "passed"),
    server.PENDING_SIGNALS: Use("sends", 0, "passed"),
    server.PENDING_CANCELS: Use("cancels", 0, "passed"),
    server.NEXUS: Use("operations", 0, "passed"),
    server.NEXUS_SERVICE: Use("service name", 0),
    server.NEXUS_OPERATION: Use("operation name", 0),
    server.HISTORY_EVENTS: Use("events", 40),
    server.HISTORY_BYTES: Use("bytes", 5_000),
    server.STATE: Use("heartbeats", 15_000),
    server.MEMO: Use("memo", 300),
    server.ATTRIBUTE: Use("attribute", 0),
    server.ATTRIBUTES: Use("attributes", 300),
    server.ATTRIBUTE_COUNT: Use("attribute count", 0),
}
DURING_A_TASK = [server.BUFFERED_EVENTS, server.BUFFERED_BYTES]
BY_A_SENDER = {
    server.SIGNALS: lambda run: run.send(note, ""),
    server.UPDATES: lambda run: run.ask(put, ""),
}


def rows(table):
    return pytest.mark.parametrize("row", table, ids=lambda row: row.setting)


def test_every_row_has_a_case():
    tested = [*BY_A_PROGRAM, *DURING_A_TASK, *BY_A_SENDER, server.UPDATES_IN_FLIGHT]
    assert sorted(tested) == sorted(server.ALL)


def test_the_manual_has_every_row_and_every_field():
    lines = (ROOT / "docs" / "limits.md").read_text().splitlines()
    table = [line.strip("| ").split(" | ")[:5] for line in lines if line.startswith("| ")]
    defaults = attrs.asdict(Limits())
    assert table[1 : len(server.ALL) + 1] == [
        [
            row.what,
            f"`{row.setting}`",
            f"{row.default:,}",
            row.consequence,
            f"`{row.field}={defaults[row.field]:_}`" if row.field else "none",
        ]
        for row in server.ALL
    ]
    assert {row.field for row in server.ALL} == {*FIELDS, None}


@rows(BY_A_PROGRAM)
async def test_the_server_does_what_the_row_says_and_limits_prevents_it(temporal_client, row):
    what, slack, answer = BY_A_PROGRAM[row]
    async with staged(temporal_client, limits=LIFTED) as stage:
        assert await verdict(stage, what, SERVER[row] - slack) == "passed"
        assert await verdict(stage, what, SERVER[row] + slack + 1) == row.consequence
    for name in ("workflow", "simulation"):
        async with staged(temporal_client, name) as stage:
            under = getattr(LIMITS, row.field) - slack
            assert await verdict(stage, what, under) == "passed", name
            assert await verdict(stage, what, SERVER[row] + slack + 1) == answer, name


@rows(DURING_A_TASK)
@pytest.mark.parametrize("over", [False, True])
async def test_a_task_is_repeated_if_too_much_arrives_during_it(temporal_client, row, over):
    count, size = (
        (SERVER[row] + over, 0)
        if row is server.BUFFERED_EVENTS
        else (2, SERVER[row] // 2 - 500 * (not over))
    )
    runs = []

    async def send(run):
        runs.append(run)
        await stage.begun("local")
        for _ in range(count):
            await run.send(note, "x" * size)
        OPEN.add("local")

    async with staged(temporal_client) as stage:
        assert await verdict(stage, "open task", 0, send) == "passed"
    repeated = bool(await task_failures(temporal_client.sdk, runs[0].id))
    assert (repeated, row.consequence) == (over, "repeated")


@rows(BY_A_SENDER)
@pytest.mark.parametrize("name", ["simulation", "workflow"])
async def test_one_message_too_many_is_refused_and_the_run_goes_on(temporal_client, name, row):
    async with staged(temporal_client, name) as stage:
        run = await stage.start(listener)
        for _ in range(SERVER[row]):
            await BY_A_SENDER[row](run)
        with pytest.raises(LimitExceeded, match=row.field[:-1]):
            await BY_A_SENDER[row](run)
        await run.cancel()
        await stage.until(lambda: stage.ledger == ["a", "-a"])


async def test_one_update_too_many_in_flight_is_refused(temporal_client):
    target = temporal_client.sdk.service_client.config.target_host
    impatient = await sdk.Client.connect(target, retry_config=RetryConfig(max_retries=1))
    async with staged(temporal_client) as stage:
        handle = impatient.get_workflow_handle((await stage.start(listener)).id)
        for _ in range(SERVER[server.UPDATES_IN_FLIGHT]):
            await handle.start_update("hold", wait_for_stage=WorkflowUpdateStage.ACCEPTED)
        with pytest.raises(RPCError, match="in-flight"):
            await handle.start_update("hold", wait_for_stage=WorkflowUpdateStage.ACCEPTED)
