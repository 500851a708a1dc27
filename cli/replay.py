"""`yieldwork replay`: the replay check, over files or a server's runs."""

import contextlib
from collections.abc import AsyncIterable, Iterable, Sequence
from pathlib import Path

from ..dsl.workflows import workflow_definition
from ..testing import replay as check
from ..testing.replay.sources import files, read
from .catalogue import Function
from .connection import Connection, server_errors
from .outcomes import Misuse, Status
from .terminal import output, progress_bar, relative, say


async def replay(
    workflows: Sequence[Function],
    connection: Connection,
    *,
    paths: Sequence[Path],
    query: str | None,
    limit: int | None,
    save: Path | None,
    arguments: bool,
) -> Status:
    """Replay the files at `paths`, or else the runs that `query` finds, and print the failures."""
    sources: Iterable[check.ReplaySource] | AsyncIterable[check.ReplaySource]
    options, results = connection.replay_options(), []
    options["arguments"] = arguments
    with contextlib.ExitStack() as stack:
        if paths:
            found = list(files(*paths))
            sources, total = map(read, found), len(found)
        else:
            client = await connection.open()
            stack.enter_context(server_errors(client))
            chosen = _open_runs(workflows) if query is None else query
            total = (await client.sdk.count_workflows(chosen)).count
            if not total and query is not None:
                raise Misuse(f"the query finds no runs in namespace {client.sdk.namespace}")
            sources, total = check.fetch(client, chosen, limit), min(total, limit or total)
            if save:
                try:
                    saved = await check.save_histories(client, chosen, save, limit)
                except OSError as error:
                    raise Misuse(f"cannot save in {save}: {error.strerror}") from None
                say(f"histories saved in {save}: {len(saved)}")
                sources = map(read, saved)
        advance = stack.enter_context(progress_bar("replaying", total))
        async for verdict in check.verdicts(workflows, sources, **options):
            results.append(verdict)
            advance()
    output(relative(check.summary(results)))
    return Status.OK if all(each.passed for each in results) else Status.FAILED


def _open_runs(workflows: Sequence[Function]) -> str:
    names = (workflow_definition(each).name for each in workflows)
    listed = ", ".join("'" + each.replace("\\", "\\\\").replace("'", "\\'") + "'" for each in names)
    return f"ExecutionStatus = 'Running' AND WorkflowType IN ({listed})"
