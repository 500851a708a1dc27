"""An undo run: in place of its workflow's program, it runs what a closed run of it owes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ...dsl import InDoubt, NotHandled, RunNotFound, UndoFailed
from ...dsl.signatures import Signature
from ..introspection.formatting import format_value
from ..protocol.actions import UndoRequest, numbered
from ..protocol.effects import Close, ReadValue, WatchRun
from ..protocol.events import STILL_RUNNING, Outcome
from ..protocol.outcomes import decode_or_raise, failed_with
from ..protocol.run_log import READ_LOG, LogPage, RunLog, unpack
from .commands.activities import wait_on_timer
from .observer import Observer
from .playback import Playback
from .scope import Routine, Scope
from .status import Debt
from .unwinding import run_undo

if TYPE_CHECKING:
    from .run import Run

_PATIENCE = 60


def settle_debts(run: Run, scope: Scope, args: Sequence[bytes]) -> Routine[tuple[Close, str]]:
    """The body of the run's own scope. Its note says at each step what is left."""
    request = msgspec.json.decode(args[0], type=UndoRequest)
    log = yield from _fetch_log(run, scope, request)
    debts = yield from _find_debts(run, scope, log)
    settled = int(request.settled, 16)
    left = {index: debt for index, debt in enumerate(debts) if not settled >> index & 1}

    def settle(index: int) -> None:
        nonlocal settled
        settled |= 1 << index
        del left[index]
        run.status.set_owed(left.values(), settled)

    run.status.set_owed(left.values(), settled)
    if request.skip is not None:
        by_id = dict(zip(numbered([each.name for each in left.values()]), left, strict=True))
        if request.skip not in by_id:
            known = ", ".join(map(repr, by_id)) or "nothing"
            raise NotHandled(f"{request.id} does not owe {request.skip!r}; it owes {known}")
        run.note(scope, f"skip {request.skip} {request.author}")
        settle(by_id[request.skip])
        return _result("skipped")
    run.note(scope, f"undo {request.author}")
    if log.termination and any(each.undo for each in left.values()):
        # An undo must not overtake the work that it is for.
        wait = log.termination.busy_until - run.driver.now().timestamp()
        yield from wait_on_timer(run, scope, wait, "waiting for attempts that were running")
    failures: list[BaseException] = []
    for index, debt in list(left.items()):
        if debt.undo is None:
            failures.append(InDoubt(debt.name) if debt.in_doubt else NotHandled(str(debt)))
        elif (error := (yield from run_undo(run, scope, debt.undo))) is not None:
            failures.append(error)
            left[index] = Debt(debt.name, format_value(error), debt.undo)
            run.status.set_owed(left.values(), settled)
        else:
            settle(index)
    if failures:
        raise UndoFailed(failures, None)
    return _result("undone")


def _result(word: str) -> tuple[Close, str]:
    return Close(msgspec.json.encode(word)), word


def _fetch_log(run: Run, scope: Scope, request: UndoRequest) -> Routine[RunLog]:
    data, total = b"", 1
    while len(data) < total:
        args = msgspec.json.encode(request.run_id), b"%d" % len(data)
        outcome = yield run.operations.perform(scope, ReadValue(request.id, READ_LOG, args))
        if not isinstance(outcome, bytes):
            decode_or_raise(run.codec, outcome, None, f"the history of {request.id}")
        page = msgspec.json.decode(outcome, type=LogPage)
        data, total = data + page.data, page.total
    return unpack(data)


class _CalleesOnly(Observer):
    """Tells an undo run's observer what the played program names, since its undos call that."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def callee_used(self, kind: str, target: Any, signature: Signature) -> None:
        self._observer.callee_used(kind, target, signature)


def _find_debts(run: Run, scope: Scope, log: RunLog) -> Routine[list[Debt]]:
    # With any observer, a kernel keeps the text of each undo for a transcript.
    observer = run.observer and _CalleesOnly(run.observer)
    given = run.codec, run.admission.limits, run.versions, observer
    playback = Playback(type(run), log, run.definition, *given)
    try:
        playback.play()
        outcomes: list[tuple[int, Outcome]] = []
        for number, (id, first) in playback.children_in_steps().items():
            outcome: Any = STILL_RUNNING
            while outcome == STILL_RUNNING:  # The server has cancelled it.
                outcome = yield run.operations.perform(scope, WatchRun(id, False, _PATIENCE, first))
            if not failed_with(outcome, RunNotFound):  # Past its retention, it stays in doubt.
                outcomes.append((number, outcome))
        return playback.owed(outcomes)
    finally:
        playback.run.close()
