"""`Compensate` and `Commit`."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .... import dsl
from ....dsl import Activity, CodecError, Command, Failure, LimitExceeded, UsageError
from ....dsl.command import require_commands, walk
from ....dsl.signatures import cannot_return
from ...determinism import guarded
from ...protocol.activities import result_of
from ...protocol.outcomes import Bug
from ..encoding import EncodedParts, identity, text_of
from ..operations import REQUESTED
from ..scope import Routine, Scope

if TYPE_CHECKING:
    from ..run import Run


class CompensatedStep:
    """The step of a `Compensate` while it runs, and how far the first of its operations has got."""

    progress = 0

    def __init__(self, outer: CompensatedStep | None) -> None:
        self.outer = outer

    def advance(self, progress: int) -> None:
        """Note how far one of its operations has got, here and in the steps around it."""
        step: CompensatedStep | None = self
        while step and step.progress < progress:
            step.progress, step = progress, step.outer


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
            _require_fit(run, _parts_of(written, encoded))
    if command.step is not None:
        before = run.operations.issued
        outer, step = scope.inherited, CompensatedStep(scope.inherited.step)
        scope.inherited = replace(outer, step=step)
        try:
            result = yield command.step
        except run.expected as error:
            answered = isinstance(error, Failure) and error.conclusive
            # History has no room kept for the undo of a step that was only held back or refused.
            begun = run.operations.issued > before and step.progress != REQUESTED
            if command.if_unknown is not None and not answered and begun:
                _register(run, scope, command, command.if_unknown, encoded)
            elif _lost_its_result(command.step, encoded, error):
                if isinstance(undo, Command):
                    _register(run, scope, command, undo, encoded)
                else:
                    run.undos.register(scope, error, {})
            raise
        finally:
            scope.inherited = outer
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
            if isinstance(error, CodecError):
                raise Bug(error) from None  # Better still, a fixed deploy can register the undo.
            raise
    _register(run, scope, command, undo, encoded)
    return result


def _lost_its_result(step: Command[Any], encoded: EncodedParts, error: BaseException) -> bool:
    """Whether the step is an activity that ran to its end, and whose result was then refused."""
    if not isinstance(step, Activity):
        return False
    crossing = result_of(encoded[identity(step)].value.effect.name)
    if isinstance(error, CodecError):
        return error.crossing == crossing
    return isinstance(error, LimitExceeded) and error.message.startswith(f"the {crossing}:")


def _parts_of(undo: Command[Any], encoded: EncodedParts) -> EncodedParts:
    """Those of a `Compensate`'s encoded parts that are for one of its undos."""
    return {part: encoded[part] for part in map(identity, walk(undo)) if part in encoded}


def _require_fit(run: Run, own: EncodedParts) -> None:
    """Refuse an undo now, rather than when it is needed."""
    largest = max((each.size for each in own.values()), default=0)
    run.admission.require_fit(largest, "the payload of an undo")


def _register(
    run: Run, scope: Scope, command: dsl.Compensate[Any], undo: Command[Any], encoded: EncodedParts
) -> None:
    own, origin = _parts_of(undo, encoded), None
    if run.observer:
        origin = scope.place()
        run.observer.undo_registered(scope, command, " ".join(text_of(p, own) for p in walk(undo)))
    run.undos.register(scope, undo, own, origin)


def commit(run: Run, scope: Scope, command: dsl.Commit) -> None:
    run.undos.take(scope)
