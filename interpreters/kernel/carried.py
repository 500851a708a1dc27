"""What one run hands to the next, beside its arguments.

It is stored in histories as MessagePack, so a field may be added, with a default, and no more.
"""

from __future__ import annotations

import msgspec

from ...codecs.faults import Fault
from .effects import Settings


class Unread(msgspec.Struct, frozen=True):
    """A signal that nothing has taken."""

    name: str
    args: tuple[bytes, ...]


class Key(msgspec.Struct, frozen=True, array_like=True):
    """A sender's key, with the signal or update that it came on."""

    update: bool
    name: str
    key: str


class Owed(msgspec.Struct, frozen=True):
    """An activity that is registered as an undo."""

    name: str
    args: tuple[bytes, ...]
    settings: Settings


class Carried(msgspec.Struct, omit_defaults=True):
    """Each list is oldest first. The key of an update comes with the answer that it got."""

    messages: list[Unread] = []
    states: dict[str, bytes] = {}
    keys: list[tuple[Key, bytes | Fault | None]] = []
    undos: list[Owed] = []
