"""Logging what a run's kernel is given, and giving the same again to a new kernel.

An undo may be any command, with closures over the program's state. So the only way to get the
undos of a closed run is to run its program again, over the same events and with no effects.
"""

import random
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import attrs
import msgspec

from ...codecs import Codec
from ...dsl import RunInfo
from ...dsl.workflows import WorkflowDefinition
from ..protocol.effects import Barrier, Effect, Properties, RunActivity, WatchRun
from ..protocol.events import NOTHING, CancelRequested, Done, Message, Origin, Outcome
from ..protocol.limits import Limits
from ..protocol.run_log import LoggedTurn, RunLog
from ..protocol.status import Survey
from .observer import Observer
from .operations import PendingOperation
from .owed import owed_if_terminated
from .status import Debt, summarize_debts

if TYPE_CHECKING:
    from .run import Run


class LogRecorder(Observer):
    """Fills in a `RunLog` while a driver replays the run's history."""

    run: Run | None = None

    def __init__(self, log: RunLog) -> None:
        self._log, self._markers = log, set[str]()
        self._random: object = None

    def turn_started(self, run: Run) -> None:
        driver, log, info = run.driver, self._log, run.driver.info()
        if self.run is None:
            self.run, log.origin, log.properties = run, driver.origin(), driver.properties()
            log.info = attrs.evolve(info, task_queue=log.info.task_queue)
        turn = LoggedTurn(driver.now(), driver.history(), info.should_continue)
        if (state := driver.random().getstate()) != self._random:
            turn.random = state
        if run._messages or run.ready:  # As `Run.advance` is about to choose.
            turn.add_messages(run._messages)
        else:
            turn.done = [(each.number, each.outcome) for each in run._done]
            turn.cancel = run.lifetime.facts.cancel_reason if run.lifetime.cancel_due else None
        log.turns.append(turn)

    def turn_ended(self, effects: Sequence[tuple[int, Effect]]) -> None:
        self._random = self.run and self.run.driver.random().getstate()

    def patch_checked(self, name: str) -> None:
        # The driver remembers its first answer for a name, so asking again does nothing more.
        if self.run and name not in self._markers and self.run.driver.patched(name):
            self._markers.add(name)
            self._log.markers.append(name)

    def activity_numbers(self) -> dict[str, int]:
        """The operation numbers of the activities that were left pending, by their ids."""
        ids = self.run.status.failing.activity_ids if self.run else {}
        return {str(id): number for number, id in ids.items()}


class Playback:
    """A kernel that is given a log's turns. This is its `Driver`, and drops all its effects."""

    reports_unstarted = False

    def __init__(
        self,
        kernel: type[Run],
        log: RunLog,
        definition: WorkflowDefinition,
        codec: Codec,
        limits: Limits,
        versions: Mapping[str, str] | None = None,
        observer: Observer | None = None,
    ) -> None:
        self._log, self._markers, self._random = log, set(log.markers), random.Random(0)
        self._turn, self._past_the_end = LoggedTurn(log.info.started, (0, 0), False), False
        self.reports_unstarted = log.instant_barriers
        self.run = kernel(
            definition,
            log.args,
            self,
            codec=codec,
            limits=limits,
            carryover=log.carried,
            observer=observer,
            versions=versions,
        )

    def play(self) -> None:
        """Take the logged turns. Raises the program's bug if its code no longer fits them."""
        run = self.run
        for turn in self._log.turns:
            self._turn = turn
            if turn.random:
                self._random.setstate(turn.random)
            for m in turn.messages:
                caller = object() if m.update else None
                run.push(Message(m.name, m.args, m.key, caller, m.foreign, m.bound, None, m.id))
            if turn.cancel is not None:
                run.push(CancelRequested(turn.cancel))
            self._advance(turn.done)
            if run.bug:
                raise run.bug

    def children_in_steps(self) -> dict[int, tuple[str, str]]:
        """By operation number, the runs on whose outcome it depends whether a step is undone.

        Each is given as its id and its first run id.
        """
        if (end := self._log.termination) is None:
            return {}
        return {
            number: (each.effect.id, end.children[each.effect.id])
            for number, each in self.run.operations.pending.items()
            if type(each.effect) is WatchRun and each.effect.child and each.steps
        }

    def owed(self, outcomes: Iterable[tuple[int, Outcome]] = ()) -> list[Debt]:
        """What the run owes, once it has seen the outcomes that came after its last task."""
        run, end = self.run, self._log.termination
        if end is None:
            return run.status.debts
        sent, started = run.operations.issued, set(end.started)
        self._past_the_end = run.undos.terminated = True
        self._advance([*end.done, *outcomes])  # A bug here only keeps the program where it is.

        def began(operation: PendingOperation) -> bool:
            if operation.quota == "local":
                return end.in_task or operation.number <= sent
            if type(operation.effect) is RunActivity:
                return operation.number in started
            return operation.number <= sent

        return owed_if_terminated(run, began)

    def survey(self) -> bytes:
        """Play the whole log, and answer `SURVEY` with what the run owes."""
        try:
            self.play()
            return msgspec.json.encode(Survey(owed=summarize_debts(self.owed())))
        finally:
            self.run.close()

    def _advance(self, done: Iterable[tuple[int, Outcome]]) -> None:
        run = self.run
        for number, outcome in done:
            run.push(Done(number, outcome))
        try:
            while run.busy():
                for number, effect in run.advance():
                    if type(effect) is Barrier and self._log.instant_barriers:
                        run.push(Done(number, NOTHING))
        except BaseException:
            if run.bug is None:
                raise

    def now(self) -> datetime:
        return self._turn.time

    def random(self) -> random.Random:
        return self._random

    def info(self) -> RunInfo:
        events, size = self._turn.history
        return attrs.evolve(
            self._log.info,
            history_events=events,
            history_bytes=size,
            should_continue=self._turn.should_continue,
        )

    def origin(self) -> Origin:
        return self._log.origin

    def history(self) -> tuple[int, int]:
        return self._turn.history

    def properties(self) -> Properties:
        return self._log.properties

    def replaying(self) -> bool:
        return True

    def patched(self, name: str) -> bool:
        # Past the log's end today's rules apply. A decision would have a second marker.
        is_rule = self._past_the_end and name.startswith("yw.") and name.count(".") == 1
        return is_rule or name in self._markers

    def deprecate_patch(self, name: str) -> None:
        pass
