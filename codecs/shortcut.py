"""Reading with msgspec's typed decoder, where a type is not customised.

msgspec reads the whole value if it can. If not, it reads the outer records as structs, and leaves
the fields that it does not know to their hooks. It accepts nothing that the hooks refuse, and
whatever it refuses goes to the hooks, which accept more and word every refusal.
"""

import re
from types import GenericAlias
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, astuple

from .forms import Convert, Form


def shortcut(hint: Any, form: Form) -> Convert | None:
    """A faster decoder for the type, which may raise anything for data that it does not take."""
    try:
        return _whole(hint, form) or _in_part(form)
    except Exception:  # msgspec resolves fewer annotations than we do, and takes fewer enums.
        return None


def _whole(hint: Any, form: Form) -> Convert | None:
    if not all(each.native for each in form.reachable()):
        return None
    native: Convert = msgspec.json.Decoder(hint).decode
    if not (doubts := {doubt for each in form.reachable() for doubt in each.doubts}):
        return native
    # A key that is spelled with an escape would slip past the other patterns.
    searches = [re.compile(each.encode()).search for each in (r"\\u", *doubts)]

    def decode(data: bytes) -> Any:
        for search in searches:
            if search(data):
                raise ValueError("msgspec might accept what the hooks refuse")
        return native(data)

    return decode


def _in_part(form: Form) -> Convert | None:
    kind, finish = _draft(form)
    if kind is Any or finish is None:
        return None
    decode = msgspec.json.Decoder(kind).decode
    return lambda data: finish(decode(data))


def _draft(form: Form) -> tuple[Any, Convert | None]:
    """A type for msgspec to read, and what makes the value from that, if anything must."""
    if form.positional and not form.unbounded:
        return _draft_record(next(iter(form.classes)), form.positional)
    if form.native and form.literals:
        return Literal[*form.literals], None
    if form.native and not form.unbounded:
        if not form.parts and form.fields is None and list not in form.kinds:
            return next(iter(form.classes)), None
        if list in form.classes:
            kind, finish = _draft(*form.parts)
            return GenericAlias(list, kind), finish and (lambda items: [*map(finish, items)])
    return Any, form.read


def _draft_record(cls: type, fields: dict[str, Form]) -> tuple[Any, Convert]:
    drafts = {key: _draft(form) for key, form in fields.items()}
    struct = msgspec.defstruct(
        "Draft", [(key, kind) for key, (kind, _) in drafts.items()], gc=False
    )
    unfinished = [(n, key, finish) for n, (key, (_, finish)) in enumerate(drafts.items()) if finish]

    def finish_dict(draft: Any) -> Any:
        entries = asdict(draft)
        for _, key, finish in unfinished:
            entries[key] = finish(entries[key])
        return entries

    def finish_instance(draft: Any) -> Any:
        values = [*astuple(draft)]
        for index, _, finish in unfinished:
            values[index] = finish(values[index])
        return cls(*values)

    return struct, finish_dict if cls is dict else finish_instance
