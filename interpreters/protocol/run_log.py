"""All that a closed run's kernel was given, from which an undo run rebuilds that kernel.

It is stored in the undo run's history, so a field may be added, with a default, and no more.
"""

import zlib
from collections.abc import Sequence
from datetime import datetime

import msgspec

from ...codecs.failures import FailureData
from ...dsl import RunInfo
from .carryover import CarriedSignal
from .effects import Properties
from .events import Message, Origin
from .stored_keys import keys_in

#: The name of the read that takes a run id and an offset, and answers a `LogPage`.
READ_LOG = "__yieldwork_log"
#: An undo run waits for an attempt that was running at the close, but no more seconds than this.
LONGEST_WAIT = 300
_PAGE_BYTES = 400_000


class LoggedMessage(CarriedSignal, frozen=True):
    """A signal or an update."""

    update: bool = False
    id: str | None = None


class LoggedTurn(msgspec.Struct, array_like=True):
    """The events of one turn, and what the driver would have answered during it."""

    time: datetime
    history: tuple[int, int]
    should_continue: bool
    messages: list[LoggedMessage] = []
    done: list[tuple[int, bytes | FailureData]] = []
    cancel: str | None = None
    #: The state of the run's random numbers, if the driver has changed it since the last turn.
    random: tuple[int, tuple[int, ...], float | None] | None = None

    def add_messages(self, messages: Sequence[Message]) -> None:
        """Keep what the kernel needs of each."""
        self.messages += [
            LoggedMessage(m.name, m.args, m.key, m.foreign, m.bound, m.caller is not None, m.id)
            for m in messages
        ]


class Termination(msgspec.Struct, omit_defaults=True):
    """How things stood when the server closed a run. Activities are given by operation number."""

    #: Outcomes that had reached history, and that the run had not yet seen.
    done: list[tuple[int, bytes | FailureData]] = []
    #: The pending activities that have had an attempt.
    started: list[int] = []
    #: Whether a workflow task had begun, and so may have run a local activity.
    in_task: bool = False
    #: The Unix time by which every attempt that was running has been stopped.
    busy_until: float = 0
    #: By id, the first run id of the last child that the run saw start.
    children: dict[str, str] = {}


class RunLog(msgspec.Struct, omit_defaults=True):
    """One run, up to the last workflow task that it completed."""

    args: tuple[bytes, ...]
    carried: bytes | None
    info: RunInfo
    origin: Origin = Origin()
    properties: Properties = Properties()
    markers: list[str] = []
    turns: list[LoggedTurn] = []
    #: Whether each `Barrier` ended at once, with no event in the turns.
    instant_barriers: bool = False
    termination: Termination | None = None
    #: It is made from an interpreted run's recorded undos, and is not for that run's own program.
    recorded: bool = False


class LogPage(msgspec.Struct, omit_defaults=True):
    """Part of a packed log, and the length of the whole."""

    data: bytes
    total: int
    #: On the first page, the stored values that it refers to, where pruning can see them.
    stored: list[str] = []


def pack(log: RunLog) -> bytes:
    """A log as bytes."""
    return zlib.compress(msgspec.msgpack.encode(log))


def unpack(data: bytes) -> RunLog:
    """The reverse of `pack`."""
    return msgspec.msgpack.decode(zlib.decompress(data), type=RunLog)


def page_of(packed: bytes, offset: int) -> bytes:
    """The answer to `READ_LOG`."""
    stored = [] if offset else sorted(keys_in(zlib.decompress(packed)))
    return msgspec.json.encode(LogPage(packed[offset : offset + _PAGE_BYTES], len(packed), stored))
