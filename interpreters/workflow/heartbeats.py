"""Heartbeat details as bytes, and their limits. A worker and the simulation both use these."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeForm

import attrs
import msgspec
from temporalio import activity
from temporalio.api.common.v1 import Payloads
from temporalio.converter import PayloadConverter

from ...codecs import Codec
from ...codecs.crossings import decode, encode
from ...dsl import LimitExceeded
from ..protocol.activities import ServedActivity
from ..protocol.limits import Limits
from ..sdk import wire

#: The codec of the running activity. It is unset in a process pool, which a codec cannot reach.
CODEC: ContextVar[Codec] = ContextVar("codec", default=Codec())  # noqa: B039  # It only caches.

try:
    activity.raise_complete_async()
except BaseException as _raised:
    #: What an activity raises to say that it will not report its outcome. The SDK hides the class.
    COMPLETE_ASYNC = type(_raised)


@attrs.frozen
class Heartbeat[T]:
    """Heartbeat details of one type, by which an activity's next attempt resumes its work."""

    type: TypeForm[T]

    def send(self, value: T) -> None:
        """Send a heartbeat, as `temporalio.activity.heartbeat` does, with `value` encoded."""
        activity.heartbeat(wire.raw(encode(CODEC.get(), value, self.type, "heartbeat details")))

    def last[D](self, default: D) -> T | D:
        """The last value that an earlier attempt got through to the server, or else `default`."""
        if not (details := activity.info().heartbeat_details):
            return default
        # The SDK hands details over as parsed JSON.
        value: T = decode(
            CODEC.get(), msgspec.json.encode(details[0]), self.type, "heartbeat details"
        )
        return value


def encode_details(converter: PayloadConverter, details: Sequence[Any]) -> bytes:
    """The arguments of one `heartbeat` call, as they are before payload codecs."""
    return Payloads(payloads=converter.to_payloads(details)).SerializeToString() if details else b""


def decode_details(converter: PayloadConverter, data: bytes) -> list[Any]:
    """What `info().heartbeat_details` holds for those."""
    return converter.from_payloads(Payloads.FromString(data).payloads) if data else []


class _BatchDetails(msgspec.Struct):
    calls: dict[str, bytes]


def pack_batch(calls: Mapping[str, bytes]) -> bytes:
    """The details of a batch, which are those of its calls by their ids, as JSON."""
    return msgspec.json.encode(_BatchDetails(dict(calls)))


def unpack_batch(details: Sequence[Any]) -> dict[str, bytes]:
    """The reverse, from parsed JSON. Details in any other form belong to no call."""
    try:
        return msgspec.convert(details[0], _BatchDetails).calls if details else {}
    except msgspec.ValidationError:
        return {}


def small_bytes(limits: Limits) -> int:
    """Details so small that those of the most that can be pending fit in the server's margin."""
    return limits.heartbeat_bytes // (2 * limits.pending)


def oversize(served: ServedActivity, size: int) -> LimitExceeded | None:
    """The refusal of details that are too large for one payload."""
    return served.limits.oversize(size, f"the heartbeat details of {served.signature.name}")


def no_room(served: ServedActivity) -> LimitExceeded:
    """The refusal of details that do not fit beside those of the run's other activities."""
    return LimitExceeded(
        f"the heartbeat details of {served.signature.name}: a run's pending activities share "
        f"{served.limits.heartbeat_bytes:,} bytes; store the data elsewhere and send a reference"
    )
