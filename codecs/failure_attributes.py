"""What a user's `Failure` holds, as JSON and back."""

import inspect
from typing import Any

import msgspec

from ..dsl.failures import CodecError, Failure, UsageError
from . import Codec
from .classes import adds_initializer, field_names
from .crossings import decode, encode
from .hints import declaring_class, is_record
from .subclasses import attributes_of

_BOOKKEEPING = ("_others", "__notes__")


class _Extended(msgspec.Struct, rename={"fields": "_fields", "more": "_more"}):
    """A subclass of a record, which its own `__init__` cannot build from the record's fields."""

    fields: msgspec.Raw
    more: msgspec.Raw


_EXTENDED = b'{"_fields":'


def encode_attributes(codec: Codec, error: Failure, crossing: str) -> bytes:
    """A record's fields by their types. Other attributes must be plain data."""
    kind = type(error)
    if is_record(kind):
        try:
            return encode(codec, error, kind, crossing)
        except CodecError, UsageError:
            if not adds_initializer(kind):
                raise
    own = {name: each for name, each in attributes_of(error).items() if name not in _BOOKKEEPING}
    if not is_record(kind):
        return encode(codec, {**own, "args": list(error.args)}, dict[str, Any], crossing)
    base: Any = declaring_class(kind)
    fields = {name: own.pop(name) for name in field_names(base) if name in own}
    parts = (
        encode(codec, _built(base, fields), base, crossing),
        encode(codec, own, dict[str, Any], crossing),
    )
    return msgspec.json.encode(_Extended(*map(msgspec.Raw, parts)))


def decode_attributes(codec: Codec, kind: type[Failure], data: bytes, crossing: str) -> Failure:
    """The reverse."""
    if not is_record(kind):
        own = decode(codec, data, dict[str, Any], crossing)
        args = own.pop("args", ())
        return _built(kind, own, *args)
    if not data.startswith(_EXTENDED):
        error: Failure = decode(codec, data, kind, crossing)
        return error
    parts = msgspec.json.decode(data, type=_Extended)
    fields = attributes_of(decode(codec, bytes(parts.fields), declaring_class(kind), crossing))
    return _built(kind, fields | decode(codec, bytes(parts.more), dict[str, Any], crossing))


def _built(kind: type[Failure], attributes: dict[str, Any], *args: Any) -> Failure:
    """An instance whose `__init__` has not run."""
    error = kind.__new__(kind, *args)
    for name, each in attributes.items():
        if inspect.ismemberdescriptor(getattr(kind, name, None)):
            object.__setattr__(error, name, each)
        else:
            vars(error)[name] = each
    return error
