"""A Temporal history, read as steps."""

import functools
import json
import operator
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowHistory
from temporalio.common import RawValue
from temporalio.converter import (
    ActivitySerializationContext,
    DataConverter,
    NexusSerializationContext,
    SerializationContext,
    WorkflowSerializationContext,
)

from ...codecs.failures import CANCELLED
from ...interpreters.protocol.effects import RunEffect
from ...interpreters.sdk import wire
from ...interpreters.workflow import builtin
from ...interpreters.workflow.activity_ids import ASSIGNED
from ..simulation.steps import LoggedStep, Step, StepLog, raising, steps_of, timer

_CLOSED_BY_CODE = {
    "workflow_execution_completed",
    "workflow_execution_failed",
    "workflow_execution_canceled",
    "workflow_execution_continued_as_new",
}
_CLOSED_BY_SERVER = {"workflow_execution_terminated", "workflow_execution_timed_out"}
_REQUESTS: Any = functools.reduce(operator.or_, RunEffect.__subclasses__())
_TYPES = {name.removeprefix("EVENT_TYPE_").lower(): value for name, value in EventType.items()}
_ACTIVITY_ENDS = {f"activity_task_{end}" for end in ("completed", "failed", "timed_out")}


def kind_of(event: HistoryEvent) -> str:
    """An event's type, such as `timer_started`. It is empty if the SDK does not know it."""
    return (event.WhichOneof("attributes") or "").removesuffix("_event_attributes")


def _ignorable(event: HistoryEvent) -> bool:
    """Whether this comes from a server newer than the SDK, which lets a worker pass over it."""
    return event.worker_may_ignore and not kind_of(event)


def _attributes(event: HistoryEvent) -> Any:
    return getattr(event, event.WhichOneof("attributes") or "", None)


def require_whole(history: WorkflowHistory) -> None:
    """Raise `ValueError` unless the events are those of one run, from its first, with no gap."""
    for number, event in enumerate(history.events, 1):
        if event.event_id != number:
            raise ValueError(f"event {number} is missing or out of order; found {event.event_id}")
        typed = _ignorable(event) or _TYPES.get(kind_of(event)) == event.event_type
        if not typed or not event.HasField("event_time"):
            raise ValueError(f"event {number} lacks a time, or a type that this SDK knows")
    if kind_of(history.events[0]) != "workflow_execution_started":
        raise ValueError("the first event is not the start of a run")


def as_a_worker_sees(history: WorkflowHistory) -> WorkflowHistory:
    """The history with the workflow task that would come next, if the run is open.

    Without one the SDK's replayer never shows the code the latest events, and they are the ones on
    which a stuck run fails. A run that the server closed will never be shown them.
    """
    events = list(history.events)
    kinds = [kind_of(event) for event in events]
    if not _CLOSED_BY_CODE.isdisjoint(kinds):
        return history
    if not _CLOSED_BY_SERVER.isdisjoint(kinds):
        # What follows a completed task at once are the events of its commands.
        completed = (at for at, kind in enumerate(kinds) if kind == "workflow_task_completed")
        end = max(completed, default=0)
        while _from_a_command(events[end + 1]) or _ignorable(events[end + 1]):
            end += 1
        return WorkflowHistory(history.workflow_id, events[: end + 1])
    tasks = [event for event in events if kind_of(event).startswith("workflow_task_")]
    last = kind_of(tasks[-1]) if tasks else ""

    def append(kind: Any) -> HistoryEvent:
        time = events[-1].event_time
        events.append(HistoryEvent(event_id=len(events) + 1, event_time=time, event_type=kind))
        return events[-1]

    if last == "workflow_task_started":
        return history
    if last != "workflow_task_scheduled":
        tasks.append(append(EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED))
        tasks[-1].workflow_task_scheduled_event_attributes.attempt = 1
    started = append(EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED)
    started.workflow_task_started_event_attributes.scheduled_event_id = tasks[-1].event_id
    return WorkflowHistory(history.workflow_id, events)


def _from_a_command(event: HistoryEvent) -> bool:
    update = kind_of(event) in (f"workflow_execution_update_{e}" for e in ("accepted", "completed"))
    return update or hasattr(_attributes(event), "workflow_task_completed_event_id")


