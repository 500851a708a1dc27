"""Commands that answer at once, and the same on every replay."""

from __future__ import annotations

import logging
import random
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic

import attrs
from typing_extensions import TypeForm

from .command import Command, T
from .failures import UsageError
from .options import require_name

_KINDS: dict[Any, str] = {
    str: "keyword",
    int: "int",
    float: "float",
    bool: "bool",
    datetime: "datetime",
    list[str]: "keyword_list",
}


@attrs.frozen
class Now(Command[datetime]):
    """Answer the run's time, in UTC. It stands still until the program next waits."""


@attrs.frozen
class Random(Command[random.Random]):
    """Answer the run's seeded random number generator."""


@attrs.frozen
class NewId(Command[str]):
    """Answer a new random UUID, as text."""


@attrs.frozen
class RunInfo:
    """Facts about this run. `should_continue` is the server's advice to `ContinueAsNew`."""

    id: str
    run_id: str
    workflow: str
    task_queue: str
    started: datetime
    attempt: int = 1
    parent: str | None = None
    history_events: int = 0
    history_bytes: int = 0
    should_continue: bool = False


@attrs.frozen
class Info(Command[RunInfo]):
    """Answer facts about this run."""


@attrs.frozen(init=False)
class Log(Command[None]):
    """Log `message % args`. Silent on replay."""

    message: str
    args: tuple[Any, ...]
    level: int = attrs.field(default=logging.INFO, kw_only=True)

    def __init__(self, message: str, /, *args: object, level: int = logging.INFO) -> None:
        self.__attrs_init__(message, args, level=level)


@attrs.frozen(init=False)
class Version(Command[str]):
    """Answer which of `names` this run follows at `site`: the last, unless it passed here earlier.

    The first name stands for the code as it was, so the command can be added with runs in flight.
    A site gives one answer throughout a run.
    """

    site: str
    names: tuple[str, ...]

    def __init__(self, site: str, /, *names: str) -> None:
        for word in (site, *names):
            require_name(word, "a Version's site or name")
        if not names or len(set(names)) < len(names):
            raise UsageError('write Version(site, "v1", "v2"): distinct names, oldest first')
        self.__attrs_init__(site, names)


@attrs.frozen
class SearchAttribute(Generic[T]):
    """A search attribute that the namespace has. A `str` is a Keyword, or with `text=` a Text."""

    name: str
    type: TypeForm[T]
    text: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_name(self.name, "a search attribute's name")
        if self.type not in _KINDS or (self.text and _KINDS[self.type] != "keyword"):
            raise UsageError(
                f"search attribute {self.name} must be str, int, float, bool, datetime or list[str]"
            )

    @property
    def kind(self) -> str:
        """Temporal's name for the type."""
        return "text" if self.text else _KINDS[self.type]

    def set(self, value: T | None) -> AttributeValue:
        """This attribute with a value; `None` removes it."""
        if isinstance(value, datetime) and value.utcoffset() is None:
            raise UsageError(f"search attribute {self.name} takes a datetime with a zone")
        return AttributeValue(self, value)


@attrs.frozen
class AttributeValue:
    """What `SearchAttribute.set` gives."""

    attribute: SearchAttribute[Any]
    value: Any


@attrs.frozen(init=False)
class Upsert(Command[None]):
    """Set search attributes, as `attribute.set(value)`, and memo fields. `None` removes one."""

    values: tuple[AttributeValue, ...]
    memo: Mapping[str, object] | None = attrs.field(default=None, kw_only=True)

    def __init__(self, *values: AttributeValue, memo: Mapping[str, object] | None = None) -> None:
        self.__attrs_init__(values, memo=memo)
