"""Temporal's schedules, with arguments that go through the codec."""

from collections.abc import Awaitable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from temporalio import client as sdk
from temporalio.common import TypedSearchAttributes

from ...dsl import RunNotFound
from ...dsl.options import Overlap, ScheduleOptions, check_options, require_name, seconds
from ..protocol.effects import StartRun
from ..protocol.schedules import ScheduleStatus, cron_lines, no_schedule, plan_schedule
from ..sdk import wire
from ..sdk.errors import typed_errors
from ..sdk.payload_sizes import measure_encoding
from ..sdk.threads import encode_off_loop

if TYPE_CHECKING:
    from .client import Client


class Schedule:
    """A schedule on the server. If there is none, all but `delete` raise `ServerRefused`."""

    def __init__(self, client: Client, id: str) -> None:
        require_name(id, "a schedule's id")
        self.id, self._handle = id, client.sdk.get_schedule_handle(id)

    async def trigger(self, *, overlap: Overlap | None = None) -> None:
        """Start a run now, even if paused. `overlap` overrides the schedule's own."""
        await self._change(self._handle.trigger(overlap=_overlap(overlap)))

    async def backfill(
        self, starts: datetime, ends: datetime, *, overlap: Overlap = "buffer_all"
    ) -> None:
        """Start the runs that fell due in a span of the past, by default one after another."""
        check_options("backfill", {"starts": starts, "ends": ends}, ScheduleOptions)
        span = sdk.ScheduleBackfill(starts, ends, _overlap(overlap))
        await self._change(self._handle.backfill(span))

    async def pause(self, note: str | None = None) -> None:
        """Start no more runs until `resume`."""
        while not (await self._change(self._handle.pause(note=note))).paused:
            pass  # Another client's request displaced this one.

    async def resume(self, note: str | None = None) -> None:
        """Start runs again."""
        while (await self._change(self._handle.unpause(note=note))).paused:
            pass

    async def delete(self) -> None:
        """Remove the schedule, if it is there. Its runs go on."""
        await self._call(self._handle.delete(), must_exist=False)

    async def status(self) -> ScheduleStatus:
        """Whether the schedule is paused, and its recent and upcoming runs."""
        found = await self._call(self._handle.describe())
        state, info = found.schedule.state, found.info
        recent = [each.action.workflow_id for each in info.recent_actions]
        return ScheduleStatus(
            state.paused, state.note, info.num_actions, recent, info.next_action_times
        )

    async def _change(self, request: Awaitable[None]) -> ScheduleStatus:
        # Of changes that arrive together the server keeps only the last. A read applies this one.
        await self._call(request)
        return await self.status()

    async def _call(self, request: Awaitable[Any], *, must_exist: bool = True) -> Any:
        try:
            with typed_errors(self.id):
                return await request
        except RunNotFound:
            if must_exist:
                raise no_schedule(self.id) from None


async def create_or_replace(
    client: Client, id: str, workflow: Any, args: Sequence[Any], options: ScheduleOptions
) -> Schedule:
    """Create a schedule, or replace all of it but whether it is paused."""
    await measure_encoding(client.sdk, client.limits.encoding)
    start = await encode_off_loop(
        plan_schedule, client.codec, client.limits, id, workflow, args, options
    )
    handle = Schedule(client, id)
    catch_up = options.get("catch_up")
    schedule = sdk.Schedule(
        _action(client, start),
        _spec(options),
        sdk.SchedulePolicy(
            _overlap(options.get("overlap")) or sdk.ScheduleOverlapPolicy.SKIP,
            None if catch_up is None else timedelta(seconds=seconds(catch_up)),
            options.get("pause_on_failure", False),
        ),
        sdk.ScheduleState(paused=options.get("paused", False)),
    )

    def replace(present: sdk.ScheduleUpdateInput) -> sdk.ScheduleUpdate:
        if "paused" not in options:
            schedule.state = present.description.schedule.state
        return sdk.ScheduleUpdate(schedule)

    with typed_errors():
        try:
            await client.sdk.create_schedule(id, schedule)
        except sdk.ScheduleAlreadyRunningError:
            await client.sdk.get_schedule_handle(id).update(replace)
            await handle.status()  # As after any other change.
    return handle


def _action(client: Client, start: StartRun) -> sdk.ScheduleAction:
    keywords = wire.start_options(start, client.task_queue)
    del keywords["result_type"], keywords["id_reuse_policy"]
    attributes = keywords.pop("search_attributes") or TypedSearchAttributes.empty
    return sdk.ScheduleActionStartWorkflow(
        start.name, typed_search_attributes=attributes, **keywords
    )


def _spec(options: Any) -> sdk.ScheduleSpec:
    spans = {
        name: timedelta(seconds=seconds(options[name]))
        for name in ("every", "offset", "jitter")
        if name in options
    }
    every = spans.get("every")
    return sdk.ScheduleSpec(
        intervals=[sdk.ScheduleIntervalSpec(every, spans.get("offset"))] if every else [],
        cron_expressions=cron_lines(options),
        start_at=options.get("starts"),
        end_at=options.get("ends"),
        jitter=spans.get("jitter"),
        time_zone_name=options.get("zone"),
    )


def _overlap(name: Overlap | None) -> sdk.ScheduleOverlapPolicy | None:
    if name is None:
        return None
    check_options("a schedule", {"overlap": name}, ScheduleOptions)
    return sdk.ScheduleOverlapPolicy[name.upper()]
