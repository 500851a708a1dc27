"""Reading annotations: resolving strings, binding type variables, and naming types."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Hashable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import attrs

from ..dsl.signatures import bind_type_variables
from .errors import Unsupported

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
        if cls is dict:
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
    from temporalio.worker.workflow_sandbox._restrictions import RestrictionContext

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


def is_typeddict(cls: Any) -> bool:
    """Whether this is a TypedDict. `typing.is_typeddict` misses those of `typing_extensions`."""
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def origin_of(hint: Any) -> Any:
    """`list` for both `list[int]` and `list`."""
    return get_origin(hint) or hint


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
    """A type's name. It can be a stored tag, so it is the same in every version of Python."""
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


def meaning(hint: Any) -> Any:
    """What an alias, a NewType, a qualified type or a free type variable stands for."""
    origin, args = origin_of(hint), get_args(hint)
    if origin in _QUALIFIERS and args:
        return args[0]
    if isinstance(hint, typing.NewType):
        return hint.__supertype__
    if isinstance(hint, TypeVar):
        return hint.__bound__ or Any
    if isinstance(origin, typing.TypeAliasType):
        value = _resolve(origin.__value__, origin)
        return bind_type_variables(value, dict(zip(origin.__type_params__, args, strict=False)))
    return hint


def qualifiers(hint: Any) -> Iterator[Any]:
    """What is wrapped round a type: `Required` and its kin, and the metadata of `Annotated`."""
    while origin_of(hint) in _QUALIFIERS and (args := get_args(hint)):
        yield from (origin_of(hint), *args[1:])
        hint = args[0]


def is_annotated(cls: type, name: str) -> bool:
    return any(name in inspect.get_annotations(owner) for owner in cls.__mro__)


def field_type(hint: Any, name: str, default: Any = None) -> Any:
    """The annotation of a field of the class `hint`, with its type variables bound."""
    cls = origin_of(hint)
    bindings = _bindings(hint)
    # A TypedDict copies its bases' annotations and leaves them out of its MRO.
    owners = reversed(bindings) if is_typeddict(cls) else cls.__mro__
    for owner in owners:
        if name in (annotations := inspect.get_annotations(owner)):
            return bind_type_variables(_resolve(annotations[name], owner), bindings.get(owner, {}))
    if default is None:
        raise Unsupported("the field has no annotation")
    return _resolve(default, cls)


def _bindings(hint: Any) -> dict[type, dict[Any, Any]]:
    cls = origin_of(hint)
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(hint), strict=False))
    found = {cls: own}
    for parent in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(origin_of(parent), type) and origin_of(parent) is not typing.Generic:
            found = found | _bindings(bind_type_variables(parent, own))
    return found


def _resolve(annotation: Any, owner: Any) -> Any:
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    inside = vars(owner) if isinstance(owner, type) else {}
    # Only nested classes: a default would hide the type in `date: date = None`.
    names = {name: each for name, each in inside.items() if isinstance(each, type)}
    names |= {each.__name__: each for each in (owner, *getattr(owner, "__type_params__", ()))}
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        return typing.get_type_hints(holder, module, names, include_extras=True)["it"]
    except Exception as error:
        raise Unsupported(f"the annotation {annotation!r} does not resolve ({error})") from error
