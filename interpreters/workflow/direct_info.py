"""`activity.info()` for an attempt or a call that has no Temporal task of its own."""

from collections.abc import Callable
from typing import Any

from temporalio import activity


class NoTaskToken(Exception):
    """An attempt has asked for the token of a Temporal task, and has none."""


class DirectInfo(activity.Info):
    """Its task token cannot be read: whoever was given the host's would complete the host."""

    #: Stops the attempt, so that it can be run again as a Temporal activity.
    on_token: Callable[[], None]

    @property
    def task_token(self) -> bytes:
        self.on_token()
        raise NoTaskToken(f"{self.activity_type} runs in its program's process")

    def __repr__(self) -> str:
        return f"Info(activity_type={self.activity_type!r}, activity_id={self.activity_id!r})"


def changed_info(
    info: activity.Info, cls: type[activity.Info] | None = None, /, **changes: Any
) -> activity.Info:
    """A copy, of the class `cls` if that is given. `dataclasses.replace` is many times slower."""
    changed = object.__new__(cls or type(info))
    vars(changed).update(vars(info), **changes)
    return changed
