"""An inline program as its workflow runs it: asking for segments, and taking their journals."""

import functools
import logging
import zlib
from collections import deque
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from .... import dsl
from ....codecs.failures import encode_failure
from ....dsl import Cancelled, CodecError, Command, Failure, UsageError
from ...protocol import journal
from ...protocol.effects import Retries, RunActivity, Settings, WriteLog
from ...protocol.events import Driver, Outcome
from ...protocol.journal import JournalError
from ...protocol.outcomes import Bug
from ..operations import PendingOperation
from ..scope import Routine, Scope
from ..steps import ISSUED, set_verdict
from .answers import SILENT, can_be_journaled, encode_answer, has_undos
from .base import InlineProgram, checksum_of, private_variable, runs_inline
from .retries import retry_as_usual

if TYPE_CHECKING:
    from ..run import Run
    from ..table import CommandSpec

# The server keeps checkpoints in the run's state, which is limited. So beyond this many segments
# at once, each is as small as any activity's heartbeat details may be.
_FULL_SEGMENTS, _SMALL_SEGMENT_BYTES = 16, 2_000
# The most bytes of earlier entries that go in a request. Its host asks for any more that it needs.
_TAIL_BYTES = 16_000
# The most undos that a segment may register. It keeps one of so many shares of history for them.
_MOST_UNDOS, _SHARES = 256, 16
# The steps have timeouts of their own, which their worker keeps.
_SETTINGS = Settings(
    retry=Retries(1, 1, 1, 1), timeout=10 * 365 * 86_400, heartbeat=journal.HEARTBEAT_SECONDS
)


def _time_in(driver: Driver, scope: Scope) -> float:
    """When a scope came to where it is, which for an inline program may have been in its host."""
    inline, now = scope.inherited.inline, driver.now()
    behind = inline and (inline.ahead or not inline.stopped)
    return (min(inline.time, now) if inline and behind else now).timestamp()


