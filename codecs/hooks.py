"""The cattrs converter that decides who handles a type: a hook of the user's, or a strict form."""

from __future__ import annotations

import enum
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import attrs
import cattrs

from .forms import Convert, Form, Mismatch, expected
from .hints import is_union, origin_of, spell
from .text import copy_plain, spelled


@attrs.frozen
class _Strict:
    """Our hook. It compiles when called, so the order of the user's registrations is free."""

    form_of: Callable[[Any], Form]
    hint: Any = None

    def __call__(self, given: Any, *target: Any) -> Any:
        if target:
            return self.form_of(self.hint or target[0]).read(given)
        return spelled(self.form_of(self.hint or type(given)).write(given))


class StrictConverter(cattrs.Converter):
    """What a hook hands back to this converter is held to the same rules as everything else."""

    def __init__(self, form_of: Callable[[Any], Form]) -> None:
        super().__init__(detailed_validation=False)
        self.register_structure_hook_factory(_always, lambda hint: _Strict(form_of, hint))
        self.register_unstructure_hook_factory(_always, lambda hint: _Strict(form_of, hint))
        # cattrs has lenient hooks for these classes, and a class's hook outranks any factory.
        for cls in (str, bytes, int, float, enum.Enum, Path):
            write, read = self.users_hooks(cls)
            if write:
                self.register_unstructure_hook(cls, _Strict(form_of))
            if read:
                self.register_structure_hook(cls, _Strict(form_of))

    def register_structure_hook(self, cl: Any, func: Any = None) -> Any:
        # cattrs keeps the hooks of unions in a table that the factory above would hide.
        if func is not None and is_union(cl):
            return self.register_structure_hook_func(lambda hint: bool(hint == cl), func)
        return super().register_structure_hook(cl, func)

    def users_hooks(self, hint: Any) -> tuple[Convert | None, Convert | None]:
        """The user's functions to write and to read `hint`, where there are any."""
        try:
            hash(hint)
        except TypeError:  # cattrs cannot look it up, but its parts will be asked about in turn.
            return None, None
        write = self.get_unstructure_hook(hint, cache_result=False)
        read = self.get_structure_hook(hint, cache_result=False)
        return (
            None if isinstance(write, _Strict) else write,
            None if isinstance(read, _Strict) else lambda plain: read(plain, hint),
        )


def _always(hint: Any) -> bool:
    return True


def _class_of(hint: Any) -> type:
    """What the values of `hint` are instances of; `object` where that cannot be asked."""
    origin = origin_of(hint)
    if origin is Annotated or is_union(hint) or not isinstance(origin, type):
        return object
    try:
        isinstance(None, origin)
    except TypeError:  # A TypedDict, a protocol or `Any`.
        return object
    return origin


def hooked(hint: Any, unstructure: Convert, structure: Convert) -> Form:
    """A hook is trusted with the content, but not with the class or with giving plain data."""
    cls = _class_of(hint)

    def write(value: Any) -> Any:
        if not isinstance(value, cls) and not (cls is float and type(value) is int):
            raise expected(spell(hint), value)
        plain = copy_plain(unstructure(value), (list, tuple))
        is_subclass = cls is not object and type(value) is not cls and isinstance(value, cls)
        if is_subclass and type(again := read(plain)) is not type(value):
            raise Mismatch(f"a {type(value).__name__} would come back as {type(again).__name__}")
        return plain

    def read(plain: Any) -> Any:
        # A copy, because hooks often pop keys, and a union may need the data again.
        value = structure(copy_plain(plain))
        if not isinstance(value, cls):
            raise expected(f"the hook to give {spell(hint)}", value)
        return value

    return Form(write, read, classes=() if cls is object else {cls}, unbounded=True)
