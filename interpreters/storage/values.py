"""The stored format: a manifest for each payload, and chunks that payloads share.

    values/<key>            a manifest, in JSON
    chunks/<ab>/<sha256>    a chunk of payload data, compressed with Zstandard
    trash/<prune>-<sha256>  a chunk that `prune` is about to delete, or to put back

Chunks are cut where the content says (FastCDC), so an edit changes only the chunks around it.
"""

import contextlib
import functools
import hashlib
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
lazy from compression import zstd

import msgspec
from temporalio.api.common.v1 import Payload
lazy from pyfastcdc import FastCDC

from ...dsl import ServerUnavailable
from ...dsl.refs import StoredValueError
from ..protocol.stored_keys import KEY, key_of
from .files import Storage
from .labels import keys_in_payload

VALUES, CHUNKS, TRASH = "values", "chunks", "trash"
# Small chunks share more, and large ones need fewer requests.
_SMALL_CHUNK, _LARGE_CHUNK, _LARGE_VALUE = 2**16, 2**19, 2**25
_THREADS = 8


class Chunk(msgspec.Struct, array_like=True):
    sha256: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0, le=4 * _LARGE_CHUNK)]


class Manifest(msgspec.Struct):
    """A payload, less its data."""

    metadata: dict[str, bytes]
    chunks: list[Chunk]
    #: The keys of the other stored values that it refers to.
    refs: list[str]
    #: Makes the key new each time that a payload is stored, which `prune` relies on.
    nonce: str


def chunk_name(sha256: str) -> str:
    """Where a chunk is kept."""
    return f"{CHUNKS}/{sha256[:2]}/{sha256}"


def in_parallel[A, T](work: Callable[[A], T], items: Iterable[A]) -> list[T]:
    """`map`, several at a time. The first error drops those that have not begun."""
    if len(items := list(items)) < 2:
        return [*map(work, items)]
    with ThreadPoolExecutor(_THREADS, "storage") as threads:
        return [*threads.map(work, items)]


def write(storage: Storage, payload: Payload) -> str:
    """Store a payload, and answer its key."""

    data = payload.data
    chunker = FastCDC(_SMALL_CHUNK if len(data) < _LARGE_VALUE else _LARGE_CHUNK)
    parts = [(hashlib.sha256(each.data).hexdigest(), each.data) for each in chunker.cut_buf(data)]
    chunks = [Chunk(sha256, len(part)) for sha256, part in parts]
    refs = sorted(keys_in_payload(payload))
    text = msgspec.json.encode(Manifest(dict(payload.metadata), chunks, refs, secrets.token_hex(8)))
    key = key_of(text, time.time())
    # The manifest goes first. `prune` then sees it, if it takes away a chunk that was found here.
    storage.write(f"{VALUES}/{key}", text)
    in_parallel(functools.partial(_write_chunk, storage), dict(parts).items())
    return key


def _write_chunk(storage: Storage, part: tuple[str, memoryview]) -> None:
    sha256, data = part
    name = chunk_name(sha256)
    # One that is there is checked, so that a damaged chunk spoils no value that is stored later.
    with contextlib.suppress(ServerUnavailable):
        if _unpacked(storage.read(name), Chunk(sha256, len(data))) is not None:
            return
    storage.write(name, zstd.compress(data))


def read(storage: Storage, key: str) -> Payload:
    """The payload with this key, checked against its hashes."""
    manifest = read_manifest(storage, key)
    parts = in_parallel(functools.partial(_read_chunk, storage, key), manifest.chunks)
    return Payload(metadata=manifest.metadata, data=b"".join(parts))


def read_manifest(storage: Storage, key: str) -> Manifest:
    """The manifest with this key. The key comes from a payload, so it is not trusted."""
    if not (parts := KEY.fullmatch(key)):
        raise StoredValueError(repr(key[:100]), "has a name that yieldwork does not give")
    if (text := storage.read(f"{VALUES}/{key}")) is None:
        storage.require_present()
        raise StoredValueError(key, f"is missing from {storage}")
    if key == key_of(text, int(parts[1])):
        with contextlib.suppress(msgspec.MsgspecError):
            return msgspec.json.decode(text, type=Manifest)
    raise StoredValueError(key, f"has been altered: see {storage}/{VALUES}/{key}")


def _read_chunk(storage: Storage, key: str, chunk: Chunk) -> bytes:
    name = chunk_name(chunk.sha256)
    if (packed := storage.read(name)) is None:
        # A prune may have it in the trash for a moment, or may have just put it back.
        trashed = [each for each in storage.list(TRASH) if each.endswith(chunk.sha256)]
        packed = next(filter(None, map(storage.read, [*trashed, name])), None)
    if packed is None:
        storage.require_present()
        raise StoredValueError(key, f"is missing a part: {storage}/{name}")
    if (data := _unpacked(packed, chunk)) is None:
        raise StoredValueError(key, f"has been altered: see {storage}/{name}")
    return data


def _unpacked(packed: bytes | None, chunk: Chunk) -> bytes | None:
    """A chunk's data, if these bytes hold it. No more than its size is ever decompressed."""
    with contextlib.suppress(zstd.ZstdError):
        data: bytes = zstd.ZstdDecompressor().decompress(packed or b"", chunk.size + 1)
        if hashlib.sha256(data).hexdigest() == chunk.sha256:
            return data
    return None
