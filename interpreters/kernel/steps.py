"""Whether the step of a `Compensate` may have taken effect, once it has failed."""

from typing import Any, Literal

from ...codecs.failures import FailureData
from ...dsl import Cancelled, Failure
from .scope import Routine, Scope

#: How far an operation has got. Between the two, admission may hold it back or refuse it.
REQUESTED, ISSUED = 1, 2

#: What is known of a command that is running or has just failed:
#: - "none": it has had no effect.
#: - "possible": it may have, unless it ends in a conclusive `Failure`.
#: - "retried": an attempt ended with no clear answer, or a part of the command has taken effect,
#:   so no later failure is conclusive.
#: - "unwound": it was another run, which has undone all that it had undos for.
type Verdict = Literal["none", "possible", "retried", "unwound"]


class CompensatedStep:
    """Follows the commands of one step. Those under an inner `Compensate` are left to that."""

    #: How far the first of its operations has got.
    progress = 0
    #: One of its own commands has succeeded; or has failed, and may have taken effect.
    took_effect = in_doubt = False
    #: The whole step has. Only a bug in its `undo=` function then keeps it from having an undo.
    succeeded = False
    #: A command is in doubt inside a `Call` or another run, which otherwise answers for itself.
    doubt_inside = False

    def __init__(self, scope: Scope) -> None:
        self.outer = scope.inherited.step
        self._scope = scope
        self._caller = scope if scope.program or scope.origin else scope.caller
        #: For each scope in which one of its commands is running.
        self.verdicts: dict[Scope, Verdict] = {}

    def advance(self, progress: int) -> None:
        """Note how far one of its operations has got, here and in the steps around it."""
        step: CompensatedStep | None = self
        while step and step.progress < progress:
            step.progress, step = progress, step.outer

    def is_direct(self, scope: Scope) -> bool:
        """Whether a scope runs the step's own commands, and not those of a program inside it."""
        return scope is self._scope or (scope.program is None and scope.caller is self._caller)

    def contains(self, scope: Scope) -> bool:
        """Whether a scope was made for this step."""
        step = scope.inherited.step
        while step is not None and step is not self:
            step = step.outer
        return step is self

    def follow(self, scope: Scope, routine: Routine[Any]) -> Routine[Any]:
        """Run a command that can take effect, and note what its end says about that."""
        direct, self.verdicts[scope] = self.is_direct(scope), "none"
        try:
            value = yield from routine
        except (Failure, Cancelled) as error:
            verdict = self.verdicts.pop(scope)
            if verdict == "retried" or (verdict != "none" and not is_conclusive(error)):
                self.in_doubt |= direct and verdict != "unwound"
                self.doubt_inside = True
            raise
        del self.verdicts[scope]
        self.took_effect |= direct
        return value


def is_conclusive(error: BaseException) -> bool:
    """Whether an error is a clear "no"."""
    return isinstance(error, Failure) and error.conclusive


def set_verdict(scope: Scope, verdict: Verdict) -> None:
    """Say what is known of the command that a scope is running, if that is part of a step."""
    step = scope.inherited.step
    if step and step.verdicts.get(scope, "retried") != "retried":
        step.verdicts[scope] = verdict


def note_retry(scope: Scope) -> None:
    """Note that an operator has stepped in after attempts with no clear answer, if any ran."""
    if (step := scope.inherited.step) and step.verdicts.get(scope) == "possible":
        set_verdict(scope, "retried")


def note_attempts(scope: Scope, failure: FailureData) -> None:
    """Set the verdict that follows from how many attempts an operation had, if its failure says."""
    if failure.earlier_attempts:
        set_verdict(scope, "retried")
    elif failure.unstarted:
        set_verdict(scope, "none")
