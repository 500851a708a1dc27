"""`yieldwork list`: runs, with what is wrong with each, and those with one cause together."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from ..dsl import RunStatus
from ..interpreters.client import Client
from ..interpreters.client.listing import Listed
from . import runs
from .bulk import count
from .connection import Connection
from .options import Filters
from .outcomes import Status
from .problems import problems
from .status import local_time, record
from .terminal import output, output_json, say, table

#: Without `--limit`: how many runs a person is shown in all, or of each cause under `--attention`.
_SHOWN, _SHOWN_OF_A_CAUSE = 50, 10


class _Row(NamedTuple):
    run: Listed
    status: RunStatus


async def list_runs(
    connection: Connection, filters: Filters, limit: int | None, json: bool
) -> Status:
    """Print the runs that match. A script gets them all unless it gives a `limit`."""
    client = await connection.open()
    most = limit or (None if json or filters.attention else _SHOWN)
    entries: list[Listed] = []
    more = False
    async for entry in runs.listing(client, filters):
        if more := len(entries) == most:
            break
        entries.append(entry)
    rows = await runs.look_at(entries, lambda each: _row(client, each))
    if json:
        for row in rows:
            output_json(msgspec.json.encode(record(*row)))
    elif rows:
        _print_groups(rows, _SHOWN_OF_A_CAUSE if filters.attention and not limit else len(rows))
    else:
        say("no run needs attention" if filters.attention else "no run matches")
    if more:
        say(f"there are more than these {most:,}; raise --limit, or narrow the search", "yellow")
    return Status.OK


async def _row(client: Client, entry: Listed) -> _Row:
    if entry.status:
        return _Row(entry, entry.status)
    run = await runs.latest(client, entry)
    state: Any = entry.state
    return _Row(entry, run.status if run else RunStatus(state))


def _print_groups(rows: Sequence[_Row], each_at_most: int) -> None:
    """Print a table for each cause, the commonest first, and then one of the other runs."""
    groups = defaultdict(list)
    for row in rows:
        causes = (each.cause(row.run.id) for each in problems(row.status))
        groups[row.run.workflow, next(causes, "")].append(row)
    blocks = []
    for (workflow, cause), group in sorted(groups.items(), key=lambda pair: -len(pair[1])):
        if not cause:
            continue
        texts = [str(problems(row.status)[0]) for row in group]
        alike = len(set(texts)) == 1
        heading = f"{count(len(group))} of {workflow}: {texts[0] if alike else cause}"
        lines = [
            (run.id, status.state, local_time(run.started), _remark(status, alike))
            for run, status in group[:each_at_most]
        ]
        hidden = len(group) - len(lines)
        rest = f"\n  and {hidden:,} more; --limit shows more, and --json all" * bool(hidden)
        blocks.append(f"{table([[heading]])}\n{table(lines, '  ')}{rest}")
    if others := [
        (run.id, run.workflow, status.state, local_time(run.started))
        for run, status in rows
        if not problems(status)
    ]:
        blocks.append(table([("ID", "WORKFLOW", "STATE", "STARTED"), *others]))
    output("\n\n".join(blocks))


def _remark(status: RunStatus, in_heading: bool) -> str:
    """What the heading of a run's group leaves out."""
    first, *others = problems(status)
    also = f"also: {runs.listed([each.what for each in others], 3)}" if others else ""
    return "; ".join(filter(None, ["" if in_heading else first.brief, also]))
