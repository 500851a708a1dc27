"""Why a value or a type was refused, and where. The path is gathered as the error rises."""

import contextlib
import difflib
import reprlib
from collections.abc import Collection, Iterable, Iterator

from cattrs.errors import (
    AttributeValidationNote,
    BaseValidationError,
    ForbiddenExtraKeysError,
    IterableValidationNote,
)

from ..dsl.annotations import Unresolved

MISSING = "a required field is missing"


class Refusal(Exception):
    #: It comes straight from `forms.located`, with a path that begins at a record's field.
    names_field = False

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        return self.problem


class Mismatch(Refusal):
    """A value or plain data does not fit its type."""


class Unsupported(Refusal):
    """No value of a type can be written."""


class StorageFailed(BaseException):
    """Carries an error of a `Ref`'s store past all that would take it for a mismatch."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def under(step: str, error: BaseException) -> Refusal:
    """`error` as seen from one level up. Whatever user code raised becomes a `Mismatch`."""
    if isinstance(error, RecursionError):
        # Not a mismatch, which a union would answer by trying its other members at every level.
        raise error
    if isinstance(error, BaseValidationError):
        return _first_in_group(step, error)
    if isinstance(error, ForbiddenExtraKeysError):
        key = min(error.extra_fields)
        return Mismatch(f"unknown field {key!r}", f"{step}.{key}")
    if isinstance(error, Refusal):
        found, cause = type(error)(error.problem, step + error.path), error.__cause__
    else:
        found, cause = Mismatch(f"{type(error).__name__}: {error}", step), error
    found.__cause__ = cause
    return found


def _first_in_group(step: str, group: BaseValidationError) -> Refusal:
    """A hook that the user made with `cattrs.gen` raises a group, with each place in a note."""
    first = group.exceptions[0]
    note = getattr(first, "__notes__", [None])[-1]
    if isinstance(note, AttributeValidationNote):
        if type(first) is KeyError:
            return Mismatch(MISSING, f"{step}.{first.args[0]}")
        step += f".{note.name}"
    elif isinstance(note, IterableValidationNote):
        step += f"[{note.index!r}]"
    return under(step, first)


@contextlib.contextmanager
def resolving() -> Iterator[None]:
    """Say that a type is unsupported if the block cannot evaluate an annotation."""
    try:
        yield
    except Unresolved as error:
        raise Unsupported(str(error)) from error


@contextlib.contextmanager
def at_field(name: str) -> Iterator[None]:
    """Say that a type which the block finds unsupported is that of this field."""
    try:
        with resolving():
            yield
    except Unsupported as error:
        raise under(f".{name}", error) from error.__cause__


def expected(what: str, value: object) -> Mismatch:
    if value is None:
        return Mismatch(f"expected {what}, got None")
    got = type(value).__name__
    # Other reprs can hold an address, and the message may be recorded.
    if type(value) in (bool, float, str) or (type(value) is int and value.bit_length() < 256):
        got += " " + reprlib.repr(value)
    return Mismatch(f"expected {what}, got {got}")


def refuse_unknown(keys: Iterable[object], fields: Collection[str]) -> None:
    for key in keys:
        if key not in fields:
            nearest = difflib.get_close_matches(str(key), fields, 1, cutoff=0.5)
            known = f"the fields are: {', '.join(fields) or 'none'}"
            advice = f" (did you mean {nearest[0]!r}?)" if nearest else f" ({known})"
            raise Mismatch(f"unknown field {key!r}{advice}", f".{key}")
