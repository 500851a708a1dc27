"""Reading an interpreted run's journal from its holder's history."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from temporalio import client as sdk
from temporalio.api.common.v1 import Payload
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.common import RawValue
from temporalio.converter import (
    ActivitySerializationContext,
    DataConverter,
    WorkflowSerializationContext,
)

from ..protocol.carryover import Carryover
from ..protocol.interpreted import LEASE, TERMS_MEMO, Entry, JournalReader, Owes
from . import wire


class StoredJournal(NamedTuple):
    """All that one of a holder's runs has."""

    #: Its input, from which the program begins if there is no entry yet.
    args: tuple[bytes, ...]
    carried: bytes | None
    entries: list[Entry]
    #: Less the undos that workers have run since the run was abandoned.
    owed: dict[str, Owes]


def is_interpreted(run: sdk.WorkflowExecution) -> bool:
    """Whether a run is the holder of an interpreted one."""
    return TERMS_MEMO in run.raw_info.memo.fields


async def read_journal(client: sdk.Client, run: sdk.WorkflowExecutionDescription) -> StoredJournal:
    """The segments in history, and the last checkpoint in `run` of a lease that has not ended."""
    history = await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
    pending = run.raw_description.pending_activities
    return await journal_in(history, client.data_converter, client.namespace, pending)


async def journal_in(
    history: sdk.WorkflowHistory,
    converter: DataConverter,
    namespace: str,
    pending: Iterable[PendingActivityInfo] = (),
) -> StoredJournal:
    """The journal in a holder's history. Raises `JournalError`."""
    events, reader, entries = history.events, JournalReader(), list[Entry]()
    started = events[0].workflow_execution_started_event_attributes
    of_run = converter.with_context(WorkflowSerializationContext(namespace, history.workflow_id))
    values = await of_run.decode(started.input.payloads, [RawValue] * len(started.input.payloads))
    args, carried = wire.split_args(values)
    if carried and (kept := msgspec.msgpack.decode(carried, type=Carryover).journal):
        entries += reader.read(kept[0])

    async def decode(id: str, name: str, queue: str, payloads: Sequence[Payload]) -> list[bytes]:
        context = ActivitySerializationContext(
            namespace=namespace,
            activity_id=id,
            activity_type=name,
            activity_task_queue=queue,
            workflow_id=history.workflow_id,
            workflow_type=started.workflow_type.name,
            is_local=False,
        )
        found = await converter.with_context(context).decode(payloads, [RawValue] * len(payloads))
        return [*map(wire.data_of, found)]

    ended = set()
    for event in events:
        completed = event.activity_task_completed_event_attributes
        timed_out = event.activity_task_timed_out_event_attributes
        if not (scheduled := completed.scheduled_event_id or timed_out.scheduled_event_id):
            continue
        about = events[scheduled - 1].activity_task_scheduled_event_attributes
        where = about.activity_id, about.activity_type.name, about.task_queue.name
        ended.add(about.activity_id)
        if about.activity_type.name == LEASE:
            checkpoint = timed_out.failure.timeout_failure_info.last_heartbeat_details
            for segment in await decode(*where, completed.result.payloads or checkpoint.payloads):
                entries += reader.read(segment)
        elif completed.scheduled_event_id:
            given, _ = wire.split_bound(await decode(*where, about.input.payloads))
            _settle(reader.owed, about.activity_type.name, tuple(given))
    for each in pending:
        if each.activity_type.name == LEASE and each.activity_id not in ended:
            where = each.activity_id, LEASE, each.activity_options.task_queue.name
            for segment in await decode(*where, each.heartbeat_details.payloads):
                entries += reader.read(segment)
    return StoredJournal(args, carried, entries, reader.owed)


def _settle(owed: dict[str, Owes], name: str, args: tuple[bytes, ...]) -> None:
    for key, each in reversed(owed.items()):
        if each.undo and (each.undo.name, each.undo.args) == (name, args):
            del owed[key]
            return
