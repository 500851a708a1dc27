"""Making a closed run's `RunLog`, by replaying its history with the SDK's replayer."""

import itertools
from collections.abc import Callable, Sequence
from datetime import UTC
from typing import Any

import msgspec
from temporalio import client as sdk
from temporalio import worker
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.common import RawValue
from temporalio.converter import DataConverter
from temporalio.service import RPCError

from ...codecs.failures import FailureData
from ...dsl import NotHandled, RunInfo, ServerUnavailable
from ..kernel import LogRecorder, Observer
from ..protocol.effects import ReadValue
from ..protocol.events import Outcome
from ..protocol.interpreted import to_undo
from ..protocol.journal import INLINE, LOST, lost_with
from ..protocol.run_log import LoggedTurn, RunLog, Termination, pack, page_of
from ..sdk import wire
from ..sdk.errors import builtin_failure, failure_of, rpc_failure
from ..sdk.journals import is_interpreted, read_journal
from ..sdk.pending import activity_converter, busy_until, has_started, workflow_converter

_CLOSED_BY_SERVER = sdk.WorkflowExecutionStatus.TERMINATED, sdk.WorkflowExecutionStatus.TIMED_OUT
_ACTIVITY_ENDS = "activity_task_completed", "activity_task_failed", "activity_task_timed_out"
_MESSAGE_LENGTH = 500


