"""What a driver tells the kernel."""

import random
from collections.abc import Hashable
from contextvars import Context
from datetime import datetime
from typing import TYPE_CHECKING, Protocol

import msgspec

from ...codecs.failures import FailureData
from ...dsl import RunInfo

if TYPE_CHECKING:
    from .effects import Properties

#: How an operation ended: its result as JSON, or what went wrong.
type Outcome = bytes | FailureData
NOTHING = b"null"
ATTACHED = b'"attached"'
STILL_RUNNING = FailureData("StillRunning", module=__name__.partition(".")[0])


class Done(msgspec.Struct):
    """The operation of this number has ended."""

    number: int
    outcome: Outcome


class Message(msgspec.Struct):
    """A signal has arrived; or, if it has a `caller` to answer, an update that was validated."""

    name: str
    args: tuple[bytes, ...]
    key: str | None = None
    caller: Hashable | None = None
    #: Its payloads lack the mark that says that yieldwork encoded them.
    foreign: bool = False
    #: The sender's `Context` values.
    bound: bytes | None = None
    #: The context that it arrived in, with whatever interceptors have set for it.
    context: Context | None = None
    #: An update's id, if it has one outside this process.
    id: str | None = None


class CancelRequested(msgspec.Struct):
    """The run has been asked to stop."""

    reason: str = ""


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the server tells a run about its start and the runs before it. Recordings store it."""

    continued_run_id: str | None = None
    cron: str | None = None
    headers: tuple[tuple[str, bytes], ...] = ()
    last_result: bytes | None = None
    last_failure: FailureData | None = None


type Event = Done | Message | CancelRequested


class Driver(Protocol):
    """What the kernel may ask while it runs. Each answer must be the same on replay."""

    #: Whether it says of a cancelled activity that it never started. Temporal's history does not.
    reports_unstarted: bool

    def now(self) -> datetime: ...

    def random(self) -> random.Random: ...

    def info(self) -> RunInfo: ...

    def origin(self) -> Origin: ...

    def history(self) -> tuple[int, int]:
        """The events and bytes in the run's history when the present task began."""

    def properties(self) -> Properties:
        """The run's search attributes and memo."""

    def replaying(self) -> bool: ...

    def patched(self, name: str) -> bool:
        """Record `name` in history and say so; on replay, say whether it was recorded here."""

    def deprecate_patch(self, name: str) -> None:
        """Record `name` so that later code may ignore it; on replay, accept it if it is there."""
