"""`Compensate` and `Commit`."""

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .... import dsl
from ....dsl import (
    Activity,
    CodecError,
    Command,
    Failure,
    InDoubt,
    LimitExceeded,
    UndoFailed,
    UsageError,
)
from ....dsl.command import require_commands, walk
from ....dsl.failures import merge
from ....dsl.signatures import cannot_return
from ...determinism import guarded
from ...introspection.formatting import name_of
from ...protocol.activities import result_of
from ...protocol.effects import Effect
from ...protocol.outcomes import Bug
from ...protocol.starts import StartPlan
from ..encoding import EncodedParts, identity, text_of
from ..scope import Routine, Scope
from ..status import IN_DOUBT
from ..steps import REQUESTED, CompensatedStep, is_conclusive
from ..unwinding import OpenStep, await_scopes, run_undos
from .activities import EncodedActivity

if TYPE_CHECKING:
    from ..run import Run


def compensate(run: Run, scope: Scope, command: dsl.Compensate[Any]) -> Routine[Any]:
    encoded, undo, result = scope.encoded, command.undo, None
    if not isinstance(undo, Command) and cannot_return(undo, Command):
        name = getattr(undo, "__name__", "undo")
        runner = "Call" if inspect.isgeneratorfunction(undo) else "Activity"
        raise UsageError(
            f"undo= gives a command: write undo=lambda result: {runner}({name}, result)"
        )
    for written in (undo, command.if_unknown):
        if isinstance(written, Command):
            _require_fit(run, parts_of(written, encoded))
    open_steps, step = run.undos.open_steps, None
    if command.step is not None:
        before, outer, step = run.operations.issued, scope.inherited, CompensatedStep(scope)
        scope.inherited = replace(outer, step=step)
        if not outer.in_undo:
            after, late = run.undos.registered, run.undos.is_late(scope)
            open_steps[step] = OpenStep(command, encoded, scope.context, after, late)
        try:
            try:
                result = yield command.step
            finally:
                scope.inherited = outer
        except run.expected as error:
            scope.encoded = encoded
            begun = run.operations.issued > before and step.progress != REQUESTED
            if (
                raised := (yield from _after_failure(run, scope, command, step, error, begun))
            ) is error:
                raise
            raise raised from None
        step.succeeded = True
    if not isinstance(undo, Command):
        run.mailbox.consume(scope)
        try:
            undo = guarded(undo, result)
            require_commands("Compensate(undo=)", [undo])
            encoded = run.encode_args(undo)
            _require_fit(run, encoded)
        except Failure as error:
            # The step stands and cannot be undone. Whoever unwinds this scope must learn that.
            run.undos.register(scope, error, {})
            open_steps.pop(step, None)  # type: ignore[arg-type]
            if isinstance(error, CodecError):
                raise Bug(error) from None  # Better still, a fixed deploy can register the undo.
            raise
    _register(run, scope, command, undo, encoded)
    open_steps.pop(step, None)  # type: ignore[arg-type]
    return result


def _after_failure(
    run: Run,
    scope: Scope,
    command: dsl.Compensate[Any],
    step: CompensatedStep,
    error: BaseException,
    begun: bool,
) -> Routine[BaseException]:
    """Deal with whatever a failed step may have done, and answer the error to raise."""
    assert command.step is not None
    encoded, plain = scope.encoded, command.undo if isinstance(command.undo, Command) else None
    lost_result = _lost_its_result(command.step, encoded, error)
    unanswered = command.if_unknown is not None and begun and not is_conclusive(error)
    suspect = unanswered or step.verdicts or _is_in_doubt(command, step, error)
    if command.ignores_unknown or not (suspect and run.new_rule("unknown")):
        run.undos.open_steps.pop(step, None)
        # Format 1 left all such undos for the scope's unwinding, and had fewer of them.
        undo = command.if_unknown if unanswered else plain if lost_result else None
        if undo is not None:
            _register(run, scope, command, undo, encoded)
        elif lost_result:
            run.undos.register(scope, error, {})
        return error
    # An undo must not overtake the work that it is for.
    while losers := [each for each in scope.children if step.contains(each)]:
        yield from await_scopes(run, scope, losers)
    run.undos.open_steps.pop(step, None)
    if not _is_in_doubt(command, step, error):
        return error
    if (undo := plain if command.if_unknown is None else command.if_unknown) is not None:
        others, scope.undos = scope.undos, []
        _register(run, scope, command, undo, encoded)
        undos, scope.undos = run.undos.take(scope), others
        return (yield from run_undos(run, scope, undos, error))
    doubt = InDoubt(name_of(command.step))
    run.status.add_owed(doubt.step, IN_DOUBT)
    if is_conclusive(error):
        run.warn(scope, f"an earlier attempt of {doubt}")
        return error
    return merge(error, UndoFailed([error if lost_result else doubt], None)) or error


def _is_in_doubt(command: dsl.Compensate[Any], step: CompensatedStep, error: BaseException) -> bool:
    if step.in_doubt or isinstance(error, UndoFailed):
        return True
    if step.took_effect and not is_conclusive(error):
        return True
    # A `Call` or a child has undos of its own, so only an explicit `if_unknown=` looks inside it.
    return command.if_unknown is not None and step.doubt_inside


def _lost_its_result(step: Command[Any], encoded: EncodedParts, error: BaseException) -> bool:
    """Whether the step is an activity that ran to its end, and whose result was then refused."""
    if not isinstance(step, Activity):
        return False
    crossing = result_of(encoded[identity(step)].value.effect.name)
    if isinstance(error, CodecError):
        return error.crossing == crossing
    return isinstance(error, LimitExceeded) and error.message.startswith(f"the {crossing}:")


def parts_of(undo: Command[Any], encoded: EncodedParts) -> EncodedParts:
    """Those of a `Compensate`'s encoded parts that are for one of its undos."""
    if type(undo) is Activity:
        return {identity(undo): encoded[identity(undo)]}
    return {part: encoded[part] for part in map(identity, walk(undo)) if part in encoded}


def _require_fit(run: Run, own: EncodedParts) -> None:
    """Refuse an undo now, rather than when it is needed."""
    largest = max([each.size for each in own.values()] or [0])
    run.admission.require_fit(largest, "the payload of an undo", _effects_of(own))


def _effects_of(parts: EncodedParts) -> Iterator[Effect]:
    for each in parts.values():
        match each.value:
            case EncodedActivity(effect=effect) | StartPlan(start=effect) | (Effect() as effect):
                yield effect


def _register(
    run: Run, scope: Scope, command: dsl.Compensate[Any], undo: Command[Any], encoded: EncodedParts
) -> None:
    own, origin = parts_of(undo, encoded), None
    if run.observer:
        origin = scope.place()
        run.observer.undo_registered(
            scope, command, " ".join([text_of(p, own) for p in walk(undo)])
        )
    run.undos.register(scope, undo, own, origin, scope.context.copy())


def commit(run: Run, scope: Scope, command: dsl.Commit) -> None:
    keep_work(run, scope)


def keep_work(run: Run, scope: Scope) -> None:
    """Forget a scope's undos. Inside `Serve` that rules out a retry, which would do it again."""
    outer = scope if run.undos.take(scope) else None
    while outer is not None and outer.kind != "handler":
        outer = outer.parent
    run.lifetime.input_outdated |= outer is not None
