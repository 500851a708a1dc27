"""The stored form of a batch: many calls of one activity in one Temporal activity."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ...codecs.failures import FailureData
from .events import Outcome
from .limits import Limits

#: Added to an activity's name to name the activity that runs a batch of its calls.
BATCH = ".batch"


class BatchCall(msgspec.Struct, array_like=True):
    """One call in a batch."""

    number: int
    attempt: int
    args: tuple[msgspec.Raw, ...]

    def payloads(self) -> list[bytes]:
        """Its arguments."""
        return [bytes(each) for each in self.args]


class ResumedCall(BatchCall):
    """A call with the heartbeat details of its last attempt. One with none is a `BatchCall`."""

    heartbeat: bytes = b""


def pack_call(number: int, attempt: int, args: Sequence[bytes], heartbeat: bytes) -> BatchCall:
    """A call as it is stored."""
    raw = tuple(map(msgspec.Raw, args))
    return (
        ResumedCall(number, attempt, raw, heartbeat)
        if heartbeat
        else BatchCall(number, attempt, raw)
    )


class BatchOutcome(msgspec.Struct, omit_defaults=True):
    """How one call in a batch ended. With no field set, it was not run."""

    result: msgspec.Raw = msgspec.Raw()
    failure: FailureData | None = msgspec.field(default=None, name="fault")
    #: It ran, but its outcome did not fit beside the others.
    again: bool = False
    #: It ran, but the run's history had no room for its result.
    crowded_out: bool = False
    #: Its last heartbeat details, for its next attempt.
    heartbeat: bytes = b""


_CROWDED_OUT = BatchOutcome(crowded_out=True)


# A result that takes no more room than its refusal would.
_SHORT = 10
# The length of the message, and of the fields, that a failure keeps however full history is.
_SHORT_FAILURE = 100


def shortened(failure: FailureData) -> FailureData:
    """A crash report cut down to what a retry policy and a person need most."""
    return FailureData(failure.type, failure.message[:_SHORT_FAILURE], retryable=True)


def without_result(entry: BatchOutcome) -> BatchOutcome:
    """One outcome, cut down for a history that has no room for it."""
    if (failure := entry.failure) is None:
        return _CROWDED_OUT if len(entry.result) > _SHORT else replace(entry, heartbeat=b"")
    if failure.retryable:
        return BatchOutcome(failure=shortened(failure))
    return entry if len(msgspec.json.encode(failure)) <= 3 * _SHORT_FAILURE else _CROWDED_OUT


def without_results(data: bytes) -> bytes:
    """A batch's result for a history that has no room for it: only tiny results and failures."""
    entries = msgspec.json.decode(data, type=list[BatchOutcome])
    return msgspec.json.encode(list(map(without_result, entries)))


class Batch:
    """Collects the outcomes of a batch's calls, as far as one payload holds them."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self.calls = msgspec.json.decode(data, type=list[ResumedCall])
        self._entries = [b"{}"] * len(self.calls)
        self._room = limits.largest_payload_bytes - 16 * len(self.calls)
        self._largest = 0
        self._payload_bytes = limits.largest_payload_bytes

    def room(self) -> int:
        """How many more calls to start together, judging by the outcomes so far."""
        return max(self._room, 0) // (2 * self._largest) if self._largest else 1

    def add(self, index: int, outcome: Outcome, heartbeat: bytes = b"") -> None:
        """Keep a call's outcome. The first is always kept, so that every batch gets further."""
        if isinstance(outcome, bytes):
            entry = b'{"result":%b}' % outcome
        else:
            entry = msgspec.json.encode(BatchOutcome(failure=outcome))
            if heartbeat and outcome.retryable:
                resumable = msgspec.json.encode(BatchOutcome(failure=outcome, heartbeat=heartbeat))
                # The details must also fit beside the call's arguments, in the next batch.
                if len(resumable) + sum(map(len, self.calls[index].args)) <= self._payload_bytes:
                    entry = resumable
        if self._largest and len(entry) > self._room:
            self._entries[index] = b'{"again":true}'
        else:
            self._entries[index] = entry
            self._room -= len(entry)
        self._largest = max(self._largest, len(entry))

    def result(self) -> bytes:
        """The batch's own result."""
        return b"[%b]" % b",".join(self._entries)
