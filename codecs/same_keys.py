"""Finding a migration that could never run, because all its old data reads as the new class."""

import contextlib
from collections.abc import Hashable
from decimal import Decimal
from types import NoneType
from typing import Any, get_args

from .converter import StrictConverter
from .errors import Unsupported
from .fields import fields_of
from .hints import derives, identity, is_record, is_typeddict, is_union, meaning, origin_of, spell
from .migrations import Migration
from .scalars import SCALARS


def never_runs(migration: Migration, converter: StrictConverter) -> bool:
    """Whether it is between records with the same keys, and does more than rename the class."""
    old, new = migration.old, migration.new
    try:
        before, after = _typed_keys(old, converter), _typed_keys(new, converter)
        if before is None or after is None or not _reads_as(old, new, converter, set()):
            return False
    except Unsupported:  # An annotation names a class that is not defined yet.
        return False
    # A union's tag does tell a renamed class from its successor, and elsewhere nothing is lost.
    same_types = all(identity(before[key]) == identity(after[key]) for key in before)
    return not (same_types and spell(old) != spell(new) and _may_only_rename(migration, converter))


def _typed_keys(hint: Any, converter: StrictConverter) -> dict[str, Any] | None:
    cls = origin_of(hint)
    if not isinstance(cls, type) or any(converter.users_hooks(hint)):
        return None
    if is_record(cls) or is_typeddict(cls):
        return {f.key: f.hint for f in fields_of(hint, converter) if not f.override.omit}
    if derives(cls, "pydantic", "BaseModel"):
        fields = vars(cls)["__pydantic_fields__"].items()
        return {each.serialization_alias or name: each.annotation for name, each in fields}
    return None


def _reads_as(old: Any, new: Any, converter: StrictConverter, seen: set[Hashable]) -> bool:
    """Whether whatever is written as `old` is sure to be accepted as `new`."""
    old, new = (NoneType if each is None else each for each in (old, new))
    if (pair := (identity(old), identity(new))) in seen or pair[0] == pair[1] or new is Any:
        return True
    seen = seen | {pair}
    if meaning(old) is not old or meaning(new) is not new:
        return _reads_as(meaning(old), meaning(new), converter, seen)
    if is_union(old):
        return all(_reads_as(each, new, converter, seen) for each in get_args(old))
    if is_union(new):
        return any(_reads_as(old, each, converter, seen) for each in get_args(new))
    before, after = _typed_keys(old, converter), _typed_keys(new, converter)
    if before is not None and after is not None:
        if before.keys() != after.keys():
            return False
        return all(_reads_as(before[key], after[key], converter, seen) for key in before)
    if origin_of(old) is origin_of(new) and len(get_args(old)) == len(get_args(new)) > 0:
        pairs = zip(get_args(old), get_args(new), strict=True)
        return all(_reads_as(first, second, converter, seen) for first, second in pairs)
    if new is str:
        return type(old) is type and old in SCALARS and SCALARS[old].kinds == {str}
    return old is int and new in (float, Decimal)


def _may_only_rename(migration: Migration, converter: StrictConverter) -> bool:
    """Whether the upgrade passes placeholders through untouched, or no such trial can be made."""
    old, new = origin_of(migration.old), origin_of(migration.new)
    if is_record(old) or is_typeddict(old):
        names = [each.keyword or each.name for each in fields_of(migration.old, converter)]
    else:
        names = list(old.model_fields)
    # A class is a placeholder that a deep copy, as `asdict` makes, leaves as it is.
    placeholders = {name: type(name, (), {}) for name in names}
    try:
        given, renamed = old(**placeholders), new(**placeholders)
    except Exception:  # They validate their fields.
        return True
    with contextlib.suppress(Exception):
        result = migration.upgrade(given)
        return bool(result == renamed or repr(result) == repr(renamed))
    return False
