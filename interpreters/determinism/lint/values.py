"""What the check knows about an expression. `None` is "unsure", and never leads to a finding.

Real objects are only looked at: no property or `__getattr__` is run. Annotations are evaluated,
and `lazy` imports are carried out, as they would be in a run.
"""

import ast
import builtins
import collections
import contextlib
import inspect
import itertools
import sys
import types
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ....dsl.annotations import Unresolved, annotations_of, origin_of, without_alias
from ...introspection import imports
from ...introspection.functions import uses_name
from .source import FunctionNode

if TYPE_CHECKING:
    from .resolver import Resolver

CONTAINERS = (list, dict, set, bytearray, collections.deque)
MAPPINGS = (dict, frozendict, types.MappingProxyType)
CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__")
_ABSENT = sentinel("_ABSENT")
_QUALIFIERS = (typing.Annotated, typing.Final, typing.ReadOnly, typing.Required, typing.NotRequired)


class Unknown:
    """Stands for an item of shared state whose type is not known."""


@dataclass(frozen=True, eq=False)
class Shared:
    """An object that outlives the run, or a sample item of such a container, its `holder`."""

    obj: Any
    name: str
    holder: Shared | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shared) and other.obj is self.obj

    def __hash__(self) -> int:
        return id(self.obj)


@dataclass(frozen=True)
class Local:
    """An instance of `cls` that belongs to the run."""

    cls: type


@dataclass(frozen=True)
class Method:
    """A Python function with its first argument."""

    function: types.FunctionType
    owner: Value


@dataclass(frozen=True)
class Nested:
    """A function or lambda that is defined during the run."""

    node: FunctionNode
    outer: Resolver


Value = Shared | Local | Method | Nested | None


def class_of(value: Value) -> type:
    """The value's class, or `Unknown`."""
    if isinstance(value, Shared):
        return type(value.obj)
    return value.cls if isinstance(value, Local) else Unknown


def object_of(value: Value) -> Any:
    """The very object that the value is, if that is known."""
    if isinstance(value, Method):
        return value.function
    if not isinstance(value, Shared) or value.holder:
        return None
    # A lazy proxy answers `isinstance` by running code of its own.
    is_proxy = any("__class__" in vars(each) for each in type(value.obj).__mro__[:-1])
    return None if is_proxy else value.obj


def is_set(value: Value) -> bool:
    # Not subclasses, which may keep an order.
    return class_of(value) in (set, frozenset)


def common_value(values: list[Value]) -> Value:
    """What is known of a name that may hold any of `values`."""
    if values and all(value == values[0] for value in values):
        return values[0]
    return Local(set) if values and all(map(is_set, values)) else None


def attribute(owner: Value, name: str) -> Value:
    """The value of `owner.name`."""
    if isinstance(owner, Local):
        return _of_instance(owner, name)
    if not isinstance(owner, Shared):
        return None
    obj, label = owner.obj, f"{owner.name}.{name}"
    if issubclass(type(obj), types.ModuleType):
        imports.load(vars(obj), name)
    found = inspect.getattr_static(obj, name, _ABSENT)
    is_class = issubclass(type(obj), type)
    if found is _ABSENT or type(found) is types.LazyImportType:
        return None
    if type(found) is staticmethod:
        found = found.__func__
    elif type(found) is classmethod:
        cls = owner if is_class else Shared(type(obj), type(obj).__name__)
        return _method(found.__func__, cls)
    elif not is_class and found is inspect.getattr_static(type(obj), name, _ABSENT):
        if type(found) in (types.FunctionType, property):
            return _method(found, owner)
        if type(found) in (types.MemberDescriptorType, types.MethodDescriptorType):
            try:
                # Without the type, CPython crashes on some methods, such as a pattern's.
                found = found.__get__(obj, type(obj))
            except AttributeError:
                return None
    if type(found) is types.ClassMethodDescriptorType:
        found = found.__get__(None, obj if is_class else type(obj))
    return Shared(found, label, owner.holder)


def _method(function: object, owner: Value) -> Value:
    return Method(function, owner) if type(function) is types.FunctionType else None


