"""Finds default factories that would not replay, in pydantic models and msgspec structs.

These libraries call a factory from C, where no hook sees it. So the static check works out which
fields a call leaves out, and the guard searches the finished value for fields that were not given.
"""

import dataclasses
import json
import weakref
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from .hazards import Violation, classify_callable

_UNKNOWN = sentinel("_UNKNOWN")
_has_hazard_cache: weakref.WeakKeyDictionary[object, bool] = weakref.WeakKeyDictionary()


def classify_default(model: type, name: str, factory: Any) -> Violation | None:
    """What is wrong with the default factory of one field, which may itself be a model."""
    if violation := classify_callable(factory):
        call = f"{violation.call}, the default of {model.__name__}.{name},"
        return violation._replace(call=call)
    nested = factory is not model and _is_plain_model(factory)
    return classify_defaults(factory, ()) if nested else None


def _is_plain_model(factory: Any) -> bool:
    """Whether calling it is sure to leave every field to its default."""
    if not isinstance(factory, type):
        return False
    if hasattr(factory, "__struct_fields__"):
        return True
    decorators = getattr(factory, "__pydantic_decorators__", None)
    custom = getattr(factory, "__pydantic_custom_init__", False)
    return decorators is not None and not (custom or decorators.model_validators)


def classify_defaults(model: type, given: Container[str | None]) -> Violation | None:
    """What is wrong with the default factories that run when only `given` fields are passed."""
    for names, factory in _factories(model):
        missing = not any(name in given for name in names)
        if missing and (violation := classify_default(model, names[0], factory)):
            return violation
    return None


def _factories(model: type) -> Iterator[tuple[list[str], object]]:
    """The default factories of pydantic and msgspec, which call them where no hook can see."""
    for name, field in getattr(model, "__pydantic_fields__", {}).items():
        alias = field.validation_alias
        if field.default_factory and (alias is None or isinstance(alias, str)):
            yield [name, alias or name], field.default_factory
    names = reversed(getattr(model, "__struct_fields__", ()))
    for name, default in zip(names, getattr(model, "__struct_defaults__", ())[::-1], strict=False):
        yield [name], getattr(default, "factory", None)


def classify_validation(owner: Any, value: object, data: Any) -> Violation | None:
    """What is wrong with the defaults in `value`, which a model class or an adapter made."""
    schema = owner.__pydantic_core_schema__ if issubclass(type(owner), type) else owner.core_schema
    if type(schema) is not dict:  # The model could not be built.
        return None
    if (hazardous := _has_hazard_cache.get(owner)) is None:
        hazardous = _has_hazard_cache[owner] = _has_hazard(schema)
    if not hazardous:
        return None
    if isinstance(data, str | bytes | bytearray):
        try:
            data = json.loads(data)
        except ValueError:
            data = _UNKNOWN
    return _search(value, data)


def is_known_harmless(model: object) -> bool:
    """Whether this is a model, or its class, that has been seen to have no such default."""
    return _has_hazard_cache.get(model if isinstance(model, type) else type(model)) is False


def _has_hazard(schema: Any) -> bool:
    if type(schema) is dict:
        if classify_callable(schema.get("default_factory")):
            return True
        # A default is the user's own data, but a field may be called "default" too.
        is_default = schema.get("type") == "default"
        schema = [schema["schema"]] if is_default else list(schema.values())
    return type(schema) in (list, tuple) and any(map(_has_hazard, schema))


def _search(root: object, source: object) -> Violation | None:
    waiting, seen = [(root, source)], set()
    while waiting:
        value, data = waiting.pop()
        if value is data or id(value) in seen:  # What was passed in was not built here.
            continue
        seen.add(id(value))
        if violation := _classify_record(value, data):
            return violation
        waiting += _parts(value, data)
    return None


def _classify_record(value: Any, data: object) -> Violation | None:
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
    found = (classify_default(kind, n, fields[n].default_factory) for n in fields if n not in given)
    return next(filter(None, found), None)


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
    if isinstance(value, dict | frozendict):
        return [(each, keyed.get(key, _UNKNOWN)) for key, each in value.items()]
    given = getattr(value, "__pydantic_fields_set__", None)
    parts = []
    for name, field in _fields(kind).items():
        if given is None or name in given:
            source = keyed.get(getattr(field, "alias", None) or name, keyed.get(name, _UNKNOWN))
            parts.append((getattr(value, name, None), source))
    return parts
