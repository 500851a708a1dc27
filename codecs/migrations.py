"""Reading data that was written as an earlier type.

Payloads carry no version, so the shape decides. Merely fitting is not enough: unknown fields are
ignored and defaulted ones may be missing, so a renamed field would silently take its default.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from .forms import TAG, Convert, Form, Mismatch, within


@attrs.frozen
class Migration:
    old: Any
    new: Any
    upgrade: Convert


def upgraded(old: Form, upgrade: Convert, new: Form) -> Form:
    """The shape of `old`, read as a value of `new`."""

    def read(plain: Any) -> Any:
        value = old.read(plain)
        try:
            value = within("", upgrade, value)
            within("", new.write, value)
        except Mismatch as error:
            raise _UpgradeFailed(f"a migration failed: {error}", error.path) from error.__cause__
        return value

    return attrs.evolve(old, read=read, read_each=None)


class _UpgradeFailed(Mismatch):
    """The shape was right, so no older one should be tried."""


def migrated(current: Form, former: Sequence[tuple[str, Form]]) -> Form:
    shapes = [current, *(form for _, form in former)]

    def read(plain: Any) -> Any:
        errors = []
        for shape in _likeliest(shapes, plain):
            try:
                return within("", shape.read, plain)
            except _UpgradeFailed:
                raise
            except Mismatch as error:
                errors.append(error)
        raise errors[0]

    return attrs.evolve(
        current,
        read=read,
        read_each=None,
        as_is=None,
        native=False,
        native_text=None,
        draft=None,
        parts=shapes,
        former=dict(former),
    )


def _likeliest(shapes: list[Form], plain: Any) -> list[Form]:
    """The records that know most of the keys, those that lack fewest first; ties go to the newest.

    A record that knows fewer is left out, so that damaged new data is not taken for old data.
    """
    if type(plain) is not dict:
        # A Decimal can be read from an int, but one that was written as an int is the old type.
        return sorted(shapes, key=lambda shape: type(plain) not in shape.kinds)
    keys = plain.keys() - {TAG}
    records = {shape: set(shape.fields) for shape in shapes if shape.fields is not None}
    most = max((len(keys & fields) for fields in records.values()), default=0)
    best = [shape for shape, fields in records.items() if len(keys & fields) == most]
    best.sort(key=lambda shape: len(records[shape] - keys))
    others = [shape for shape in shapes if shape not in records]
    return best + others if shapes[0] in records else others + best
