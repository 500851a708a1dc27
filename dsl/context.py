"""Commands that answer at once, and the same on every replay."""

import inspect
import logging
import random
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Literal, TypeForm

import attrs

from .command import Command
from .failures import Failure, UsageError
from .options import require_name
from .variables import require_log_field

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
    """Answer a new random UUID, as text. Those of `version=7` sort by the run's time."""

    version: Literal[4, 7] = attrs.field(default=4, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.version not in (4, 7):
            raise UsageError(f"NewId(version=) is 4 or 7, not {self.version!r}")


@attrs.frozen(slots=False)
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
    #: When a schedule meant this run to start, in the schedule's zone.
    scheduled: datetime | None = attrs.field(default=None, repr=False)
    #: The run that this one continues, retries, or follows under `cron=`.
    continued_run_id: str | None = attrs.field(default=None, repr=False)
    cron_schedule: str | None = attrs.field(default=None, repr=False)
    #: These three hold plain JSON data. `headers` are those that interceptors gave the start.
    memo: Mapping[str, Any] = attrs.field(factory=dict, hash=False, repr=False)
    search_attributes: Mapping[str, Any] = attrs.field(factory=dict, hash=False, repr=False)
    headers: Mapping[str, Any] = attrs.field(factory=dict, hash=False, repr=False)
    #: In a handler of `Serve`: the id of its update.
    update_id: str | None = attrs.field(default=None, repr=False)
    #: Once the run has been asked to stop: the reason given, which may be empty.
    cancel_reason: str | None = attrs.field(default=None, repr=False)

    # These two are no fields, so that a `RunInfo` can be encoded whatever they hold.

    @property
    def last_result(self) -> Any:
        """Under a schedule or `cron=`: the result of the last run that completed."""
        return vars(self).get("last_result")

    @property
    def last_failure(self) -> Failure | None:
        """Why the run before this one failed, under a schedule, `cron=` or `retry=`."""
        return vars(self).get("last_failure")

    def attribute[T](self, attribute: SearchAttribute[T]) -> T | None:
        """The value of a search attribute, if the run has it."""
        value: Any = self.search_attributes.get(attribute.name)
        if value is not None and attribute.kind == "datetime":
            value = datetime.fromisoformat(value)
        found: T | None = value
        return found


@attrs.frozen
class Info(Command[RunInfo]):
    """Answer facts about this run."""


@attrs.frozen(init=False)
class Log(Command[None]):
    """Log `message % args`. Silent on replay. `extra` adds fields to the record."""

    message: str
    args: tuple[Any, ...]
    level: int = attrs.field(default=logging.INFO, kw_only=True)
    extra: Mapping[str, object] | None = attrs.field(default=None, kw_only=True)

    def __init__(
        self,
        message: str,
        /,
        *args: object,
        level: int = logging.INFO,
        extra: Mapping[str, object] | None = None,
    ) -> None:
        for name in extra or ():
            require_log_field(name, "each key of Log(extra=)")
        self.__attrs_init__(message, args, level=level, extra=extra)


@attrs.frozen(init=False)
class Observe(Command[None]):
    """Call a plain function now, free of the guard, except on replay. What it raises is logged.

    It is for metrics, loggers and progress bars. It must change nothing that the workflow reads,
    and a workflow task that fails and is tried again calls it again.
    """

    fn: Callable[..., object]
    args: tuple[Any, ...]
    options: Mapping[str, Any]

    def __init__[**P](self, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        if not callable(fn):
            raise UsageError("write Observe(fn, *args), not Observe(fn(*args))")
        if inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn):
            raise UsageError("Observe calls a plain function; for this one, write Activity or Call")
        self.__attrs_init__(fn, args, kwargs)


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
class Patched(Command[bool]):
    """The SDK's `patched(id)`, for a port: answer true, unless the run passed here without it.

    With `deprecated=True` it is `deprecate_patch(id)`. New code is better served by `Version`.
    """

    id: str
    deprecated: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_name(self.id, "a patch's id")
        if self.id.startswith("yw."):
            raise UsageError(f"patch ids that start with 'yw.' are the library's: {self.id!r}")


@attrs.frozen
class SearchAttribute[T]:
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
