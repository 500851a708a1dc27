"""Durations, retry policies and the keyword options of activities and starts."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

import attrs

from .failures import UsageError

if TYPE_CHECKING:
    from .context import AttributeValue
    from .messages import Channel, Update

type Duration = timedelta | float
type Overlap = Literal[
    "skip", "buffer_one", "buffer_all", "cancel_other", "terminate_other", "allow_all"
]

# The server keeps durations as 64-bit nanoseconds, and adds them to the present.
_MAX_SECONDS = timedelta(days=365 * 200).total_seconds()


def seconds(duration: Duration, name: str = "a duration") -> float:
    """`duration` as a number of seconds."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    elif isinstance(duration, bool) or not isinstance(duration, int | float):
        raise UsageError(f"{name} must be a timedelta or a number of seconds, not {duration!r}")
    if not abs(duration) <= _MAX_SECONDS:
        raise UsageError(f"{name} must be finite and under 200 years, not {duration!r} seconds")
    return float(duration)


def _check_duration(value: Any, name: str) -> None:
    if seconds(value, name) < 0:
        raise UsageError(f"{name} must not be negative, and is {value!r}")


def _check_timeout(value: Any, name: str) -> None:
    # Temporal reads a zero timeout as no timeout.
    if seconds(value, name) < 0.001:
        raise UsageError(f"{name} must be at least a millisecond, not {value!r}")


def require_count(value: Any, name: str) -> None:
    """Refuse anything but a whole number from 1 up, or `None`."""
    if value is not None and (type(value) is not int or value < 1):
        raise UsageError(f"{name} must be a whole number from 1 up, not {value!r}")


def require_name(value: Any, name: str) -> None:
    """Refuse anything but a string with something in it."""
    if not isinstance(value, str) or not value:
        raise UsageError(f"{name} must be a string that is not empty, not {value!r}")


@attrs.frozen(kw_only=True, cache_hash=True)
class Retry:
    """How often to try, and how long to wait between tries. `attempts=None` is unlimited.

    Waits start at `first` and grow by `factor` up to `cap`. `never` lists exception classes, or
    their names, that end the attempts at once. A `Failure` is never retried. With `then="park"`,
    an activity whose attempts have run out waits for an operator instead of failing.
    """

    attempts: int | None = 10
    first: Duration = 1
    factor: float = 2
    cap: Duration = 100
    never: tuple[type[BaseException] | str, ...] = attrs.field(default=(), converter=tuple)
    then: Literal["fail", "park"] = attrs.field(default="fail", repr=False)

    def __attrs_post_init__(self) -> None:
        require_count(self.attempts, "Retry(attempts=)")
        _check_timeout(self.first, "Retry(first=)")
        _check_timeout(self.cap, "Retry(cap=)")
        if not 1 <= self.factor < 1e6:
            raise UsageError(f"Retry(factor=) must be at least 1, not {self.factor!r}")
        if self.then not in ("fail", "park"):
            raise UsageError(f"Retry(then=) must be 'fail' or 'park', not {self.then!r}")


class _SharedOptions(TypedDict, total=False):
    id: str
    task_queue: str
    retry: Retry
    summary: str
    priority: int
    fairness_key: str
    fairness_weight: float


class ActivityOptions(_SharedOptions, total=False):
    """`timeout` bounds one attempt, `total_timeout` all, and `queue_timeout` a wait in line."""

    timeout: Duration
    total_timeout: Duration
    queue_timeout: Duration
    heartbeat: Duration
    grace: Duration
    local: bool
    local_retry_threshold: Duration


class _RunOptions(_SharedOptions, total=False):
    timeout: Duration
    run_timeout: Duration
    task_timeout: Duration
    details: str
    memo: Mapping[str, object]
    search_attributes: Sequence[AttributeValue]


class OptionsBesideUpdate(_RunOptions, total=False):
    """The options of a start but for `update`, which gives a start's `reply` its type."""

    delay: Duration
    grace: Duration
    if_running: Literal["same", "attach", "fail", "terminate"]
    if_closed: Literal["same", "attach", "fail", "rerun", "rerun_if_failed"]
    signal: tuple[Channel[Any], object]
    key: str
    cron: str


class StartOptions(OptionsBesideUpdate, total=False):
    """`timeout` bounds the run with its continuations and retries, `run_timeout` one of them."""

    update: tuple[Update[Any, Any], object]


class InterpretBesideUpdate(OptionsBesideUpdate, total=False):
    """`activities` run in the interpreting process. A run that has none for so long is undone."""

    activities: Sequence[Callable[..., Any]]
    abandon_after: Duration


class InterpretOptions(InterpretBesideUpdate, StartOptions, total=False):
    """The options of `client.interpret`."""


class ChildOptions(StartOptions, total=False):
    """`parent_close` is what the server does to a child that its parent has left running."""

    parent_close: Literal["cancel", "terminate"]


