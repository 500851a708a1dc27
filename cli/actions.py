"""What each action would do to a run, given its status. Planning changes nothing."""

from __future__ import annotations

from typing import Any

from ..interpreters.client import Client, Handle
from .arguments import Document, message
from .bulk import NothingToDo, Plan
from .runs import Run
from .user_code import Code


class Actions:
    """Each method takes the run, and then what the person typed."""

    def __init__(self, client: Client, code: Code) -> None:
        self._client, self._code = client, code

    def send(self, run: Run, name: str, value: Document | None, key: str | None) -> Plan:
        _require_open(run)
        channel = self._code.declaration(run.workflow, "signal", name)
        decoded = message(value, channel.type, self._client.codec, f"signal {name}")
        return Plan(f"send {name}", lambda: self._handle(run).send(channel, decoded, key=key))

    def cancel(self, run: Run, reason: str) -> Plan:
        _require_open(run)
        return Plan("cancel", lambda: run.handle.cancel(reason=reason))

    def _handle(self, run: Run) -> Handle[Any]:
        return self._client.handle(self._code.workflow(run.workflow), run.id)


def _require_open(run: Run) -> None:
    if run.closed:
        raise NothingToDo(f"it has closed, as {run.status.state}")
