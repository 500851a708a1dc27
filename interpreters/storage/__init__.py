"""Large values, kept in a folder or an object store through the SDK's external storage.

Read `files` (the store), `values` (the stored format) and `driver` (what the SDK calls), then
`refs` and `pruning`. It may import `dsl`, `codecs`, `protocol` and `sdk`. fsspec, the chunker and
the compressor are imported only when a store is used.
"""

from .driver import StoragePlugin, with_storage
from .files import Storage, StorageLike
from .refs import with_refs
lazy from .pruning import Pruned, prune

__all__ = [
    "Pruned",
    "Storage",
    "StorageLike",
    "StoragePlugin",
    "prune",
    "with_refs",
    "with_storage",
]
