"""The values of `Context` variables as they travel: one JSON object, called `bound`."""

import functools

import msgspec

from ...codecs import Codec
from ...codecs.crossings import decode, encode
from ...dsl.variables import BINDINGS, Binding

_EARLIER = b'{"yieldwork.attempts":'


def encode_bound(codec: Codec) -> bytes | None:
    """The values that are bound in the present context, if there are any."""
    if not (bindings := BINDINGS.get()):
        return None
    fields = {
        name: msgspec.Raw(each.data or encode(codec, each.value, each.type, f"context {name}"))
        for name, each in bindings.items()
    }
    return msgspec.json.encode(fields)


class EarlierAttempts(msgspec.Struct, omit_defaults=True):
    """The attempts that a step had inline, before it became a Temporal activity."""

    count: int = 0
    heartbeat: bytes = b""


def with_earlier(bound: bytes | None, earlier: EarlierAttempts) -> bytes:
    """`bound`, with these first among its values."""
    rest = b"," + bound[1:] if bound else b"}"
    return _EARLIER + msgspec.json.encode(earlier) + rest


def split_earlier(bound: bytes | None) -> tuple[bytes | None, EarlierAttempts | None]:
    """The reverse."""
    if not (bound and bound.startswith(_EARLIER)):
        return bound, None
    own, _, rest = bound[len(_EARLIER) :].partition(b"}")
    earlier = msgspec.json.decode(own + b"}", type=EarlierAttempts)
    return None if rest == b"}" else b"{" + rest[1:], earlier


def bind_received(codec: Codec, bound: bytes | None) -> None:
    """Bind received values in the present context, over those that it has.

    Only a `Context` knows its type, so each is decoded when it is read.
    """
    if bound is None:
        return
    bindings = dict(BINDINGS.get())
    for name, raw in msgspec.json.decode(bound, type=dict[str, msgspec.Raw]).items():
        data = bytes(raw)
        read = functools.partial(decode, codec, data, crossing=f"context {name}")
        bindings[name] = Binding(msgspec.json.decode(data), data=data, decode=read)
    BINDINGS.set(bindings)
