"""What a map keeps for its undo: the items that were done or are in doubt.

A short list travels with the tally. Longer ones go to records, which are runs that hold nothing
else. A server forgets a closed run, so a record stays open for as long as the map's owner does.
"""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ...codecs.raw import RawJson
from ...dsl import (
    Attempt,
    Command,
    ContinueAsNew,
    Failure,
    Info,
    Join,
    NotHandled,
    Program,
    Publish,
    Read,
    Shield,
    Started,
    State,
    Status,
    TimedOut,
    Timeout,
)
from ..protocol.map_batches import Span
from ..protocol.progress import PROGRESS, Readings
from . import calls
from .forms import COORDINATOR, RECORD, Job, Plan, Source, Tally, count_that_fit, size_of

_ITEMS = State("items", RawJson)
# The longest list that stays in a tally, in bytes.
_SHORT = 100_000
# How often a record asks whether its owner has continued as new, which `Join` does not tell.
_CHECK_SECONDS = 86_400


class _Record(msgspec.Struct):
    owner: str
    run_id: str
    items: Raw


def _record_id(id: str, number: int) -> str:
    return f"{id}/record-{number}"


def store(plan: Plan, id: str, tally: Tally, most: int = _SHORT) -> Program[None]:
    """Move items to undo from the coordinator `id` into records, while they pass `most` bytes."""
    while size_of(tally.to_undo) > most:
        count = count_that_fit(tally.to_undo)
        record = _Record(*plan.owner[:2], Raw(msgspec.json.encode(tally.to_undo[:count])))
        argument = calls.encoded(record, calls.plural(count, "item"))
        yield Shield(calls.start(RECORD, plan, argument, _record_id(id, tally.records)))
        tally.records += 1
        del tally.to_undo[:count]


def read(id: str, number: int) -> Program[list[Raw]]:
    """The items in one of the records of the coordinator `id`."""
    data = yield from Read(_ITEMS, of=_record_id(id, number))
    return msgspec.json.decode(data, type=list[Raw])


def undo_run(
    plan: Plan, id: str, tally: Tally, queue: str | None = None
) -> Command[RawJson] | None:
    """The map that undoes the work of the coordinator `id`, if there is any."""
    if not plan.undo or not (tally.to_undo or tally.records):
        return None
    undoing = replace(plan, id=f"{id}/undo", step=plan.undo, reduce=None, undo=None, undoing=True)
    fresh = [Span(0, tally.to_undo)] if tally.to_undo else []
    job = Job(undoing, 0, fresh, len(tally.to_undo), Source(records=tally.records, records_of=id))
    job.tally.pace.next_at = tally.pace.next_at
    argument = calls.encoded(job, f"undo with {plan.undo.name}")
    return calls.child(COORDINATOR, undoing, argument, undoing.id, queue)


def keep(data: RawJson) -> Program[RawJson]:
    """The workflow of a record."""
    record = msgspec.json.decode(data, type=_Record)
    yield Publish(_ITEMS, RawJson(record.items))
    while (yield from _owner_goes_on(record)):
        if (yield from Info()).should_continue:
            yield ContinueAsNew(data)
    return calls.encoded(None)


def _owner_goes_on(record: _Record) -> Program[bool]:
    """Wait a while for the owner to close, and say whether the same run of it is still open."""
    owner: Started[RawJson] = Started(record.owner, returns=RawJson)
    if not isinstance((yield from Attempt(Timeout(Join(owner), _CHECK_SECONDS))), TimedOut):
        return False
    try:
        state = (yield from Status(owner)).state
        if state != "running":
            return state == "stuck"
        answer = yield from Read(PROGRESS, of=owner)
    except Failure as failure:
        return not isinstance(failure, NotHandled)
    return msgspec.json.decode(answer, type=Readings).run_id == record.run_id
