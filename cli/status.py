"""`yieldwork status`: where one run stands."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import attrs
import msgspec

from ..dsl import Failing, RunStatus
from ..interpreters.client.listing import Listed
from . import runs
from .connection import Connection, server_errors
from .diagnosis import unserved_queues
from .outcomes import Status
from .problems import problems
from .runs import Run
from .terminal import output, output_json, table

#: How many rows of one kind a person is shown, and how much of a value.
_ROWS, _VALUE_LENGTH = 20, 200


async def status(connection: Connection, id: str, json: bool) -> Status:
    """Print the run's status. It needs neither a worker nor the workflow's code."""
    client = await connection.open()
    run = await runs.find(client, id)
    with server_errors(client):
        unserved = await unserved_queues(client, id)
    if run.task_queue not in unserved:  # Otherwise no worker would answer.
        run = await runs.describe(client, id, brief=False)
    if json:
        output_json(msgspec.json.encode(record(run, run.status) | {"unserved_queues": unserved}))
    else:
        output(table(list(_rows(run, unserved))))
    return Status.OK


def record(run: Run | Listed, status: RunStatus) -> dict[str, Any]:
    """A run as `--json` gives it."""
    fields = ("id", "run_id", "workflow", "task_queue", "started", "closed")
    causes = [each.cause(run.id) for each in problems(status)]
    described = {name: getattr(run, name) for name in fields}
    derived = {"needs_attention": status.needs_attention, "cause": causes[0] if causes else None}
    return described | attrs.asdict(status) | derived


def local_time(time: datetime) -> str:
    """A time in this machine's zone, to the second."""
    return time.astimezone().isoformat(" ", "seconds")


def _rows(run: Run, unserved: list[str]) -> Iterator[tuple[str, str]]:
    status = run.status
    sections: dict[str, list[str]] = {
        "id": [run.id],
        "workflow": [run.workflow],
        "state": [status.state + ", and needs attention" * status.needs_attention],
        "task queue": [run.task_queue],
        "started": [local_time(run.started)],
        "closed": [local_time(run.closed)] if run.closed else [],
        "error": status.error.split("\n") if status.error else [],
        "waiting": list(status.waiting),
        "failing": [_failing(each) for each in status.failing],
        "owed": [f"{each.id}: {each.reason}" for each in status.owed],
        "unread": [f"{each.channel} {_value(each.value)}" for each in status.unread],
        "no worker": [f"nothing polls task queue {each}" for each in unserved],
        "you can": _remedies(run),
    }
    for label, lines in sections.items():
        more = [f"and {len(lines) - _ROWS:,} more; --json has all"] * bool(lines[_ROWS:])
        for number, line in enumerate([*lines[:_ROWS], *more]):
            yield "" if number else label, line


def _failing(step: Failing) -> str:
    kind, doing = "undo" if step.undo else "step", "parked" if step.parked else "retrying"
    failures = f"{step.attempt} failed attempt{'s' * (step.attempt != 1)}"
    return f"{kind} {step.name} (id {step.id}), {doing} after {failures}: {step.error}"


def _remedies(run: Run) -> list[str]:
    """The commands that apply to the run, ready to paste."""
    status = run.status

    def line(command: str, *words: str) -> str:
        words = (run.id, *words)
        options_end = ["--"] * any(each.startswith("-") for each in words)
        return shlex.join(["yieldwork", command, *options_end, *words])

    if status.state == "stuck":
        return [line("trace")]
    if status.failing:
        first = max(status.failing, key=lambda each: each.needs_attention)
        alone = sum(first.name in (each.name, each.id) for each in status.failing) == 1
        step = first.name if alone else first.id
        way_round = line("skip", step) if first.undo else line("resolve", step, "VALUE")
        return [line("retry", step), way_round, line("fail", step)]
    if run.closed and status.owed:
        return [line("undo"), line("skip", status.owed[0].id)]
    return [line("rerun")] if run.closed and status.state != "completed" else []


def _value(data: object) -> str:
    text = msgspec.json.encode(data).decode()
    return text if len(text) <= _VALUE_LENGTH else f"{text[:_VALUE_LENGTH]}..."
