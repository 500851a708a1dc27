"""What one run hands to the next, beside its arguments.

It is stored in histories as MessagePack, so a field may be added, with a default, and no more.
"""

from __future__ import annotations

import msgspec

from ...codecs import Codec
from ...codecs.failures import FailureData, encode_failure
from ...dsl import Unanswered
from .effects import Settings
from .events import Outcome

# How many senders' keys go on to the next run, and how many bytes of them and of their replies.
_KEYS = 1_000
_KEY_BYTES = _REPLY_BYTES = 200_000


class CarriedSignal(msgspec.Struct, frozen=True):
    """A signal that nothing has taken."""

    name: str
    args: tuple[bytes, ...]


class MessageKey(msgspec.Struct, frozen=True, array_like=True):
    """A sender's key, with the signal or update that it came on."""

    update: bool
    name: str
    key: str


class CarriedUndo(msgspec.Struct, frozen=True):
    """An activity that is registered as an undo."""

    name: str
    args: tuple[bytes, ...]
    settings: Settings


class Carryover(msgspec.Struct, omit_defaults=True):
    """Each list is oldest first. The key of an update comes with the answer that it got."""

    messages: list[CarriedSignal] = []
    states: dict[str, bytes] = {}
    keys: list[tuple[MessageKey, bytes | FailureData | None]] = []
    undos: list[CarriedUndo] = []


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
