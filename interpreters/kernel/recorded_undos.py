"""What a run owes as data, for a journal from which workers can undo it without its program."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...dsl import UsageError
from ..protocol.interpreted import Owes, Settled
from .commands.continue_as_new import carried_undo
from .owed import debt_of_step, unrun
from .status import Debt
from .steps import ISSUED, CompensatedStep

if TYPE_CHECKING:
    from .run import Run

_NEEDS_PROGRAM = "only its program can run this undo, and no process resumed that"


class UndoRecorder:
    """Says after each turn what has changed, in a time that does not grow with what has not."""

    def __init__(self, run: Run, prefix: str, task_queue: str) -> None:
        self._run, self._prefix, self._task_queue = run, prefix, task_queue
        self._undos: set[int] = set()
        self._steps: dict[CompensatedStep, str] = {}
        self._registered = self._failed = self._count = 0

    def changes(self) -> Iterator[Owes | Settled]:
        """What is newly owed comes first, so that no moment between the two misses an undo."""
        undos, debts = self._run.undos, self._run.status.debts
        for number in range(self._registered + 1, undos.registered + 1):
            if undo := undos.unfinished.get(number):
                self._undos.add(number)
                yield self._owes(f"undo{number}", (number, 0), unrun(undo))
        for step, opened in undos.open_steps.items():
            if step not in self._steps and step.progress == ISSUED:
                self._count += 1
                if debt := debt_of_step(step, opened, under_way=True):
                    self._steps[step] = key = f"step{self._count}"
                    yield self._owes(key, (opened.after, self._count), debt)
        for index, debt in enumerate(debts[self._failed :], self._failed):
            yield self._owes(f"debt{index}", (undos.registered + 0.5, -index), debt)
        self._registered, self._failed = undos.registered, len(debts)
        keys = [self._steps.pop(each) for each in self._steps.keys() - undos.open_steps.keys()]
        if len(self._undos) != len(undos.unfinished):
            done = self._undos - undos.unfinished.keys()
            self._undos -= done
            keys += [f"undo{number}" for number in done]
        if keys:
            yield Settled(keys=sorted(self._prefix + key for key in keys))

    def _owes(self, key: str, order: tuple[float, int], debt: Debt) -> Owes:
        entry = Owes(key=self._prefix + key, order=order, name=debt.name)
        try:
            entry.undo = carried_undo(self._run, debt.undo, self._task_queue) if debt.undo else None
            entry.reason = "" if entry.undo else debt.reason
        except UsageError:
            entry.reason = _NEEDS_PROGRAM
        return entry
