"""The keys of values in external storage, and finding them in other data.

Pruning keeps a value only if it finds its key. So a stored form that holds users' values must leave
them readable, as they are or in base64, or else list their keys beside them.
"""

import binascii
import contextlib
import hashlib
import re

#: The format's version, when the value was stored in seconds since 1970, and its manifest's hash.
KEY = re.compile(r"yw1-([0-9]{10})-([0-9a-f]{64})")
KEY_BYTES = re.compile(KEY.pattern.encode())
_BASE64 = re.compile(rb'"([A-Za-z0-9+/]{100,}={0,2})')


def key_of(manifest: bytes, time: float) -> str:
    """The key of a value that is stored at `time`."""
    return f"yw1-{int(time):010}-{hashlib.sha256(manifest).hexdigest()}"


def keys_in(data: bytes) -> set[str]:
    """The keys in some bytes, and in their JSON strings of base64, as a batch's heartbeat has."""
    found = {each[0].decode() for each in KEY_BYTES.finditer(data)}
    for text in _BASE64.finditer(data):
        with contextlib.suppress(binascii.Error):
            found |= keys_in(binascii.a2b_base64(text[1]))
    return found
