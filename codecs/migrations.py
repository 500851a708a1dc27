"""Reading data that was written as an earlier type.

Payloads carry no version, so the shape decides. Merely fitting is not enough: unknown fields are
ignored and defaulted ones may be missing, so a renamed field would silently take its default.
"""

from collections.abc import Sequence
from typing import Any

import attrs

from .errors import Mismatch, under
from .forms import TAG, Convert, Form
from .trials import once


@attrs.frozen
class Migration:
    old: Any
    new: Any
    upgrade: Convert


def upgraded(old: Form, upgrade: Convert, new: Form) -> Form:
    """The shape of `old`, read as a value of `new`."""

    def read(plain: Any, _: Any = None) -> Any:
        value = old.read(plain)
        try:
            new.write(value := upgrade(value))
        except Exception as error:
            found = under("", error)
            raise _UpgradeFailed(f"a migration failed: {found}", found.path) from found.__cause__
        return value

    return attrs.evolve(old, read=read)


class _UpgradeFailed(Mismatch):
    """The shape was right, so no older one should be tried."""


def migrated(current: Form, former: Sequence[tuple[str, Form]]) -> Form:
    """`current`, reading the `former` shapes as well."""
    shapes = [current, *(form for _, form in former)]

    def choose(plain: Any) -> Any:
        errors = []
        for shape in _likeliest(shapes, plain):
            try:
                return shape.read(plain)
            except _UpgradeFailed:
                raise
            except Exception as error:
                errors.append(under("", error))
        raise errors[0]

    return attrs.evolve(
        current,
        read=lambda plain, _=None: once(choose, plain),
        itself=None,
        ignores_unknown=False,
        positional=None,
        native=False,
        native_text=None,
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
