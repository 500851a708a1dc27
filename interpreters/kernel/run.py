"""One run of a workflow: its turns, its scopes, and how a cancel or a bug reaches them."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import Context
from typing import Any

import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...dsl import Activity, Cancelled, Command, Failure, NonDeterminism, UndoFailed, UsageError
from ...dsl.command import walk
from ...dsl.failures import merge
from ...dsl.workflows import WorkflowDefinition
from ..determinism import watched
from ..introspection import frames
from ..introspection.formatting import format_command
from ..protocol.carryover import Carryover
from ..protocol.effects import Effect, WriteLog
from ..protocol.events import CancelRequested, Done, Driver, Event, Message
from ..protocol.limits import Limits
from ..protocol.outcomes import Bug
from .admission import Admission
from .commands.batches import Batcher
from .commands.children import Children
from .commands.continue_as_new import Continuing
from .commands.tasks import Tasks
from .contexts import Contexts, branch_context, close_in
from .encoding import Encoded, EncodedParts, identity
from .lifetime import Lifetime
from .mailbox import Mailbox
from .observer import Branch, Observer, ScopeKind
from .operations import Operations
from .queries import Queries
from .root import start_root
from .scope import GENTLE, HARD, PARKED, Routine, Scope
from .status import StatusKeeper
from .stepping import BEGIN, drain
from .table import TABLE
from .unwinding import UndoRegistry, release_messages


class Suspended(BaseException):
    """Raised by `advance` when the program has a bug, which is then in `Run.bug`."""


class Run:
    """A workflow in progress.

    A driver calls `push` for each event of a batch, then performs what `advance` returns for as
    long as the run is `busy`. If the program has a bug, it is kept in `bug`: a `durable` run then
    raises `Suspended` and must be closed, and any other undoes its work first.
    """

    table = TABLE

    def __init__(
        self,
        definition: WorkflowDefinition,
        args: Sequence[bytes],
        driver: Driver,
        *,
        codec: Codec,
        limits: Limits,
        carryover: bytes | None = None,
        observer: Observer | None = None,
        versions: Mapping[str, str] | None = None,
        durable: bool = True,
        foreign: bool = False,
        context: Context | None = None,
    ) -> None:
        # From thirty attributes up, CPython gives each instance a dict of 1.5 KB, and is slower.
        self.definition = definition
        self.driver = driver
        self.codec = codec.watched(watched)
        self.observer = observer
        self.versions = dict(versions) if versions else {}
        self.durable = durable
        self.bug: BaseException | None = None
        self.bug_place: frames.Place | None = None
        self.closed = False
        #: Whether the present turn delivers messages, so that more events of its batch may follow.
        self.message_turn = True
        self.effects: list[tuple[int, Effect]] = []
        self.operations = Operations(self)
        self.admission = Admission(self, limits)
        self.mailbox = Mailbox(self)
        self.queries = Queries(self)
        self.undos = UndoRegistry(limits)
        self.children = Children()
        self.tasks = Tasks(self)
        self.batchers: dict[Batcher, None] = {}
        self.scopes: dict[Scope, None] = {}
        self._messages: list[Message] = []
        self._done: list[Done] = []
        #: Scopes that can go on, each with what to give it; and those that wait until none can.
        self.ready: deque[tuple[Scope, Any, BaseException | None]] = deque()
        self.idle: list[Scope] = []
        self._cancels: list[tuple[Scope, int]] = []
        carried = None if carryover is None else msgspec.msgpack.decode(carryover, type=Carryover)
        self.lifetime = Lifetime(self, args, carried)
        self.status = StatusKeeper(self, carried.note if carried else None)
        self.root = start_root(self, args, carried is None and (foreign or not args))
        self.contexts = Contexts(self)
        self.contexts.start_from(Context() if context is None else context)

    # What a driver calls.

    def push(self, event: Event) -> None:
        """Note an event. Nothing runs until `advance`."""
        if type(event) is Done:
            self._done.append(event)
        elif type(event) is Message:
            self._messages.append(event)
        elif type(event) is CancelRequested:
            self.lifetime.cancel_due = True
            self.lifetime.facts.cancel_reason = event.reason

    def busy(self) -> bool:
        """Whether `advance` has anything to do."""
        waiting = self._done or self._messages or self.ready or self.lifetime.cancel_due
        return bool(waiting) and not self.closed

    def advance(self) -> list[tuple[int, Effect]]:
        """Take one turn, and return the effects to perform in order, each with its number.

        A batch takes up to two turns: first its messages, then a cancel and the operations by
        number. The SDK may split a task at just that point, and the result must not depend on it.
        """
        operations, admission = self.operations, self.admission
        admission.replaying = self.driver.replaying()
        self.contexts.of_operations.clear()
        if self.observer:
            self.observer.turn_started(self)
        self.message_turn = bool(self._messages or self.ready)
        if self.message_turn:
            messages, self._messages = self._messages, []
            for message in messages:
                self.mailbox.accept(message)
                if message.caller is None:
                    admission.check_signal()
            drain(self)
        else:
            done, self._done = self._done, []
            arrived = operations.arrive(done)
            if self.lifetime.cancel_due:
                self.lifetime.cancel_due, self.lifetime.cancel_requested = False, True
                self.note(self.root, "cancel requested")
                self.cancel(self.root)
                drain(self)
            for operation in arrived:
                operations.finish(operation)
                drain(self)
        while not self.closed and (self.batchers or (admission.held and admission.admit_held())):
            batchers, self.batchers = self.batchers, {}
            for batcher in batchers:
                batcher.pack()
            drain(self)
        if self.status.failing.changed:
            self.status.write_failing()
        effects = operations.take_effects()
        if self.observer:
            self.observer.turn_ended(effects)
        return effects

    def close(self) -> None:
        """Run nothing more, and end every generator now, before the garbage collector can."""
        self.closed = True
        scopes, self.scopes = self.scopes, {}
        for scope in reversed(scopes):
            while scope.frames:
                close_in(scope.context, scope.frames.pop())
            scope.program = scope.interrupt = None
        self.ready.clear()

    @property
    def main(self) -> Branch:
        """The run's own scope, as an observer sees it."""
        return self.root

    def branches(self) -> Iterable[Branch]:
        """The scopes that are not done, oldest first."""
        return self.scopes

    def unwound_bug(self) -> BaseException | None:
        """What a run that is not durable raises for its bug, once it has undone its work."""
        if self.bug is not None and not isinstance(self.bug, Exception | NonDeterminism):
            # As itself, it would cancel the task or end the process that awaits the result.
            wrapped = UsageError(f"{self.bug_place}: the workflow raised {self.bug!r}")
            wrapped.__cause__, self.bug = self.bug, wrapped
        if self.bug is None or not isinstance(self.root.error, UndoFailed):
            return self.bug
        failed = UndoFailed(self.root.error.failures, self.bug)
        failed.__cause__ = self.bug
        return failed

    # What commands call.

    @property
    def expected(self) -> tuple[type[BaseException], ...]:
        """The exceptions that are no bug."""
        return Failure, Cancelled, Continuing, *self.definition.fail_on

    def fork(
        self,
        parent: Scope | None,
        kind: ScopeKind,
        label: str,
        body: Command[Any] | Routine[Any] | None = None,
    ) -> Scope:
        """Queue `body` to run in a new scope. With none, the caller gives the scope its frame."""
        if parent is None:
            scope = Scope(None, kind, label)
        else:
            caller = parent if parent.program or parent.origin else parent.caller
            inherited = parent.inherited
            if inherited.in_undo and inherited.batcher:  # There, only direct branches are batched.
                inherited = replace(inherited, batcher=None)
            if inherited.inline and kind == "undo":
                inherited.inline.stopped = True
            context = parent.context if kind == "call" else branch_context(parent.context, body)
            scope = Scope(parent, kind, label, parent.encoded, inherited, caller, context)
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
        if scope.cancel_pending and interrupt is not None and not scope.protected():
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

    def cancel(self, scope: Scope, level: int = HARD) -> None:
        """Ask a scope to stop. What it waits for is asked in turn, before anything resumes."""
        self._cancels.append((scope, level))
        if len(self._cancels) > 1:
            return  # Called by an interrupt; the loop below, further up the stack, gets to it.
        for scope, level in self._cancels:
            spared = scope.kind == "handler" and level == GENTLE
            if spared or scope.done or level <= scope.cancel_level:
                continue
            if (inline := scope.inherited.inline) and inline.holds_cancel(scope, level):
                continue
            first, scope.cancel_level = not scope.cancel_level, level
            if first:
                scope.cancel_pending = True
                wrapping = scope.command is not None and not (scope.program or scope.shields)
                if scope.unconsumed_messages and wrapping:
                    release_messages(self, scope)  # Its result was on its way to the parent.
                if scope.interrupt and not scope.protected():
                    interrupt, scope.interrupt = scope.interrupt, None
                    interrupt()
            if level == HARD and not (first and scope.running):
                # No interrupt passes this on to the children that a gentle cancel has left going.
                for child in scope.children:
                    if child.kind == "handler" or child.cancel_level == GENTLE:
                        self._cancels.append((child, HARD))
        self._cancels.clear()

    def fail_scope(self, scope: Scope, error: BaseException) -> None:
        """Cancel a scope, and have it end with `error`."""
        scope.forced_error = merge(scope.forced_error, error)
        self.cancel(scope)

    def patched(self, name: str) -> bool:
        """Ask the driver about a patch marker, and tell the observer."""
        found = self.driver.patched(name)
        if self.observer:
            self.observer.patch_checked(name)
        if found:
            self.admission.count_marker(name)
        return found

    def new_rule(self, name: str) -> bool:
        """Whether to follow a rule that histories of format 1 lack. Ask where the two part.

        A new run records one marker for the rule. An older one takes the rule up at the first such
        point that it reaches after its history has been replayed.
        """
        missed = self.admission.missed_rules
        found = self.patched(f"yw.{name}{missed.get(name, '')}")
        if not found:
            missed[name] = missed.get(name, 0) + 1
        return found

    def encode_args(self, command: Command[Any], known: EncodedParts | None = None) -> EncodedParts:
        """Encode all that a command and those inside it will send, except what is `known`."""
        parts = {}
        for part in (command,) if type(command) is Activity else walk(command):
            if known and identity(part) in known:
                parts[identity(part)] = known[identity(part)]
            elif (spec := TABLE[type(part)]) and spec.encode:
                value, size = spec.encode(self, part)
                text = format_command(part) if self.observer else ""
                parts[identity(part)] = Encoded(value, size, text)
        return parts

    def notify(self, effect: Effect) -> None:
        """Give the driver a notice."""
        self.effects.append((0, effect))

    def note(self, scope: Scope, text: str) -> None:
        """Add a line to the transcript, if one is kept."""
        if self.observer:
            self.observer.note(scope, text)

    def warn(self, scope: Scope, text: str) -> None:
        """Report in the log and the transcript."""
        self.notify(WriteLog(logging.WARNING, text, context=scope.context.copy()))
        self.note(scope, f"warning: {text}")

    def classify(self, scope: Scope, error: BaseException) -> BaseException:
        """Tell a bug from an expected exception, and return what to throw on in the scope."""
        if isinstance(error, Suspended):
            raise error
        if isinstance(error, Bug):
            error = error.error
        elif isinstance(error, self.expected) and not isinstance(error, UsageError):
            return error
        elif not isinstance(error, Exception) and type(error).__module__.startswith("temporalio."):
            raise error  # The SDK's deadlock detector, or its eviction of the run.
        place = frames.trim_traceback(error) or scope.place()
        place = place or frames.defined_at(self.definition.fn)
        if str(place) not in str(error):
            error.add_note(f"at {place} in {place.function}")
        self.note(scope, f"bug: {type(error).__name__}")
        if self.bug is None:
            self.bug, self.bug_place = error, place
        if self.durable:
            raise Suspended
        # Without this, a program that caught the cancel and returned would keep its work.
        self.fail_scope(self.root, Cancelled())
        return Cancelled()
