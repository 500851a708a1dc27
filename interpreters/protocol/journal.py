"""The stored form of a journal: what a program has been told, from which it can be run again.

A process that hosts a program writes the newest part of the journal as heartbeat details, which
is a *checkpoint*. When that part has grown it becomes the activity's result, and so enters the
run's history as a *segment*. The entries of an inline program are here, and those of an
interpreted run in `interpreted`. No class or field here may be renamed.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from ...codecs.failures import FailureData
from ...dsl import UsageError
from .events import Outcome

FORMAT = 1
#: The activity that hosts an inline program, and the query that gives it the earlier entries.
INLINE, JOURNAL_QUERY = "yieldwork.inline", "__yieldwork_journal"
#: Every checkpoint writes its whole segment, so this bounds the cost of one. It also fits in the
#: margin that the server leaves beside the largest payload.
SEGMENT_BYTES = 64_000
#: After this many seconds without a checkpoint, the server takes a hosting process to be gone.
HEARTBEAT_SECONDS = 4.0

#: How the attempt ends that was running when its process was lost.
LOST = FailureData("Timeout", "the heartbeat timeout passed", retryable=True)
#: How an attempt ends that turned out to need a Temporal activity to itself.
NEEDS_ACTIVITY = FailureData("yieldwork.NeedsActivity", retryable=True)


class JournalError(UsageError):
    """A journal is damaged, is of a later format, or does not fit the code."""


class Tagged(msgspec.Struct, tag_field="is", tag=str.lower, omit_defaults=True, kw_only=True):
    """An entry. Its class's name, in lower case, is stored with it."""


class WithOutcome(Tagged, kw_only=True):
    """An entry that says how something ended."""

    result: msgspec.Raw = msgspec.Raw()
    failure: FailureData | None = None

    @property
    def outcome(self) -> Outcome:
        return self.failure or bytes(self.result) or LOST

    def end(self, outcome: Outcome) -> None:
        if isinstance(outcome, bytes):
            self.result = msgspec.Raw(outcome.strip())
        else:
            self.failure = outcome


class Program(Tagged, kw_only=True):
    """An inline program begins. With no `module`, `name` is that of a workflow."""

    #: Here and below: what `Now` answers from this entry on.
    time: datetime
    name: str
    module: str | None = None
    args: tuple[msgspec.Raw, ...]
    seed: str
    bound: bytes | None = None


class Step(WithOutcome, kw_only=True):
    """An inline activity. With neither a result nor a failure, it was about to run, or running."""

    time: datetime
    name: str
    #: For its next attempt: its last heartbeat details, and the wait that its error asked for.
    heartbeat: bytes = b""
    retry_after: float | None = None


class Answer(WithOutcome, kw_only=True):
    """A command that the workflow carried out for an inline program. `name` is its class's."""

    time: datetime
    name: str


type Entry = Program | Step | Answer
#: What follows a segment: another; one step as an ordinary activity; or no further segment.
type Then = Literal["segment", "activity", "stop"]


class Journal[E](msgspec.Struct, omit_defaults=True):
    """Some entries, in order."""

    format: int
    entries: list[E]
    then: Then = "segment"


class SegmentRequest(msgspec.Struct):
    """The argument of the activity that hosts an inline program."""

    #: Which of the run's inline programs it is.
    number: int
    #: How many entries its journal has, their checksum, and the last of them.
    length: int
    checksum: int
    tail: msgspec.Raw
    #: The checksum of the first step's name and arguments.
    step: int
    #: How many bytes of entries, and of undos, the segment may add.
    room: int
    #: After this many undos it starts no further step.
    undos: int = 1


class _Format(msgspec.Struct):
    format: int


encode_entry = msgspec.json.Encoder().encode
_FORMAT = msgspec.json.Decoder(_Format)
_DECODER = msgspec.json.Decoder(Journal[Entry])


def pack(entries: Iterable[bytes], then: Then = "segment") -> bytes:
    """A `Journal` of entries that are already encoded."""
    ending = b"" if then == "segment" else b',"then":"%b"' % then.encode()
    return b'{"format":%d,"entries":[%b]%b}' % (FORMAT, b",".join(entries), ending)


def unpack(data: bytes) -> Journal[Entry]:
    """The reverse, for an inline program."""
    return decode(_DECODER, data)


def decode_part[E](decoder: msgspec.json.Decoder[E], data: bytes) -> E:
    """Some of a journal. Raises `JournalError`."""
    try:
        return decoder.decode(data)
    except msgspec.DecodeError as error:
        raise JournalError(f"the run's journal is damaged: {error}") from None


def decode[E](decoder: msgspec.json.Decoder[Journal[E]], data: bytes) -> Journal[E]:
    """A `Journal`, if it has the format that this release reads."""
    if (found := decode_part(_FORMAT, data).format) == FORMAT:
        return decode_part(decoder, data)
    raise JournalError(
        f"the run's journal has format {found}, and this release of yieldwork reads {FORMAT}; "
        "use the release that wrote it"
    )


def step_id(program: int, step: int) -> str:
    """The activity id of an inline step. Both numbers count from 1."""
    return f"inline-{program}-{step}"


def lost_with(checkpoint: bytes) -> FailureData:
    """The outcome of a hosting activity that timed out, with the last checkpoint that it wrote."""
    return msgspec.structs.replace(LOST, fields=checkpoint.decode(errors="replace"))


def page(entries: list[bytes], start: int, room: int) -> bytes:
    """As many entries from `start` as fit in `room` bytes, and at least one."""
    end = start + 1
    while end < len(entries) and (room := room - len(entries[end - 1])) >= len(entries[end]):
        end += 1
    return pack(entries[start:end])
