"""Where the runs to replay come from: files, folders and a server."""

import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
lazy import temporalio.client
lazy from google.protobuf.json_format import ParseError
lazy from temporalio.client import WorkflowHistory
lazy from temporalio.service import RPCError, RPCStatusCode

from ...codecs.protobuf import allow_standard_base64
from ...dsl import UsageError
from ..simulation.recordings import FORMAT_KEY, Recording, read_text
from .comparison import Difference
lazy from ...interpreters.client import Client
lazy from .histories import require_whole

# As aliases, these load the SDK only if they are evaluated.
type _Content = WorkflowHistory | Recording | Difference
type AnyClient = Client | temporalio.client.Client

_NAME_LENGTH = 120
_EXPORT = "export it with `temporal workflow show --output json`, or from the UI as encoded"


class ReplaySource(NamedTuple):
    """A file or a run on a server, with what it holds, or else why it cannot be read."""

    name: str
    content: _Content


def files(*paths: str | os.PathLike[str]) -> list[Path]:
    """The given files, and the `.json` files under the given folders. None may be empty."""
    found: dict[Path, None] = {}
    if any(isinstance(each, Recording) for each in paths):
        raise UsageError("a recording is for later code to replay, so save() it and give its path")
    for path in map(Path, paths):
        if not path.exists():
            raise UsageError(f"there is no file or folder {path}")
        inside = (each for each in path.rglob("*") if each.suffix.lower() == ".json")
        listed = sorted(filter(Path.is_file, inside)) if path.is_dir() else [path]
        if not listed:
            raise UsageError(f"there are no histories or recordings (.json) under {path}")
        found.update(dict.fromkeys(listed))
    if not found:
        raise UsageError("give at least one history, recording or folder")
    return list(found)


def load(*paths: str | os.PathLike[str]) -> list[ReplaySource]:
    """The histories and recordings in files and folders."""
    return [read(file) for file in files(*paths)]


def read(file: Path) -> ReplaySource:
    """The history or the recording in a file."""
    try:
        text = read_text(file)
        document = json.loads(text)
        if isinstance(document, dict) and FORMAT_KEY in document:
            return ReplaySource(str(file), Recording.parse(text))
        return ReplaySource(str(file), _history(document, file.stem))
    except json.JSONDecodeError as error:
        problem = f"it is not JSON: {error}"
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        problem = str(error)
    return ReplaySource(str(file), Difference("unreadable", f"the file cannot be read: {problem}"))


def _history(document: Any, name: str) -> WorkflowHistory:
    if isinstance(document, dict) and "history" in document:  # A response of Temporal's API.
        if document.get("nextPageToken") or document.get("next_page_token"):
            raise ValueError(f"it is only one page of a history; {_EXPORT}")
        document = document["history"]
    events = document.get("events") if isinstance(document, dict) else document
    if not isinstance(events, list) or not events:
        raise ValueError('it is neither a recording nor a history with a list of "events"')

    allow_standard_base64()
    try:
        history = WorkflowHistory.from_json(name, {"events": events})
    except (ParseError, TypeError) as error:
        raise ValueError(f"{error} For a history, {_EXPORT}") from None
    require_whole(history)
    # Older servers leave the id out of a history.
    id = history.events[0].workflow_execution_started_event_attributes.workflow_id
    return WorkflowHistory(id or name, history.events)


def sdk_client(client: AnyClient) -> temporalio.client.Client:
    """The SDK's client, or the one inside ours."""

    return client.sdk if isinstance(client, Client) else client


async def _histories(
    client: AnyClient, query: str, limit: int | None
) -> AsyncIterator[tuple[str, WorkflowHistory]]:

    sdk = sdk_client(client)
    async for run in sdk.list_workflows(query or None, limit=limit):
        try:
            history = await sdk.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # The list lags behind retention.
                raise
        else:
            yield run.run_id, history


async def fetch(
    client: AnyClient, query: str, limit: int | None = None
) -> AsyncIterator[ReplaySource]:
    """The histories of the runs that a visibility query finds."""
    async for run_id, history in _histories(client, query, limit):
        yield ReplaySource(f"run {run_id}", history)


async def save_histories(
    client: AnyClient, query: str, folder: str | os.PathLike[str], limit: int | None = None
) -> list[Path]:
    """Write the history of each run that a query finds to a file named for its id and run id.

    Payloads stay as the server has them. A run that was saved earlier is brought up to date.
    """
    saved = []
    async for run_id, history in _histories(client, query, limit):
        name = quote(history.workflow_id, safe="")[:_NAME_LENGTH]
        saved.append(Path(folder, f"{name}.{run_id}.json"))
        saved[-1].parent.mkdir(parents=True, exist_ok=True)
        saved[-1].write_text(history.to_json() + "\n", encoding="utf-8")
    return saved
