"""Finding a renamed field in stored JSON.

Decoding ignores an unknown field and gives a missing one its default, so a rename loses a value
with no error. JSON does not say which field became which, so an object that does both is reported.
"""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...codecs import Codec
from ...dsl import CodecError

type _Path = tuple[str | int, ...]

# The keys with which the codec tags a member of a union. They are not fields.
_TAG, _TAGGED = "_type", "_value"
# Put in place of a field's value, this makes whatever reads the field fail or give another result.
_PROBE = [{"is this field read?": None}]


class _Mismatch(NamedTuple):
    """A stored object that has keys which its class no longer writes, and lacks others."""

    path: _Path
    lost: tuple[str, ...]
    gained: tuple[str, ...]

    @property
    def shape(self) -> object:
        """What the items of one collection have in common."""
        return len(self.path), self.lost, self.gained


def renames(codec: Codec, data: bytes, kind: Any) -> Iterator[str]:
    """Describe each place where reading `data` as a `kind` drops one field and defaults another."""

    def rewritten(stored: bytes) -> bytes | None:
        try:
            return codec.encoder(Any)(codec.comparable(stored, kind))
        except CodecError:
            return None

    # A value that does not decode at all is reported where it is read.
    if b"{" not in data or (now := rewritten(data)) in (None, data):
        return
    stored, written = codec.decoder(Any)(data), codec.decoder(Any)(now)
    probed = set()
    for found in _mismatches(stored, written, ()):
        if found.shape in probed:
            continue
        probed.add(found.shape)
        # A migration, a hook or an alias may read a key that today's class does not write.
        ignored = [
            key
            for key in found.lost
            if rewritten(codec.encoder(Any)(_with_probe(stored, found.path, key))) == now
        ]
        if ignored:
            path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in found.path)
            yield (
                f"the stored {' and '.join(ignored)} at ${path} would be ignored, and "
                f"{' and '.join(found.gained)} would take a default; "
                "if a field was renamed, add a migration"
            )


def _mismatches(stored: Any, written: Any, path: _Path) -> Iterator[_Mismatch]:
    if isinstance(written, dict) and written.keys() == {_TAG, _TAGGED}:
        yield from _mismatches(stored, written[_TAGGED], path)
    elif isinstance(stored, dict) and stored.keys() == {_TAG, _TAGGED}:
        yield from _mismatches(stored[_TAGGED], written, (*path, _TAGGED))
    elif isinstance(stored, list) and isinstance(written, list):
        for index, (old, new) in enumerate(zip(stored, written, strict=False)):
            yield from _mismatches(old, new, (*path, index))
    elif isinstance(stored, dict) and isinstance(written, dict):
        lost = tuple(key for key in stored if key not in written and key != _TAG)
        gained = tuple(key for key in written if key not in stored and key != _TAG)
        if lost and gained:
            yield _Mismatch(path, lost, gained)
        for key, old in stored.items():
            new = written[key] if key in written else _most_like(old, [written[k] for k in gained])
            yield from _mismatches(old, new, (*path, key))


def _most_like(old: Any, candidates: list[Any]) -> Any:
    """Where a migration has moved a value, inside which other fields may have been renamed."""
    keys = _keys(old)
    alike = [each for each in candidates if keys & _keys(each)]
    return max(alike, key=lambda each: len(keys & _keys(each)), default=None)


def _keys(value: Any) -> set[str]:
    if isinstance(value, list):
        return set().union(*map(_keys, value))
    return set(value) if isinstance(value, dict) else set()


def _with_probe(stored: Any, path: _Path, key: str) -> Any:
    inner = changed = copy.deepcopy(stored)
    for at in path:
        inner = inner[at]
    inner[key] = _PROBE
    return changed