def _of_instance(owner: Local, name: str) -> Value:
    cls = owner.cls
    found = inspect.getattr_static(cls, name, _ABSENT)
    if type(found) is types.FunctionType:
        return Method(found, owner)
    shared_container = type(found) in CONTAINERS and not _may_shadow(cls, name)
    if shared_container or type(found) in (staticmethod, classmethod):
        return attribute(Shared(cls, cls.__name__), name)
    return _annotated(cls, name)


def _annotated(cls: type, name: str) -> Value:
    for each in cls.__mro__:
        if name in (annotations := annotations_of(each)):
            module = sys.modules.get(each.__module__)
            return instance_of(annotations[name], vars(module) if module else {})
    return None


def _may_shadow(cls: type, name: str) -> bool:
    """Whether a constructor may give instances their own `name`, hiding the class's."""
    constructors = (vars(each).get(hook) for each in cls.__mro__ for hook in CONSTRUCTORS)
    return any(uses_name(each, name, or_string=True) for each in constructors)


def item(container: Value, key: object = _ABSENT) -> Value:
    """The value of `container[key]`; without a key, of any of its items."""
    if isinstance(container, Local) and typing.is_typeddict(container.cls):
        return _annotated(container.cls, str(key))
    if not isinstance(container, Shared):
        return None
    obj, label = container.obj, f"{container.name}[...]"
    kind = type(obj)
    if issubclass(kind, type) and not hasattr(kind, "__getitem__"):
        return container  # `Box[int]` builds a `Box`.
    pairs: Iterable[tuple[Any, Any]]
    if issubclass(kind, dict):
        pairs = dict.items(obj)
    elif issubclass(kind, MAPPINGS):
        pairs = obj.items()
    elif kind in (list, tuple):
        pairs = enumerate(obj)
    else:
        return None
    sample = dict(itertools.islice(pairs, 100))
    if key in sample:
        return Shared(sample[key], label, container.holder)
    items = list(sample.values()) or [Unknown()]
    alike = all(type(each) is type(items[0]) for each in items)
    return Shared(items[0], label, container.holder or container) if alike else None


def instance_of(annotation: object, namespace: dict[str, Any]) -> Value:
    """An instance of an annotation, given as an object, as text or as syntax."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, ast.Constant):
        annotation = annotation.value
    if isinstance(annotation, str):
        with contextlib.suppress(SyntaxError, ValueError):
            return instance_of(ast.parse(annotation, mode="eval").body, namespace)
    if isinstance(annotation, ast.BinOp):
        return _unless_absent([annotation.left, annotation.right], namespace)
    if isinstance(annotation, ast.Subscript):
        generic = object_of(_dotted(annotation.value, namespace))
        if generic is typing.Optional or any(generic is each for each in _QUALIFIERS):
            first, *_ = getattr(annotation.slice, "elts", [annotation.slice])
            return instance_of(first, namespace)
        annotation = generic
    elif isinstance(annotation, ast.expr):
        annotation = object_of(_dotted(annotation, namespace))
    with contextlib.suppress(Unresolved):
        annotation = without_alias(annotation)
    origin, args = origin_of(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        return _unless_absent(list(args), namespace)
    if args and origin in _QUALIFIERS:
        return instance_of(args[0], namespace)
    return Local(origin) if isinstance(origin, type) else None


def _unless_absent(members: list[Any], namespace: dict[str, Any]) -> Value:
    def is_absence(member: Any) -> bool:
        if isinstance(member, ast.Constant):
            return member.value is None
        named = object_of(_dotted(member, namespace)) if isinstance(member, ast.expr) else member
        return named is types.NoneType or type(named) is sentinel

    return common_value([instance_of(m, namespace) for m in members if not is_absence(m)])


def _dotted(node: ast.expr, namespace: dict[str, Any]) -> Value:
    if isinstance(node, ast.Attribute):
        return attribute(_dotted(node.value, namespace), node.attr)
    return global_named(node.id, namespace) if isinstance(node, ast.Name) else None


def global_named(name: str, namespace: dict[str, Any]) -> Value:
    """A module's global, or else the built-in."""
    imports.load(namespace, name)
    for names in (namespace, vars(builtins)):
        if name in names:
            return None if type(names[name]) is types.LazyImportType else Shared(names[name], name)
    return None
