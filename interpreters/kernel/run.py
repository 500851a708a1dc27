"""One run of a workflow: the loop that steps its scopes, and how a cancel reaches them."""

from __future__ import annotations

import inspect
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...codecs import Codec
from ...dsl import Cancelled, Command, Failure, NonDeterminism, UsageError
from ...dsl.workflows import WorkflowDefinition
from ..determinism import guarded, watched
from . import frames
from .commands.batches import Batcher
from .commands.continuing import Continuing, main
from .commands.runs import Children
from .commands.tasks import Conditions, Holder
from .effects import Effect, WriteLog
from .events import CancelRequested, Done, Event, Message, World
from .limits import Limits
from .mailbox import Mailbox
from .operations import Operations
from .scope import GENTLE, HARD, PARKED, Bug, Scope, Sealed, Seals, Steps, address, merge
from .slips import not_a_command
from .spelling import show, spell
from .table import TABLE
from .transcript import Recorder
from .unwinding import Ledger, release, wind_up, within

#: What a scope is first resumed with.
_BEGIN: Any = object()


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
        self.definition = definition
        self.world = world
        self.codec = codec.watched(watched)
        self.limits = limits
        self.recorder = recorder
        self.versions = dict(versions) if versions else {}
        self.durable = durable
        self.bug: BaseException | None = None
        self.bug_place: frames.Place | None = None
        self.expected: tuple[type[BaseException], ...] = (
            Failure,
            Cancelled,
            Continuing,
            *definition.fail_on,
        )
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
        self.spawned = 0
        self.locks: dict[object, Holder] = {}
        self.batchers: dict[Batcher, None] = {}
        self.scopes: dict[Scope, None] = {}
        self._messages: list[Message] = []
        self._done: list[Done] = []
        self._cancel_requested = False
        self._ready: deque[tuple[Scope, Any, BaseException | None]] = deque()
        self._idle: list[Scope] = []
        self._cancels: list[tuple[Scope, int]] = []
        self.root = self.fork(None, "main")
        self.root.frames.append(main(self, self.root, args, carried))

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
        waiting = self._done or self._messages or self._ready or self._cancel_requested
        return bool(waiting) and not self.closed

    def advance(self) -> list[tuple[int, Effect]]:
        """Take one turn, and return the effects to perform in order, each with its number.

        A batch takes up to two turns: first its messages, then a cancel and the operations by
        number. The SDK may split a task at just that point, and the result must not depend on it.
        """
        operations = self.operations
        self.replaying = self.world.replaying()
        self.early = bool(self._messages or self._ready)
        if self.early:
            messages, self._messages = self._messages, []
            for message in messages:
                self.mailbox.accept(message)
            self._drain()
        else:
            done, self._done = self._done, []
            arrived = operations.arrive(done)
            if self._cancel_requested:
                self._cancel_requested = False
                self.note(self.root, "cancel requested")
                self.cancel(self.root)
                self._drain()
            for operation in arrived:
                operations.finish(operation)
                self._drain()
        while not self.closed and (self.batchers or (operations.held and operations.refill())):
            batchers, self.batchers = self.batchers, {}
            for batcher in batchers:
                batcher.pack()
            self._drain()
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
        self._ready.clear()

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
        self._ready.append((scope, _BEGIN, None))
        return scope

    def park(self, scope: Scope, interrupt: Callable[[], None] | None = None) -> Any:
        """Yield the result of this to wait for `resume`. A cancel calls `interrupt`, once."""
        if scope.pending and interrupt is not None and not self.protected(scope):
            interrupt()
        else:
            scope.interrupt = interrupt
        return PARKED

    def resume(self, scope: Scope, value: Any = None, error: BaseException | None = None) -> None:
        """Queue a parked scope to go on."""
        scope.interrupt = None
        self._ready.append((scope, value, error))

    def park_until_idle(self, scope: Scope) -> Any:
        """Yield the result of this to go on once no other scope can."""
        self._idle.append(scope)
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

    def places(self, scope: Scope | None, limit: int = 100) -> list[frames.Place]:
        """The user's lines that led to where the scope is, outermost first."""
        found: list[frames.Place] = []
        while scope is not None and len(found) < limit:
            found[:0] = frames.places(scope.program)
            if scope.origin:
                return [scope.origin, *found]
            scope = scope.caller
        return found

    def place(self, scope: Scope) -> frames.Place | None:
        """The user's line that the scope is at."""
        found = self.places(scope, 1)
        return found[-1] if found else None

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

    # The loop.

    def _home(self) -> frames.Place:
        code = inspect.unwrap(self.definition.fn).__code__
        return frames.Place(code.co_filename, code.co_firstlineno, code.co_name)

    def _drain(self) -> None:
        ready = self._ready
        while not self.closed:
            if ready:
                scope, value, error = ready.popleft()
                self._step(scope, value, error)
            elif self._idle:
                idle, self._idle = self._idle, []
                for scope in idle:
                    self.resume(scope)
            elif not (
                (self.conditions.waiting and self.conditions.wake(self))
                or (self.mailbox.matched and self.mailbox.deliver())
            ):
                return

    def _step(self, scope: Scope, value: Any, error: BaseException | None) -> None:
        """Run one scope until it parks or ends."""
        stack = scope.frames
        if value is _BEGIN:
            value = None
            if scope.pending:
                stack.clear()
                error = Cancelled()
            elif scope.command is not None:
                try:
                    value = self._dispatch(scope, scope.command, False)
                except BaseException as raised:
                    error = self.fail(scope, raised)
        while stack:
            frame = stack[-1]
            user = frame is scope.program
            try:
                if not user:
                    yielded = frame.send(value) if error is None else frame.throw(error)
                else:
                    if scope.unseen:
                        self.mailbox.seen(scope)
                    if error is None:
                        yielded = guarded(frame.send, value)
                    else:
                        if isinstance(error, Cancelled):
                            scope.pending = False
                        yielded = guarded(frame.throw, error)
            except StopIteration as stop:
                stack.pop()
                value, error = stop.value, None
                continue
            except BaseException as raised:
                if user:
                    frames.close(frame)  # The guard raises past a generator that swallowed it.
                stack.pop()
                value, error = None, self.fail(scope, raised)
                continue
            finally:
                if user:
                    self.conditions.stale = True
            value = error = None
            if yielded is PARKED:
                return
            try:
                if user or isinstance(yielded, Command):
                    value = self._dispatch(scope, yielded, user)
                else:
                    scope.program = yielded
                    stack.append(yielded)
            except BaseException as raised:
                error = self.fail(scope, raised)
        if scope.ended or self._end(scope, value, error):
            self._finish(scope)

    def _dispatch(self, scope: Scope, command: Any, user: bool) -> Any:
        """Answer a command, or push the generator that will."""
        rule = TABLE.get(type(command))
        if rule is None:
            raise not_a_command(command)
        if user:
            try:
                scope.seals = self.seal(command)
            except Failure as error:
                self.note(scope, f"{type(command).__name__}(...) raised {show(error)}")
                raise
            for raising in frames.escaping(scope.program) if self.durable else ():
                # Suspend before the cleanup enters history, where a fix could not take it back.
                self.fail(scope, raising)
        recorder = self.recorder
        if recorder:
            recorder.command(self, scope, command)
        if rule.waits and scope.pending and not self.protected(scope):
            self.note(scope, "-> raised Cancelled()")
            raise Cancelled
        if not rule.steps:
            value = rule.carry_out(self, scope, command)
            if recorder and value is not None:
                recorder.outcome(self, scope, command, value)
            return value
        scope.waits_for = command
        steps = rule.carry_out(self, scope, command)
        scope.frames.append(recorder.follow(self, scope, command, steps) if recorder else steps)
        return None

    def _end(self, scope: Scope, value: Any, error: BaseException | None) -> bool:
        """Note how a scope's body ended. Unless that leaves nothing to do, begin to wind it up."""
        if error is None:
            scope.value = value
        else:
            scope.error = error
        scope.ended = scope.closing = True
        if scope.on_end:
            scope.on_end(scope)
        kept = scope.error is None and scope.doom is None and not scope.discarded
        if kept and not scope.children and not scope.keepers:
            return True
        scope.frames.append(wind_up(self, scope))
        self._step(scope, None, None)
        return False

    def _finish(self, scope: Scope) -> None:
        scope.done = True
        scope.program = None
        scope.seals = {}
        self.scopes.pop(scope, None)
        parent = scope.parent
        if parent:
            del parent.children[scope]
            for stray in scope.children:  # Bare losers, for which a later failure still waits.
                stray.parent = parent
                parent.children[stray] = None
        on_done, scope.on_done, scope.on_end = scope.on_done, None, None
        if on_done:
            on_done(scope)
        if parent and parent.on_child:
            parent.on_child(scope)
