"""Commands on other runs: `Child`, `Start`, `Send`, `Ask`, `Read`, `Nexus` and the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ....codecs.crossings import encode
from ....codecs.faults import Fault
from ....dsl import (
    AlreadyStarted,
    Ask,
    Cancelled,
    Child,
    Nexus,
    Read,
    RunCancelled,
    RunStatus,
    Send,
    Start,
    Started,
    Status,
    Terminate,
    TimedOut,
    UsageError,
)
from ....dsl.runs import Launch
from ....dsl.signatures import Named, Signature
from .. import exchanges
from ..effects import (
    AskUpdate,
    CallNexus,
    CancelRun,
    ReadValue,
    RunEffect,
    SendMessage,
    StartTimer,
    TerminateRun,
    WatchRun,
)
from ..events import Message, Outcome
from ..exchanges import Exchange, Plan, T, settle
from ..operations import steps_of
from ..scope import Scope, Steps, merge
from .activities import pause
from .context import fresh_id
from .queues import Waiters

if TYPE_CHECKING:
    from ..run import Run

# A started run counts against the server's cap on children for as long as it lives, so past this
# many they are started as independent runs instead.
_DETACHED = 500
_ATTACHED = "attached to the run that has this id, whatever its arguments"


def conduct(run: Run, scope: Scope, exchange: Exchange[T], grace: float | None = None) -> Steps[T]:
    """Carry an exchange through, with each of its effects as an operation."""

    def perform(effect: RunEffect) -> Steps[Outcome]:
        outcome: Outcome = yield run.operations.perform(scope, effect, grace)
        return outcome

    return exchanges.through(exchange, perform)


class _Watch:
    """The one wait for a run's result, however many scopes join it and leave again."""

    outcome: Outcome | None = None

    def __init__(self, run: Run, scope: Scope, id: str, child: str | None) -> None:
        self._run, self._child = run, child
        self.waiters = Waiters(run)
        effect = WatchRun(id, bool(child))
        steps = () if child == "detached" else steps_of([scope])
        run.operations.start(effect, None if child else scope, self._ended, steps=steps)

    def _ended(self, outcome: Outcome) -> None:
        if self._child == "awaited":
            self._run.operations.vacate("child")
        elif self._child == "detached":
            self._run.children.detached -= 1
        self.outcome = outcome
        self.waiters.wake_all()

    def wait(self, scope: Scope) -> Steps[Outcome]:
        if self.outcome is None:
            yield from self.waiters.wait(scope)
        assert self.outcome is not None
        return self.outcome


class Children:
    """The runs that this one may wait for."""

    def __init__(self) -> None:
        self.watches: dict[str, _Watch] = {}
        self.detached = 0
        self.keyed = 0


def _keyed(run: Run, effect: Any) -> Any:
    """Give a message a key, so it applies once though the activity that carries it is retried."""
    return effect if effect.key is not None else replace(effect, key=_new_key(run))


def _new_key(run: Run) -> str:
    run.children.keyed += 1
    return f"{run.world.info().run_id}.{run.children.keyed}"


def seal_send(run: Run, command: Send) -> tuple[SendMessage, int]:
    effect = exchanges.message_for(run.codec, command)
    return effect, effect.size()


def send(run: Run, scope: Scope, command: Send) -> Steps[None]:
    effect = scope.sealed(command)
    if effect.id == run.world.info().id:  # Temporal refuses a run's signal to itself.
        return run.mailbox.accept(Message(effect.name, effect.args, effect.key))
    yield from conduct(run, scope, exchanges.sending(run.codec, effect))


def seal_ask(run: Run, command: Ask[Any]) -> tuple[AskUpdate, int]:
    effect = exchanges.update_for(run.codec, command)
    return effect, effect.size()


def ask(run: Run, scope: Scope, command: Ask[Any]) -> Steps[Any]:
    effect = _keyed(run, scope.sealed(command))
    asking = exchanges.asking(run.codec, effect, command.update.reply)
    return (yield from conduct(run, scope, asking, command.grace))


def seal_read(run: Run, command: Read[Any]) -> tuple[ReadValue, int]:
    effect = exchanges.query_for(run.codec, command)
    return effect, effect.size()


def read(run: Run, scope: Scope, command: Read[Any]) -> Steps[Any]:
    reading = exchanges.reading(run.codec, scope.sealed(command), command)
    return (yield from conduct(run, scope, reading))


def status(run: Run, scope: Scope, command: Status) -> Steps[RunStatus]:
    return (yield from conduct(run, scope, exchanges.describing(run.codec, command.run)))


def cancel(run: Run, scope: Scope, id: str) -> Steps[None]:
    if id == run.world.info().id:  # Temporal would ignore it.
        raise UsageError("a run cannot cancel itself; raise a Failure to undo its work")
    yield from conduct(run, scope, exchanges.stopping(run.codec, CancelRun(id)))


def terminate(run: Run, scope: Scope, command: Terminate) -> Steps[None]:
    yield from conduct(run, scope, exchanges.stopping(run.codec, TerminateRun(command.run)))


def seal_start(run: Run, command: Launch[Any]) -> tuple[Plan, int]:
    plan = exchanges.plan(run.codec, command.workflow, command.args, command.options)
    if run.recorder:
        run.recorder.callees["workflow", plan.start.name] = command.workflow, plan.signature
    return plan, plan.start.size()


def _placed(run: Run, plan: Plan) -> Plan:
    """A start with its id and its task queue settled."""
    info, settings = run.world.info(), plan.start.settings
    settings = replace(settings, task_queue=settings.task_queue or info.task_queue)
    # Under any other policy, a retried request would mistake its own run for an earlier one.
    token = None if plan.if_running == plan.if_closed == "attach" else _new_key(run)
    return plan.under(plan.start.id or fresh_id(run), settings=settings, token=token)


