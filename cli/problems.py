"""What is wrong with a run, in words, and which runs have the same thing wrong."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..dsl import RunStatus

# What tends to differ between two runs that meet one fault: ids, amounts and quoted values.
_PARTICULARS = re.compile(
    r"""(?P<kept>\b(?:HTTP|status|code|Errno)\W{0,3}\d{1,3}\b)|\B'[^']*'\B|"[^"]*"|[\w-]*\d[\w-]*"""
)
#: How much of an error is shown in a list, and compared.
_LENGTH = 200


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
    found = [Problem(f"owes {each.name}", each.reason) for each in status.owed]
    if status.error:
        found.append(Problem(status.state, status.error))
    return found
