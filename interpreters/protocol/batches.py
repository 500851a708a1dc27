"""The stored form of a batch: many calls of one activity in one Temporal activity."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from ...codecs.failures import FailureData
from .events import Outcome
from .limits import Limits

#: Added to an activity's name to name the activity that runs a batch of its calls.
BATCH = ".batch"
#: After so many seconds a batch of a `Map` begins no more calls, and gives the rest back.
SLICE_SECONDS = 5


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


class MapRules(msgspec.Struct, omit_defaults=True):
    """How a worker is to run the calls in a batch of a `Map`."""

    #: The map's id, and the workflow id, run id and workflow of the run that yielded it.
    id: str
    owner: tuple[str, str, str]
    #: For each call, in seconds.
    timeout: float
    #: How many calls run at once.
    width: int = 1
    #: The seconds before the first call begins, and from each to the next.
    delay: float = 0
    gap: float = 0
    #: Once more calls than this have failed for good, no more begin.
    tolerate: int | None = None
    #: Whether the activity's heartbeat timeout is the call's own, and not only the batch's.
    heartbeats: bool = False


class MapCalls(msgspec.Struct):
    """The argument of a batch of a `Map`. That of `All` is only the list."""

    rules: MapRules
    calls: list[ResumedCall]


class MapOutcomes(msgspec.Struct):
    """The result of a batch of a `Map`. `ran` calls took `seconds` in all."""

    outcomes: list[BatchOutcome]
    ran: int = 0
    seconds: float = 0


def is_of_map(data: bytes) -> bool:
    """Whether a batch's argument or result is that of a `Map`."""
    return data.startswith(b"{")


TIMED_OUT = FailureData("Timeout", "the start to close timeout passed", retryable=True)
#: Ends the calls that a batch may have begun after its last checkpoint.
WORKER_LOST = FailureData("Timeout", "its worker stopped sending heartbeats", retryable=True)
NOT_RUN, AGAIN = b"{}", b'{"again":true}'
_CROWDED_OUT = BatchOutcome(crowded_out=True)


# A result that takes no more room than its refusal would.
_SHORT = 10
# The length of the message, and of the fields, that a failure keeps however full history is.
_SHORT_FAILURE = 100


def shortened(failure: FailureData) -> FailureData:
    """A crash report cut down to what a retry policy and a person need most."""
    return FailureData(failure.type, failure.message[:_SHORT_FAILURE], retryable=True)


def _without_result(entry: BatchOutcome) -> BatchOutcome:
    if (failure := entry.failure) is None:
        return _CROWDED_OUT if len(entry.result) > _SHORT else replace(entry, heartbeat=b"")
    if failure.retryable:
        return BatchOutcome(failure=shortened(failure))
    return entry if len(msgspec.json.encode(failure)) <= 3 * _SHORT_FAILURE else _CROWDED_OUT


def without_results(data: bytes) -> bytes:
    """A batch's result for a history that has no room for it: only tiny results and failures."""
    if is_of_map(data):
        entries = msgspec.json.decode(data, type=MapOutcomes).outcomes
        return msgspec.json.encode(MapOutcomes(list(map(_without_result, entries))))
    entries = msgspec.json.decode(data, type=list[BatchOutcome])
    return msgspec.json.encode(list(map(_without_result, entries)))


class Batch:
    """Collects the outcomes of a batch's calls, as far as one payload holds them."""

    calls: list[ResumedCall]
    #: These three are for a batch of a `Map`. `ran` calls have taken `seconds` in all.
    rules: MapRules | None = None
    ran, seconds = 0, 0.0
    _failed = 0

    def __init__(self, data: bytes, limits: Limits) -> None:
        if is_of_map(data):
            self.rules, self.calls = msgspec.structs.astuple(
                msgspec.json.decode(data, type=MapCalls)
            )
        else:
            self.calls = msgspec.json.decode(data, type=list[ResumedCall])
        self._entries = [NOT_RUN] * len(self.calls)
        self._room = limits.largest_payload_bytes - 16 * len(self.calls)
        self._largest = 0
        self._payload_bytes = limits.largest_payload_bytes

    def room(self) -> int:
        """How many more calls to start together, judging by the outcomes so far."""
        return max(self._room, 0) // (2 * self._largest) if self._largest else 1

    def indexes(self) -> Iterator[int]:
        """The index of each call that is to begin, in turn."""
        tolerate = self.rules.tolerate if self.rules else None
        for index in range(len(self.calls)):
            if not self.room() or (tolerate is not None and self._failed > tolerate):
                return
            yield index

    def add(self, index: int, outcome: Outcome, heartbeat: bytes = b"") -> None:
        """Keep a call's outcome. The first is always kept, so that every batch gets further."""
        if isinstance(outcome, bytes):
            entry = b'{"result":%b}' % outcome
        else:
            entry = msgspec.json.encode(BatchOutcome(failure=outcome))
            self._failed += not outcome.retryable and not outcome.unstarted
            if heartbeat and outcome.retryable:
                resumable = msgspec.json.encode(BatchOutcome(failure=outcome, heartbeat=heartbeat))
                # The details must also fit beside the call's arguments, in the next batch.
                if len(resumable) + sum(map(len, self.calls[index].args)) <= self._payload_bytes:
                    entry = resumable
        if self._largest and len(entry) > self._room:
            self._entries[index] = AGAIN
        else:
            self._entries[index] = entry
            self._room -= len(entry)
        self._largest = max(self._largest, len(entry))

    def result(self) -> bytes:
        """The batch's own result."""
        outcomes = b"[%b]" % b",".join(self._entries)
        if self.rules is None:
            return outcomes
        return b'{"outcomes":%b,"ran":%d,"seconds":%.9f}' % (outcomes, self.ran, self.seconds)
