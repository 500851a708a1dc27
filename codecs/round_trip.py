"""Checking that a class whose constructor runs code builds again the value that was written."""

import threading
from collections.abc import Mapping
from typing import Any

from .errors import Mismatch
from .forms import Convert, Form, Read
from .subclasses import attributes_of, equal


class _State(threading.local):
    #: Values are being written only to compare them. Checking those would take exponential time.
    comparing = False


_state = _State()


def verified(write: Convert, read: Read, fields: Mapping[str, Form], holds_more: bool) -> Convert:
    """Decoding runs converters and post-init code again, so refuse what they would change.

    With `holds_more`, public attributes that are not fields must come back too.
    """

    def write_verified(value: Any) -> Any:
        plain = write(value)
        if not _state.comparing:
            again = read(plain)
            for name, form in fields.items():
                if not _same(form, getattr(value, name), getattr(again, name)):
                    kind = type(value).__name__
                    problem = f"{kind}() changes this value, so it would not come back"
                    raise Mismatch(problem, f".{name}")
            if holds_more:
                _require_attributes(value, again, fields)
        return plain

    return write_verified


def _same(form: Form, before: Any, after: Any) -> bool:
    """Plain data has the last word, since NaN, exceptions and arrays do not compare."""
    if equal(before, after):
        return True
    _state.comparing = True
    try:
        return bool(form.write(after) == form.write(before))
    finally:
        _state.comparing = False


def _require_attributes(value: Any, again: Any, fields: Mapping[str, Form]) -> None:
    for name, held in attributes_of(value).items():
        cached = hasattr(getattr(type(value), name, None), "func")  # As by `cached_property`.
        comparable = held is None or any("__eq__" in vars(each) for each in type(held).__mro__[:-1])
        if name in fields or name.startswith("_") or cached or not comparable:
            continue
        if not equal(held, getattr(again, name, ...)):
            problem = f"{type(value).__name__} does not declare this field, so it would be lost"
            raise Mismatch(problem, f".{name}")
