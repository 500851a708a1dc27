"""What undo runs need of a simulated run: its `RunLog`, and their place in its transcript."""

import itertools
import random
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...interpreters.local.receiver import OnOutcome, PendingActivity
from ...interpreters.local.run import should_continue
from ...interpreters.protocol.actions import undo_run_id
from ...interpreters.protocol.events import CancelRequested, Done, Event, Message, Outcome
from ...interpreters.protocol.journal import INLINE, LOST
from ...interpreters.protocol.run_log import LoggedTurn, RunLog, Termination
from ...interpreters.protocol.status import FailingStep
from ...interpreters.transcript import Transcript, followed_by

if TYPE_CHECKING:
    from .run import SimulatedRun


def log_of(run: SimulatedRun) -> RunLog:
    """The log of an id's last run, which has closed."""
    kept, began = run.logs[-1], run.beginnings[-1]
    log = RunLog(kept.args, kept.carried, run.info(), began.origin, began.properties)
    log.markers, log.instant_barriers = sorted(kept.markers), True
    unseen: Sequence[Event] = kept.waiting
    for turn in kept.turns:
        if turn.stuck:  # As on a server, that task never completed.
            unseen = [*turn.events, *unseen]
            break
        logged = LoggedTurn(turn.time, turn.history, should_continue(*turn.history))
        logged.add_messages([each for each in turn.events if isinstance(each, Message)])
        logged.done = [(e.number, e.outcome) for e in turn.events if isinstance(e, Done)]
        logged.cancel = next((e.reason for e in turn.events if type(e) is CancelRequested), None)
        logged.random = None if log.turns else random.Random(kept.seed).getstate()
        log.turns.append(logged)
    if run.state == "terminated":
        done = [(each.number, each.outcome) for each in unseen if isinstance(each, Done)]
        done += [(n, each.if_lost) for n, each in run.left_pending.items() if each.if_lost]
        started = [number for number, each in run.left_pending.items() if each.started]
        busy = max((each.busy_until for each in run.left_pending.values()), default=0)
        log.termination = Termination(done, started, busy_until=busy, children=run.child_run_ids)
    return log


def listed_host(run: SimulatedRun, on_outcome: OnOutcome) -> tuple[OnOutcome, PendingActivity]:
    """List the activity that is to host an inline program, until the callback given is called."""
    pending, number = run.pending, run.performing
    pending[number] = PendingActivity(FailingStep("", INLINE, 0, ""), started=True, if_lost=LOST)

    def ended(outcome: Outcome) -> None:
        pending.pop(number, None)
        on_outcome(outcome)

    return ended, pending[number]


def transcript_of(run: SimulatedRun) -> Transcript:
    """A run's transcript, followed by those of its undo runs."""
    whole = run.recorder.transcript()
    ids = (undo_run_id(run.start.id, run.run_id, number) for number in itertools.count(1))
    for id in itertools.takewhile(run.server.runs.__contains__, ids):
        undo = run.server.runs[id]
        later = (undo.logs[0].started - run.logs[0].started).total_seconds()
        whole = followed_by(whole, undo.recorder.transcript(), later)
    return whole
