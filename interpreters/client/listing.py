"""Finding runs in the server's visibility store, which is called the index here."""

import base64
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeForm

import attrs
from temporalio.client import WorkflowExecution
from temporalio.common import RawValue

from ...codecs.crossings import decode
from ...dsl import RunStatus, SearchAttribute, UsageError
from ...dsl.context import AttributeValue
from ...dsl.options import require_count
from ...dsl.workflows import workflow_definition
from ..protocol.options import properties
from ..protocol.status import CHANGE_VERSION, NOTE_MEMO, RunDescription, StatusNote
from ..sdk import wire
from ..sdk.describe import memo_field, state_of
from ..sdk.errors import typed_errors
from .attention import CANDIDATES, AttentionFilter

if TYPE_CHECKING:
    from .client import Client


_STATUSES = {
    "running": "Running",
    "completed": "Completed",
    "failed": "Failed",
    "cancelled": "Canceled",
    "terminated": "Terminated",
    "timed_out": "TimedOut",
}


class RunFilter(TypedDict, total=False):
    """What a run must match. `query` is in Temporal's list filter language."""

    state: Literal["running", "completed", "failed", "cancelled", "terminated", "timed_out"]
    search_attributes: Sequence[AttributeValue]
    #: A `Version` site and name. Runs with more markers than Temporal indexes always match.
    version: tuple[str, str]
    query: str
    #: Only the runs whose `status().needs_attention` is true. Each then has its `status`.
    attention: bool


@attrs.frozen
class Listed:
    """A run as the index has it. Only with `attention=True` can its `state` be `stuck`."""

    id: str
    run_id: str
    workflow: str
    task_queue: str
    state: str
    started: datetime
    closed: datetime | None
    _attributes: Mapping[str, Any] = attrs.field(repr=False, eq=False)
    _memo: Mapping[str, bytes] = attrs.field(repr=False, eq=False)
    _client: Client = attrs.field(repr=False, eq=False)
    #: With `attention=True`: why it needs that. Its `waiting` is left empty.
    status: RunStatus | None = attrs.field(default=None, repr=False)

    def attribute[T](self, attribute: SearchAttribute[T]) -> T | None:
        """The value of a search attribute, if the run has it."""
        return self._attributes.get(attribute.name)

    def memo[T](self, name: str, kind: TypeForm[T]) -> T | None:
        """A memo field, if the run has it."""
        data = self._memo.get(name)
        return None if data is None else decode(self._client.codec, data, kind, f"memo {name}")


@attrs.frozen
class Page:
    """Some runs. Unless `next` is `None`, pass it as `after=` for more; it is safe in a URL."""

    runs: Sequence[Listed]
    next: str | None


class Listing:
    """The runs that match a filter, newest first. A run that continued as new counts once."""

    def __init__(self, client: Client, workflow: Any, where: RunFilter) -> None:
        if unknown := sorted(where.keys() - RunFilter.__optional_keys__):
            raise UsageError(f"runs have no filter {unknown[0]}=; write query=...")
        state = where.get("state")
        if state is not None and state not in _STATUSES:
            raise UsageError(f"state= must be one of {', '.join(_STATUSES)}, not {state!r}")
        status = f"= '{_STATUSES[state]}'" if state else "!= 'ContinuedAsNew'"
        terms = [f"ExecutionStatus {status}"]
        # A run of ours undoes its work when its time has passed, so to the server it has failed.
        if state == "timed_out":
            terms = [f"({terms[0]} OR {CHANGE_VERSION} = 'yw.timed_out')"]
        elif state == "failed":
            terms.append(f"({CHANGE_VERSION} IS NULL OR {CHANGE_VERSION} != 'yw.timed_out')")
        if version := where.get("version"):
            terms.append(f"{CHANGE_VERSION} IN ({_literal(':'.join(version))}, 'yw.full')")
        if workflow is not None:
            name = workflow if isinstance(workflow, str) else workflow_definition(workflow).name
            terms.append(f"WorkflowType = {_literal(name)}")
        wanted = properties(client.codec, where.get("search_attributes", ()), None)
        for key, value in wire.attributes(wanted):
            terms += [f"`{key.name}` {condition}" for condition in _conditions(value)]
        if query := where.get("query"):
            terms.append(f"({query})")
        if not isinstance(attention := where.get("attention", False), bool):
            raise UsageError(f"attention= must be True or False, not {attention!r}")
        self._attention = AttentionFilter(client, state == "failed") if attention else None
        self._settled: set[str] | None = None
        #: How many runs to read at a time when iterating.
        self.page_size = 1_000 if attention else 100
        terms += [CANDIDATES] * (attention and state != "failed")
        self._client, self.query = client, " AND ".join(terms)

    async def page(self, size: int = 100, *, after: str | None = None) -> Page:
        """At most `size` runs: the first, or those that follow an earlier page."""
        require_count(size, "a page's size")
        try:
            token = bytes(base64.urlsafe_b64decode(after)) if after else None
        except ValueError:
            raise UsageError(f"after= takes the `next` of a page, not {after!r}") from None
        self._settled = self._settled if after else None
        runs: list[Listed] = []
        while not runs:
            sdk = self._client.sdk
            pages = sdk.list_workflows(self.query, page_size=size, next_page_token=token)
            with typed_errors():
                await pages.fetch_next_page()
            runs = [await self._listed(*each) for each in await self._select(pages.current_page)]
            if not (token := pages.next_page_token):
                break
        return Page(runs, base64.urlsafe_b64encode(token).decode() if token else None)

    async def _select(
        self, found: Sequence[WorkflowExecution] | None
    ) -> Sequence[tuple[WorkflowExecution, RunStatus | None]]:
        if not (self._attention and found):
            return [(each, None) for each in found or ()]
        if self._settled is None and any(each.close_time for each in found):
            self._settled = await self._attention.settled_runs()
        return await self._attention.select(found, self._settled or set())

    async def count(self) -> int:
        """How many there are."""
        if self._attention:
            return len([each async for each in self])
        with typed_errors():
            return (await self._client.sdk.count_workflows(self.query)).count

    async def __aiter__(self) -> AsyncIterator[Listed]:
        page = None
        while page is None or page.next:
            page = await self.page(self.page_size, after=page.next if page else None)
            for each in page.runs:
                yield each

    async def _listed(self, found: WorkflowExecution, status: RunStatus | None) -> Listed:
        memo = {
            name: wire.data_of(await found.memo_value(name, type_hint=RawValue))
            for name in found.raw_info.memo.fields
        }
        note = await memo_field(found, NOTE_MEMO, StatusNote)
        return Listed(
            found.id,
            found.run_id,
            found.workflow_type,
            found.task_queue,
            (status or RunDescription("", state_of(found), note=note).status()).state,
            found.start_time,
            found.close_time,
            {pair.key.name: pair.value for pair in found.typed_search_attributes},
            memo,
            self._client,
            status,
        )


def _conditions(value: object) -> list[str]:
    if isinstance(value, datetime):  # The dev server compares times as text, and never finds equal.
        return [f">= {_literal(value)}", f"< {_literal(value + timedelta(milliseconds=1))}"]
    if value is None:
        return ["IS NULL"]
    return [f"= {_literal(each)}" for each in (value if isinstance(value, list) else [value])]


def _literal(value: object) -> str:
    if isinstance(value, datetime):
        value = value.isoformat()
    if isinstance(value, str):
        return "'{}'".format(value.replace("\\", "\\\\").replace("'", "\\'"))
    return str(value).lower()
