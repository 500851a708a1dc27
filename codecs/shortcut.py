"""Reading with msgspec's typed decoder, for types in which nothing is customised."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import msgspec

from .forms import Form


def shortcut(hint: Any, form: Form, decode: Callable[[bytes], Any]) -> Callable[[bytes], Any]:
    """A function that does what `decode` does, sooner if msgspec can be trusted with the type."""
    if not all(each.native for each in form.reachable()):
        return decode
    try:
        native = msgspec.json.Decoder(hint).decode
    except Exception:  # It resolves fewer annotations than we do, and takes fewer enums.
        return decode
    doubts = {doubt for each in form.reachable() for doubt in each.doubts}
    # A key that is spelled with an escape would slip past the other patterns.
    searches = [re.compile(each.encode()).search for each in (r"\\u", *doubts) if doubts]

    def decode_natively(data: bytes) -> Any:
        for search in searches:
            if search(data):
                return decode(data)
        try:
            return native(data)
        except Exception:
            pass  # The hooks have the last word: they accept more, and word every refusal.
        return decode(data)

    return decode_natively
