"""Reading annotations: resolving strings, binding type variables, and naming types."""

import annotationlib
import builtins
import collections
import dataclasses
import re
import typing
from collections.abc import Hashable, Iterator
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import attrs
lazy from temporalio.worker.workflow_sandbox._restrictions import RestrictionContext

from ..dsl.annotations import (
    alias_value,
    annotations_of,
    bind_type_variables,
    evaluated,
    names_a_type,
    resolve,
    type_arguments,
)
from ..dsl.annotations import origin_of as origin_of
from .errors import Unsupported

_DECORATED = {"__attrs_attrs__", "__dataclass_fields__"}
_QUALIFIERS = (
    Annotated,
    typing.Final,
    typing.Required,
    typing.NotRequired,
    typing.ReadOnly,
)


class Inferred:
    """The hint for a value that comes with none, as the SDK's do. It is written as what it is."""

    @staticmethod
    def hint(value: Any) -> Any:
        cls: Any = type(unproxied(value))
        if derives(cls, "numpy", "generic"):
            return type(value.item())
        if cls is sentinel:
            return value
        cls = dict if cls is collections.defaultdict else cls
        if cls in (dict, frozendict):
            keys = set(map(type, value))
            return cls[keys.pop() if len(keys) == 1 else str, Inferred]
        if cls is tuple:
            return cls[Inferred, ...]
        if cls in (list, set, frozenset):
            return cls[Inferred]
        free = getattr(cls, "__parameters__", ())
        return cls[(Inferred,) * len(free)] if free and is_record(cls) else cls


def unproxied(thing: Any) -> Any:
    """The real thing, where the SDK's sandbox or freezegun has replaced a class or an instance."""
    if type(thing).__module__ == "freezegun.api" and isinstance(thing, type):
        return thing.__base__
    if type(thing).__name__ != "_RestrictedProxy":
        return thing
    return RestrictionContext.unwrap_if_proxied(thing)


def derives(cls: Any, module: str, name: str) -> bool:
    """`issubclass` by name, for a class of a library that need not be installed."""
    return any(
        each.__name__ == name and each.__module__.partition(".")[0] == module
        for each in cls.__mro__
    )


def is_record(cls: Any) -> bool:
    """Whether this is an attrs class or a dataclass."""
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def declaring_class(cls: type) -> type:
    """The class that a record's decorator was put on: it, or the nearest of its bases."""
    return next(each for each in cls.__mro__ if not _DECORATED.isdisjoint(vars(each)))


def is_attrs(cls: type) -> bool:
    """Whether a record has attrs' fields. `attrs.has` is true of a dataclass under one too."""
    return "__attrs_attrs__" in vars(declaring_class(cls))


def is_typeddict(cls: Any) -> bool:
    """Whether this is a TypedDict. `typing.is_typeddict` misses those of `typing_extensions`."""
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def is_union(hint: Any) -> bool:
    return isinstance(hint, UnionType)


def identity(hint: Any) -> Hashable:
    """A cache key. Hints themselves can be unhashable, or equal with different meanings."""
    if type(hint) is type:
        return hint
    hint = unproxied(hint)
    if is_union(hint):
        return frozenset(map(identity, get_args(hint)))
    if (origin := get_origin(hint)) is not None and hasattr(hint, "__args__"):
        return origin, *map(identity, get_args(hint))
    cls: Any = type(hint)
    try:
        hash(hint)
    except TypeError:
        return cls, repr(hint)
    return cls, hint


def spell(hint: Any) -> str:
    """A type's name. It can be a stored tag, so it must never change."""
    if hint is None or hint is NoneType:
        return "None"
    if hint is ...:
        return "..."
    origin, args = origin_of(hint), get_args(hint)
    if origin in _QUALIFIERS and args:
        return spell(args[0])
    if is_union(hint):
        return " | ".join(sorted(map(spell, args)))
    name = getattr(origin, "__name__", None) or repr(origin)
    inside = sorted(map(repr, args)) if origin is Literal else map(spell, args)
    return f"{name}[{', '.join(inside)}]" if args else name


