"""`Map`: one step for each of any number of items, and the report that it answers."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Unpack, overload

import attrs

from .command import Command, Program
from .failures import Failure, UnknownFailure, UsageError
from .options import ActivityOptions, ChildOptions, check_options, require_count

type _Page[A] = tuple[Sequence[A], object]
type _Reducer[R] = Callable[[list[R]], Awaitable[R]] | Callable[[list[R]], R]

#: How many items are in flight at once, unless `limit=` says.
DEFAULT_LIMIT = 100
_ONE_FOR_ALL = "would be the same for every item"
_NO_MEANING = {
    "id": f"{_ONE_FOR_ALL}; each has an id of its own already",
    "local": "would keep the work on one worker; items are batched already",
    **dict.fromkeys(("signal", "update", "key", "cron"), _ONE_FOR_ALL),
}


@attrs.frozen(init=False)
class Pages[A]:
    """Items that an activity lists a page at a time.

    `fetch(cursor)` is given `None` first. It returns a page and the next cursor, or else `None`.
    """

    fetch: Callable[[Any], Any]

    @overload
    def __init__[V](self: Pages[V], fetch: Callable[[Any], Awaitable[_Page[V]]]) -> None: ...
    @overload
    def __init__[V](self: Pages[V], fetch: Callable[[Any], _Page[V]]) -> None: ...
    def __init__(self, fetch: Any) -> None:
        self.__attrs_init__(fetch)


@attrs.frozen(slots=False)
class FailedItem[A]:
    """An item whose step has failed for good. `error` is the name of the failure's class."""

    item: A
    error: str
    message: str

    @property
    def failure(self) -> Failure:
        """What the step raised. Outside the run that yielded the `Map`, an `UnknownFailure`."""
        found: Failure | None = vars(self).get("_failure")
        return found or UnknownFailure(self.error, self.message)


@attrs.frozen
class Report[A, R]:
    """What `Map` answers. `count` items succeeded, and `results` are theirs, in order."""

    count: int
    failures: list[FailedItem[A]]
    results: list[R]


@attrs.frozen
class ReducedReport[A, R]:
    """What `Map` answers with `reduce=`. `value` is that of the `count` items that succeeded."""

    count: int
    failures: list[FailedItem[A]]
    value: R


@attrs.define
class MapFailed(Failure):
    """More items failed than a `Map` tolerates. Its cause is the first item's failure."""

    conclusive: ClassVar[bool] = False

    step: str
    count: int
    failed: int
    #: The first few failures, with their items as plain JSON data.
    first: list[FailedItem[Any]] = attrs.field(repr=False)

    @property
    def report(self) -> Any:
        """The report so far. Outside the run that yielded the `Map`, it has no results."""
        return vars(self).get("_report") or Report(self.count, self.first, [])

    def __str__(self) -> str:
        items = f"{self.failed:,} item{'s' * (self.failed != 1)}"
        first = "".join(f"; first {each.error}: {each.message}" for each in self.first[:1])
        return f"{self.step} failed for {items}, and succeeded for {self.count:,}{first}"


@attrs.define
class CursorRepeated(Failure):
    """The activity of a `Pages` has returned a cursor that it returned before."""

    fetch: str
    cursor: str

    def __str__(self) -> str:
        return (
            f"{self.fetch} returned the cursor {self.cursor} again, so its pages would never end; "
            "return None after the last page, and if the service reuses one cursor for every "
            "page, return it together with a page number"
        )


@attrs.frozen
class Progress:
    """How many items have succeeded and failed. `total` is `None` until it is known."""

    done: int = 0
    failed: int = 0
    total: int | None = None


class MapOptions(ActivityOptions, total=False):
    """The options of a `Map`, and those of each item's step."""

    limit: int
    rate: float
    tolerate: int


