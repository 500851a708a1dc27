"""What a server's schedules and the simulation's share: their options and their status."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import attrs

from ...codecs import Codec
from ...dsl import ServerRefused, UsageError
from ...dsl.options import ScheduleOptions, check_options, require_name
from . import starts
from .effects import StartRun
from .limits import Limits


@attrs.frozen
class ScheduleStatus:
    """A schedule's state. `recent` holds the ids of its last few runs, oldest first."""

    paused: bool
    note: str | None
    started: int
    recent: Sequence[str]
    upcoming: Sequence[datetime]


def no_schedule(id: str) -> ServerRefused:
    """The refusal of a request to a schedule that is not there."""
    return ServerRefused(f"there is no schedule {id!r}")


def cron_lines(options: ScheduleOptions) -> Sequence[str]:
    """A schedule's `cron=`, as a list."""
    cron = options.get("cron", ())
    return [cron] if isinstance(cron, str) else cron


def plan_schedule(
    codec: Codec,
    limits: Limits,
    id: str,
    workflow: Any,
    args: Sequence[Any],
    options: ScheduleOptions,
) -> StartRun:
    """Check a schedule's options, and encode the start that it makes each time."""
    check_options("schedule", options, ScheduleOptions)
    require_name(id, "a schedule's id")
    for option, needs in (("offset", "every"), ("zone", "cron")):
        if option in options and needs not in options:
            raise UsageError(f"schedule({option}=) has a meaning only with {needs}=")
    if not options.get("every") and not options.get("cron"):
        raise UsageError("a schedule needs every= or cron=")
    # A start's own `cron=` would have each run repeat by itself.
    of_runs = {name: value for name, value in options.items() if name != "cron"}
    plan = starts.plan(codec, workflow, args, of_runs)
    start = plan.under(plan.start.id or id).start
    if refusal := limits.refusal(start):
        raise refusal
    return start
