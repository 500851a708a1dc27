"""Forms of collections. cattrs converts the items; this adds the class check, order and paths."""

from __future__ import annotations

import collections
import functools
from collections import abc
from collections.abc import Iterator, Sequence
from operator import length_hint
from types import GenericAlias, SimpleNamespace
from typing import Any, get_args

from cattrs import cols

from .errors import Mismatch, Unsupported, at_field, expected, under
from .forms import KINDS, RESOLVED, Convert, Form, FormSource, located
from .hints import field_type, origin_of
from .scalars import SCALARS
from .subclasses import as_declared, is_same_record
from .text import dump, parse

#: A value must come back as the class that it was, so an abstract type takes only one.
CONCRETE: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    **{cls: cls for cls in (tuple, frozenset, collections.deque, collections.OrderedDict)},
    **{cls: cls for cls in (collections.Counter, collections.defaultdict)},
}


def collection(hint: Any, converter: FormSource) -> Form:
    """The form of a type whose origin is in `CONCRETE`."""
    cls, args = CONCRETE[origin_of(hint)], get_args(hint)
    if issubclass(cls, dict):
        key, item = (*args, int)[:2] if args else (str, Any)
        default = origin_of(item)
        build = functools.partial(cls, default) if cls is collections.defaultdict else cls
        return _mapping(cls, build, converter.form(key), converter.form(item))
    if cls is tuple and hasattr(hint, "__args__") and args[1:] != (...,):
        if any(getattr(each, "__unpacked__", False) for each in args):
            raise Unsupported(f"{hint!r} is not a supported type")
        return _fixed(tuple, [converter.form(each) for each in args], tuple, len(args))
    items = converter.form(args[0] if args else Any)
    return _unordered(cls, items) if cls in (set, frozenset) else _sequence(cls, items)


def _position(items: abc.Sized, rest: Iterator[Any]) -> int:
    """The index of the item that was last taken from `rest`, an iterator over `items`."""
    return len(items) - length_hint(rest) - 1


def _sequence(cls: type, item: Form, step: str = "[{}]") -> Form:
    hint: Any = GenericAlias(list, item)
    unstructure = cols.iterable_unstructure_factory(hint, RESOLVED, list)
    structure = cols.list_structure_factory(hint, RESOLVED)
    build = cls if cls in (tuple, collections.deque) else None

    def write(value: Any) -> Any:
        if type(value) is not cls:
            value = as_declared(value, cls)
        try:
            return unstructure(rest := iter(value))
        except Exception as error:
            raise under(step.format(_position(value, rest)), error)  # noqa: B904

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not list:
            raise expected("list", plain)
        try:
            items = structure(rest := iter(plain), hint)
        except Exception as error:
            raise under(f"[{_position(plain, rest)}]", error)  # noqa: B904
        return build(items) if build else items

    return Form(write, read, {list}, {cls}, [item], native=cls in (list, tuple))


def sort_plain(items: list[Any]) -> None:
    """Put a set's plain items in an order that does not depend on the process's hash seed."""
    items.sort(key=None if set(map(type, items)) in ({str}, {int}, {float}) else dump)


def _unordered(cls: type, item: Form) -> Form:
    listed = _sequence(cls, item, "[*]")  # A position in a set is hash order too.
    write_items, read_items = listed.write, listed.read
    sort = list.sort if item.kinds in ({str}, {int}) else sort_plain

    def write(value: Any) -> Any:
        sort(items := write_items(value))
        return items

    def read(plain: Any, _: Any = None) -> Any:
        if len(value := cls(read_items(plain))) != len(plain):
            raise Mismatch("a set holds an item twice")
        return value

    return Form(write, read, {list}, {cls}, [item])


def _fixed(cls: Any, items: Sequence[Form], build: Convert, required: int) -> Form:
    """`tuple[A, B]`, or a NamedTuple, whose items after the `required` ones have defaults."""
    places = [located(f"[{index}]", form) for index, form in enumerate(items)]

    def write(value: Any) -> list[Any]:
        if cls is tuple:
            value = value if type(value) is tuple else as_declared(value, tuple)
        elif type(value) is not cls and not is_same_record(value, cls, cls._fields):
            raise expected(cls.__name__, value)
        if len(value) != len(items):
            raise Mismatch(f"expected {len(items)} items, got {len(value)}")
        return [form.write(each) for form, each in zip(places, value, strict=True)]

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not list:
            raise expected("list", plain)
        if not required <= len(plain) <= len(items):
            raise Mismatch(f"expected {len(items)} items, got {len(plain)}")
        return build([form.read(each) for form, each in zip(places, plain, strict=False)])

    return Form(write, read, {list}, {cls}, items, native=cls is tuple)


def named_tuple(hint: Any, converter: FormSource) -> Form:
    cls, items = origin_of(hint), []
    for name in cls._fields:
        with at_field(name):
            items.append(converter.form(field_type(hint, name)))
    return _fixed(cls, items, lambda found: cls(*found), len(items) - len(cls._field_defaults))


def _as_key(key: Form) -> Form:
    """A key that is not written as a string is written as its JSON text."""
    if key.kinds == {str}:
        return key
    if key.kinds is KINDS:
        # `Any` or a hook: nothing would tell the key "1" from the key 1.
        return Form(lambda value: SCALARS[str].write(key.write(value)), key.read)
    return Form(
        lambda value: dump(key.write(value)).decode(),
        lambda text, _=None: key.read(parse(text.encode())),
    )


def _entries(convert: Convert, given: dict[Any, Any]) -> Any:
    rest = iter(given.items())
    try:
        done = convert(SimpleNamespace(items=rest.__iter__))
    except Exception as error:
        failed = list(given)[len(given) - sum(1 for _ in rest) - 1]
        raise under(f"[{failed!r}]", error)  # noqa: B904
    if len(done) != len(given):
        raise Mismatch("two keys stand for the same one")
    return done


def _mapping(cls: type, build: Convert, key: Form, item: Form) -> Form:
    hint: Any = GenericAlias(dict, (_as_key(key), item))
    unstructure = cols.mapping_unstructure_factory(hint, RESOLVED, dict)
    structure: Any = cols.mapping_structure_factory(hint, RESOLVED)

    def write(value: Any) -> Any:
        return _entries(unstructure, value if type(value) is cls else as_declared(value, cls))

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not dict:
            raise expected("dict", plain)
        entries = _entries(structure, plain)
        return entries if cls is dict else build(entries)

    native = cls is dict and key is SCALARS[str]
    return Form(write, read, {dict}, {cls}, [key, item], native=native)
