"""What one run hands to the next beside its arguments, and what a start hands to the first.

It is stored in histories as MessagePack, so a field may be added, with a default, and no more.
"""

import msgspec

from ...codecs import Codec
from ...codecs.failures import FailureData, encode_failure
from ...dsl import Unanswered
from .effects import Retries, Settings, StartRun
from .events import Message, Outcome
from .status import StatusNote
from .streams import CarriedStream

# How many senders' keys go on to the next run, and how many bytes of them and of their replies.
_KEYS = 1_000
_KEY_BYTES = _REPLY_BYTES = 200_000


class CarriedSignal(msgspec.Struct, frozen=True, omit_defaults=True):
    """A signal that the next run is to take."""

    name: str
    args: tuple[bytes, ...]
    key: str | None = None
    foreign: bool = True
    bound: bytes | None = None

    @classmethod
    def of(cls, message: Message) -> CarriedSignal:
        """What is kept of a signal."""
        return cls(message.name, message.args, message.key, message.foreign, message.bound)


class MessageKey(msgspec.Struct, frozen=True, array_like=True):
    """A sender's key, with the signal or update that it came on."""

    update: bool
    name: str
    key: str


class CarriedUndo(msgspec.Struct, frozen=True, omit_defaults=True):
    """An activity that is registered as an undo."""

    name: str
    args: tuple[bytes, ...]
    settings: Settings
    bound: bytes | None = None


class RunPolicy(msgspec.Struct, frozen=True, omit_defaults=True):
    """The timeouts and retries of a start, which the kernel keeps in place of the server."""

    timeout: float | None = None
    run_timeout: float | None = None
    retry: Retries | None = None
    #: Seconds from this run's creation until its program is due to begin.
    delay: float = 0
    #: Whether the run waits out `delay` itself, as it does before a retry.
    backoff: bool = False
    #: When `timeout` passes, as a Unix time. The first run sets it.
    deadline: float | None = None
    attempt: int = 1
    #: The server starts the run again and again with this same policy, and retries it itself.
    cron: bool = False


class Carryover(msgspec.Struct, omit_defaults=True):
    """Each list is oldest first. The key of an update comes with the answer that it got."""

    messages: list[CarriedSignal] = []
    states: dict[str, bytes] = {}
    keys: list[tuple[MessageKey, bytes | FailureData | None]] = []
    undos: list[CarriedUndo] = []
    policy: RunPolicy | None = None
    #: Whether this comes with the id's first start, and not from an earlier run.
    first: bool = False
    #: The arguments of the id's first start, as `same_start.summarize` gives them.
    first_args: tuple[str, ...] | None = None
    #: What earlier runs have left unread or owed.
    note: StatusNote | None = None
    #: The `Context` values that the run begins with.
    bound: bytes | None = None
    #: The time zone of the schedule that started the id.
    zone: str | None = None
    #: For a retry: why the last attempt failed.
    last_failure: FailureData | None = None
    streams: dict[str, CarriedStream] = {}
    #: Whether the code that started this run has its workflow run inline.
    inline: bool = False
    #: For the holder of an interpreted run: what it keeps of the journal, and its own state.
    journal: tuple[bytes, bytes] | None = None


def split_start(start: StartRun) -> tuple[Settings, bytes | None]:
    """The settings of a start that are for the server, and the carryover that holds the rest."""
    given, policy = start.settings, None
    if start.ours and given.cron:
        # A retry of the kernel's would continue as new, which ends a cron schedule.
        policy = RunPolicy(run_timeout=given.run_timeout, cron=True) if given.run_timeout else None
        given = msgspec.structs.replace(given, run_timeout=None)
    elif start.ours and (given.timeout or given.run_timeout or given.retry):
        policy = RunPolicy(given.timeout, given.run_timeout, given.retry, given.delay or 0)
        given = msgspec.structs.replace(given, timeout=None, run_timeout=None, retry=None)
    if not (start.ours and (policy or start.bound or start.zone or start.inline)):
        return given, None
    carryover = Carryover(
        policy=policy, first=True, bound=start.bound, zone=start.zone, inline=start.inline
    )
    return given, msgspec.msgpack.encode(carryover)


def recent_keys(
    codec: Codec, keys: list[tuple[MessageKey, Outcome | None]]
) -> list[tuple[MessageKey, Outcome | None]]:
    """The newest keys that there is room to carry. A reply that does not fit is `Unanswered`."""
    kept: list[tuple[MessageKey, Outcome | None]] = []
    key_bytes = reply_bytes = 0
    for key, reply in reversed(keys):
        key_bytes += len(msgspec.msgpack.encode(key))
        if len(kept) == _KEYS or key_bytes > _KEY_BYTES:
            break
        size = len(msgspec.msgpack.encode(reply))
        if reply is not None and reply_bytes + size > _REPLY_BYTES:
            kept.append((key, encode_failure(codec, Unanswered(key.name, True))))
        else:
            kept.append((key, reply))
            reply_bytes += size
    return kept[::-1]
