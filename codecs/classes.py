"""What calling an attrs class or a dataclass does, beyond storing its arguments."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any, Generic, NamedTuple

import attrs

from .hints import declaring_class, is_attrs, is_plainly_annotated

#: Default factories that give the same value every time.
CONSTANT = (list, dict, frozendict, set, frozenset, tuple, str, bytes, int, float, bool)


class Factory(NamedTuple):
    """A field's default factory. `alone` says that it takes no arguments."""

    field: str
    make: Any
    alone: bool


def factories(cls: Any) -> Iterator[Factory]:
    """The default factories whose result might vary."""
    for each in attrs.fields(cls) if is_attrs(cls) else dataclasses.fields(cls):
        if is_attrs(cls):
            make, takes = getattr(each.default, "factory", None), "takes_self"
        else:
            # In a pydantic dataclass, the default may be a `Field` with a factory of its own.
            make = getattr(each.default, "default_factory", each.default_factory)
            takes = "default_factory_takes_validated_data"
        alone = not getattr(each.default, takes, False)
        if callable(make) and not (alone and make in CONSTANT):
            yield Factory(each.name, make, alone)


def field_names(cls: Any) -> list[str]:
    """The names of a record's fields."""
    return [each.name for each in (attrs.fields if is_attrs(cls) else dataclasses.fields)(cls)]


def adds_initializer(cls: Any) -> bool:
    """Whether an undecorated subclass of a record has its own `__init__`."""
    base: Any = declaring_class(cls)
    return cls.__init__ is not base.__init__


def keeps_arguments(cls: Any) -> bool:
    """Whether `__init__` was generated, and stores each argument as it was given."""
    code = getattr(cls.__init__, "__code__", None)
    if code is None or hasattr(cls, "__post_init__") or hasattr(cls, "__attrs_post_init__"):
        return False
    if is_attrs(cls):
        converts = any(each.converter for each in attrs.fields(cls))
        return code.co_filename.startswith("<attrs generated") and not converts
    return bool(code.co_qualname.startswith("__create_fn__"))


def runs_code(cls: Any) -> bool:
    """Whether a call with every argument runs code that somebody wrote by hand."""
    if not keeps_arguments(cls) or hasattr(cls, "__attrs_pre_init__"):
        return True
    if isinstance(cls.__new__, FunctionType) or isinstance(type(cls).__call__, FunctionType):
        return True
    if is_attrs(cls):
        if any(each.validator for each in attrs.fields(cls)):
            return True
        frozen = cls.__setattr__.__name__ == "_frozen_setattrs"
    else:
        frozen = inspect.getattr_static(cls, "__dataclass_params__").frozen
    return not frozen and isinstance(cls.__setattr__, FunctionType)


def is_inert(cls: Any, fields: Sequence[str]) -> bool:
    """Whether setting the fields on a blank instance, as msgspec does, is all that `cls()` does."""
    if cls.__class__ is not type or runs_code(cls):
        return False
    if any("__new__" in vars(each) for each in cls.__mro__[:-1]):
        return False
    if Generic in cls.__mro__ or hasattr(cls, "__getattr__"):
        return False
    code = inspect.getattr_static(cls, "__init__").__code__
    if "_attrs_cached_hash" in code.co_names + code.co_consts:
        return False
    if not all(each.alone for each in factories(cls)):
        return False
    for name in fields:
        if not is_plainly_annotated(cls, name):
            return False
        # msgspec takes any attribute of the class for the field's default.
        found = inspect.getattr_static(cls, name, attrs.NOTHING)
        if found is attrs.NOTHING or isinstance(found, MemberDescriptorType):
            continue
        declared = getattr(cls, "__dataclass_fields__", {}).get(name)
        if declared is None or declared.default is not found or hasattr(found, "__get__"):
            return False
    return True
