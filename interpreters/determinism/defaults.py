"""Finds clocks and randomness that pydantic called from C, unseen by any hook, in what it built.

A model records which of its fields were given, so aliases, unions and validators that fill a field
in need no second reading here.
"""

from __future__ import annotations

import dataclasses
import json
import weakref
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from .hazards import Culprit, of_callable, of_default

_UNKNOWN = object()
_suspects: weakref.WeakKeyDictionary[object, bool] = weakref.WeakKeyDictionary()


def of_validation(owner: object, schema: Any, value: object, data: Any) -> Culprit | None:
    """What is wrong with the defaults in `value`, which a model class or an adapter made."""
    if type(schema) is not dict:  # The model could not be built.
        return None
    if (suspect := _suspects.get(owner)) is None:
        suspect = _suspects[owner] = _has_hazard(schema)
    if not suspect:
        return None
    if isinstance(data, str | bytes | bytearray):
        try:
            data = json.loads(data)
        except ValueError:
            data = _UNKNOWN
    return _search(value, data)


def _has_hazard(schema: Any) -> bool:
    if type(schema) is dict:
        if of_callable(schema.get("default_factory")):
            return True
        # A default is the user's own data, but a field may be called "default" too.
        is_default = schema.get("type") == "default"
        schema = [schema["schema"]] if is_default else list(schema.values())
    return type(schema) in (list, tuple) and any(map(_has_hazard, schema))


def _search(root: object, source: object) -> Culprit | None:
    waiting, seen = [(root, source)], set()
    while waiting:
        value, data = waiting.pop()
        if value is data or id(value) in seen:  # What was passed in was not built here.
            continue
        seen.add(id(value))
        if culprit := _of_record(value, data):
            return culprit
        waiting += _parts(value, data)
    return None


def _of_record(value: Any, data: object) -> Culprit | None:
    kind = type(value)
    if hasattr(kind, "__pydantic_fields_set__"):
        fields = kind.__pydantic_fields__
        given = getattr(value, "__pydantic_fields_set__", fields)
    # A dataclass keeps no such record, so its input has to tell.
    elif not (dataclasses.is_dataclass(kind) and isinstance(data, Mapping)):
        return None
    else:
        fields, given = _fields(kind), data
        if not all(key in fields for key in given):
            return None  # The key may be another name for a field that seems to be missing.
    missing = (name for name in fields if name not in given)
    return next(
        filter(None, (of_default(kind, n, fields[n].default_factory) for n in missing)), None
    )


def _fields(kind: type) -> Mapping[str, Any]:
    return getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", {})


def _parts(value: Any, data: Any) -> Iterable[tuple[object, object]]:
    """What `value` holds, each with the input that it was made from."""
    kind = type(value)
    if isinstance(value, list | tuple | set | frozenset | deque):
        alike = isinstance(data, list | tuple) and len(data) == len(value)
        return zip(value, data if alike else [_UNKNOWN] * len(value), strict=True)
    if getattr(kind, "__pydantic_root_model__", False):
        return [(getattr(value, "root", None), data)]
    keyed = data if isinstance(data, Mapping) else {}
    if isinstance(value, dict):
        return [(each, keyed.get(key, _UNKNOWN)) for key, each in value.items()]
    given = getattr(value, "__pydantic_fields_set__", None)
    return [
        (
            getattr(value, name, None),
            keyed.get(getattr(field, "alias", None) or name, keyed.get(name, _UNKNOWN)),
        )
        for name, field in _fields(kind).items()
        if given is None or name in given
    ]