def without_aliases(hint: Any, inside: tuple[Any, ...] = ()) -> Any:
    """A type as it would be written with no `type` statements, unless they are recursive."""
    origin, args = origin_of(hint), get_args(hint)
    if isinstance(origin, typing.TypeAliasType) and origin not in inside:
        return without_aliases(alias_value(hint), (*inside, origin))
    parts = tuple(without_aliases(each, inside) for each in args)
    if parts == args:
        return hint
    return origin[parts] if is_union(hint) else GenericAlias(origin, parts)


def meaning(hint: Any) -> Any:
    """What an alias, a NewType, a qualified type or a free type variable stands for."""
    origin, args = origin_of(hint), get_args(hint)
    if origin in _QUALIFIERS and args:
        return args[0]
    if isinstance(hint, typing.NewType):
        return hint.__supertype__
    if isinstance(hint, TypeVar):
        return evaluated(hint, "__bound__") or Any
    if isinstance(origin, typing.TypeAliasType):
        return alias_value(hint)
    return hint


def qualifiers(hint: Any) -> Iterator[Any]:
    """What is wrapped round a type: `Required` and its kin, and the metadata of `Annotated`."""
    while origin_of(hint) in _QUALIFIERS and (args := get_args(hint)):
        yield from (origin_of(hint), *args[1:])
        hint = args[0]


def is_plainly_annotated(cls: type, name: str) -> bool:
    """Whether a field has an annotation, and one that other libraries read as we do."""
    owner = next((each for each in cls.__mro__ if name in annotations_of(each)), None)
    return owner is not None and not _text_if_hidden(owner, name)


def _text_if_hidden(owner: Any, name: str) -> str | None:
    """A field's annotation as text, if a member hides a global in it, as a method `date` does."""
    code = getattr(owner.__annotate__, "__code__", None)
    if code is None or "__classdict__" not in code.co_freevars:  # It is not from a class's body.
        return None
    members, outside = vars(owner), (owner.__annotate__.__globals__, vars(builtins))
    hidden = {n for n in code.co_names if n in members and not names_a_type(members[n])}
    if hidden := {each for each in hidden if any(each in names for names in outside)}:
        text = annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)[name]
        if hidden.intersection(re.findall(r"(?<![\w.'])\w+(?![\w=])", text)):
            return str(text)
    return None


def field_type(hint: Any, name: str, default: Any = None) -> Any:
    """The annotation of a field of the class `hint`, with its type variables bound."""
    cls = origin_of(hint)
    bindings = _bindings(hint)
    # A TypedDict copies its bases' annotations and leaves them out of its MRO.
    owners = reversed(bindings) if is_typeddict(cls) else cls.__mro__
    for owner in owners:
        if name in (annotations := annotations_of(owner)):
            declared = resolve(_text_if_hidden(owner, name) or annotations[name], owner)
            return bind_type_variables(declared, bindings.get(owner, {}))
    if default is None:
        raise Unsupported("the field has no annotation")
    return resolve(default, cls)


def extra_items(hint: Any) -> Any:
    """The type of the items that a TypedDict takes beside its fields, or `Never`."""
    for owner, bindings in _bindings(hint).items():
        if getattr(owner, "__closed__", None):
            break
        if (
            extra := getattr(owner, "__extra_items__", typing.NoExtraItems)
        ) is not typing.NoExtraItems:
            return bind_type_variables(resolve(extra, owner), bindings)
    return typing.Never


def _bindings(hint: Any) -> dict[type, dict[Any, Any]]:
    cls = origin_of(hint)
    own = type_arguments(hint)
    found = {cls: own}
    for parent in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(origin_of(parent), type) and origin_of(parent) is not typing.Generic:
            found = found | _bindings(bind_type_variables(parent, own))
    return found
