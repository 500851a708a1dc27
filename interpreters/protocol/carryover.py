"""What one run hands to the next, beside its arguments.

It is stored in histories as MessagePack, so a field may be added, with a default, and no more.
"""

from __future__ import annotations

import msgspec

from ...codecs.failures import FailureData
from .effects import Settings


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
