"""The user's hooks, held to the class that they were registered for and to plain data."""

import contextlib
import copy
import threading
from collections.abc import Callable, Hashable
from typing import Annotated, Any

import attrs

from .errors import Mismatch, Unsupported, expected, under
from .fields import AttributeOverride
from .forms import Convert, Form, FormSource, Read
from .hints import identity, is_union, origin_of, spell
from .subclasses import adds_no_data, equal
from .text import copy_plain
from .trials import once


class _Running(threading.local):
    #: The type whose hook is the innermost one of the user's that is running.
    hook: Hashable = None


running = _Running()


def _call(key: Hashable, hook: Callable[..., Any], *args: Any) -> Any:
    outer, running.hook = running.hook, key
    try:
        return hook(*args)
    finally:
        running.hook = outer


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


def checked_write(hint: Any, hook: Convert, read: Convert) -> Convert:
    """An unstructure hook is trusted with the content, but not with the class or plain data."""
    cls, key = _class_of(hint), identity(hint)

    def write(value: Any) -> Any:
        if not isinstance(value, cls) and not (cls is float and type(value) is int):
            raise expected(spell(hint), value)
        plain = copy_plain(_call(key, hook, value), (list, tuple))
        if cls is not object and type(value) is not cls and isinstance(value, cls):
            again = read(plain)
            if type(again) is not type(value) and not _loses_nothing(value, again):
                name = type(again).__name__
                raise Mismatch(f"a {type(value).__name__} would come back as {name}")
        return plain

    return write


def _loses_nothing(value: Any, again: Any) -> bool:
    return adds_no_data(value, type(again), getattr(again, "__dict__", ())) and equal(value, again)


def checked_read(hint: Any, hook: Callable[[Any, Any], Any], converter: FormSource) -> Read:
    """A structure hook must give the class, and cannot spoil its input for the next to read it."""
    cls, key = _class_of(hint), identity(hint)
    # cattrs' functions for records have this attribute, and would take a list for an empty object.
    overrides = getattr(hook, "overrides", None)
    if converter.watch:
        hook = converter.watch(hook, f"the hook for {spell(hint)}")

    def read(plain: Any, _: Any = None) -> Any:
        if overrides is not None and type(plain) is not dict:
            raise expected(f"an object for {spell(hint)}", plain)
        # Hooks often pop keys. The outermost has a deep copy; one at each level would be quadratic.
        own = copy_plain(plain) if running.hook is None else copy.copy(plain)
        if not isinstance(value := _call(key, hook, own, hint), cls):
            raise expected(f"the hook to give {spell(hint)}", value)
        return value

    vars(read)["overrides"] = overrides or {}  # cattrs tells subclasses apart by the keys in these.
    return read


def hooked(
    hint: Any,
    unstructure: Convert | None,
    structure: Callable[[Any, Any], Any] | None,
    builtin: Callable[[], Form],
    converter: FormSource,
) -> Form:
    """The form of a type that has a hook. The direction that has none is the `builtin` form's."""
    read = checked_read(hint, structure, converter) if structure else builtin().read
    write = checked_write(hint, unstructure or builtin().write, read)
    cls = _class_of(hint)
    return Form(write, read, classes=() if cls is object else {cls}, unbounded=True)


def overridden(hint: Any, override: AttributeOverride, converter: FormSource) -> Form:
    """The form of a field, whose override may bring hooks of its own."""
    unstructure, structure = override.unstruct_hook, override.struct_hook
    if not unstructure and not structure:
        return converter.form(hint)
    bare = hint.__origin__ if origin_of(hint) is Annotated else hint
    form = hooked(bare, unstructure, structure, lambda: converter.form(hint), converter)
    if unstructure and structure:
        with contextlib.suppress(Unsupported):
            return _or_stored_without_hooks(form, converter.form(hint))
    return form


def _or_stored_without_hooks(form: Form, unhooked: Form) -> Form:
    """Also read what was stored before the hooks were added, where they cannot have written it."""

    def choose(plain: Any) -> Any:
        value = refusal = None
        try:
            if type(form.write(value := form.read(plain))) is type(plain):
                return value
        except Exception as error:
            refusal = under("", error)
        with contextlib.suppress(Mismatch):
            earlier = unhooked.read(plain)
            if unhooked.write(earlier) == plain and form.write(earlier) != plain:
                return earlier
        if refusal and value is None:
            raise refusal
        return value

    return attrs.evolve(form, read=lambda plain, _=None: once(choose, plain))
