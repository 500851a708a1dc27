"""What pydantic's JSON loses: which fields were never set, time zones, and any order for a set.

The first two go in extra keys of each model's object, so that any other reader finds the values
where pydantic puts them.
"""

import copy
import dataclasses
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from datetime import datetime
from decimal import Decimal
from types import NoneType
from typing import Any, Literal, get_origin
from zoneinfo import ZoneInfo

from .scalars import in_zone
from .subclasses import equal

UNSET, ZONES = NOTES = "__unset__", "__zones__"
#: Holds a root model that has zones, since its own JSON need not be an object.
_ROOT = "__root__"


_SETS = (set, frozenset)
_LEAVES = frozenset({NoneType, bool, int, float, str, bytes, Decimal})
# Weak, since the SDK's sandbox makes new classes for each run.
_KEYS = weakref.WeakKeyDictionary[type, dict[str, str]]()


def keys_of(cls: Any) -> dict[str, str]:
    """The key of each field of a model or a dataclass."""
    if (keys := _KEYS.get(cls)) is None:
        if fields := getattr(cls, "__pydantic_fields__", None):
            keys = {name: each.serialization_alias or name for name, each in fields.items()}
        else:
            declared = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
            keys = {each.name: each.name for each in declared}
        _KEYS[cls] = keys
    return keys


def _is_model(value: Any) -> bool:
    return hasattr(type(value), "__pydantic_root_model__")


def _is_root(value: Any) -> bool:
    return bool(getattr(type(value), "__pydantic_root_model__", False))


def _order(item: Any) -> tuple[str, Any]:
    """A sort key for a set's item, which is the same in every process and after a round trip."""
    if type(item) in (str, int, float):
        return type(item).__name__, item
    if isinstance(item, set | frozenset):
        return "set", sorted(map(_order, item))
    if isinstance(item, tuple):
        return "tuple", [*map(_order, item)]
    if names := keys_of(type(item)):
        return "record", [_order(getattr(item, name)) for name in names]
    return "other", item.isoformat() if isinstance(item, datetime) else repr(item)


def _children(value: Any, plain: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of a value, with the key or index of its JSON, where the two have one shape."""
    if type(plain) is dict and (keys := keys_of(type(value))):
        for name, key in keys.items():
            if type(plain.get(key)) in (list, dict):
                yield getattr(value, name, None), key
    elif type(plain) is dict and isinstance(value, dict) and len(value) == len(plain):
        named = value.keys() == plain.keys()
        yield from (
            ((value[k], k) for k in plain) if named else zip(value.values(), plain, strict=True)
        )
    elif type(plain) is list and isinstance(value, list | tuple | deque | set | frozenset):
        items = sorted(value, key=_order) if isinstance(value, _SETS) else value
        if len(value) == len(plain):
            yield from zip(items, range(len(plain)), strict=True)


def _with_datetimes(value: Any, change: Callable[[datetime], datetime]) -> Any:
    """`value` with each datetime changed, in a fixed order. A nested model sees to its own."""
    if type(value) in _LEAVES or (_is_model(value) and not _is_root(value)):
        return value
    if isinstance(value, datetime):
        return change(value)
    if type(value) in (dict, OrderedDict, defaultdict):
        entries = {_with_datetimes(k, change): _with_datetimes(v, change) for k, v in value.items()}
        (value := copy.copy(value)).clear()
        value |= entries
        return value
    is_named = isinstance(value, tuple) and hasattr(value, "_make")
    if is_named or type(value) in (list, tuple, deque, set, frozenset):
        items = sorted(value, key=_order) if isinstance(value, _SETS) else value
        changed = [_with_datetimes(each, change) for each in items]
        return value._make(changed) if is_named else type(value)(changed)
    if _is_root(value) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        value = copy.copy(value)
        for name in keys_of(type(value)):
            object.__setattr__(value, name, _with_datetimes(getattr(value, name), change))
    return value


def _zones(value: Any) -> list[str | None]:
    """The zone of each datetime in a field; empty if none has one."""
    found: list[str | None] = []

    def note(moment: datetime) -> datetime:
        found.append(moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None)
        return moment

    _with_datetimes(value, note)
    return found if any(found) else []


def _rezoned(value: Any, zones: list[str | None]) -> Any:
    keys = iter(zones)
    return _with_datetimes(
        value,
        lambda moment: in_zone(moment, ZoneInfo(key)) if (key := next(keys, None)) else moment,
    )


def annotated(value: Any, plain: Any, *, notes: bool, omit: bool) -> Any:
    """pydantic's JSON for a model, changed in place. `omit` leaves out some unset fields."""

    def visit(value: Any, plain: Any) -> Any:
        if _is_root(value):
            return visit(value.root, plain)
        if isinstance(value, _SETS) and type(plain) is list and len(plain) == len(value):
            pairs = sorted(zip(value, plain, strict=True), key=lambda pair: _order(pair[0]))
            plain = [item for _, item in pairs]
        for child, key in _children(value, plain):
            if type(plain[key]) in (list, dict):
                plain[key] = visit(child, plain[key])
        if notes and _is_model(value) and type(plain) is dict:
            _add_notes(value, plain, omit)
        return plain

    plain = visit(value, plain)
    zones = notes and _is_root(value) and _zones(value.root)
    return {_ROOT: plain, ZONES: {"root": zones}} if zones else plain


def _add_notes(model: Any, plain: dict[str, Any], omit: bool) -> None:
    # Without this codec, such a model would refuse a note, or keep it as a field.
    minds_notes = model.model_config.get("extra") in ("forbid", "allow")
    unset, zones, given = [], {}, model.model_fields_set
    for name, key in keys_of(type(model)).items():
        if key not in plain:
            continue
        held = getattr(model, name)
        if name not in given:
            field = type(model).model_fields[name]
            is_default = equal(held, field.default)
            if field.default_factory in (list, dict, set):
                is_default = equal(held, field.default_factory())
            if minds_notes and is_default and get_origin(field.annotation) is Literal:
                continue  # Unions are told apart by it, so it must be there.
            # Other defaults are written, since a reader in another language does not know them.
            if omit and is_default and (held is None or minds_notes):
                del plain[key]
                continue
            unset.append(name)
        if type(held) not in _LEAVES and (found := _zones(held)):
            zones[name] = found
    if unset:
        plain[UNSET] = unset
    if zones:
        plain[ZONES] = zones


def stripped(plain: Any) -> Any:
    """A copy of the JSON without its notes, for pydantic to validate."""
    if type(plain) is list:
        return [*map(stripped, plain)]
    if type(plain) is not dict:
        return plain
    if plain.keys() == {_ROOT, ZONES}:
        return stripped(plain[_ROOT])
    return {key: stripped(item) for key, item in plain.items() if key not in NOTES}


def restore(value: Any, plain: Any) -> None:
    """Apply the notes in the JSON to the models that were validated from it."""
    notes = plain if type(plain) is dict and _is_model(value) else {}
    if not _is_root(value):
        for child, key in _children(value, plain):
            restore(child, plain[key])
    else:
        notes = notes if notes.keys() == {_ROOT, ZONES} else {}
        restore(value.root, notes.get(_ROOT, plain))
    if UNSET in notes:
        value.model_fields_set.difference_update(notes[UNSET])
    for name, zones in notes.get(ZONES, {}).items():
        if name in vars(value):  # The field may have been removed since.
            vars(value)[name] = _rezoned(vars(value)[name], zones)
