"""Deleting the stored values that nothing refers to, while others go on storing.

A value's key is new each time it is stored, so an old value that nothing refers to stays unused.
A chunk is different: a new value may take it up at any moment. So chunks are first moved to the
trash, where readers still find them, and the manifests are then listed again. A writer stores its
manifest before it looks for chunks. Either it finds the chunk gone and writes it again, or its
manifest is in that second list and the chunk is put back.
"""

import functools
import re
import time
from collections.abc import Collection, Iterable, Sequence

import attrs
import msgspec
from temporalio.client import Client
from temporalio.service import ServiceClient

from ...dsl import Duration, StoredValueError, UsageError
from ...dsl.options import seconds
from ..protocol.stored_keys import KEY
from ..sdk.errors import typed_errors
from ..sdk.threads import in_thread
from .driver import Namespace, driver_of, identify
from .files import NAMESPACES, PARTIAL, Storage, unique_name
from .in_use import keys_in_use
from .values import CHUNKS, TRASH, VALUES, Manifest, chunk_name, in_parallel, read_manifest

_CHUNK = re.compile(rf"{CHUNKS}/[0-9a-f]{{2}}/([0-9a-f]{{64}})")
# What a prune or a write that was interrupted leaves behind. Each name begins with its time.
_LEFT_OVER = re.compile(
    rf"(?:{TRASH}|{PARTIAL})/([0-9]{{10}})-[0-9a-f]{{32}}(?:-([0-9a-f]{{64}}))?"
)
# How long such a file may still be in use, however small `older_than` is.
_BUSY_SECONDS = 3_600


@attrs.frozen
class Pruned:
    """What `prune_storage` deleted, or in a dry run would delete."""

    #: The keys of the values.
    deleted: list[str] = attrs.field(repr=False)
    #: The bytes that this frees. A chunk that a kept value shares stays.
    bytes: int
    #: How many values stay.
    kept: int
    #: The namespaces that were searched.
    namespaces: list[str]


async def prune(
    client: Client,
    *,
    dry_run: bool,
    older_than: Duration,
    also: Sequence[Client],
    forget: Collection[str],
) -> Pruned:
    """See `Client.prune_storage`."""
    if (driver := driver_of(client.data_converter)) is None:
        raise UsageError("prune_storage needs a client that was connected with storage=")
    if (age := seconds(older_than, "older_than=")) < 0:
        raise UsageError("older_than= cannot be negative")
    storage, before, used = driver.storage, time.time() - age, set[str]()
    # Listed before the search, so that no value is judged that was stored during it.
    stored = await in_thread(_values, storage)
    recorded = await in_thread(_namespaces, storage)
    if stored and not recorded:
        raise UsageError(f"{storage} has lost its record of the namespaces that use it")
    if not recorded:  # Nothing was ever stored here, so whatever is here is not ours.
        return Pruned([], 0, 0, [])
    with typed_errors():
        services, gone = await _reach(storage, recorded, [client, *also], forget)
        for namespace, service in services.items():
            used |= await keys_in_use(service, namespace.name)
    used.update(key for key in stored if int(key.split("-")[1]) > before)
    deleted, freed = await in_thread(_sweep, storage, stored, used, before, dry_run)
    for namespace in () if dry_run else gone:
        await in_thread(storage.delete, namespace.file)
    names = sorted(each.name for each in services)
    return Pruned(deleted, freed, len(stored) - len(deleted), names)


def _namespaces(storage: Storage) -> list[Namespace]:
    texts = filter(None, map(storage.read, storage.list(NAMESPACES)))
    try:
        return [msgspec.json.decode(text, type=Namespace) for text in texts]
    except msgspec.MsgspecError as error:
        raise UsageError(f"a file in {storage}/{NAMESPACES} cannot be read: {error}") from None


async def _reach(
    storage: Storage, recorded: list[Namespace], clients: Sequence[Client], forget: Collection[str]
) -> tuple[dict[Namespace, ServiceClient], list[Namespace]]:
    """A connection for each namespace to search, and the namespaces that are to be forgotten."""
    services = {await identify(c.service_client, c.namespace): c.service_client for c in clients}
    gone = []
    for wanted in recorded:
        for service in [each.service_client for each in clients]:
            found = await identify(service, wanted.name)
            if found == wanted if wanted.id else found.id or found in services:
                services[found] = service
                break
        else:
            gone.append(wanted)
    forgotten = {forget} if isinstance(forget, str) else set(forget)
    if unknown := [each for each in gone if forgotten.isdisjoint({each.name, each.id})]:
        names = ", ".join(f"{each.name!r} (id {each.id or 'unknown'})" for each in unknown[:10])
        raise UsageError(
            f"{storage} is also used by namespaces that this client cannot search: {names}. Pass a "
            "client for each in also=, or name in forget= those whose values may be deleted"
        )
    return services, gone


def _values(storage: Storage) -> dict[str, int]:
    """The sizes of the manifests, by key. A file that is not ours is left alone."""
    files = {name.removeprefix(f"{VALUES}/"): size for name, size in storage.list(VALUES).items()}
    return {key: size for key, size in files.items() if KEY.fullmatch(key)}


def _manifests(storage: Storage, keys: Iterable[str]) -> list[Manifest]:
    def read(key: str) -> Manifest | None:
        try:
            return read_manifest(storage, key)
        except StoredValueError:
            if storage.read(f"{VALUES}/{key}") is None:
                return None  # Another prune has deleted it.
            raise  # There is no telling what it needs.

    return [each for each in in_parallel(read, keys) if each]


def _sweep(
    storage: Storage, stored: dict[str, int], used: set[str], before: float, dry_run: bool
) -> tuple[list[str], int]:
    """Delete what `used` does not lead to. Answers the keys and the bytes."""
    kept, needed = set[str](), set[str]()

    def keep(keys: set[str]) -> None:
        while keys := keys - kept:
            kept.update(keys)
            manifests = _manifests(storage, keys)
            needed.update(chunk.sha256 for each in manifests for chunk in each.chunks)
            keys = {key for each in manifests for key in each.refs}

    keep(used & stored.keys() | _values(storage).keys() - stored.keys())
    deleted = sorted(stored.keys() - kept)
    chunks = ((_CHUNK.fullmatch(name), size) for name, size in storage.list(CHUNKS).items())
    unused = {found[1]: size for found, size in chunks if found and found[1] not in needed}
    if not dry_run:
        in_parallel(storage.delete, [f"{VALUES}/{key}" for key in deleted])
        own = unique_name(TRASH)
        in_parallel(lambda each: storage.move(chunk_name(each), f"{own}-{each}"), unused)
        names = [*storage.list(TRASH), *storage.list(PARTIAL)]
        keep(set(_values(storage)))
        in_parallel(functools.partial(_clear, storage, own, before, needed), names)
    freed = sum(size for sha256, size in unused.items() if sha256 not in needed)
    return deleted, freed + sum(stored[key] for key in deleted)


def _clear(storage: Storage, own: str, before: float, needed: set[str], name: str) -> None:
    """Put back or delete a file in the trash or a partial one, unless it may be another's work."""
    found = _LEFT_OVER.fullmatch(name)
    if found and (name.startswith(own) or int(found[1]) < before - _BUSY_SECONDS):
        if found[2] in needed:
            storage.move(name, chunk_name(found[2]))
        else:
            storage.delete(name)
