"""One run of a workflow: its turns, its scopes, and how a cancel or a bug reaches them."""

from __future__ import annotations

import inspect
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...codecs import Codec
from ...dsl import Cancelled, Command, Failure, NonDeterminism, UndoFailed, UsageError
from ...dsl.workflows import WorkflowDefinition
from ..determinism import watched
from . import frames
from .commands.activities import Callee
from .commands.batches import Batcher
from .commands.continuing import Continuing, main
from .commands.runs import Children
from .commands.tasks import Conditions, Tasks
from .effects import Effect, WriteLog
from .events import CancelRequested, Done, Event, Message, World
from .limits import Limits
from .mailbox import Mailbox
from .operations import Operations
from .scope import GENTLE, HARD, PARKED, Bug, Scope, Sealed, Seals, Steps, address, merge
from .spelling import spell
from .stepping import BEGIN, drain
from .table import TABLE
from .transcript import Recorder
from .unwinding import Ledger, release, within

# How many of the lines that led to a scope are worth showing.
_PLACES = 100


class Suspended(BaseException):
    """Raised by `advance` when the program has a bug, which is then in `Run.bug`."""


class Run:
    """A workflow in progress.

    A driver calls `push` for each event of a batch, then performs what `advance` returns for as
    long as the run is `busy`. If the program has a bug, it is kept in `bug`: a `durable` run then
    raises `Suspended` and must be closed, and any other undoes its work first.
    """

    def __init__(
        self,
        definition: WorkflowDefinition,
        args: Sequence[bytes],
        world: World,
        *,
        codec: Codec,
        limits: Limits,
        carried: bytes | None = None,
        recorder: Recorder | None = None,
        versions: Mapping[str, str] | None = None,
        durable: bool = True,
    ) -> None:
        # From thirty attributes up, CPython gives each instance a dict of 1.5 KB, and is slower.
        self.definition = definition
        self.world = world
        self.codec = codec.watched(watched)
        self.limits = limits
        self.recorder = recorder
        self.versions = dict(versions) if versions else {}
        self.durable = durable
        self.bug: BaseException | None = None
        self.bug_place: frames.Place | None = None
        self.replaying = False
        self.closed = False
        #: Whether the present turn was caused by messages, so that more events may yet follow.
        self.early = True
        self.effects: list[tuple[int, Effect]] = []
        self.operations = Operations(self)
        self.mailbox = Mailbox(self)
        self.ledger = Ledger()
        self.children = Children()
        self.conditions = Conditions()
        self.tasks = Tasks()
        self.callees: dict[object, Callee] = {}
        self.batchers: dict[Batcher, None] = {}
        self.scopes: dict[Scope, None] = {}
        self._messages: list[Message] = []
        self._done: list[Done] = []
        self._cancel_requested = False
        #: Scopes that can go on, each with what to give it; and those that wait until none can.
        self.ready: deque[tuple[Scope, Any, BaseException | None]] = deque()
        self.idle: list[Scope] = []
        self._cancels: list[tuple[Scope, int]] = []
        self.root = self.fork(None, "main")
        self.root.frames.append(main(self, self.root, args, carried))

    @property
    def expected(self) -> tuple[type[BaseException], ...]:
        """The exceptions that are no bug."""
        return Failure, Cancelled, Continuing, *self.definition.fail_on

    # What a driver calls.

    def push(self, event: Event) -> None:
        """Note an event. Nothing runs until `advance`."""
        if type(event) is Done:
            self._done.append(event)
        elif type(event) is Message:
            self._messages.append(event)
        elif type(event) is CancelRequested:
            self._cancel_requested = True

    def busy(self) -> bool:
        """Whether `advance` has anything to do."""
        waiting = self._done or self._messages or self.ready or self._cancel_requested
        return bool(waiting) and not self.closed

    def advance(self) -> list[tuple[int, Effect]]:
        """Take one turn, and return the effects to perform in order, each with its number.

        A batch takes up to two turns: first its messages, then a cancel and the operations by
        number. The SDK may split a task at just that point, and the result must not depend on it.
        """
        operations = self.operations
        self.replaying = self.world.replaying()
        self.early = bool(self._messages or self.ready)
        if self.early:
            messages, self._messages = self._messages, []
            for message in messages:
                self.mailbox.accept(message)
            drain(self)
        else:
            done, self._done = self._done, []
            arrived = operations.arrive(done)
            if self._cancel_requested:
                self._cancel_requested = False
                self.note(self.root, "cancel requested")
                self.cancel(self.root)
                drain(self)
            for operation in arrived:
                operations.finish(operation)
                drain(self)
        while not self.closed and (self.batchers or (operations.held and operations.refill())):
            batchers, self.batchers = self.batchers, {}
            for batcher in batchers:
                batcher.pack()
            drain(self)
        effects, self.effects = self.effects, []
        return operations.hand_over(effects)

    def close(self) -> None:
        """Run nothing more, and end every generator now, before the garbage collector can."""
        self.closed = True
        scopes, self.scopes = self.scopes, {}
        for scope in reversed(scopes):
            while scope.frames:
                frames.close(scope.frames.pop())
            scope.program = scope.interrupt = None
        self.ready.clear()

    def unwound_bug(self) -> BaseException | None:
        """What a run that is not durable raises for its bug, once it has undone its work."""
        if self.bug is None or not isinstance(self.root.error, UndoFailed):
            return self.bug
        failed = UndoFailed(self.root.error.failures, self.bug)
        failed.__cause__ = self.bug
        return failed

    # What commands call.

    def fork(
        self, parent: Scope | None, label: str, body: Command[Any] | Steps[Any] | None = None
    ) -> Scope:
        """Queue `body` to run in a new scope. With none, the caller gives the scope its frame."""
        if parent is None:
            scope = Scope(None, label)
        else:
            caller = parent if parent.program or parent.origin else parent.caller
            batcher = None if parent.undoing else parent.batcher
            scope = Scope(parent, label, parent.seals, caller, parent.step, parent.undoing, batcher)
            parent.children[scope] = None
        if isinstance(body, Command):
            scope.command = body
        elif body is not None:
            scope.frames.append(body)
        self.scopes[scope] = None
        self.ready.append((scope, BEGIN, None))
        return scope

    def park(self, scope: Scope, interrupt: Callable[[], None] | None = None) -> Any:
        """Yield the result of this to wait for `resume`. A cancel calls `interrupt`, once."""
        if interrupt is not None and self.cancel_due(scope):
            interrupt()
        else:
            scope.interrupt = interrupt
        return PARKED

    def resume(self, scope: Scope, value: Any = None, error: BaseException | None = None) -> None:
        """Queue a parked scope to go on."""
        scope.interrupt = None
        self.ready.append((scope, value, error))

    def park_until_idle(self, scope: Scope) -> Any:
        """Yield the result of this to go on once no other scope can."""
        self.idle.append(scope)
        return PARKED

    def protected(self, scope: Scope) -> bool:
        """Whether the scope is where a cancel is never thrown."""
        return bool(scope.shields or scope.closing) or frames.in_finally(scope.program)

    def cancel_due(self, scope: Scope) -> bool:
        """Whether the scope's next wait must raise `Cancelled`."""
        return scope.pending and not self.protected(scope)

    def cancel(self, scope: Scope, level: int = HARD) -> None:
        """Ask a scope to stop. What it waits for is asked in turn, before anything resumes."""
        self._cancels.append((scope, level))
        if len(self._cancels) > 1:
            return  # Called by an interrupt; the loop below, further up the stack, gets to it.
        for scope, level in self._cancels:
            if level <= scope.cancelled or scope.done or (scope.serving and level == GENTLE):
                continue
            first, scope.cancelled = not scope.cancelled, level
            if first:
                scope.pending = True
                wrapping = scope.command is not None and not (scope.program or scope.shields)
                if scope.unseen and wrapping:
                    release(self, scope)  # Its result was on the way up, or waiting for a loser.
                if scope.interrupt and not self.protected(scope):
                    interrupt, scope.interrupt = scope.interrupt, None
                    interrupt()
            if level == HARD and (scope.closing or not first):
                spared = (c for c in scope.children if c.serving or c.cancelled == GENTLE)
                self._cancels += [(child, HARD) for child in spared]
        self._cancels.clear()

    def doom(self, scope: Scope, error: BaseException) -> None:
        """Cancel a scope, and have it end with `error`."""
        scope.doom = merge(scope.doom, error)
        self.cancel(scope)

    def decide(self, key: str, judge: Callable[[], str | None], *verdicts: str) -> str | None:
        """A verdict that rests on sizes or limits, recorded so that they may change later."""
        return self.recall(key, verdicts) if self.replaying else self.record(key, judge())

    def record(self, key: object, verdict: str | None) -> str | None:
        """Put a verdict in history, if there is one."""
        mark = self.world.mark
        return verdict if verdict and mark(f"yw.{key}") and mark(f"yw.{key}.{verdict}") else None

    def recall(self, key: object, verdicts: Sequence[str]) -> str | None:
        """On replay, the one of `verdicts` that was recorded."""
        mark = self.world.mark
        if mark(f"yw.{key}"):
            for verdict in verdicts:
                if mark(f"yw.{key}.{verdict}"):
                    return verdict
        return None

    def seal(self, command: Command[Any]) -> Seals:
        """Encode all that a command and its parts will send, so later mutation changes nothing."""
        seals = {}
        for part in within(command) if command.parts else (command,):
            rule = TABLE.get(type(part))
            if rule and rule.seal:
                value, size = rule.seal(self, part)
                seals[address(part)] = Sealed(value, size, spell(part) if self.recorder else "")
        return seals

    def notify(self, effect: Effect) -> None:
        """Give the driver a notice."""
        self.effects.append((0, effect))

    def note(self, scope: Scope, text: str) -> None:
        """Add a line to the transcript, if one is kept."""
        if self.recorder:
            self.recorder.add(self, scope, text)

    def warn(self, scope: Scope, text: str) -> None:
        """Report in the log and the transcript."""
        self.notify(WriteLog(logging.WARNING, text))
        self.note(scope, f"warning: {text}")

    def places(self, scope: Scope | None) -> list[frames.Place]:
        """The user's lines that led to where the scope is, outermost first."""
        found: list[frames.Place] = []
        while scope is not None and len(found) < _PLACES:
            found[:0] = map(frames.place, frames.chain(scope.program))
            if scope.origin:
                return [scope.origin, *found]
            scope = scope.caller
        return found

    def place(self, scope: Scope | None) -> frames.Place | None:
        """The last of `places`: the user's line that the scope is at."""
        while scope is not None:
            if suspended := frames.chain(scope.program):
                return frames.place(suspended[-1])
            if scope.origin:
                return scope.origin
            scope = scope.caller
        return None

    def fail(self, scope: Scope, error: BaseException) -> BaseException:
        """What to throw on for an exception in a scope. Here a bug is told from a failure."""
        if isinstance(error, Suspended):
            raise error
        if isinstance(error, Bug):
            error = error.error
        elif isinstance(error, self.expected) and not isinstance(error, UsageError):
            return error
        elif not isinstance(error, Exception | NonDeterminism) and self.durable:
            raise error  # Such as the SDK's deadlock detector.
        place = frames.own_frames(error) or self.place(scope) or self._home()
        if str(place) not in str(error):
            error.add_note(f"at {place} in {place.function}")
        self.note(scope, f"bug: {type(error).__name__}")
        if self.bug is None:
            self.bug, self.bug_place = error, place
        if self.durable:
            raise Suspended
        self.doom(self.root, Cancelled())  # Or a program that returned anyway would keep its work.
        return Cancelled()

    def _home(self) -> frames.Place:
        code = inspect.unwrap(self.definition.fn).__code__
        return frames.Place(code.co_filename, code.co_firstlineno, code.co_name)
