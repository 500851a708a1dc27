"""The options that users write, in the form that effects carry."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from ...codecs import Codec
from ...codecs.crossings import encode
from ...dsl import (
    Retry,
    UsageError,
)
from ...dsl.context import AttributeValue
from ...dsl.options import seconds
from ...dsl.signatures import type_of
from .effects import (
    Properties,
    Retries,
    Settings,
)

_DURATIONS = {
    "heartbeat",
    "delay",
    "grace",
    *(n for n in Settings.__struct_fields__ if "timeout" in n),
}


@functools.lru_cache(maxsize=1024)
def retries(retry: Retry) -> Retries:
    """A retry policy as drivers take it."""
    first = seconds(retry.first)
    never = tuple(each if isinstance(each, str) else each.__name__ for each in retry.never)
    return Retries(retry.attempts, first, retry.factor, max(first, seconds(retry.cap)), never)


def settings(options: Mapping[str, Any]) -> Settings:
    """The plain ones among a command's options, as drivers take them."""
    plain = {name: value for name, value in options.items() if name in Settings.__struct_fields__}
    for name in _DURATIONS.intersection(plain):
        plain[name] = seconds(plain[name])
    if "retry" in plain:
        plain["retry"] = retries(plain["retry"])
    return Settings(**plain)


def properties(
    codec: Codec, values: Iterable[AttributeValue], memo: Mapping[str, object] | None
) -> Properties:
    """Search attributes and memo, encoded."""
    attributes = []
    for each in values:
        if not isinstance(each, AttributeValue):
            raise UsageError(f"write SearchAttribute(name, T).set(value), not {each!r}")
        name, kind = each.attribute.name, None if each.value is None else each.attribute.type
        data = encode(codec, each.value, kind, f"search attribute {name}")
        attributes.append((name, each.attribute.kind, data))
    fields = [(k, encode(codec, v, type_of(v), f"memo {k}")) for k, v in (memo or {}).items()]
    return Properties(tuple(attributes), tuple(fields))
