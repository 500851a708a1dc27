"""An interpreted run's operations, and what its journal and its memo must say about them."""

import asyncio
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ...codecs.failures import encode_failure
from ...dsl.runs import UNDO_FAILURES
from ..local.run import OnOutcome, Stop
from ..protocol import effects
from ..protocol.activities import result_of
from ..protocol.carryover import CarriedUndo
from ..protocol.effects import Effect, Properties, RunActivity
from ..protocol.events import NOTHING, Outcome
from ..protocol.interpreted import STOP_WORK, Attempted, Owes, Settled, Upserted
from ..protocol.journal import HEARTBEAT_SECONDS
from ..protocol.limits import no_room
from ..protocol.options import activity_settings
from ..protocol.status import NOTE_MEMO, FailingStep, StatusNote, Survey
from ..workflow import builtin
from ..workflow.stopping import Work
from .journaled_run import Issued
from .operations import ClientOperation, activity_id, operation_id
from .own_activities import OwnActivities, OwnOperation

if TYPE_CHECKING:
    from .client import Client
    from .run import ClientRun

# How long a closing run stays to see its last cancels reach the server.
_SHUTDOWN_WAIT = 5
# Work that is under way is stopped before any undo runs.
_FIRST = 1e18


class OwnerOperations:
    """For one `ClientRun`."""

    def __init__(
        self, run: ClientRun, client: Client, own: OwnActivities | None, abandon_after: float
    ) -> None:
        self._run, self._client, self._own, self._abandon_after = run, client, own, abandon_after
        self._pending: dict[ClientOperation, FailingStep | None] = {}
        #: The keys of all that the journal says is owed, and the run that they were checked for.
        self._recorded: set[str] = set()
        self._checked = ""
        self._unissued = itertools.count(-1, -1)
        self._note = StatusNote()
        self._urgent: list[FailingStep] = []

    @property
    def _queue(self) -> str:
        return self._run.start.settings.task_queue or ""

    def _is_own(self, call: Effect | CarriedUndo) -> bool:
        if not (self._own and isinstance(call, RunActivity | CarriedUndo)):
            return False
        return self._own.serves(call.name, call.settings.task_queue)

    def resume(self, owed: Iterable[str]) -> None:
        """Take up what an earlier owner has told the holder."""
        self._recorded = set(owed)
        self._take_note(dict(self._run.properties().memo).get(NOTE_MEMO, NOTHING))

    def launch(
        self, effect: Effect, report: OnOutcome, issued: Issued | None, resumed: bool = False
    ) -> Stop:
        """Begin an operation. Its id is the same under every owner, so a later one attaches.

        If it is `resumed`, an earlier owner may have begun it.
        """
        run, number = self._run, issued.number if issued else next(self._unissued)
        id = operation_id(run.run_id, number)
        ended = functools.partial(self._ended, number, effect, report)
        kind = OwnOperation if self._is_own(effect) else ClientOperation
        operation = kind(self._client, self._queue, id, effect, ended, self._pending.pop)
        operation.tried = resumed
        if not isinstance(effect, RunActivity):
            self._pending[operation] = None
            return operation.stop
        pending = run.run.operations.pending.get(number)
        undo = bool(pending and pending.scope and pending.scope.in_undo)
        shown = operation.activity_id.partition("/")[2]
        self._pending[operation] = FailingStep(shown, effect.name, 0, "", undo)
        operation.on_failure, operation.watched = self._check_attention, undo
        run.run.status.failing.activity_ids[number] = shown
        if self._own and issued and isinstance(operation, OwnOperation):
            so_far = run.attempted.pop(number, None) or Attempted(number=number, count=0)
            operation.prepare(self._own, issued.time, so_far, run.write, run.confirm)
        return operation.stop

    async def catch_up(self) -> None:
        """Wait for the outcomes of the operations that have ended while the run had no owner."""
        await asyncio.gather(*(each.catch_up() for each in self._pending))

    def _ended(self, number: int, effect: Effect, report: OnOutcome, outcome: Outcome) -> None:
        run = self._run
        if isinstance(outcome, bytes) and not run.has_room_for(len(outcome)):
            refusal = no_room(f"the {result_of(getattr(effect, 'name', 'a command'))}")
            outcome = encode_failure(run.codec, refusal)
        id = run.run.status.failing.activity_ids.pop(number, None)
        if id and not isinstance(outcome, bytes) and outcome.retryable:
            outcome = replace(outcome, activity_id=str(id))  # A parked step keeps its id.
        key = self._key_of(run.start_watched_by(effect) or number)
        report(outcome)
        still_runs = isinstance(effect, effects.StartRun) and outcome == NOTHING
        if key in self._recorded and not still_runs:
            self._settle([key])
        if self._urgent:
            asyncio.get_running_loop().call_soon(self._check_attention)

    # What is owed if the run is abandoned.

    def record_owed(self, issued: list[Issued]) -> None:
        """After a turn, write what it has changed, and how to stop the work that it begins."""
        run = self._run
        for entry in (*self._work_to_stop(issued), *run.undo_recorder.changes()):
            if isinstance(entry, Settled):
                self._settle(entry.keys)
                continue
            undo = entry.undo
            if undo and self._is_own(undo):
                # No worker need have it, so it must not wait for one for ever.
                total = undo.settings.total_timeout or self._abandon_after + (
                    undo.settings.timeout or 0
                )
                entry.undo = replace(undo, settings=replace(undo.settings, total_timeout=total))
            self._recorded.add(entry.key)
            run.write(entry)
        if self._checked != run.run_id:  # What an earlier run has carried is recorded again by now.
            self._checked = run.run_id
            self._settle([key for key in self._recorded if not key.startswith(run.run_id[:8])])

    def record_end(self) -> None:
        """A run that has closed owes only what it has failed to undo."""
        self._settle([key for key in self._recorded if "/debt" not in key])

    def _settle(self, keys: list[str]) -> None:
        if keys:
            self._recorded.difference_update(keys)
            self._run.write(Settled(keys=sorted(keys)))

    def _key_of(self, number: int) -> str:
        return f"{self._run.run_id[:8]}/work-{number}"

    def _work_to_stop(self, issued: list[Issued]) -> Iterator[Owes]:
        for _, number, effect, _ in issued:
            id = operation_id(self._run.run_id, number)
            if isinstance(effect, effects.StartRun) and effect.child == "awaited":
                work = Work(run=effect.id, token=effect.token or id)
            elif isinstance(effect, effects.CallNexus):
                work = Work(run=id)
            elif not isinstance(effect, RunActivity) or self._is_own(effect):
                continue
            elif self._client.has_standalone_activities:
                work = Work(activity=activity_id(id, effect))
            else:
                work = Work(run=id)
            queue = builtin.task_queue_for(self._queue)
            _, settings = activity_settings(("task_queue", queue), ("heartbeat", HEARTBEAT_SECONDS))
            undo = CarriedUndo(STOP_WORK, (msgspec.json.encode(work),), settings)
            yield Owes(key=self._key_of(number), order=(_FIRST, number), name=STOP_WORK, undo=undo)

    # What `status()` says of activities that are being retried.

    async def refresh(self) -> None:
        """Ask the server how the activities that run on workers are doing."""
        await asyncio.gather(*(each.refresh() for each, step in self._pending.items() if step))

    def _retrying(self) -> list[FailingStep]:
        return [
            replace(step, attempt=each.failures[0], error=each.failures[1])
            for each, step in self._pending.items()
            if step and each.failures[0] and not each.ended
        ]

    def add_failing(self, report: OnOutcome, outcome: Outcome) -> None:
        """Add them to the kernel's `Survey`."""
        if isinstance(outcome, bytes):
            survey = msgspec.json.decode(outcome, type=Survey)
            survey.failing = _merged(survey.failing, self._retrying())
            outcome = msgspec.json.encode(survey)
        report(outcome)

    def _check_attention(self) -> None:
        urgent = [each for each in self._retrying() if each.undo and each.attempt >= UNDO_FAILURES]
        if [each.id for each in urgent] != [each.id for each in self._urgent]:
            self._urgent = urgent
            self._write_note()

    def upsert(self, properties: Properties) -> None:
        """Have the holder change the run's search attributes or memo."""
        memo = dict(properties.memo)
        note = memo.pop(NOTE_MEMO, None)
        if memo or properties.attributes:
            self._run.write(Upserted(properties=replace(properties, memo=tuple(memo.items()))))
        if note is not None:
            self._take_note(note)
            self._write_note()

    def _take_note(self, data: bytes) -> None:
        self._note = msgspec.json.decode(data, type=StatusNote | None) or StatusNote()

    def _write_note(self) -> None:
        urgent = [] if self._run.run.closed else self._urgent
        note = replace(self._note, failing=_merged(self._note.failing, urgent))
        data = NOTHING if note == StatusNote() else msgspec.json.encode(note)
        self._run.write(Upserted(properties=Properties(memo=((NOTE_MEMO, data),))))

    # Ending.

    async def finish(self) -> None:
        """Operations may still send their cancels, but nobody waits for their outcomes."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _SHUTDOWN_WAIT
        while self._pending and (left := deadline - loop.time()) > 0:
            for operation in self._pending:
                operation.abandon()
            await asyncio.wait([each.task for each in self._pending], timeout=left)

    def leave(self) -> None:
        """Stop following the operations, and cancel none: they are another owner's now."""
        for operation in self._pending:
            operation.leave()


def _merged(kept: list[FailingStep], retrying: list[FailingStep]) -> list[FailingStep]:
    """An operator's retry begins a step's count again, and the kernel keeps the earlier one."""
    steps = {each.id: each for each in kept}
    for each in retrying:
        earlier = steps[each.id].attempt if each.id in steps else 0
        steps[each.id] = replace(each, attempt=earlier + each.attempt)
    return list(steps.values())