class InlineScope(InlineProgram):
    """Keeps a program's journal, and gives the program what its copy has done."""

    #: The hosting activity, while there is one.
    _segment: PendingOperation | None = None
    #: What is to follow the last segment.
    _then: journal.Then = "segment"
    #: The level of a cancel that is being held.
    _cancel = 0

    def __init__(self, run: Run, top: Scope, first: journal.Program) -> None:
        super().__init__(run, top, first)
        self._name = first.name
        run.operations.inlined += 1
        self._number = run.operations.inlined
        #: Every entry so far, encoded, and how many of them the last segment's host has.
        self.entries: list[bytes] = []
        self._checksum = self._hosted = 0
        self._add(first)
        run.undos.clock = functools.partial(_time_in, run.driver)

    def around(self, body: Routine[Any]) -> Routine[Any]:
        inlines = self.run.operations.inlines
        inlines[self._number] = self
        try:
            value = yield from super().around(body)
        except self.run.expected:
            self._require_nothing_ahead("ends")
            raise
        finally:
            del inlines[self._number]
        self._require_nothing_ahead("ends")
        return value

    def holds_cancel(self, scope: Scope, level: int) -> bool:
        if scope is not self.top or not (self._segment or self.ahead):
            return False
        if self._segment and not self._cancel:
            self.run.operations.abort(self._segment)
        self._cancel = max(self._cancel, level)
        return True

    # Commands that only the workflow can carry out.

    def spec_for_other(self, command: Command[Any], spec: CommandSpec) -> CommandSpec:
        if isinstance(command, SILENT):
            return spec
        if self.ahead:  # The host would have stopped here, so its code lacked this command.
            if not spec.immediate:
                self._require_nothing_ahead(f"yields {type(command).__name__}")
            if isinstance(command, dsl.Version):
                self.run.versions.setdefault(command.site, command.names[0])
            elif isinstance(command, dsl.Patched):
                self.run.versions.setdefault(command.id, "old")
        if self.stopped or not can_be_journaled(command):
            self.stopped = True
            return spec
        answer = self._answer_at_once if spec.immediate else self._answer
        return replace(spec, run=functools.partial(answer, spec))

    def _answer_at_once(
        self, spec: CommandSpec, run: Run, scope: Scope, command: Command[Any]
    ) -> Any:
        self.stopped = True  # If it raises.
        return self._answered(scope, command, spec.run(run, scope, command))

    def _answer(
        self, spec: CommandSpec, run: Run, scope: Scope, command: Command[Any]
    ) -> Routine[Any]:
        inherited, self.stopped = scope.inherited, True
        scope.inherited = replace(inherited, inline=None)
        try:
            value = yield from spec.run(run, scope, command)
        except Failure as error:
            # What is in doubt, or has been undone, is not in the failure.
            if not inherited.step and not has_undos(command):
                self._add_answer(command, encode_failure(run.codec, error))
            raise
        finally:
            scope.inherited = inherited
        return self._answered(scope, command, value)

    def _answered(self, scope: Scope, command: Command[Any], value: Any) -> Any:
        try:
            self._add_answer(command, encode_answer(self.run.codec, scope, command, value))
        except CodecError, UsageError:
            self.stopped = True
        return value

    def _add_answer(self, command: Command[Any], outcome: Outcome) -> None:
        time = self.time if self.ahead else self.run.driver.now()
        entry = journal.Answer(name=type(command).__name__, time=time)
        entry.end(outcome)
        self._add(entry)
        self.stopped = False

    # Steps.

    def perform(self, scope: Scope, effect: RunActivity) -> Routine[Outcome]:
        run, as_usual = self.run, effect
        self.steps += 1
        if self.ahead or self._then == "activity" or self._may_start_segment(scope, effect):
            # Whoever runs it, and however often, a step has one id.
            id = effect.settings.id or journal.step_id(self._number, self.steps)
            as_usual = replace(effect, settings=replace(effect.settings, id=id))
            if self._then == "segment" and not self.ahead:
                yield from self._run_segment(scope, effect)
        outcome: Outcome
        if self.ahead:
            outcome = yield from self._take_step(scope, as_usual)
        else:
            self._release_cancel()
            self.stopped |= self._then == "stop"
            self._then = "segment"
            if scope.cancel_due():
                raise Cancelled
            outcome = yield run.operations.perform(scope, as_usual, effect.settings.grace)
            self._add_step(effect, outcome)
        return outcome

    def _may_start_segment(self, scope: Scope, effect: RunActivity) -> bool:
        run = self.run
        self.stopped |= self._then == "stop" or self.top.cancelled
        if self.stopped or not runs_inline(effect, run.driver.info().task_queue):
            return False
        child, outer = None, scope
        while len(outer.children) == (child is not None):
            if outer is self.top:
                key = f"i{self._number}.{self.steps}"
                self.stopped = bool(run.admission.decide(key, lambda: self._judge(scope), "stop"))
                return not self.stopped
            assert outer.parent is not None
            child, outer = outer, outer.parent
        return False  # The loser of a race is still running, and a failure would wait for it.

    def _judge(self, scope: Scope) -> str | None:
        if name := private_variable(scope.context):
            text = (
                f"{self._name} does not run inline, because the context variable {name} is set, "
                "which another process would not see; a yieldwork Context goes with it"
            )
            if text not in (warned := self.run.operations.inline_warnings):
                warned.add(text)
                self.run.notify(WriteLog(logging.WARNING, text))
            return "stop"
        hosted, full = self.run.operations.segments + 1, self._room(0)
        size = min(hosted, _FULL_SEGMENTS) * full + hosted * self._room(_FULL_SEGMENTS)
        return "stop" if self.run.admission.nearly_full(2 * size, 1) else None

    def _room(self, others: int) -> int:
        """How many bytes a segment may add, if so many others are running."""
        most = journal.SEGMENT_BYTES if others < _FULL_SEGMENTS else _SMALL_SEGMENT_BYTES
        return min(most, self.run.admission.limits.plain_payload_bytes // 30)

    def _undos_allowed(self) -> int:
        """So few that all segments together leave most of the history to other branches."""
        most, kept = _MOST_UNDOS, self.run.operations.possible_undos
        while most > 1 and self.run.admission.nearly_full(0, 2 * kept + _SHARES * most):
            most //= 2
        return most

    def _run_segment(self, scope: Scope, effect: RunActivity) -> Routine[None]:
        """Have a host run this step and those after it, and put their entries in `ahead`."""
        run, settings = self.run, effect.settings
        tail = self.entries[self._hosted :]
        if sum(map(len, tail)) > _TAIL_BYTES:
            tail = []
        operations = run.operations
        request = journal.SegmentRequest(
            self._number,
            len(self.entries),
            self._checksum,
            msgspec.Raw(journal.pack(tail)),
            checksum_of(effect),
            self._room(operations.segments),
            self._undos_allowed(),
        )
        waits = filter(None, (settings.queue_timeout, settings.total_timeout))
        summary = f"inline {self._name}, from {effect.name}"
        own = replace(_SETTINGS, queue_timeout=min(waits, default=None), summary=summary)
        hosting = RunActivity(journal.INLINE, (msgspec.json.encode(request),), own)
        self._segment = operations.start(hosting, scope, functools.partial(run.resume, scope))
        operations.segments += 1
        operations.possible_undos += request.undos
        outcome: Outcome = yield run.park(scope)
        operations.segments -= 1
        operations.possible_undos -= request.undos
        self._segment = None
        if isinstance(outcome, bytes):
            self._take_journal(outcome)
        elif outcome.type != journal.LOST.type:
            self._then = "stop"  # It was cancelled before it began, or no worker hosts programs.
        elif outcome.fields != "null":
            self._take_journal(outcome.fields.encode())
        else:  # It wrote no checkpoint, so it got no further than its first step.
            failure = outcome if outcome.unstarted else None
            self.ahead.append(journal.Step(name=effect.name, time=self.time, failure=failure))

    def _take_journal(self, data: bytes) -> None:
        try:
            found = journal.unpack(data)
        except JournalError as error:
            raise Bug(error) from None
        self.ahead, self._then = deque(found.entries), found.then
        succeeded = sum(isinstance(each, journal.Step) and bool(each.result) for each in self.ahead)
        self._hosted = len(self.entries) + succeeded

    def _take_step(self, scope: Scope, effect: RunActivity) -> Routine[Outcome]:
        """The outcome that a step had in its host, or else that of its further attempts."""
        entry = self.ahead[0]
        if not isinstance(entry, journal.Step) or entry.name != effect.name:
            raise self._mismatch(f"yields Activity {effect.name}")
        self.ahead.popleft()
        self.run.operations.issued += 1
        if step := scope.inherited.step:
            step.advance(ISSUED)
            set_verdict(scope, "possible")
        if not self.ahead:
            self._release_cancel()
        if entry.result:
            self._add(entry)
            return entry.outcome
        outcome = yield from retry_as_usual(self.run, scope, effect, entry, self.time)
        self._add_step(effect, outcome)
        return outcome

    def _release_cancel(self) -> None:
        """A held cancel arrives during the last step that the host began."""
        level, self._cancel = self._cancel, 0
        if level:
            self.run.cancel(self.top, level)

    def _add_step(self, effect: RunActivity, outcome: Outcome) -> None:
        if not self.stopped:
            entry = journal.Step(name=effect.name, time=self.run.driver.now())
            entry.end(outcome)
            self._add(entry)

    def _add(self, entry: journal.Entry) -> None:
        self.entries.append(data := journal.encode_entry(entry))
        self.time = max(self.time, entry.time)
        self._checksum = zlib.crc32(data, self._checksum)

    def _require_nothing_ahead(self, what: str) -> None:
        if self.ahead:
            raise self._mismatch(what)

    def _mismatch(self, what: str) -> Bug:
        return Bug(
            JournalError(
                f"{self._name} {what} where its journal has Activity {self.ahead[0].name}; "
                "restore the code, or put the change behind Version"
            )
        )
