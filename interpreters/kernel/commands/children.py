"""`Child`, `Start`, and `Join` of a run."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .... import dsl
from ....codecs.failures import FailureData
from ....dsl import (
    AlreadyStarted,
    Cancelled,
    Failure,
    RunCancelled,
    RunTerminated,
    RunTimedOut,
    Started,
    TimedOut,
)
from ....dsl.failures import merge
from ....dsl.runs import StartCommand
from ....dsl.signatures import Named
from ...protocol import requests, starts
from ...protocol.actions import UNDO_PREFIX
from ...protocol.effects import (
    AskUpdate,
    Barrier,
    CancelRun,
    SendMessage,
    WatchRun,
)
from ...protocol.events import STILL_RUNNING, Outcome
from ...protocol.limits import can_be_large
from ...protocol.outcomes import decode_or_raise
from ...protocol.starts import StartPlan
from ..operations import PendingOperation
from ..scope import Routine, Scope
from ..steps import set_verdict
from ..waiters import Waiters
from .activities import wait_on_timer
from .context import fresh_id
from .runs import new_key, perform_request, with_key

if TYPE_CHECKING:
    from ..run import Run

# A started run counts against the server's cap on children for as long as it lives, so past this
# many they are started as independent runs instead.
_DETACHED = 500
# A wait on another run is an activity, whose every attempt is billed and whose worker may die
# unnoticed until the attempt ends. So attempts begin short, and the longer wait is left for later.
_PATIENCE = (20, 120, 600, None)


class _ResultWatch:
    """The one wait for a run's result, however many scopes join it and leave again."""

    outcome: Outcome | None = None
    #: `None` once it has stopped because nothing waited.
    operation: PendingOperation | None

    def __init__(self, run: Run, scope: Scope, id: str, child: str | None) -> None:
        self._run, self.child = run, child
        self.waiters = Waiters(run)
        self._id, self._patience = id, iter(_PATIENCE)
        self._steps = [step] if (step := scope.inherited.step) and child != "detached" else []
        self._start(None if child else scope)

    def _start(self, scope: Scope | None) -> None:
        effect = (
            WatchRun(self._id, True)
            if self.child
            else WatchRun(self._id, False, next(self._patience, None))
        )
        self.operation = self._run.operations.start(effect, scope, self._ended, steps=self._steps)

    def stop(self) -> None:
        """Give up its activity until a scope waits again."""
        if self.operation:
            self._run.operations.drop(self.operation)
        self.operation = None

    def _ended(self, outcome: Outcome) -> None:
        self._run.children.unused_watches.pop(self, None)
        if outcome == STILL_RUNNING:
            return self._start(None) if self.waiters else self.stop()
        if self.child == "awaited":
            self._run.admission.in_use["child"] -= 1
        elif self.child == "detached":
            self._run.children.detached -= 1
        self.outcome = outcome
        self.waiters.wake_all()

    def wait(self, scope: Scope) -> Routine[Outcome]:
        unused = self._run.children.unused_watches
        unused.pop(self, None)
        if self.operation is None:
            self._start(scope)
        if self.outcome is None:
            try:
                yield self.waiters.wait(scope)
            except Cancelled:
                if not (self.child or self.waiters) and self.outcome is None:
                    unused[self] = None
                raise
        assert self.outcome is not None
        return self.outcome


class Children:
    """The runs that this one may wait for."""

    def __init__(self) -> None:
        self.watches: dict[str, _ResultWatch] = {}
        #: Those that nothing waits for, whose activity goes on for a later `Join` if it has room.
        self.unused_watches: dict[_ResultWatch, None] = {}
        self.detached = 0
        self.keys_made = 0
        #: Whether it asks for room before it sends a signal, and starts no more detached children.
        self.sends_large = self.starts_apart = False

    def stop_unused_watches(self, run: Run) -> None:
        """Make room for activities that are being held back."""
        if self.unused_watches and run.new_rule("watch"):
            while self.unused_watches:
                self.unused_watches.popitem()[0].stop()


def encode_start(run: Run, command: StartCommand[Any]) -> tuple[StartPlan, int]:
    plan = starts.plan(run.codec, command.workflow, command.args, command.options)
    if run.observer:
        run.observer.callee_used("workflow", command.workflow, plan.signature)
    return plan, plan.start.size()


