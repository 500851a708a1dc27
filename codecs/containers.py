"""Forms of collections. cattrs converts the items; this adds the class check, order and paths."""

import collections
import functools
import math
from collections import abc
from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from types import GenericAlias, SimpleNamespace
from typing import Any, get_args

import attrs
from cattrs import cols, gen

from .errors import Mismatch, Unsupported, at_field, expected, under
from .forms import KINDS, RESOLVED, Convert, Form, FormSource, located
from .hints import field_type, meaning, origin_of, spell
from .round_trip import verified
from .scalars import SCALARS
from .subclasses import as_declared, equal, is_same_record
from .text import dump, parse

#: A value must come back as the class that it was, so an abstract type takes only one.
CONCRETE: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    **{
        cls: cls
        for cls in (tuple, frozenset, frozendict, collections.deque, collections.OrderedDict)
    },
    **{cls: cls for cls in (collections.Counter, collections.defaultdict)},
}
_BOUNDED = "a deque's maxlen would not come back; declare a list, and make the deque from that"


def collection(hint: Any, converter: FormSource) -> Form:
    """The form of a type whose origin is in `CONCRETE`."""
    cls, args = CONCRETE[origin_of(hint)], get_args(hint)
    if issubclass(cls, abc.Mapping):
        key, item = (*args, int)[:2] if args else (str, Any)
        if cls is collections.defaultdict:
            return _default_dict(item, converter.form(key), converter.form(item))
        return _mapping(cls, cls, converter.form(key), converter.form(item))
    if cls is tuple and hasattr(hint, "__args__") and args[1:] != (...,):
        if any(getattr(each, "__unpacked__", False) for each in args):
            raise Unsupported(f"{hint!r} is not a supported type")
        return _fixed(tuple, [converter.form(each) for each in args], tuple, len(args))
    form = _sequence(cls, converter.form(args[0] if args else Any))
    if cls is collections.deque:
        return _refusing(form, lambda value: value.maxlen is not None, _BOUNDED)
    return form


def _refusing(form: Form, is_refused: Callable[[Any], bool], problem: str) -> Form:
    def write(value: Any) -> Any:
        plain = form.write(value)
        if is_refused(value):
            raise Mismatch(problem)
        return plain

    return attrs.evolve(form, write=write)


def _default_dict(hint: Any, key: Form, item: Form) -> Form:
    """JSON has no place for the factory, so that is the one which the items' type implies."""
    cls, factory = collections.defaultdict, _factory_of(hint)
    form = _mapping(cls, functools.partial(cls, factory), key, item)
    problem = f"its default is not {spell(hint)}(), so it would not come back; declare a dict"
    return _refusing(form, lambda value: not _same_default(value.default_factory, factory), problem)


def _factory_of(hint: Any) -> Callable[[], Any] | None:
    while (meant := meaning(hint)) is not hint:
        hint = meant
    if (cls := origin_of(hint)) is collections.defaultdict:
        return functools.partial(_empty_default_dict, (*get_args(hint), Any, Any)[1])
    return CONCRETE.get(cls, cls) if isinstance(cls, type) and cls is not Any else None


def _empty_default_dict(item: Any) -> Any:
    return collections.defaultdict(_factory_of(item))


def _same_default(given: Any, implied: Any, depth: int = 8) -> bool:
    """Whether two factories give equal values. A recursive type is followed only so far."""
    if given is implied or not depth:
        return True
    try:
        first, second = given(), implied()
    except TypeError:  # One is `None`, or its class needs arguments.
        return False
    if type(second) is collections.defaultdict and equal(first, second):
        factories = getattr(first, "default_factory", None), second.default_factory
        return _same_default(*factories, depth - 1)
    return equal(first, second)


def _position(items: abc.Sized, rest: Iterator[Any]) -> int:
    """The index of the item that was last taken from `rest`, an iterator over `items`."""
    return len(items) - length_hint(rest) - 1


def _sequence(cls: type, item: Form) -> Form:
    """A list, a deque, a set or `tuple[T, ...]`."""
    hint: Any = GenericAlias(list, item)
    unstructure = cols.iterable_unstructure_factory(hint, RESOLVED, list)
    structure = cols.list_structure_factory(hint, RESOLVED)
    # A set's order, and so a position in it, depends on the process's hash seed.
    is_set, itself = cls in (set, frozenset), item.itself
    listed: Convert = sorted if is_set else list

    def write(value: Any) -> Any:
        if type(value) is not cls:
            value = as_declared(value, cls)
        for each in value:  # Items that are their own plain data need no call each.
            if type(each) is not itself:
                break
        else:
            if itself is not float or math.isfinite(sum(value)):
                return listed(value)
        try:
            items = unstructure(rest := iter(value))
        except Exception as error:
            raise under(f"[{'*' if is_set else _position(value, rest)}]", error)  # noqa: B904
        if is_set:
            items.sort(key=None if set(map(type, items)) in ({str}, {int}, {float}) else dump)
        return items

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not list:
            raise expected("list", plain)
        items = plain
        for each in plain:
            if type(each) is not itself:
                try:
                    items = structure(rest := iter(plain), hint)
                except Exception as error:
                    raise under(f"[{_position(plain, rest)}]", error)  # noqa: B904
                break
        if len(value := cls(items)) != len(plain):
            raise Mismatch("a set holds an item twice")
        return value

    return Form(write, read, {list}, {cls}, [item], native=cls in (list, tuple))


def _fixed(cls: Any, items: Sequence[Form], build: Convert, required: int) -> Form:
    """`tuple[A, B]`, or a NamedTuple, whose items after the `required` ones have defaults."""
    places = [located(f"[{index}]", form) for index, form in enumerate(items)]

    # A shallow item is spared the call that notes its path, until there is an error.
    shallow = all(form.is_shallow() for form in items)
    quick, careful = (
        gen.make_hetero_tuple_unstructure_fn(cls, RESOLVED, list, tuple(forms))
        for forms in (items if shallow else places, places)
    )

    def write(value: Any) -> Any:
        if type(value) is not cls:
            if cls is tuple:
                value = as_declared(value, tuple)
            elif not is_same_record(value, cls, cls._fields):
                raise expected(cls.__name__, value)
        if len(value) != len(items):
            raise Mismatch(f"expected {len(items)} items, got {len(value)}")
        try:
            return quick(value)
        except Exception:
            if not shallow:
                raise
        return careful(value)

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
    form = _fixed(cls, items, lambda found: cls(*found), len(items) - len(cls._field_defaults))
    if "_fields" not in vars(cls):  # A subclass may have a `__new__` of its own.
        fields = dict(zip(cls._fields, items, strict=True))
        form.write = verified(form.write, form.read, fields, holds_more=False)
    return form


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

    keys, items = str if key.itself is str else None, item.itself

    def needs_no_hooks(entries: dict[Any, Any]) -> bool:
        for name in entries:
            if type(name) is not keys or type(entries[name]) is not items:
                return False
        return items is not float or math.isfinite(sum(entries.values()))

    def write(value: Any) -> Any:
        if type(value) is not cls:
            value = as_declared(value, cls)
        return {**value} if needs_no_hooks(value) else _entries(unstructure, value)

    def read(plain: Any, _: Any = None) -> Any:
        if type(plain) is not dict:
            raise expected("dict", plain)
        entries = {**plain} if needs_no_hooks(plain) else _entries(structure, plain)
        return entries if cls is dict else build(entries)

    native = cls is dict and key is SCALARS[str]
    return Form(write, read, {dict}, {cls}, [key, item], native=native)