class ContinueOptions(TypedDict, total=False):
    """What changes for the next run. `upgrade` lets a pinned run move to the current version."""

    task_queue: str
    run_timeout: Duration
    task_timeout: Duration
    retry: Retry
    delay: Duration
    upgrade: bool


class ScheduleOptions(_RunOptions, total=False):
    """When a schedule starts a run, and the options of each run. Its `id` gets the time added.

    `every` counts from the Unix epoch plus `offset`; `cron` is read in `zone`, by default UTC.
    `overlap` says what to do while the last run is still open, and by default skips. A start that
    the server missed is made up for within `catch_up`.
    """

    every: Duration
    offset: Duration
    cron: str | Sequence[str]
    zone: str
    jitter: Duration
    starts: datetime
    ends: datetime
    overlap: Overlap
    catch_up: Duration
    pause_on_failure: bool
    paused: bool


class NexusOptions(TypedDict, total=False):
    """`timeout` bounds the whole operation, `queue_timeout` its start, `run_timeout` the rest."""

    timeout: Duration
    queue_timeout: Duration
    run_timeout: Duration
    headers: Mapping[str, str]
    grace: Duration
    summary: str


type _Check = Callable[[Any, str], None]


def _require(fits: Callable[[Any], bool], expected: str) -> _Check:
    def check(value: Any, name: str) -> None:
        if not fits(value):
            raise UsageError(f"{name} must be {expected}, not {value!r}")

    return check


def _one_of(*choices: str) -> _Check:
    return _require(choices.__contains__, " or ".join(map(repr, choices)))


_check_pair = _require(lambda v: type(v) is tuple and len(v) == 2, "a pair (declaration, value)")
_check_bool = _require(lambda v: isinstance(v, bool), "True or False")
_check_datetime = _require(
    lambda v: isinstance(v, datetime) and v.utcoffset() is not None, "a datetime with a zone"
)
_CHECKS: dict[str, _Check] = {
    **dict.fromkeys(("timeout", "total_timeout", "queue_timeout", "heartbeat"), _check_timeout),
    **dict.fromkeys(("run_timeout", "task_timeout", "every", "catch_up"), _check_timeout),
    **dict.fromkeys(("grace", "delay", "offset", "jitter"), _check_duration),
    **dict.fromkeys(("id", "task_queue", "summary", "details", "zone", "key"), require_name),
    "retry": _require(lambda v: isinstance(v, Retry), "a Retry(...)"),
    **dict.fromkeys(("local", "upgrade", "paused", "pause_on_failure"), _check_bool),
    **dict.fromkeys(("starts", "ends"), _check_datetime),
    "cron": _require(lambda v: isinstance(v, str | list | tuple), "a cron line, or a list of them"),
    "overlap": _one_of(*get_args(Overlap.__value__)),
    "priority": require_count,
    "fairness_key": _require(
        lambda v: isinstance(v, str) and len(v.encode()) <= 64, "up to 64 bytes"
    ),
    "fairness_weight": _require(lambda v: isinstance(v, int | float) and v > 0, "above zero"),
    "memo": _require(lambda v: isinstance(v, Mapping), "a mapping"),
    "search_attributes": _require(lambda v: isinstance(v, list | tuple), "[attribute.set(value)]"),
    "if_running": _one_of("same", "attach", "fail", "terminate"),
    "if_closed": _one_of("same", "attach", "fail", "rerun", "rerun_if_failed"),
    "parent_close": _one_of("cancel", "terminate"),
    "local_retry_threshold": _check_timeout,
    "headers": _require(
        lambda v: isinstance(v, Mapping) and all(isinstance(s, str) for s in (*v, *v.values())),
        "a mapping of strings to strings",
    ),
    "signal": _check_pair,
    "update": _check_pair,
}


def check_options(holder: str, options: Mapping[str, Any], schema: Any) -> None:
    """Refuse keywords that the TypedDict `schema` lacks, and values that Temporal would."""
    known = schema.__optional_keys__
    for name, value in options.items():
        if name not in known:
            near = difflib.get_close_matches(name, sorted(known), n=1)
            hint = (
                f"did you mean {near[0]}=?" if near else "pass the callee's arguments by position"
            )
            raise UsageError(f"{holder} has no option {name}=; {hint}")
        _CHECKS[name](value, f"{holder}({name}=)")
    if "retry" in options and options["retry"].then == "park" and schema is not ActivityOptions:
        raise UsageError(
            f"{holder}(retry=) cannot have then='park'; only an Activity can be parked"
        )
    if "signal" in options and "update" in options:
        raise UsageError(f"{holder} can carry a signal or an update, not both")
    if "key" in options and "signal" not in options and "update" not in options:
        raise UsageError(f"{holder}(key=) is the key of its signal= or update=, and it has neither")
    if "update" in options and options.get("delay"):
        raise UsageError(f"{holder} cannot both carry an update and have a delay")
