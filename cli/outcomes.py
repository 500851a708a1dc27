"""How a command ends."""

import enum


class Status(enum.IntEnum):
    """The exit statuses."""

    OK = 0
    FAILED = 1
    MISUSE = 2
    NO_SERVER = 3
    STUCK = 4
    #: Python's own status for an uncaught error is 1, which would say that a run had failed.
    CRASHED = 70
    INTERRUPTED = 130


class Misuse(Exception):
    """The command cannot be carried out as given. The message says what to change."""
