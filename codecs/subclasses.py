"""Values of another class than the declared one, which are written as it if nothing is lost."""

import collections
import contextlib
import enum
from collections.abc import Collection, Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

from .errors import Mismatch, expected
from .hints import derives, spell, unproxied
from .trials import distance

_DAY, _CLOCK = ("year", "month", "day"), ("hour", "minute", "second", "microsecond", "tzinfo")
_ARGUMENTS = {
    unproxied(date): _DAY,
    unproxied(datetime): _DAY + _CLOCK,
    time: _CLOCK,
    timedelta: ("days", "seconds", "microseconds"),
}


def adds_no_data(value: Any, cls: type, fields: Collection[str] = ()) -> bool:
    """Whether `value` is of a subclass of `cls`, and holds nothing but `fields` and its content."""
    # For these, the class is itself what the value says.
    if cls not in type(value).__mro__ or isinstance(value, bool | enum.Enum | BaseException):
        return False
    return {*getattr(value, "__dict__", ()), *_slots(type(value), cls)} <= {*fields}


def _slots(kind: type, base: type = object) -> Iterator[str]:
    """The slots that a class has beyond those of `base`."""
    for each in kind.__mro__:
        if each not in base.__mro__:
            slots = vars(each).get("__slots__", ())
            names = [slots] if isinstance(slots, str) else slots
            yield from (name for name in names if name not in ("__weakref__", "__dict__"))


def attributes_of(value: Any) -> dict[str, Any]:
    """All that an instance holds, in its `__dict__` and in slots."""
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def is_same_record(value: Any, cls: type, fields: Collection[str]) -> bool:
    """`adds_no_data` for a record. With no fields, or with a constant, the class is the data."""
    added = (vars(each) for each in type(value).__mro__ if each not in cls.__mro__)
    constants = (
        name
        for body in added
        for name, each in body.items()
        if name not in fields and not name.startswith(("_", "model_"))
        if not hasattr(each, "__get__")
    )
    if same := bool(fields) and adds_no_data(value, cls, fields) and not any(constants):
        distance.steps += type(value).__mro__.index(cls)
    return same


def as_declared(value: Any, cls: type) -> Any:
    """A scalar or a collection as an equal instance of exactly `cls`, or else a `Mismatch`."""
    if type(value) is cls or type(value := unproxied(value)) is cls:
        return value
    if derives(type(value), "numpy", "generic") and value.dtype.kind in "biufUS":
        same = value.item()
    elif adds_no_data(value, cls):
        same = _copy(value, cls)
        # A class written in C, such as pandas' `Timestamp`, can hold more than it shows.
        if same != value and same == same:
            raise expected(spell(cls), value)
    else:
        same = value
    if type(same) is not cls:
        raise expected(spell(cls), value)
    return same


def _copy(value: Any, cls: Any) -> Any:
    if cls in _ARGUMENTS:
        fold = {"fold": value.fold} if hasattr(cls, "fold") else {}
        return cls(*(getattr(value, name) for name in _ARGUMENTS[cls]), **fold)
    if cls is str:
        return str.__str__(value)
    if cls is collections.defaultdict:
        return cls(value.default_factory, value)
    return cls(int=value.int) if cls.__name__ == "UUID" else cls(value)


def as_json_scalar(value: Any) -> Any:
    """`value` as a str, int, float or bool, if it can be one without loss; or else unchanged."""
    if isinstance(value, str | int | float) or derives(type(value), "numpy", "generic"):
        for cls in (str, int, float, bool):
            with contextlib.suppress(Mismatch):
                return as_declared(value, cls)
    return value


def equal(first: Any, second: Any) -> bool:
    """`==`, but False where that gives no plain answer, as for arrays and what holds them."""
    try:
        return (first == second) is True
    except ValueError, TypeError, ArithmeticError:
        return False
