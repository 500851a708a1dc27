"""An inline program as its host runs it: a run of its own, which is told only the journal."""

import contextlib
import functools
import zlib
from collections.abc import Iterable
from typing import Any

import attrs
import msgspec
from msgspec.structs import replace

from .... import dsl
from ....codecs import Codec
from ....codecs.failures import FailureData, decode_failure
from ....dsl import Command, RunInfo
from ....dsl.workflows import WorkflowDefinition
from ...protocol import journal
from ...protocol.carryover import Carryover
from ...protocol.effects import Properties, RunActivity
from ...protocol.events import Outcome
from ...protocol.limits import Limits
from ..observer import Observer
from ..run import Run, Suspended
from ..scope import Routine, Scope
from ..steps import ISSUED, note_attempts, set_verdict
from ..table import CommandSpec
from .answers import SILENT, decode_answer, has_undos
from .base import InlineProgram, checksum_of, private_variable, runs_inline


class _NoHistory:
    """The `Driver` of a copy. Its effects are dropped, so it is asked very little."""

    reports_unstarted = True

    def __init__(self, info: RunInfo) -> None:
        self.info, self.now = lambda: info, lambda: info.started

    def history(self) -> tuple[int, int]:
        return 0, 0

    def properties(self) -> Properties:
        return Properties()

    def replaying(self) -> bool:
        return False

    def patched(self, name: str) -> bool:
        return True

    def deprecate_patch(self, name: str) -> None:
        pass


@functools.lru_cache(maxsize=1024)
def _not_inline(definition: WorkflowDefinition) -> WorkflowDefinition:
    """Kept, since each definition reads its function's annotations anew."""
    return attrs.evolve(definition, inline=False)


class InlineCopy(InlineProgram):
    """Is given entries, and says which step the program asks for after them."""

    #: The activity that the program waits for, if it waits for one.
    wanted: RunActivity | None = None
    _waiting: Scope | None = None

    def __init__(
        self,
        definition: WorkflowDefinition,
        first: journal.Program,
        info: RunInfo,
        codec: Codec,
        limits: Limits,
        observer: Observer | None,
    ) -> None:
        driver: Any = _NoHistory(info)
        run = Run(
            _not_inline(definition) if definition.inline else definition,
            tuple(map(bytes, first.args)),
            driver,
            codec=codec,
            limits=limits,
            observer=observer,
            carryover=msgspec.msgpack.encode(Carryover(bound=first.bound)),
        )
        super().__init__(run, run.root, first)
        run.root.frames.append(self.around(run.root.frames.pop()))
        #: Of the entries that it has been given.
        self.length, self.checksum = 1, zlib.crc32(journal.encode_entry(first))
        self._advance()

    def give(self, entries: Iterable[journal.Entry]) -> None:
        """Run the program over more of its journal."""
        for entry in entries:
            self.ahead.append(entry)
            self.length += 1
            self.checksum = zlib.crc32(journal.encode_entry(entry), self.checksum)
        if self.ahead and (scope := self._waiting):
            self._waiting = self.wanted = None
            self.run.resume(scope)
            self._advance()

    def _advance(self) -> None:
        with contextlib.suppress(Suspended):  # The workflow meets the same bug, and reports it.
            while self.run.busy():
                self.run.advance()
        if not self._waiting:
            self.close()

    def close(self) -> None:
        """End the program's generators."""
        self._waiting = self.wanted = None
        self.run.close()

    def is_at(self, request: journal.SegmentRequest) -> bool:
        """Whether it has had the same journal as the workflow's, and asks for the same step."""
        same = (self.length, self.checksum) == (request.length, request.checksum)
        return same and self.wanted is not None and checksum_of(self.wanted) == request.step

    def may_run(self) -> bool:
        """Whether the step that is wanted may run in this process."""
        assert self.wanted and self._waiting
        return (
            runs_inline(self.wanted, self.run.driver.info().task_queue)
            and not self.run.admission.limits.refusal(self.wanted)
            and not private_variable(self._waiting.context)
        )

    def is_protected(self) -> bool:
        """Whether a cancel would leave the step that is wanted to run on."""
        scope = self._waiting
        while scope and not scope.protected():
            scope = scope.parent
        return scope is not None

    def spec_for_other(self, command: Command[Any], spec: CommandSpec) -> CommandSpec:
        if isinstance(command, SILENT):
            return replace(spec, run=lambda *_: None)
        return replace(spec, run=self._answer, immediate=False)

    def spec_for(self, command: Command[Any], spec: CommandSpec) -> CommandSpec:
        if self.stopped:
            raise Suspended
        return super().spec_for(command, spec)

    def _answer(self, run: Run, scope: Scope, command: Command[Any]) -> Routine[Any]:
        outcome = yield from self._take(scope, journal.Answer, type(command).__name__)
        if isinstance(outcome, FailureData):
            raise decode_failure(run.codec, outcome)
        if has_undos(command):  # This stands for them, so that the copy stops where they would run.
            run.undos.register(scope, dsl.Commit(), {})
        return decode_answer(run.codec, scope, command, outcome)

    def perform(self, scope: Scope, effect: RunActivity) -> Routine[Outcome]:
        self.wanted, self.steps = effect, self.steps + 1
        outcome = yield from self._take(scope, journal.Step, effect.name)
        self.wanted = None
        self.run.operations.issued += 1
        if step := scope.inherited.step:
            step.advance(ISSUED)
            set_verdict(scope, "possible")
            if isinstance(outcome, FailureData):
                note_attempts(scope, outcome)
        return outcome

    def _take(
        self, scope: Scope, kind: type[journal.Step | journal.Answer], name: str
    ) -> Routine[Outcome]:
        if not self.ahead:
            self._waiting = scope
            yield self.run.park(scope)
        entry = self.ahead.popleft()
        if not isinstance(entry, kind) or entry.name != name:
            raise Suspended  # This worker's code is not the workflow's.
        self.time = max(self.time, entry.time)
        return entry.outcome