class RunLogs:
    """Reads logs with the workflows of a plugin, which `observed` gives an observer."""

    def __init__(
        self,
        client: sdk.Client,
        observed: Callable[[Observer], worker.Plugin] | None,
        interceptors: Sequence[worker.Interceptor] = (),
    ) -> None:
        self._client, self._observed, self._interceptors = client, observed, interceptors
        self._last = "", b""

    async def page(self, effect: ReadValue) -> Outcome:
        """The answer to `READ_LOG`."""
        run_id, offset = map(msgspec.json.decode, effect.args)
        try:
            last = self._last
            if last[0] != run_id or not offset:
                last = self._last = run_id, pack(await self.read(effect.id, run_id))
        except RPCError as error:
            return builtin_failure(rpc_failure(error, effect.id))
        except (NotHandled, ServerUnavailable) as refusal:
            return builtin_failure(refusal)
        return page_of(last[1], offset)

    async def read(self, id: str, run_id: str | None) -> RunLog:
        """Raises `NotHandled` if the code does not fit the history."""
        handle = self._client.get_workflow_handle(id, run_id=run_id)
        described = await handle.describe()
        facts = described.workflow_type, described.task_queue, described.start_time
        info = RunInfo(id, described.run_id, *facts)
        if is_interpreted(described):  # No worker has its program, but its undos are recorded.
            owed = (await read_journal(self._client, described)).owed.values()
            turn, end = LoggedTurn(info.started, (0, 0), False), Termination()
            end.busy_until = busy_until(described)
            return RunLog((), to_undo(owed), info, turns=[turn], termination=end, recorded=True)
        handle = self._client.get_workflow_handle(id, run_id=described.run_id)
        events = (await handle.fetch_history()).events
        terminated = described.status in _CLOSED_BY_SERVER
        seen = seen_by_the_code(events) if terminated else len(events)
        log, numbers = await self.replay(sdk.WorkflowHistory(id, events[:seen]))
        if terminated:
            log.termination = await self._termination(described, events, seen, numbers)
        return log

    async def replay(self, history: sdk.WorkflowHistory) -> tuple[RunLog, dict[str, int]]:
        """A history's log, and by their ids the operation numbers of its pending activities."""
        id, first = history.workflow_id, history.events[0]
        started = first.workflow_execution_started_event_attributes
        kinds: list[type] = [RawValue] * len(started.input.payloads)
        values = await workflow_converter(self._client, id).decode(started.input.payloads, kinds)
        facts = (
            started.workflow_type.name,
            started.task_queue.name,
            first.event_time.ToDatetime(UTC),
        )
        log = RunLog(*wire.split_args(values), RunInfo(id, history.run_id, *facts))
        if len(history.events) == 1:
            return log, {}  # The SDK's replayer would never return.
        if self._observed is None:
            raise ServerUnavailable("this worker has no workflows")
        recorder = LogRecorder(log)
        replayer = worker.Replayer(
            workflows=[],
            plugins=[self._observed(recorder)],
            interceptors=self._interceptors,
            data_converter=self._client.data_converter,
            namespace=self._client.namespace,
        )
        result = await replayer.replay_workflow(history, raise_on_replay_failure=False)
        if result.replay_failure:
            cause = (recorder.run and recorder.run.bug) or result.replay_failure
            problem = f"{history.workflow_id} does not replay with this code: {cause}"
            raise NotHandled(problem[:_MESSAGE_LENGTH])
        return log, recorder.activity_numbers()

    async def _termination(
        self,
        run: sdk.WorkflowExecutionDescription,
        events: Sequence[HistoryEvent],
        seen: int,
        numbers: dict[str, int],
    ) -> Termination:
        pending = run.raw_description.pending_activities
        started = [numbers.get(each.activity_id, 0) for each in pending if has_started(each)]
        end = Termination(started=started, busy_until=busy_until(run))
        for each in filter(has_started, pending):
            if (name := each.activity_type.name) == INLINE:
                converter = activity_converter(
                    self._client, run, each.activity_id, name, run.task_queue
                )
                lost = await _lost(converter, each.heartbeat_details.payloads)
                end.done.append((numbers.get(each.activity_id, 0), lost))
        for event in events[:seen]:
            if _kind(event) == "child_workflow_execution_started":
                child = _attributes(event).workflow_execution
                end.children[child.workflow_id] = child.run_id
        for event in events[seen:]:
            kind, attributes = _kind(event), _attributes(event)
            end.in_task |= kind == "workflow_task_started"
            if kind not in (*_ACTIVITY_ENDS, "activity_task_canceled"):
                continue
            about = _attributes(events[attributes.scheduled_event_id - 1])
            id, name = about.activity_id, about.activity_type.name
            number = numbers.get(id, 0)
            end.started.append(number)
            if kind not in _ACTIVITY_ENDS or name == "yieldwork.remote":
                continue  # It stays in doubt.
            converter = activity_converter(self._client, run, id, name, about.task_queue.name)
            if kind == "activity_task_completed":
                results = await converter.decode(attributes.result.payloads[:1], [RawValue])
                end.done.append((number, wire.data_of(results[0] if results else None)))
            elif name == INLINE and attributes.failure.HasField("timeout_failure_info"):
                details = attributes.failure.timeout_failure_info.last_heartbeat_details
                end.done.append((number, await _lost(converter, details.payloads)))
            else:
                failure = failure_of(await converter.decode_failure(attributes.failure))
                end.done.append((number, failure))
        return end


async def _lost(converter: DataConverter, checkpoint: Sequence[Payload]) -> FailureData:
    """The outcome of an inline program's host that got as far as this checkpoint."""
    found = await converter.decode(checkpoint[:1], [RawValue]) if checkpoint else ()
    return lost_with(wire.data_of(found[0])) if found else LOST


def seen_by_the_code(events: Sequence[HistoryEvent]) -> int:
    """How many events there are up to the last completed workflow task, and its commands."""
    ends = (at for at, event in enumerate(events) if _kind(event) == "workflow_task_completed")
    end = max(ends, default=0) + 1
    return end + sum(1 for _ in itertools.takewhile(_from_a_command, events[end:]))


def _from_a_command(event: HistoryEvent) -> bool:
    kind = _kind(event)
    update = kind in (f"workflow_execution_update_{each}" for each in ("accepted", "completed"))
    ignorable = event.worker_may_ignore and not kind
    return update or ignorable or hasattr(_attributes(event), "workflow_task_completed_event_id")


def _kind(event: HistoryEvent) -> str:
    return (event.WhichOneof("attributes") or "").removesuffix("_event_attributes")


def _attributes(event: HistoryEvent) -> Any:
    return getattr(event, event.WhichOneof("attributes") or "", None)