@attrs.frozen(init=False)
class Map[T](Command[T]):
    """Run an activity or a workflow for each item, in child runs, and answer a report.

    `limit` counts items in flight, and `rate` items a second. Past `tolerate` failures it stops and
    raises `MapFailed`. `reduce` is an associative activity from `list[T]` to `T`. `undo` is an
    activity that is called with each item that was done or is in doubt, if the map fails, is
    cancelled or is undone later. Other options apply to each item's step.
    """

    step: Callable[..., Any]
    items: Iterable[Any] | Pages[Any]
    reduce: Callable[..., Any] | None = attrs.field(default=None, kw_only=True)
    undo: Callable[..., Any] | None = attrs.field(default=None, kw_only=True)
    options: Mapping[str, Any] = attrs.field(kw_only=True)

    @overload
    def __init__[A, R](
        self: Map[Report[A, R]],
        step: Callable[[A], Program[R]] | Callable[[A], Awaitable[R]],
        items: Iterable[A] | Pages[A],
        /,
        *,
        undo: Callable[[A], object] | None = None,
        **options: Unpack[MapOptions],
    ) -> None: ...
    @overload
    def __init__[A, R](
        self: Map[Report[A, R]],
        step: Callable[[A], R],
        items: Iterable[A] | Pages[A],
        /,
        *,
        undo: Callable[[A], object] | None = None,
        **options: Unpack[MapOptions],
    ) -> None: ...
    @overload
    def __init__[A, R](
        self: Map[ReducedReport[A, R]],
        step: Callable[[A], Program[R]] | Callable[[A], Awaitable[R]],
        items: Iterable[A] | Pages[A],
        /,
        *,
        reduce: _Reducer[R],
        undo: Callable[[A], object] | None = None,
        **options: Unpack[MapOptions],
    ) -> None: ...
    @overload
    def __init__[A, R](
        self: Map[ReducedReport[A, R]],
        step: Callable[[A], R],
        items: Iterable[A] | Pages[A],
        /,
        *,
        reduce: _Reducer[R],
        undo: Callable[[A], object] | None = None,
        **options: Unpack[MapOptions],
    ) -> None: ...
    def __init__(
        self, step: Any, items: Any, /, *, reduce: Any = None, undo: Any = None, **options: Any
    ) -> None:
        _check_items(items)
        # A list is copied, so that changing it while the map runs changes nothing.
        items = list(items) if isinstance(items, list) else items
        self.__attrs_init__(step, items, reduce=reduce, undo=undo, options=options)
        require_count(self.limit or 0, "Map(limit=)")
        if type(self.tolerate) is not int or self.tolerate < 0:
            raise UsageError(f"Map(tolerate=) counts failures from 0 up, not {self.tolerate!r}")
        rate = self.rate
        if rate is not None and not (type(rate) in (int, float) and 1e-6 <= rate < math.inf):
            raise UsageError(f"Map(rate=) is a number of items a second above 0, not {rate!r}")
        for name in _NO_MEANING.keys() & options.keys():
            raise UsageError(f"Map takes no {name}=, which {_NO_MEANING[name]}")
        check_options("Map", self.step_options, ChildOptions if self.of_runs else ActivityOptions)

    @property
    def limit(self) -> int:
        limit: int = self.options.get("limit", DEFAULT_LIMIT)
        return limit

    @property
    def rate(self) -> float | None:
        return self.options.get("rate")

    @property
    def tolerate(self) -> int:
        tolerate: int = self.options.get("tolerate", 0)
        return tolerate

    @property
    def step_options(self) -> dict[str, Any]:
        """The options that apply to each item's step."""
        return {k: v for k, v in self.options.items() if k not in ("limit", "rate", "tolerate")}

    @property
    def of_runs(self) -> bool:
        """Whether the step is a workflow."""
        return hasattr(self.step, "__yieldwork_workflow__")


def _check_items(items: object) -> None:
    if isinstance(items, set | frozenset):
        raise UsageError("a set's order differs between processes; write Map(step, sorted(items))")
    if callable(items) and not isinstance(items, Iterable):
        name = getattr(items, "__name__", "fetch")
        raise UsageError(f"Map takes items, not a function; write Pages({name})")
    if isinstance(items, Command):
        raise UsageError("Map takes items, not a command; yield that first, or write Pages(fetch)")
    if not isinstance(items, Iterable | Pages):
        raise UsageError(f"Map takes an iterable or Pages(fetch), not {type(items).__name__}")
