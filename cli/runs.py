"""Finding the runs that a command is about: by id, in a file of ids, or by filters."""

import difflib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ..dsl import RunNotFound, RunStatus, ServerRefused
from ..interpreters.client import Client, Handle
from ..interpreters.client.attention import map_at_once
from ..interpreters.client.listing import Listed
from ..interpreters.introspection.formatting import printable
from ..interpreters.protocol.incidents import NO_ANSWER, Incidents
from ..interpreters.sdk.errors import typed_errors
from . import arguments
from .connection import target
from .options import Filters
from .outcomes import Misuse
from .terminal import progress_bar

_AT_ONCE = 20
#: How many of the latest runs are searched for an id like a mistyped one.
_RECENT = 500


class Run(NamedTuple):
    """The latest run with an id, as the server has it now."""

    id: str
    run_id: str
    #: The same for runs that continue one another, and another when the id is started again.
    first_run_id: str
    workflow: str
    task_queue: str
    started: datetime
    closed: datetime | None
    has_parent: bool
    status: RunStatus
    handle: Handle[Any]

    @property
    def steps_unknown(self) -> bool:
        """Whether no worker has said what it waits for, or fails at."""
        return NO_ANSWER in self.status.waiting


async def describe(client: Client, id: str, *, brief: bool, patient: bool = False) -> Run:
    """The run with this id, or `RunNotFound`.

    A `brief` status asks no worker about an open run, so it lacks `waiting`, and those failing
    steps that only a worker knows of and that do not need attention.
    """
    handle = client.handle("", id, returns=Any)
    while True:  # The run may close between the two looks, or its id may be started again.
        with typed_errors(id):
            found = await client.sdk.get_workflow_handle(id).describe()
        request = Incidents(client.codec, id).status(brief=brief, patient=patient)
        status = await handle.transport.drive(request)
        if (status.state in ("running", "stuck")) == (found.close_time is None):
            break
    return Run(
        id,
        found.run_id,
        found.raw_info.first_run_id,
        found.workflow_type,
        found.task_queue,
        found.start_time,
        found.close_time,
        found.parent_id is not None,
        status,
        handle,
    )


async def find(client: Client, id: str, *, brief: bool = True) -> Run:
    """The run whose id a person has typed. A wrong id is answered with those most like it."""
    try:
        return await describe(client, id, brief=brief)
    except RunNotFound:
        raise await not_found(client, [id]) from None


async def not_found(client: Client, ids: Sequence[str]) -> Misuse:
    """The error for ids that no run has."""
    recent = list(dict.fromkeys(each.id for each in (await client.list().page(_RECENT)).runs))
    id = ids[0]
    near = [each for each in recent if each.startswith(id)]
    near = near or difflib.get_close_matches(id[:200], recent)
    advice = f"; did you mean {listed(near, 3, ' or ')}?" if near else ""
    advice = advice or (f"; the latest are {listed(recent, 3)}" if recent else "")
    others = f" (nor {listed(ids[1:], 5)})" if ids[1:] else ""
    where = f"namespace {client.sdk.namespace} at {target(client)}"
    return Misuse(f"there is no run {listed([id])}{others} in {where}{advice}")


def listed(names: Sequence[str], most: int = 20, between: str = ", ") -> str:
    """Some names, for a message."""
    shown = between.join(printable(each[:200]) for each in names[:most])
    return shown + (f" and {len(names) - most} more" if names[most:] else "")


async def latest(client: Client, entry: Listed, *, brief: bool = True) -> Run | None:
    """The run that the index listed, unless it is gone or its id has been started again."""
    try:
        run = await describe(client, entry.id, brief=brief)
        if run.run_id == entry.run_id:
            return run
        with typed_errors(entry.id):
            then = await client.sdk.get_workflow_handle(entry.id, run_id=entry.run_id).describe()
    except RunNotFound:
        return None
    return run if then.raw_info.first_run_id == run.first_run_id else None


async def listing(client: Client, filters: Filters) -> AsyncIterator[Listed]:
    """The runs that match the filters."""
    where: Any = {name: value for name, value in filters._asdict().items() if value}
    try:
        async for entry in client.list(where.pop("workflow", None), **where):
            yield entry
    except ServerRefused as error:
        if not (filters.query and re.search("query|search attribute", str(error), re.IGNORECASE)):
            raise
        raise Misuse(f"{error}; a --query looks like \"WorkflowId STARTS_WITH 'order-'\"") from None


def ids_in(file: str) -> list[str]:
    """The ids in a file, one a line. Blank lines, space round an id and repeats are dropped."""
    lines = arguments.read(f"@{file}", f"--ids {file}").replace("\r", "\n").split("\n")
    ids = list(dict.fromkeys(filter(None, map(str.strip, lines))))
    if not ids:
        raise Misuse(f"--ids {file} has no ids")
    return ids


async def look_at[T, R](items: Sequence[T], look: Callable[[T], Awaitable[R]]) -> list[R]:
    """`look(item)` for each item, a few at a time, with a progress bar."""

    async def counted(item: T) -> R:
        found = await look(item)
        advance()
        return found

    with progress_bar("reading runs", len(items)) as advance:
        return await map_at_once(counted, items, _AT_ONCE)
