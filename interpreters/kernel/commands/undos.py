"""`Compensate` and `Commit`."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from ....dsl import (
    Activity,
    CodecError,
    Command,
    Commit,
    Compensate,
    Failure,
    LimitExceeded,
    UsageError,
)
from ....dsl.command import require_commands
from ....dsl.signatures import cannot_return
from ...determinism import guarded
from ..scope import ASKED, Bug, Scope, Seals, Step, Steps, address
from ..serving import result_of
from ..unwinding import within

if TYPE_CHECKING:
    from ..run import Run


def compensate(run: Run, scope: Scope, command: Compensate[Any]) -> Steps[Any]:
    seals, undo, result = scope.seals, command.undo, None
    if not isinstance(undo, Command) and cannot_return(undo, Command):
        name = getattr(undo, "__name__", "undo")
        runner = "Call" if inspect.isgeneratorfunction(undo) else "Activity"
        raise UsageError(
            f"undo= gives a command: write undo=lambda result: {runner}({name}, result)"
        )
    for written in (undo, command.if_unknown):
        if isinstance(written, Command):
            _require_fit(run, _own(written, seals))
    if command.step is not None:
        before = run.operations.issued
        step = scope.step = Step(scope.step)
        try:
            result = yield command.step
        except run.expected as error:
            answered = isinstance(error, Failure) and error.conclusive
            # History has no room kept for the undo of a step that was only held back or refused.
            begun = run.operations.issued > before and step.progress != ASKED
            if command.if_unknown is not None and not answered and begun:
                _register(run, scope, command, command.if_unknown, seals)
            elif _lost_its_result(command.step, seals, error):
                if isinstance(undo, Command):
                    _register(run, scope, command, undo, seals)
                else:
                    run.ledger.register(scope, error, {})
            raise
        finally:
            scope.step = step.outer
    if not isinstance(undo, Command):
        run.mailbox.seen(scope)
        try:
            undo = guarded(undo, result)
            require_commands("Compensate(undo=)", [undo])
            seals = run.seal(undo)
            _require_fit(run, seals)
        except Failure as error:
            # The step stands and cannot be undone. Whoever unwinds this scope must learn that.
            run.ledger.register(scope, error, {})
            if isinstance(error, CodecError):
                raise Bug(error) from None  # Better still, a fixed deploy can register the undo.
            raise
    _register(run, scope, command, undo, seals)
    return result


def _lost_its_result(step: Command[Any], seals: Seals, error: BaseException) -> bool:
    """Whether the step is an activity that ran to its end, and whose result was then refused."""
    if not isinstance(step, Activity):
        return False
    crossing = result_of(seals[address(step)].value.effect.name)
    if isinstance(error, CodecError):
        return error.crossing == crossing
    return isinstance(error, LimitExceeded) and error.message.startswith(f"the {crossing}:")


def _own(undo: Command[Any], seals: Seals) -> Seals:
    """Those of a `Compensate`'s seals that are for one of its undos."""
    return {part: seals[part] for part in map(address, within(undo)) if part in seals}


def _require_fit(run: Run, own: Seals) -> None:
    """Refuse an undo now, rather than when it is needed."""
    largest = max((each.size for each in own.values()), default=0)
    run.operations.require_fit(largest, "the payload of an undo")


def _register(
    run: Run, scope: Scope, command: Compensate[Any], undo: Command[Any], seals: Seals
) -> None:
    own = _own(undo, seals)
    origin = run.recorder.registered(run, scope, command, undo, own) if run.recorder else None
    run.ledger.register(scope, undo, own, origin)


def commit(run: Run, scope: Scope, command: Commit) -> None:
    run.ledger.take(scope)
