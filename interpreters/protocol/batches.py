"""The stored form of a batch: many calls of one activity in one Temporal activity."""

from __future__ import annotations

import msgspec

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


class BatchOutcome(msgspec.Struct, omit_defaults=True):
    """How one call in a batch ended. With no field set, it was not run."""

    result: msgspec.Raw = msgspec.Raw()
    failure: FailureData | None = msgspec.field(default=None, name="fault")
    #: It ran, but its outcome did not fit beside the others.
    again: bool = False
    #: It ran, but the run's history had no room for its result.
    crowded_out: bool = False


_CROWDED_OUT = BatchOutcome(crowded_out=True)


# A result that takes no more room than its refusal would.
_SHORT = 10


def without_results(data: bytes) -> bytes:
    """A batch's result for a history that has no room for it: only failures and tiny results."""
    entries = msgspec.json.decode(data, type=list[BatchOutcome])
    return msgspec.json.encode(
        [_CROWDED_OUT if len(each.result) > _SHORT else each for each in entries]
    )


class Batch:
    """Collects the outcomes of a batch's calls, as far as one payload holds them."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self.calls = msgspec.json.decode(data, type=list[BatchCall])
        self._entries = [b"{}"] * len(self.calls)
        self._room = limits.payload_bytes - 16 * len(self.calls)
        self._largest = 0

    def room(self) -> int:
        """How many more calls to start together, judging by the outcomes so far."""
        return max(self._room, 0) // (2 * self._largest) if self._largest else 1

    def add(self, index: int, outcome: Outcome) -> None:
        """Keep a call's outcome. The first is always kept, so that every batch gets further."""
        if isinstance(outcome, bytes):
            entry = b'{"result":%b}' % outcome
        else:
            entry = msgspec.json.encode(BatchOutcome(failure=outcome))
        if self._largest and len(entry) > self._room:
            self._entries[index] = b'{"again":true}'
        else:
            self._entries[index] = entry
            self._room -= len(entry)
        self._largest = max(self._largest, len(entry))

    def result(self) -> bytes:
        """The batch's own result."""
        return b"[%b]" % b",".join(self._entries)
