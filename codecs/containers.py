"""Forms of lists, tuples, sets and dicts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import GenericAlias
from typing import Any

from .forms import KINDS, Convert, Form, Mismatch, expected, generate, within
from .scalars import SCALARS
from .text import dump, parse


def _items(item: Form, takes: type, convert: Convert, each: Callable[..., None] | None) -> Convert:
    """A function from a `takes` to the list of its converted items."""
    source = [
        "def items(value):",
        "    if type(value) is not takes: raise expected(takes.__name__, value)",
    ]
    if item.as_is:
        source += [
            "    for item in value:",
            f"        if not {item.as_is.format('item')}: break",
            "    else: return [*value]",
        ]
    source += [
        "    done = []",
        "    try:",
        "        each(value, done)"
        if each
        else "        for item in value: done.append(one(item))",
        "    except Exception as error: raise under(f'[{len(done)}]', error)",
        "    return done",
    ]
    made: Convert = generate(source, takes=takes, one=convert, each=each)["items"]
    return made


def sequence(cls: type, item: Form) -> Form:
    """`list[T]` or `tuple[T, ...]`."""
    write = _items(item, cls, item.write, item.write_each)
    items = _items(item, list, item.read, item.read_each)
    read = items if cls is list else lambda plain: tuple(items(plain))
    form = Form(write, read, {list}, {cls}, [item], native=True)
    if item.draft:
        kind, finish = item.draft
        form.draft = (
            GenericAlias(cls, kind if cls is list else (kind, ...)),
            finish and (lambda drafts: cls(map(finish, drafts))),
        )
    return form


def unordered(cls: type, item: Form) -> Form:
    """A set is written sorted, so that its bytes do not depend on the process's hash seed."""
    write_items = _items(item, cls, item.write, item.write_each)
    read_items = _items(item, list, item.read, item.read_each)
    one_kind = item.kinds in ({str}, {int})

    def write(value: Any) -> list[Any]:
        try:
            items: list[Any] = write_items(value)
        except Mismatch as error:
            # A position in a set is hash order too.
            error.path = error.path and "[*]" + error.path.partition("]")[2]
            raise
        alike = one_kind or set(map(type, items)) in ({str}, {int}, {float})
        if alike:
            items.sort()
        else:
            items.sort(key=dump)
        return items

    def gather(items: list[Any]) -> Any:
        value = cls(items)
        if len(value) != len(items):
            raise Mismatch("a set holds an item twice")
        return value

    form = Form(write, lambda plain: gather(read_items(plain)), {list}, {cls}, [item])
    if item.draft and item.draft[1] is None:
        form.draft = GenericAlias(list, item.draft[0]), gather
    return form


def fixed(
    cls: Any, items: Sequence[Form], build: Convert = tuple, required: int | None = None
) -> Form:
    """`tuple[A, B]`, or a NamedTuple, whose items after the `required` ones have defaults."""
    steps = [f"[{index}]" for index in range(len(items))]
    least = len(items) if required is None else required

    def count(found: Any, least: int) -> None:
        if not least <= len(found) <= len(items):
            raise Mismatch(f"expected {len(items)} items, got {len(found)}")

    def write(value: Any) -> list[Any]:
        if type(value) is not cls:
            raise expected(cls.__name__, value)
        count(value, len(items))
        return [within(at, form.write, v) for at, form, v in zip(steps, items, value, strict=True)]

    def read(plain: Any) -> Any:
        if type(plain) is not list:
            raise expected("list", plain)
        count(plain, least)
        found = zip(steps, items, plain, strict=False)
        return build([within(at, form.read, each) for at, form, each in found])

    return Form(write, read, {list}, {cls}, items, native=cls is tuple)


def _keys(key: Form) -> tuple[Convert, Convert]:
    """A key that is not written as a string is written as its JSON text."""
    if key.kinds == {str}:
        return key.write, key.read
    if key.kinds is KINDS:
        # `Any` or a hook: nothing would tell the key "1" from the key 1.
        return lambda value: SCALARS[str].write(key.write(value)), key.read
    return (
        lambda value: dump(key.write(value)).decode(),
        lambda text: key.read(parse(text.encode())),
    )


def _entries(key: Form, item: Form, convert_key: Convert, convert: Convert) -> Convert:
    new_key = "convert_key(key)"
    if key is SCALARS[str]:
        new_key = f"key if type(key) is str else {new_key}"
    new_item = "convert(item)"
    if item.as_is:
        new_item = f"item if {item.as_is.format('item')} else {new_item}"
    source = [
        "def entries(value):",
        "    if type(value) is not dict: raise expected('dict', value)",
        "    done = {}",
        "    try:",
        "        for key, item in value.items():",
        f"            done[{new_key}] = {new_item}",
        "    except Exception as error: raise under(f'[{key!r}]', error)",
        "    if len(done) != len(value): raise Mismatch('two keys stand for the same one')",
        "    return done",
    ]
    names = generate(source, convert_key=convert_key, convert=convert, Mismatch=Mismatch)
    made: Convert = names["entries"]
    return made


def mapping(key: Form, item: Form) -> Form:
    write_key, read_key = _keys(key)
    write = _entries(key, item, write_key, item.write)
    read = _entries(key, item, read_key, item.read)
    return Form(write, read, {dict}, {dict}, [key, item], native=key is SCALARS[str])
