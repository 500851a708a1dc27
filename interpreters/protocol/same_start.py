"""Whether a start has the same arguments as the first start of its id."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from ...codecs import Codec
from ...codecs.forms import TAG
from ...codecs.refs import without_locations
from ...codecs.subclasses import equal
from ...dsl import CodecError
from ...dsl.annotations import signature_of
from ...dsl.signatures import Signature

# Arguments are kept whole, to be compared as values, as far as they fit in this many bytes. Every
# later run of the id carries them. A digest stands for one that does not fit.
_WHOLE_BYTES = 16_000
_DIGEST = "sha256:"


def digest(data: bytes) -> str:
    """A hash of some JSON that does not depend on its spacing or on the order of its keys."""
    # Another SDK's payload that is not JSON is hashed as it is.
    with contextlib.suppress(msgspec.MsgspecError, RecursionError):
        data = msgspec.json.encode(msgspec.json.decode(without_locations(data)), order="sorted")
    return _DIGEST + hashlib.sha256(data).hexdigest()


def summarize(args: Sequence[bytes]) -> tuple[str, ...]:
    """What `first_difference` needs of a first start's arguments."""
    kept, room = [], _WHOLE_BYTES
    for data in args:
        whole = len(data) <= room
        room -= len(data) * whole
        kept.append(data.decode(errors="replace") if whole else digest(data))
    return tuple(kept)


def first_difference(
    codec: Codec,
    signature: Signature,
    fn: Callable[..., Any] | None,
    first: Sequence[str],
    args: Sequence[bytes],
) -> str | None:
    """The name of the first argument that differs. One that is left out has its default."""
    count = max(len(first), len(args))
    if (parameters := signature.takes(count)) is None:
        return f"#{len(args) + 1}"
    declared = signature_of(fn).parameters if fn else {}
    for index, (name, kind) in enumerate(parameters):
        sides = [each[index] for each in ([t.encode() for t in first], args) if index < len(each)]
        try:
            if len(sides) == 1 and name in declared:
                sides.append(codec.encoder(kind)(declared[name].default))
            if len(sides) == 1 or not _equal(codec, kind, *sides):
                return name
        except CodecError:
            return name
    return None


def _equal(codec: Codec, kind: Any, first: bytes, data: bytes) -> bool:
    if first.startswith(_DIGEST.encode()):
        return first.decode() == digest(data)
    if first == data:
        return True
    old, new = map(codec.decoder(kind), (first, data))
    # Writing both again covers a class that has no `__eq__`, or has gained a field since.
    written = [*map(codec.encoder(kind), (old, new))]
    if digest(written[0]) == digest(written[1]):
        return True
    return equal(old, new) and not _differ(*map(msgspec.json.decode, written))


def _differ(old: Any, new: Any) -> bool:
    """Whether the JSON of two equal values shows what `==` overlooks.

    That is which member of a union each is, and which of two times with the same clock reading.
    """
    if type(old) is dict or type(new) is dict:
        old, new = (each if type(each) is dict else {} for each in (old, new))
        common = old.keys() & new.keys()
        return old.get(TAG) != new.get(TAG) or any(_differ(old[key], new[key]) for key in common)
    if type(old) is list and type(new) is list:
        return any(map(_differ, old, new, strict=False))
    try:
        times = [datetime.fromisoformat(each.partition("[")[0]) for each in (old, new)]
    except AttributeError, ValueError:
        return False
    return times[0] != times[1]
