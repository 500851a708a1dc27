"""The activity that hosts an inline program, on the virtual clock."""

from typing import TYPE_CHECKING, Any

import msgspec

from ...codecs.failures import UNSTARTED
from ...dsl.signatures import Signature
from ...interpreters.kernel import Observer
from ...interpreters.local.run import OnOutcome, Stop
from ...interpreters.local.segment import Copies, Segment
from ...interpreters.protocol import journal
from ...interpreters.protocol.effects import RunActivity
from ...interpreters.protocol.events import Message, Outcome
from .activity_call import ActivityCall
from .run_logs import listed_host

if TYPE_CHECKING:
    from .run import SimulatedRun


class _Callees(Observer):
    """Tells a run's recorder of the activities that its copy reaches first. Fakes need that."""

    def __init__(self, run: SimulatedRun) -> None:
        self._run = run

    def callee_used(self, kind: str, target: Any, signature: Signature) -> None:
        self._run.recorder.callee_used(kind, target, signature)


class SimulatedSegment:
    """Does what a worker does with that activity."""

    _stop_step: Stop | None = None
    _segment: Segment | None = None
    _cancelled = False
    #: How the activity ends if its process is lost now.
    _if_lost = journal.LOST

    def __init__(self, run: SimulatedRun, effect: RunActivity, on_outcome: OnOutcome) -> None:
        self._run, self._server, self._effect = run, run.server, effect
        self._kernel, self._run_id = run.run, run.run_id
        self._request = msgspec.json.decode(effect.args[0], type=journal.SegmentRequest)
        if run.run_id not in self._server.copies:
            workflows = {run.start.name: run.definition}
            self._server.copies[run.run_id] = Copies(
                workflows, run.codec, run.limits, _Callees(run)
            )
        self._copies = self._server.copies[run.run_id]
        self._on_outcome, self._host = listed_host(run, on_outcome)
        # Now, so that its first step is queued when an activity of its own would have been.
        self._begin()

    def abort(self) -> None:
        """No further step starts, and the present one is asked to stop if a cancel reaches it."""
        self._cancelled, copy = True, self._segment and self._segment.copy
        if self._stop_step and copy and not copy.is_protected():
            self._stop_step()

    def _begin(self) -> None:
        catching_up = self._copies.catch_up(self._run.info(), self._request)
        for start in catching_up.missing():
            asked = msgspec.json.encode((self._request.number, start))
            page = self._kernel.queries.answer(Message(journal.JOURNAL_QUERY, (asked,)))
            assert isinstance(page, bytes)
            catching_up.add(page)
        now = self._server.clock.now
        self._segment = Segment(catching_up.result(), self._request, lambda _: True, now)
        self._next(self._segment)

    def _next(self, segment: Segment) -> None:
        if (step := segment.step) is None:
            if segment.copy:
                self._copies.keep(self._run_id, self._request.number, segment.copy)
            return self._end(segment.journal())
        fault = self._server.injector.hosted_step(self._run, self._effect, step)
        if fault == "hand back":
            segment.step = None
            return self._lose_copy(segment, segment.journal())
        if fault == "crash before it starts":
            return self._lose_copy(segment, self._if_lost, journal.HEARTBEAT_SECONDS)
        work = self._server.activity_call(self._run, step)
        work.hosted = True

        def ended(outcome: Outcome) -> None:
            self._stop_step = None
            if fault == "crash after it ends" and outcome != UNSTARTED:
                return self._lose_copy(segment, self._if_lost, journal.HEARTBEAT_SECONDS)
            self._step_ended(segment, work, outcome)

        self._stop_step = self._server.injector.attempts(work, ended).abort

    def _step_ended(self, segment: Segment, work: ActivityCall, outcome: Outcome) -> None:
        if outcome == UNSTARTED:
            segment.step = None
        else:
            segment.entry.heartbeat, segment.entry.retry_after = work.details(), work.retry_after
            go_on = not self._cancelled and not self._kernel.closed
            segment.ended(outcome, self._server.clock.now, go_on)
            self._if_lost = self._host.if_lost = journal.lost_with(segment.journal())
        self._next(segment)

    def _lose_copy(self, segment: Segment, outcome: Outcome, after: float = 0) -> None:
        if segment.copy:
            segment.copy.close()
        self._server.clock.later(after, lambda: self._on_outcome(outcome))

    def _end(self, outcome: Outcome) -> None:
        if self._if_lost is journal.LOST:  # No step has run, so this may be inside `launch`.
            self._server.clock.later(0, lambda: self._on_outcome(outcome))
        else:
            self._on_outcome(outcome)
