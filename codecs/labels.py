"""How JSON bytes say that their payload has another of Temporal's encodings.

Between the codec and the wire a value is JSON, and may be stored so in a batch or a carry-over.
Bytes and protobuf messages stay their usual JSON and gain a label in trailing whitespace, which
any JSON parser passes over. A payload with no JSON form is wrapped whole in an object.
"""

import base64

from .text import dump

WHITESPACE = b" \t\r\n"
#: The label of `bytes`. That of a message is its full name, which cannot hold a slash.
BINARY = "/"
#: Begins the object that holds a whole payload, in base64.
WRAPPED = b'{"__temporal_payload__":"'

_TO_SPACES, _TO_BITS = bytes.maketrans(b"01", b" \t"), bytes.maketrans(b" \t", b"01")


def labelled(data: bytes, label: str) -> bytes:
    bits = b"".join(format(byte, "08b").encode() for byte in label.encode())
    return b"%b\n%b\r" % (data, bits.translate(_TO_SPACES))


def split_label(data: bytes) -> tuple[bytes, str | None]:
    """The JSON, and its label if it has one."""
    if data[-1:] != b"\r":
        return data, None
    text, _, spaces = data[:-1].rpartition(b"\n")
    if not spaces or len(spaces) % 8 or spaces.strip(b" \t"):
        return data, None
    label = int(spaces.translate(_TO_BITS), 2).to_bytes(len(spaces) // 8)
    return text, label.decode(errors="replace")


def wrapped(encoding: str, payload: bytes) -> bytes:
    """A serialized payload as JSON."""
    return b'%b%b","encoding":%b}' % (WRAPPED, base64.b64encode(payload), dump(encoding))


def unwrapped(data: bytes) -> bytes:
    """The serialized payload that `wrapped` was given."""
    return base64.b64decode(data[len(WRAPPED) :].partition(b'"')[0])


def unreadable(data: bytes) -> str:
    """Why a wrapped payload cannot be decoded without a converter for it."""
    name = data.partition(b'"encoding":"')[2][:200].removesuffix(b'"}').decode(errors="replace")
    missing = "its message class" if name == "binary/protobuf" else "a payload codec"
    return f"the payload's encoding is {name!r}, not JSON (is {missing} missing?)"
