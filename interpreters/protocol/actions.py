"""What an operator asks of a run. It is stored, so a field may only be added, with a default."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from .effects import Properties, RunEffect, StartRun

#: The update that takes a `Mend`.
MEND = "__yieldwork_mend"
#: Before a workflow's name, it makes the type of an *undo run*, which takes an `UndoRequest`.
UNDO_PREFIX = "yieldwork.undo:"
#: The memo field in which a rerun has its `Author`.
RERUN_MEMO = "yieldwork.rerun"
#: The type of the error of a step that an operator has made fail.
FAILED_BY_HAND = "FailedByOperator"


class Author(msgspec.Struct, frozen=True):
    """Who has asked for an action, and why."""

    by: str
    reason: str = ""

    def __str__(self) -> str:
        return f"by {self.by}" + f": {self.reason}" * bool(self.reason)


class Mend(msgspec.Struct, frozen=True, omit_defaults=True):
    """An action on a failing step of an open run."""

    action: Literal["retry", "resolve", "fail", "skip"]
    #: The step as its sender saw it. By `attempt`, a run tells a retry that it has made already.
    id: str
    name: str
    attempt: int
    error: str
    author: Author
    #: For `resolve`: the JSON of the result.
    value: str = "null"
    #: The number of its operation, for a replay in which no driver gives activities their ids.
    number: int = 0


class UndoRequest(msgspec.Struct, frozen=True, omit_defaults=True):
    """The input of an undo run: run what a closed run owes, or only `skip` one of those things."""

    id: str
    run_id: str
    author: Author
    #: What earlier undo runs have done or skipped, as `StatusNote.settled` has it.
    settled: str = "0"
    skip: str | None = None


class Rerun(RunEffect, frozen=True):
    """Repeat the id's first start, once for each closed `run_id`."""

    run_id: str
    author: Author

    def repeating(self, first: StartRun) -> StartRun:
        """As a start, for a driver that has kept the first one."""
        author = Properties(memo=((RERUN_MEMO, msgspec.json.encode(self.author)),))
        return replace(
            first,
            settings=replace(first.settings, delay=None),
            properties=first.properties.merged(author),
            rerun="always",
            child=None,
            message=None,
        )


def undo_run_id(id: str, run_id: str, number: int) -> str:
    """The id of a run's first, second or later undo run. Each is used once."""
    return f"{id[:200]}/undo-{number}/{run_id}"


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with `#1`, `#2` and so on after those that occur more than once."""
    total, seen, found = Counter(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        found.append(name if total[name] == 1 else f"{name}#{seen[name]}")
    return found
