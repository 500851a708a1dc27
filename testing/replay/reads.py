"""Noting which stored values a replayed run decodes, and as what types."""

from collections.abc import Callable
from typing import Any, cast

from ...codecs import Codec


def noting_reads(codec: Codec, note: Callable[[bytes, Any], None]) -> Codec:
    """`codec`, but it calls `note(data, type)` for each value that it has decoded."""
    return cast(Codec, _NotingCodec(codec, note))


class _NotingCodec:
    """A run decodes only through the `decoder` of a `watched` view. All else is passed on."""

    def __init__(self, codec: Codec, note: Callable[[bytes, Any], None]) -> None:
        self._codec, self._note = codec, note

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codec, name)

    def watched(self, watch: Any, /) -> Codec:
        view = self._codec.watched(watch)
        # What is decoded with no watch is decoded by the check itself, and not by the run.
        return view if watch is None else noting_reads(view, self._note)

    def with_ref_store(self, store: Any, /) -> Codec:
        return noting_reads(self._codec.with_ref_store(store), self._note)

    def decoder(self, hint: Any, /) -> Callable[[bytes], Any]:
        decoder = self._codec.decoder(hint)

        def decode(data: bytes) -> Any:
            value = decoder(data)
            self._note(data, hint)
            return value

        return decode