def _placed(run: Run, plan: StartPlan) -> StartPlan:
    """A start with its id and its task queue settled."""
    # Without it, a retried request would mistake its own run for an earlier one.
    token = new_key(run)
    return plan.with_defaults(lambda: fresh_id(run), run.driver.info().task_queue, token=token)


def _start_or_attach(
    run: Run, scope: Scope, plan: StartPlan, default: str, grace: float | None = None
) -> Routine[tuple[bool, Any]]:
    def compares() -> bool:
        set_verdict(scope, "none")  # The start has been refused.
        explicit = {plan.if_running, plan.if_closed}.isdisjoint((None, "same"))
        return (explicit and not plan.start.message) or run.new_rule("ids")

    request = starts.start_or_attach(
        run.codec, plan, default, compares, lambda: set_verdict(scope, "retried")
    )
    created, reply = yield from perform_request(run, scope, request, grace)
    if not created and not plan.start.message:
        same = "attach" not in (
            plan.if_running,
            plan.if_closed,
        ) and not run.admission.missed_rules.get("ids")
        how = " and these arguments" if same else ", whatever its arguments"
        run.note(scope, f"attached to the run that has this id{how}")
    return created, reply


def _starts_apart(run: Run, plan: StartPlan) -> bool:
    """Whether history might not hold one more child's result, which comes joined or not."""
    children = run.children

    def judge() -> str | None:
        if children.detached >= run.admission.limits.pending and run.driver.history()[0]:
            return "room"  # Awaited children may take as many places again.
        crowded = children.detached >= run.admission.largest_results() and run.driver.history()[0]
        return "room" if crowded and can_be_large(plan.signature.returns) else None

    if not children.starts_apart:
        children.starts_apart = bool(run.admission.decide(f"d{children.keys_made}", judge, "room"))
    return children.starts_apart


def _watch(run: Run, scope: Scope, id: str, child: str | None) -> _ResultWatch:
    """The watch on a run that has just been started as a child, or else attached to."""
    watch = run.children.watches.get(id)
    if child or watch is None or watch.outcome is not None:
        watch = run.children.watches[id] = _ResultWatch(run, scope, id, child)
    return watch


def start(run: Run, scope: Scope, command: dsl.Start[Any]) -> Routine[Started[Any]]:
    plan = _placed(run, scope.encoded_for(command))
    id, message = plan.start.id, plan.start.message
    # A child can be neither delayed nor started together with a message.
    native = not message and not plan.start.settings.delay and run.children.detached < _DETACHED
    native = native and not _starts_apart(run, plan)
    plan = plan.under(id, child="detached" if native else None)
    if message and (isinstance(message, AskUpdate) or not isinstance(command.workflow, Named)):
        plan = plan.under(id, message=with_key(run, plan.start.message))
    created = False
    run.children.detached += native
    try:
        default = "fail" if (step := scope.inherited.step) and step.is_direct(scope) else "same"
        grace = plan.start.settings.grace
        created, reply = yield from _start_or_attach(run, scope, plan, default, grace)
    finally:
        run.children.detached -= native and not created
    if native and created:
        _watch(run, scope, id, "detached")
    elif earlier := run.children.watches.get(id):
        replaced = created and not {plan.if_running, plan.if_closed} <= {None, "same", "attach"}
        if replaced or earlier.outcome is not None:
            del run.children.watches[id]
    return Started(id, reply, plan.signature.returns, attached=not created)


def join(run: Run, scope: Scope, started: Started[Any]) -> Routine[Any]:
    watch = run.children.watches.get(started.id)
    # The id of a run that is no child may have been run again since its watch ended.
    if not watch or (watch.outcome is not None and not watch.child and run.new_rule("join")):
        watch = _watch(run, scope, started.id, None)
    outcome = yield from watch.wait(scope)
    return decode_or_raise(run.codec, outcome, started.returns, f"result of run {started.id}")


