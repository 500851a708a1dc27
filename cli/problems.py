"""What is wrong with a run, in words, and which runs have the same thing wrong."""

import re
from typing import NamedTuple

from ..dsl import RunStatus
from .runs import listed

# What tends to differ between two runs that meet one fault: ids, amounts and quoted values.
_PARTICULARS = re.compile(
    r"""(?P<kept>\b(?:HTTP|status|code|Errno)\W{0,3}\d{1,3}\b)|\B'[^']*'\B|"[^"]*"|[\w-]*\d[\w-]*"""
)
#: How much of an error is shown in a list, and compared.
_LENGTH = 200
_STATES = {"running": "waits for a newer worker"}


class Problem(NamedTuple):
    """Something wrong, as in "undo refund is failing", and the error behind it."""

    what: str
    error: str

    @property
    def brief(self) -> str:
        """The error's first line, cut to fit in a table."""
        line = self.error.strip().partition("\n")[0]
        return line if len(line) <= _LENGTH else f"{line[:_LENGTH]}..."

    def cause(self, id: str) -> str:
        """The problem less what is particular to the run `id`: equal for runs that share it."""
        error = re.sub(rf"(?<!\w){re.escape(id)}(?!\w)", "*", self.brief)
        error = _PARTICULARS.sub(lambda found: found["kept"] or "*", error)
        return f"{self.what}: {error}" if error else self.what

    def __str__(self) -> str:
        return f"{self.what}: {self.brief}" if self.brief else self.what


def problems(status: RunStatus) -> list[Problem]:
    """All that is wrong with a run, with what most needs a person first."""
    urgent: list[Problem] = []
    retrying: list[Problem] = []
    for each in status.failing:
        what = f"{'undo' if each.undo else 'step'} {each.name} is "
        what += "parked" if each.parked else "failing"
        (urgent if each.needs_attention else retrying).append(Problem(what, each.error))
    error = [Problem(_STATES.get(status.state, status.state), status.error)] if status.error else []
    names = listed(sorted({each.name for each in status.owed}), 5)
    owed = [Problem(f"{status.state}, owing {names}", each.reason) for each in status.owed[:1]]
    if status.state in ("running", "stuck"):
        return [*error, *urgent, *retrying, *owed]
    return [*urgent, *retrying, *owed, *error]