def _watch(run: Run, scope: Scope, id: str, child: str | None) -> _Watch:
    """The watch on a run that has just been started as a child, or else attached to."""
    watch = run.children.watches.get(id)
    if child or watch is None or watch.outcome is not None:
        watch = run.children.watches[id] = _Watch(run, scope, id, child)
    return watch


def start(run: Run, scope: Scope, command: Start[Any]) -> Steps[Started[Any]]:
    plan = _placed(run, scope.sealed(command))
    id, message = plan.start.id, plan.start.message
    # A child can be neither delayed nor started together with a message.
    native = not message and not plan.start.settings.delay and run.children.detached < _DETACHED
    plan = plan.under(id, child="detached" if native else None)
    if message and (isinstance(message, AskUpdate) or not isinstance(command.workflow, Named)):
        plan = plan.under(id, message=_keyed(run, plan.start.message))
    created = False
    run.children.detached += native
    try:
        starting = exchanges.starting(run.codec, plan)
        created, reply = yield from conduct(run, scope, starting, plan.start.settings.grace)
    finally:
        run.children.detached -= native and not created
    if not created:
        run.note(scope, _ATTACHED)
    if native and created:
        _watch(run, scope, id, "detached")
    elif earlier := run.children.watches.get(id):
        replaced = created and plan.start.token is not None
        if replaced or earlier.outcome is not None:
            del run.children.watches[id]
    return Started(id, reply, plan.signature.returns)


def join(run: Run, scope: Scope, started: Started[Any]) -> Steps[Any]:
    watch = run.children.watches.get(started.id) or _watch(run, scope, started.id, None)
    outcome = yield from watch.wait(scope)
    return settle(run.codec, outcome, started.returns, f"result of run {started.id}")


def child(run: Run, scope: Scope, command: Child[Any]) -> Steps[Any]:
    plan = _placed(run, scope.sealed(command))
    id, settings, message = plan.start.id, plan.start.settings, plan.start.message
    if id == run.world.info().id:  # It would attach to this run, and wait for ever.
        raise AlreadyStarted(id)
    yield from pause(run, scope, settings.delay or 0, f"delay before {plan.start.name}")
    plain = plan.under(id, child="awaited", message=None, settings=replace(settings, delay=None))
    created, _ = yield from conduct(run, scope, exchanges.starting(run.codec, plain))
    if not created:
        run.note(scope, _ATTACHED)
    watch = _watch(run, scope, id, "awaited" if created else None)
    try:
        if isinstance(message, AskUpdate):
            asking = exchanges.asking(run.codec, _keyed(run, message), plan.reply)
            yield from conduct(run, scope, asking, 0)
        elif message:
            yield from conduct(run, scope, exchanges.sending(run.codec, message))
        outcome = yield from watch.wait(scope)
    except run.expected as error:
        if not created:  # Only the parent that started a run cancels it.
            raise
        ended = yield from _stop_child(run, scope, id, watch, settings.grace)
        if ended is None and not isinstance(error, Cancelled):
            # The child may yet complete, so the message's failure must not pass for a clear "no".
            raise merge(TimedOut(settings.grace or 0), error) or error from None
        if ended is None or (isinstance(ended, Fault) and ended.is_a(RunCancelled)):
            raise
        # It came to an end of its own, which the program must learn of to keep or undo its work.
        if not isinstance(error, Cancelled):
            run.warn(scope, f"the message that {id} started with failed: {type(error).__name__}")
        outcome = ended
    finally:
        if watch.outcome is not None and run.children.watches.get(id) is watch:
            del run.children.watches[id]
    return settle(run.codec, outcome, plan.signature.returns, f"result of {plan.start.name}")


def _stop_child(
    run: Run, scope: Scope, id: str, watch: _Watch, grace: float | None
) -> Steps[Outcome | None]:
    """Cancel a child and wait for its outcome, or for `grace` if that is shorter."""
    if watch.outcome is None:
        run.operations.start(CancelRun(id), None, lambda _: None)
    if watch.outcome is not None or grace == 0:
        return watch.outcome
    timer = None
    if grace is not None:
        effect = StartTimer(grace, "grace after a cancel")
        timer = run.operations.start(effect, None, lambda _: watch.waiters.wake(scope))
    yield from watch.waiters.wait(scope, cancellable=False)
    if timer:
        run.operations.drop(timer)
    return watch.outcome


def seal_nexus(run: Run, command: Nexus[Any]) -> tuple[CallNexus, int]:
    operation = command.operation
    data = encode(run.codec, command.input, operation.input, f"input of {operation.name}")
    settings = exchanges.settings(command.options)
    effect = CallNexus(command.endpoint, operation.service, operation.name, (data,), settings)
    if run.recorder:
        name = f"{operation.service}/{operation.name}"
        signature = Signature(name, (("input", operation.input),), 1, None, operation.output)
        run.recorder.callees["operation", name] = operation, signature
    return effect, len(data)


def nexus(run: Run, scope: Scope, command: Nexus[Any]) -> Steps[Any]:
    effect, operation = scope.sealed(command), command.operation
    outcome = yield run.operations.perform(scope, effect, effect.settings.grace)
    if isinstance(outcome, Fault) and outcome.is_a(Cancelled):
        raise RunCancelled(f"{operation.service}/{operation.name}")
    return settle(run.codec, outcome, operation.output, f"result of {operation.name}")
