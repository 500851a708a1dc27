"""The journal of an interpreted run, and what passes between its process and its holder.

The *holder* is the built-in workflow that has the run's id. It keeps one activity pending, the
*lease*. The process that has the lease's task token is the run's *owner*, and only that one can
write the journal. All of this is stored: no class or field may be renamed.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec

from . import journal
from .carryover import CarriedSignal, CarriedUndo, Carryover, MessageKey
from .effects import Properties
from .events import Origin, Outcome
from .journal import Tagged, WithOutcome
from .status import StatusNote, UnreadSignal
from .stored_keys import keys_in

LEASE, STOP_WORK, ACTIVITY_RELAY = "yieldwork.lease", "yieldwork.stop", "yieldwork.activity"
#: The memo field that holds the `Terms`, by which a run is known to be interpreted.
TERMS_MEMO = "yieldwork.interpreted"
#: A holder answers a query with this text if only the owner can answer it. The caller then sends
#: it again as an update, with this prefix to its name.
ASK_THE_OWNER, FORWARD = "another process interprets this run", "__yieldwork_forward:"
NO_OWNER = "no process interprets this run now; call interpret() with its id to resume it"
_NOTHING_CARRIED = msgspec.msgpack.encode(Carryover())


class Terms(msgspec.Struct):
    """What the process that starts a run tells its holder."""

    #: `<task queue that only that process polls>#<which of its runs this is>`.
    owner: str
    abandon_after: float
    #: Its limits, which the holder follows on every worker, so that it replays on each.
    payload_bytes: int
    history_bytes: int


def resume_queue(id: str) -> str:
    """Where the lease of a run that has lost its owner waits for the next."""
    return f"yieldwork.resume.{hashlib.sha256(id.encode()).hexdigest()[:32]}"


# What the kernel was given.


class Began(Tagged, kw_only=True):
    """The program starts, or continues as new. No earlier entry is needed to run it again."""

    time: datetime
    name: str
    #: `module:qualified name` of its function.
    function: str
    args: tuple[msgspec.Raw, ...]
    carried: bytes | None = None
    run_id: str
    delay: float | None = None
    task_queue: str | None = None
    attempt: int = 1
    origin: Origin = Origin()
    properties: Properties = Properties()


class Received(Tagged, kw_only=True):
    """A signal or an update. One that came through the holder has the holder's `id` for it."""

    name: str
    args: tuple[msgspec.Raw, ...]
    key: str | None = None
    update: bool = False
    foreign: bool = False
    bound: bytes | None = None
    id: str | None = None

    def payloads(self) -> tuple[bytes, ...]:
        """Its arguments."""
        return tuple(map(bytes, self.args))


class Ended(WithOutcome, kw_only=True):
    """The operation of this number has ended."""

    number: int


class Cancel(Tagged, kw_only=True):
    """The run has been asked to stop."""

    reason: str = ""


class Turn(Tagged, kw_only=True):
    """The kernel has handled the events since the last turn, and asked for `steps`."""

    time: datetime
    steps: list[str] = msgspec.field(default_factory=list)
    markers: list[str] = msgspec.field(default_factory=list)
    #: Whether it was advised to continue as new, and whether its history was full.
    advised: bool = False
    full: bool = False
    #: The timers that passed while the run had no owner. They fire in order, after all else.
    overdue: list[int] = msgspec.field(default_factory=list)
    #: The signals that it has finished with, by their places among those carried and received.
    finished: list[int] = msgspec.field(default_factory=list)
    #: Those that it has given up, as when a handler fails.
    unread: list[UnreadSignal] = msgspec.field(default_factory=list)


class Attempted(Tagged, kw_only=True):
    """An activity that the owner runs itself has failed `count` times, and left these details."""

    number: int
    count: int
    heartbeat: bytes = b""


# What the holder acts on.


class Owner(Tagged, kw_only=True):
    """A process has taken the run over. `owner` is as in `Terms`."""

    owner: str


class Owes(Tagged, kw_only=True):
    """What is to be undone if the run is abandoned. With no `undo`, it takes the program."""

    key: str
    #: The highest is undone first.
    order: tuple[float, int]
    name: str
    undo: CarriedUndo | None = None
    reason: str = ""


class Settled(Tagged, kw_only=True):
    """These are no longer owed."""

    keys: list[str]


class Replied(WithOutcome, kw_only=True):
    """The answer to an update or a query that came through the holder."""

    id: str


class Upserted(Tagged, kw_only=True):
    """The run's search attributes or memo change."""

    properties: Properties


