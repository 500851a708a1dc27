"""What the check knows about an expression. `None` is "unsure", and never leads to a finding.

Real objects are only looked at: no property, `__getattr__` or other code of the user's is run.
"""

import ast
import collections
import contextlib
import inspect
import itertools
import sys
import types
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...introspection.functions import uses_name
from .source import FunctionNode

if TYPE_CHECKING:
    from .resolver import Resolver

CONTAINERS = (list, dict, set, bytearray, collections.deque)
CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__")
_ABSENT = object()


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
    found = inspect.getattr_static(obj, name, _ABSENT)
    is_class = issubclass(type(obj), type)
    if found is _ABSENT:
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
        annotations = vars(each).get("__annotations__")
        if isinstance(annotations, dict) and name in annotations:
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
    if kind is types.MappingProxyType or issubclass(kind, dict):
        pairs = obj.items() if kind is types.MappingProxyType else dict.items(obj)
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
        return _unless_none([annotation.left, annotation.right], namespace)
    if isinstance(annotation, ast.Subscript):
        generic = object_of(_dotted(annotation.value, namespace))
        if generic is typing.Optional:
            return instance_of(annotation.slice, namespace)
        annotation = generic
    elif isinstance(annotation, ast.expr):
        annotation = object_of(_dotted(annotation, namespace))
    origin = typing.get_origin(annotation) or annotation
    if origin is typing.Union or origin is types.UnionType:
        return _unless_none(list(typing.get_args(annotation)), namespace)
    return Local(origin) if isinstance(origin, type) else None


def _unless_none(members: list[Any], namespace: dict[str, Any]) -> Value:
    present = (m for m in members if not (isinstance(m, ast.Constant) and m.value is None))
    return common_value([instance_of(m, namespace) for m in present if m is not types.NoneType])


def _dotted(node: ast.expr, namespace: dict[str, Any]) -> Value:
    if isinstance(node, ast.Attribute):
        return attribute(_dotted(node.value, namespace), node.attr)
    return global_named(node.id, namespace) if isinstance(node, ast.Name) else None


def global_named(name: str, namespace: dict[str, Any]) -> Value:
    """A module's global, or else the built-in."""
    for names in (namespace, vars(sys.modules["builtins"])):
        if name in names:
            return Shared(names[name], name)
    return None
