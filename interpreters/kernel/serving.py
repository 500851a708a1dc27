"""The activity's side of a call: arguments in, outcome out, alone or in a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.crossings import check_signature, decode_arguments, encode
from ...codecs.faults import Fault, to_fault
from ...dsl import UsageError
from ...dsl.activities import activity_definition
from ...dsl.signatures import Signature
from .events import Outcome
from .limits import Limits, no_room

#: Added to an activity's name to name the activity that runs a batch of its calls.
BATCH = ".batch"


def result_of(name: str) -> str:
    """What a refusal calls the crossing of an activity's result."""
    return f"result of {name}"


class Served:
    """An activity's function with the codec at both its ends."""

    def __init__(
        self, fn: Callable[..., Any], signature: Signature, codec: Codec, limits: Limits
    ) -> None:
        self.fn, self.signature, self.codec, self.limits = fn, signature, codec, limits
        self._crossing = result_of(signature.name)

    def arguments(self, args: Sequence[bytes]) -> Sequence[Any]:
        """The values to call the function with."""
        return decode_arguments(self.codec, self.signature, args)

    def result(self, value: object) -> bytes:
        """What the function returned, encoded. Both refusals are `Failure`s, so it is not rerun."""
        data = encode(self.codec, value, self.signature.returns, self._crossing)
        if refusal := self.limits.oversize(len(data), f"the {self._crossing}"):
            raise refusal
        return data

    def crowded_out(self, name: str, data: bytes) -> Outcome:
        """What stands for the result of the activity `name` when history has no room for it."""
        if name == self.signature.name:
            return self.fault(no_room(f"the {self._crossing}"))
        entries = msgspec.json.decode(data, type=list[Unpacked])
        return msgspec.json.encode(
            [_CROWDED_OUT if len(each.result) > _SHORT else each for each in entries]
        )

    def fault(self, error: Exception) -> Fault:
        """What the function raised. The SDK's `ApplicationError` keeps its type and its verdict."""
        fault = to_fault(self.codec, error)
        if fault.module is not None or not hasattr(error, "non_retryable"):
            return fault
        details = list(getattr(error, "details", ())) or [None]
        return replace(
            fault,
            type=getattr(error, "type", None) or fault.type,
            message=getattr(error, "message", fault.message),
            fields=msgspec.json.encode(
                details[0] if len(details) == 1 else details, enc_hook=repr
            ).decode(),
            retryable=not error.non_retryable,
        )


def serve(
    activities: Iterable[Callable[..., Any]], codec: Codec, limits: Limits
) -> dict[str, Served]:
    """Activities by name, with their annotations checked."""
    served: dict[str, Served] = {}
    for fn in activities:
        signature = activity_definition(fn).signature
        check_signature(codec, signature)
        if served.setdefault(signature.name, Served(fn, signature, codec, limits)).fn != fn:
            raise UsageError(f"two activities are named {signature.name}; use @activity(name=...)")
    return served


class Packed(msgspec.Struct, array_like=True):
    """One call in a batch."""

    number: int
    attempt: int
    args: tuple[msgspec.Raw, ...]

    def payloads(self) -> list[bytes]:
        """Its arguments."""
        return [bytes(each) for each in self.args]


class Unpacked(msgspec.Struct, omit_defaults=True):
    """How one call in a batch ended. With no field set, it was not run."""

    result: msgspec.Raw = msgspec.Raw()
    fault: Fault | None = None
    #: It ran, but its outcome did not fit beside the others.
    again: bool = False
    #: It ran, but the run's history had no room for its result.
    crowded_out: bool = False


_CROWDED_OUT = Unpacked(crowded_out=True)
# A result that takes no more room than its refusal would.
_SHORT = 10


class Batch:
    """Collects the outcomes of a batch's calls, as far as one payload holds them."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self.calls = msgspec.json.decode(data, type=list[Packed])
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
            entry = msgspec.json.encode(Unpacked(fault=outcome))
        if self._largest and len(entry) > self._room:
            self._entries[index] = b'{"again":true}'
        else:
            self._entries[index] = entry
            self._room -= len(entry)
        self._largest = max(self._largest, len(entry))

    def result(self) -> bytes:
        """The batch's own result."""
        return b"[%b]" % b",".join(self._entries)
