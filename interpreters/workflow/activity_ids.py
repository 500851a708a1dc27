"""The ids of a run's activities, of which the server lets no two pending ones be the same."""

import re

#: Matches the id of an activity that had none from its program, or whose own had to be changed.
ASSIGNED = re.compile(r"\d+(-auto|-given)?")


class ActivityIds:
    """Follows the SDK, which numbers a run's activities from 1, and keeps given ids apart."""

    def __init__(self) -> None:
        self._count = 0
        self._numeric_given = False
        #: By operation number. The SDK's own ids are integers here.
        self.pending: dict[int, int | str] = {}

    def assign(self, number: int, given: str | None) -> str | None:
        """The id to ask the SDK for, or `None` to let it number the activity."""
        self._count += 1
        id = given
        if given is None:
            if self._numeric_given and str(self._count) in self.pending.values():
                id = f"{self._count}-auto"
        elif given.isdecimal():
            self._numeric_given = True
            if given in (str(each) for each in self.pending.values() if isinstance(each, int)):
                id = f"{given}-given"
        self.pending[number] = id or self._count
        return id
