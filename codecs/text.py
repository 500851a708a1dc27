"""Plain data to JSON text and back, and the form of `Any`, whose values are plain data."""

import gc
import json
import math
from collections import Counter
from typing import Any

import msgspec

from .errors import Mismatch, expected, under
from .forms import KINDS, Form
from .subclasses import as_json_scalar

#: Without a fixed limit, what can be written and read back would depend on the caller's stack.
MAX_DEPTH = 100
TOO_DEEP = f"the value is cyclic, or nested more than {MAX_DEPTH} deep"

dump = msgspec.json.Encoder().encode
_parse = msgspec.json.Decoder().decode


def parse(data: bytes) -> Any:
    try:
        return _parse(data)
    except ValueError as error:
        problem = f"not valid JSON ({error})"
    # The SDK's own converter writes these two words bare, which JSON does not allow.
    if b"NaN" in data or b"Infinity" in data:
        try:
            plain = json.loads(data.decode())
            dump(plain)
        except ValueError:
            pass
        else:
            return plain
    raise Mismatch(problem)


class _Pairs(list[tuple[str, Any]]):
    """An object, with its repeated keys still there."""


def refuse_duplicates(data: bytes) -> None:
    def visit(node: Any, path: str) -> None:
        if isinstance(node, _Pairs):
            counts = Counter(key for key, _ in node)
            for key, item in node:
                if counts[key] > 1:
                    raise Mismatch(f"duplicate key {key!r}", f"{path}.{key}")
                visit(item, f"{path}.{key}")
        elif isinstance(node, list):
            for index, item in enumerate(node):
                visit(item, f"{path}[{index}]")

    visit(json.loads(data, object_pairs_hook=_Pairs), "")


def refuse_deep(plain: Any) -> None:
    level = [plain]
    for _ in range(MAX_DEPTH):
        # The items of all these lists and dicts, many times sooner than a loop would find them.
        if not (level := gc.get_referents(*level)):
            return
    if any(type(each) in (list, dict) for each in level):
        raise Mismatch(TOO_DEEP)


def refuse_unwritable(plain: Any, path: str = "") -> None:
    """Find what `dump` refused: a lone surrogate, or an integer with too many digits."""
    if type(plain) is dict:
        for key, item in plain.items():
            refuse_unwritable(key, path)
            refuse_unwritable(item, f"{path}.{key}")
    elif type(plain) is list:
        for index, item in enumerate(plain):
            refuse_unwritable(item, f"{path}[{index}]")
    else:
        try:
            dump(plain)
        except ValueError as error:
            raise Mismatch(f"cannot be written as JSON ({error})", path) from None


def copy_plain(value: Any, arrays: tuple[type, ...] = (list,)) -> Any:
    """A deep copy of `value`, which must be plain data. Instances of `arrays` become lists."""
    kind = type(value)
    if kind is dict:
        entries = {}
        for key, item in value.items():
            if type(key) is not str:
                raise expected("a str for a key", key)
            try:
                entries[key] = item if type(item) is str else copy_plain(item, arrays)
            except Mismatch as error:
                raise under(f"[{key!r}]", error) from None
        return entries
    if kind in arrays:
        items: list[Any] = []
        try:
            for item in value:
                items.append(copy_plain(item, arrays))
        except Mismatch as error:
            raise under(f"[{len(items)}]", error) from None
        return items
    if kind not in KINDS:
        kind = type(value := as_json_scalar(value))
    if kind not in KINDS or (kind is float and not math.isfinite(value)):
        raise expected("plain JSON data", value)
    return value


ANY = Form(copy_plain, lambda plain, _=None: plain, native=True, unbounded=True)
