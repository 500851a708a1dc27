"""Waiting until a run should continue as new."""

import attrs

from .command import Command


@attrs.frozen
class HistoryFull(Command[None]):
    """Wait until the run should `ContinueAsNew`. The wait adds nothing to history.

    That is when the server advises it, or when the run has used half of what `Limits` allows it of
    events, bytes, signals or updates.
    """
