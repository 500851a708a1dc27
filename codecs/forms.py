"""A form is what one type compiles to: a function each way between its values and plain data.

Plain data is what a JSON parser gives: None, bool, int, float, str, list and dict. Writing makes
new lists and dicts; reading never changes its input, so a union can offer it to several members.
Inside what `write` gives, a field such as a UUID may be left for msgspec to spell, and a record may
be a struct, which is faster; `text.spelled` finishes the job for code that looks inside.
"""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC
from decimal import getcontext
from types import NoneType
from typing import Any

import attrs

Convert = Callable[[Any], Any]
#: Takes a function of the user's and words for it, and gives what decoding should call instead.
Watch = Callable[[Callable[..., Any], str], Callable[..., Any]]

KINDS = frozenset[type]({NoneType, bool, int, float, str, list, dict})
TAG = "_type"


@attrs.define(eq=False)
class Form:
    """Both functions raise `Mismatch` for what does not fit."""

    write: Convert
    read: Convert
    #: The classes of the plain data that `write` can give.
    kinds: Collection[type] = KINDS
    #: The exact classes of the values that `write` takes; empty if it must be tried to tell.
    classes: Collection[type] = ()
    parts: Collection[Form] = ()
    #: Source for a test that `{0}` is the same as a value and as plain data, which saves a call.
    as_is: str | None = None
    #: A class whose values `dump` spells just as `write` does, and source for a further test.
    dumped: tuple[type, str] | None = None
    #: A record's keys.
    fields: Collection[str] | None = None
    #: msgspec's typed decoder accepts nothing that `read` refuses, and builds the same value.
    native: bool = False
    #: If not `native`, a pattern for the JSON text on which msgspec and `read` agree all the same.
    native_text: str | None = None
    #: A record is `native` only for documents in which none of these patterns is found.
    doubts: Collection[str] = ()
    #: Where msgspec cannot do all of `read`: a type for it to decode, and what finishes the job.
    #: Like `native`, it may refuse anything, but accepts nothing that `read` refuses.
    draft: tuple[Any, Convert | None] | None = None
    #: The type does not bound how deeply its values nest.
    unbounded: bool = False
    #: A record's `write` for use inside another value: it gives a struct in place of a dict.
    pack: Convert | None = None
    #: Faster than a loop over `write` or `read`: takes the items and a list to append to.
    write_each: Callable[[Any, list[Any]], None] | None = None
    read_each: Callable[[Any, list[Any]], None] | None = None
    #: Readers for the types that this one was migrated from, by name.
    former: Mapping[str, Form] = attrs.Factory(dict)

    def drafted(self) -> tuple[Any, Convert | None]:
        return self.draft or (Any, self.read)

    def reachable(self) -> Iterator[Form]:
        seen, waiting = {self}, [self]
        while waiting:
            form = waiting.pop()
            yield form
            waiting += (part for part in form.parts if part not in seen)
            seen.update(form.parts)


class _Located(Exception):
    """Gathers its path on the way out, so that success pays nothing for it."""

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        return self.problem


class Mismatch(_Located):
    """A value or plain data does not fit a form."""


class Unsupported(_Located):
    """A type has no form."""


def under(step: str, error: Exception) -> Exception:
    """`error` as seen from one level up. Whatever user code raised becomes a `Mismatch`."""
    if isinstance(error, _Located):
        error.path = step + error.path
        return error
    if isinstance(error, RecursionError):
        # Not a mismatch, which a union would answer by trying its other members at every level.
        return error
    mismatch = Mismatch(f"{type(error).__name__}: {error}", step)
    mismatch.__cause__ = error
    return mismatch


def within(step: str, convert: Convert, value: Any) -> Any:
    try:
        return convert(value)
    except Exception as error:
        raise under(step, error)  # noqa: B904 (`under` sets the cause)


def expected(what: str, value: object) -> Mismatch:
    if value is None:
        return Mismatch(f"expected {what}, got None")
    got = type(value).__name__
    # Other reprs can hold an address, and the message may be recorded.
    if type(value) in (bool, float, str) or (type(value) is int and value.bit_length() < 256):
        got += " " + reprlib.repr(value)
    return Mismatch(f"expected {what}, got {got}")


def refuse_unknown(keys: Iterable[Any], fields: Collection[str]) -> None:
    for key in keys:
        if key not in fields:
            nearest = difflib.get_close_matches(str(key), fields, 1, cutoff=0.5)
            known = f"the fields are: {', '.join(fields) or 'none'}"
            advice = f" (did you mean {nearest[0]!r}?)" if nearest else f" ({known})"
            raise Mismatch(f"unknown field {key!r}{advice}", f".{key}")


def generate(lines: Iterable[str], **names: Any) -> dict[str, Any]:
    """Run generated source, and give its namespace."""
    names.update(expected=expected, under=under, UTC=UTC, getcontext=getcontext)
    exec(compile("\n".join(lines), "<yieldwork codec>", "exec"), names)
    return names