class Published(Tagged, kw_only=True):
    """A state's last value, for those who read it after the run has closed."""

    name: str
    value: msgspec.Raw


class Closed(WithOutcome, kw_only=True):
    """The run has ended."""

    #: The newest keys of the messages that it took, with the replies to updates.
    keys: list[tuple[MessageKey, Outcome | None]] = msgspec.field(default_factory=list)


class Part(Tagged, kw_only=True):
    """A piece of an entry that is too large for one payload."""

    data: bytes
    last: bool = False
    #: The stored values that the entry refers to, since pruning cannot find a key that is cut.
    keys: list[str] = msgspec.field(default_factory=list)


type Entry = (
    Began
    | Received
    | Ended
    | Cancel
    | Turn
    | Attempted
    | Owner
    | Owes
    | Settled
    | Replied
    | Upserted
    | Published
    | Closed
    | Part
)
_JOURNAL, _ENTRY = msgspec.json.Decoder(journal.Journal[Entry]), msgspec.json.Decoder(Entry)


class Lease(msgspec.Struct, omit_defaults=True):
    """The argument of that activity."""

    #: The events and bytes in the holder's history.
    history: tuple[int, int]
    owner: str
    #: It waited on the `resume_queue`, so whoever takes it must read the journal.
    resumed: bool = False
    messages: list[Received] = []
    cancel: str | None = None


def encode(entry: Entry, room: int) -> list[bytes]:
    """An entry as JSON, or if that is over `room` bytes, the parts that stand for it."""
    data, size = journal.encode_entry(entry), room // 2
    if len(data) <= room:
        return [data]
    starts = range(0, len(data), size)
    parts = [Part(data=data[at : at + size], last=at == starts[-1]) for at in starts]
    parts[0].keys = sorted(keys_in(data))
    return [*map(journal.encode_entry, parts)]


class JournalReader:
    """Takes a journal's segments in order, and keeps what is owed and unread after them."""

    def __init__(self) -> None:
        self.owed: dict[str, Owes] = {}
        self._parts: list[bytes] = []
        #: Since the program last began: the signals that it gave up, and the unfinished by place.
        self._given_up: list[UnreadSignal] = []
        self._signals: dict[int, UnreadSignal] = {}
        self._places = itertools.count()

    @property
    def between_entries(self) -> bool:
        return not self._parts

    def read(self, segment: bytes) -> Iterator[Entry]:
        """Its entries, with any parts joined. Raises `JournalError`."""
        for entry in journal.decode(_JOURNAL, segment).entries:
            if isinstance(entry, Part):
                self._parts.append(entry.data)
                if not entry.last:
                    continue
                entry = journal.decode_part(_ENTRY, b"".join(self._parts))
            self._parts.clear()  # An owner may have died before it wrote its last part.
            self._apply(entry)
            yield entry

    def unread(self) -> list[UnreadSignal]:
        """The signals in the journal that the program has not handled to their end."""
        return [*self._given_up, *self._signals.values()]

    def _apply(self, entry: Entry) -> None:
        match entry:
            case Owes():
                self.owed[entry.key] = entry
            case Settled():
                for key in entry.keys:
                    self.owed.pop(key, None)
            case Began():
                carried = msgspec.msgpack.decode(entry.carried or _NOTHING_CARRIED, type=Carryover)
                self._given_up = carried.note.unread if carried.note else []
                self._signals = dict(enumerate(map(as_unread, carried.messages)))
                self._places = itertools.count(len(self._signals))
            case Received(update=False):
                self._signals[next(self._places)] = as_unread(entry)
            case Turn():
                self._given_up += entry.unread
                for place in entry.finished:
                    self._signals.pop(place, None)


def as_unread(signal: Received | CarriedSignal) -> UnreadSignal:
    """A signal as `status()` lists it."""
    args = (bytes(each).decode(errors="replace") for each in signal.args)
    return UnreadSignal(signal.name, tuple(args))


def to_undo(owed: Iterable[Owes], unread: Iterable[UnreadSignal] = ()) -> bytes:
    """The carryover with which a run that has no program owes these, and reports those."""
    owed = sorted(owed, key=lambda each: each.order)
    by_hand = [(each.name, each.reason) for each in owed[::-1] if not each.undo]
    note = StatusNote(owed=by_hand, unread=[*unread])
    undos = [each.undo for each in owed if each.undo]
    return msgspec.msgpack.encode(Carryover(undos=undos, note=note))