class ParsedHistory:
    """What a history says that its run did. An operation's number is the id of its event."""

    def __init__(self, history: WorkflowHistory, converter: DataConverter, namespace: str) -> None:
        self._history, self._converter, self._namespace = history, converter, namespace
        self._started = history.events[0].workflow_execution_started_event_attributes
        self._own = WorkflowSerializationContext(namespace, history.workflow_id)
        self.log = StepLog()
        #: The id of the event that started the last completed workflow task.
        self.last_completed = 0
        #: For the step that would abort an operation, the event at which that became too late.
        self.ended: dict[str | None, int] = {}
        self._task_due = self._retrying = False
        self._backoffs = 0
        self._updates: dict[str, str] = {}

    @property
    def busy(self) -> bool:
        """Whether a local activity may be under way, which leaves no step until it ends."""
        return self._task_due or self._retrying

    async def read(self) -> None:
        """Go through the events. Raises whatever the payload codec does."""
        log = self.log
        for event in self._history.events:
            kind, about = kind_of(event), _attributes(event)
            if kind == "workflow_task_completed":
                self.last_completed, self._task_due = about.started_event_id, False
            elif kind == "workflow_task_scheduled":
                self._task_due = True
            elif kind == "workflow_execution_update_accepted":
                request = about.accepted_request
                self._updates[about.protocol_instance_id] = request.input.name
            elif kind == "timer_canceled":
                log.abort(about.started_event_id, self.last_completed, event.event_id)
            elif kind in ("activity_task_cancel_requested", "nexus_operation_cancel_requested"):
                log.abort(about.scheduled_event_id, self.last_completed, event.event_id)
            elif kind == "timer_fired" or kind in _ACTIVITY_ENDS:
                number = getattr(about, "scheduled_event_id", about.started_event_id)
                if number in log.index:
                    self.ended[log.abort_of(number).name] = event.event_id
            else:
                for step in await self._steps(kind, about, event):
                    logged = LoggedStep(step, self.last_completed, event=event.event_id)
                    log.take(event.event_id, logged)

    async def _steps(self, kind: str, about: Any, event: HistoryEvent) -> Sequence[Step]:
        match kind:
            case "activity_task_scheduled":
                return await self._activity(about)
            case "timer_started" if self._backoffs and not event.HasField("user_metadata"):
                self._backoffs -= 1  # The SDK's own, between attempts of a local activity.
            case "timer_started":
                return [timer(about.start_to_fire_timeout.ToNanoseconds() / 1e9)]
            case "marker_recorded":
                return self._marker(about)
            case "start_child_workflow_execution_initiated":
                args = await self._args(about.input.payloads, self._of(about.workflow_id))
                return [Step("Child", about.workflow_type.name, about.workflow_id, args)]
            case "signal_external_workflow_execution_initiated":
                id = about.workflow_execution.workflow_id
                args = await self._args(about.input.payloads, self._of(id))
                return [Step("Send", about.signal_name, id, args)]
            case "request_cancel_external_workflow_execution_initiated":
                return [Step("Cancel", id=about.workflow_execution.workflow_id)]
            case "nexus_operation_scheduled":
                context = NexusSerializationContext(about.endpoint, about.service, about.operation)
                args = await self._args([about.input] * about.HasField("input"), context)
                return [Step("Nexus", f"{about.service}/{about.operation}", args=args)]
            case "upsert_workflow_search_attributes":
                # The SDK follows each patch marker with one of its own.
                if set(about.search_attributes.indexed_fields) != {"TemporalChangeVersion"}:
                    return [Step("Upsert", "search attributes", args=None)]
            case "workflow_properties_modified":
                return [Step("Upsert", "memo", args=None)]
            case "workflow_execution_update_completed":
                args = await self._args(about.outcome.success.payloads, self._own)
                return [Step("Reply", self._updates.get(about.meta.update_id), args=args)]
            case "workflow_execution_completed":
                # A run that serves Nexus encodes its result for the caller, in a context not kept.
                if self._started.completion_callbacks and self._converter.payload_codec:
                    return [Step("Return", args=None)]
                return [Step("Return", args=await self._args(about.result.payloads, self._own))]
            case "workflow_execution_failed":
                return [raising(about.failure.application_failure_info.type)]
            case "workflow_execution_canceled":
                return [raising(CANCELLED.type)]
            case "workflow_execution_continued_as_new":
                args = await self._args(about.input.payloads, self._own)
                return [Step("ContinueAsNew", args=args)]
        return []

    async def _activity(self, about: Any) -> Sequence[Step]:
        name = about.activity_type.name
        id = None if ASSIGNED.fullmatch(about.activity_id) else about.activity_id
        context = ActivitySerializationContext(
            namespace=self._namespace,
            activity_id=id,
            activity_type=name,
            activity_task_queue=about.task_queue.name,
            workflow_id=self._history.workflow_id,
            workflow_type=self._started.workflow_type.name,
            is_local=False,
        )
        if name != builtin.ACTIVITY:
            return [Step("Activity", name, id, await self._args(about.input.payloads, context))]
        request = wire.split_args(await self._decoded(about.input.payloads, context))[1]
        if request is None:
            raise ValueError("a payload is not in a known encoding (is a payload codec missing?)")
        return steps_of(msgspec.msgpack.decode(request, type=_REQUESTS))

    def _marker(self, about: Any) -> list[Step]:
        if about.marker_name == "core_patch":
            patch = json.loads(about.details["patch-data"].payloads[0].data)
            return [] if patch["deprecated"] else [Step("Version", patch["id"])]
        if about.marker_name != "core_local_activity":
            return []
        attempt = json.loads(about.details["data"].payloads[0].data)
        self._retrying = bool(attempt.get("backoff"))
        if self._retrying:
            self._backoffs += 1
            return []
        return [Step("LocalActivity", attempt["activity_type"], None, None)]

    def _of(self, id: str) -> SerializationContext:
        return WorkflowSerializationContext(self._namespace, id)

    async def _decoded(
        self, payloads: Sequence[Payload], context: SerializationContext
    ) -> list[RawValue]:
        converter = self._converter.with_context(context)
        return await converter.decode(payloads, [RawValue] * len(payloads))

    async def _args(
        self, payloads: Sequence[Payload], context: SerializationContext
    ) -> tuple[Raw, ...]:
        args, _ = wire.split_args(await self._decoded(payloads, context))
        return tuple(map(Raw, wire.split_bound(args)[0]))
