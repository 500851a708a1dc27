"""What a run that has closed still owes: undos that failed or never ran, and steps in doubt."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ...dsl import Command
from ..introspection.formatting import format_value, name_of
from ..protocol.effects import RunActivity
from ..protocol.journal import INLINE
from .commands.undos import parts_of
from .operations import PendingOperation
from .status import IN_DOUBT, Debt
from .steps import ISSUED, CompensatedStep
from .unwinding import UNMADE, OpenStep, Undo

if TYPE_CHECKING:
    from .run import Run


def owed_if_terminated(run: Run, began: Callable[[PendingOperation], bool]) -> list[Debt]:
    """All that the run would owe if it were terminated now, in the order in which to undo it.

    `began` says whether a pending operation may have had an effect.
    """
    idle, waiting, begun = (set[CompensatedStep]() for _ in range(3))
    for operation in run.operations.pending.values():
        steps = waiting if operation.effect.read_only else begun if began(operation) else idle
        steps.update(operation.steps)
    idle -= waiting | begun
    # A step comes after the undos that were registered inside it, and before all earlier ones.
    found = [((number, 0), unrun(undo)) for number, undo in run.undos.unfinished.items()]
    for index, (step, opened) in enumerate(run.undos.open_steps.items(), 1):
        if opened.late and step not in begun:
            continue
        if debt := debt_of_step(step, opened, step.progress == ISSUED and step not in idle):
            found.append(((opened.after, index), debt))
    for operation in run.operations.pending.values():
        # Only a query finds one of these: a log has its last checkpoint as its outcome.
        if getattr(operation.effect, "name", None) == INLINE and began(operation):
            hosted = Debt("inline steps", "they were under way; undo() finds which to undo")
            found.append(((run.undos.registered + 1, 0), hosted))
    found.sort(key=lambda pair: pair[0], reverse=True)
    return [*run.status.debts, *(debt for _, debt in found)]


def debt_of_step(step: CompensatedStep, opened: OpenStep, under_way: bool) -> Debt | None:
    """What a step that has not ended would leave, if it were stopped now."""
    command = opened.command
    assert command.step is not None
    scopes = [
        scope
        for scope, verdict in step.verdicts.items()
        if verdict == "retried" or (verdict == "possible" and under_way)
    ]
    direct = step.in_doubt or step.took_effect or any(map(step.is_direct, scopes))
    inside = command.if_unknown is not None and (step.doubt_inside or scopes)
    if not step.succeeded and (command.ignores_unknown or not (direct or inside)):
        return None
    undo = command.undo if command.if_unknown is None else command.if_unknown
    name = name_of(command.step)
    if not isinstance(undo, Command):
        return Debt(name, IN_DOUBT)
    made = Undo(0, undo, parts_of(undo, opened.encoded), 0, None, opened.context)
    return Debt(name_of(undo), f"{name} was under way, and may have taken effect", made)


def has_started(run: Run, activity_ids: list[str]) -> Callable[[PendingOperation], bool]:
    """A `began` from the ids of the activities that the server says have had an attempt."""
    ids, failing = set(activity_ids), run.status.failing
    return lambda each: type(each.effect) is not RunActivity or failing.id_of(each) in ids


def unrun(undo: Undo) -> Debt:
    """An undo that has been registered, and has not run."""
    if isinstance(undo.command, BaseException):
        return Debt(UNMADE, format_value(undo.command))
    return Debt(name_of(undo.command), "the run was ended before this undo had run", undo)