def child(run: Run, scope: Scope, command: dsl.Child[Any]) -> Routine[Any]:
    plan = _placed(run, scope.encoded_for(command))
    id, settings, message = plan.start.id, plan.start.settings, plan.start.message
    if id == (info := run.driver.info()).id:  # It would attach to this run, and wait for ever.
        raise AlreadyStarted(id)
    yield from wait_on_timer(run, scope, settings.delay or 0, f"delay before {plan.start.name}")
    plain = plan.under(id, child="awaited", message=None, settings=replace(settings, delay=None))
    if message and plan.if_running is None:  # The message is meant for the running run.
        plain = plain._replace(if_running="attach" if isinstance(message, SendMessage) else "same")
    if not (plan.if_running or plan.if_closed) and info.workflow.startswith(UNDO_PREFIX):
        created = yield from _start_in_undo_run(run, scope, plain, bool(message))
    else:
        created, _ = yield from _start_or_attach(run, scope, plain, "fail")
    watch = _watch(run, scope, id, "awaited" if created else None)
    try:
        if isinstance(message, AskUpdate):
            asking = requests.send_update(run.codec, with_key(run, message), plan.reply)
            yield from perform_request(run, scope, asking, 0)
        elif message:
            yield from perform_request(run, scope, requests.send_signal(run.codec, message))
        outcome = yield from watch.wait(scope)
    except run.expected as error:
        if not created:  # Only the parent that started a run cancels it.
            raise
        ended = yield from _stop_child(run, scope, id, watch, settings.grace)
        set_verdict(scope, "possible" if ended is None else "none")
        if ended is None and not isinstance(error, Cancelled):
            # The child may yet complete, so the message's failure must not pass for a clear "no".
            raise merge(TimedOut(settings.grace or 0), error) or error from None
        if ended is None or (isinstance(ended, FailureData) and ended.is_a(RunCancelled)):
            raise
        # It came to an end of its own, which the program must learn of to keep or undo its work.
        if not isinstance(error, Cancelled):
            run.warn(scope, f"the message that {id} started with failed: {type(error).__name__}")
        outcome = ended
    finally:
        if watch.outcome is not None and run.children.watches.get(id) is watch:
            del run.children.watches[id]
    try:
        crossing = f"result of {plan.start.name}"
        return decode_or_raise(run.codec, outcome, plan.signature.returns, crossing)
    except Failure as failure:
        stopped = isinstance(failure, RunTerminated | RunTimedOut) and failure.id == id
        if stopped and getattr(failure, "undone", False):
            set_verdict(scope, "none")
        else:
            set_verdict(scope, "possible" if stopped or not plan.fn else "unwound")
        raise


def _start_in_undo_run(run: Run, scope: Scope, plan: StartPlan, has_message: bool) -> Routine[bool]:
    """Start or attach to a child that an earlier try of its undo may have begun. True if new."""
    id = plan.start.id
    plan = plan.under(id, rerun="if_failed")
    # A run that has completed takes no message, and one that is running may be waiting for it.
    created, _ = yield from _start_or_attach(run, scope, plan, "fail" if has_message else "same")
    if not (created or has_message):
        # The close of its parent has asked it to stop, so it may well not complete.
        outcome = yield from _watch(run, scope, id, None).wait(scope)
        if isinstance(outcome, FailureData):
            created, _ = yield from _start_or_attach(run, scope, plan, "same")
    return created


def _stop_child(
    run: Run, scope: Scope, id: str, watch: _ResultWatch, grace: float | None
) -> Routine[Outcome | None]:
    """Cancel a child and wait for its outcome, or for `grace` if that is shorter."""

    def cancel(_: object = None) -> None:
        if watch.outcome is None:
            run.operations.start(CancelRun(id), None, lambda _: None)

    # A cancel goes by id. If the child has ended, it would reach a later run that has the id.
    unsure = watch.operation and run.operations.may_have_ended(watch.operation)
    if watch.outcome is None and unsure and run.new_rule("cancel"):
        run.operations.start(Barrier(), None, cancel)
    else:
        cancel()
    if watch.outcome is not None or grace == 0:
        return watch.outcome
    timer = None
    if grace is not None:
        timer = run.operations.start_timer(grace, lambda: watch.waiters.wake(scope))
    yield watch.waiters.wait(scope, cancellable=False)
    if timer:
        run.operations.drop(timer)
    return watch.outcome
