"""From a type to the two functions between its values and JSON bytes."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from ..dsl.annotations import Unresolved
from ..dsl.failures import CodecError, UsageError
from . import labels, text
from .converter import StrictConverter
from .errors import Mismatch, StorageFailed, Unsupported, under
from .forms import Form
from .hints import derives, identity, spell
from .raw import RawJson
from .scalars import SCALARS
from .shortcut import shortcut

Encoder = Callable[[Any], bytes]
Decoder = Callable[[bytes], Any]


class CustomPayloads(Protocol):
    """A client's own payload converter, in terms of JSON bytes."""

    def claim(self, value: Any) -> bytes | None:
        """The value's payload, if the converter gives it an encoding of its own."""

    def encode(self, value: Any) -> bytes: ...

    def decode(self, data: bytes, hint: Any) -> Any: ...


_KEYS: dict[int, tuple[Any, Hashable]] = {}


def _key(hint: Any) -> Hashable:
    """`identity`, remembered by object: each call of an activity brings the very same hints."""
    found = _KEYS.get(address := object.__hash__(hint))  # As `id`, which would be audited.
    if found is None:
        if len(_KEYS) >= 1_024:
            _KEYS.clear()
        found = _KEYS[address] = hint, identity(hint)  # Holding the hint keeps its address its own.
    return found[1]


class Compiler:
    """The encoders and decoders of one converter, each made once."""

    def __init__(self, converter: StrictConverter, custom: CustomPayloads | None) -> None:
        self.converter, self._custom = converter, custom
        self._encoders: dict[Hashable, Encoder] = {}
        self._decoders: dict[Hashable, Decoder] = {}

    def encoder(self, hint: Any) -> Encoder:
        key = hint if type(hint) is type else _key(hint)
        return self._encoders.get(key) or self._encoders.setdefault(key, self._encoder(hint))

    def decoder(self, hint: Any) -> Decoder:
        key = hint if type(hint) is type else _key(hint)
        return self._decoders.get(key) or self._decoders.setdefault(key, self._decoder(hint))

    def _form(self, hint: Any) -> Form | None:
        """The type's form, or None if the type is left to the custom payload converter."""
        try:
            return self.converter.form(hint)
        except Unsupported as error:
            if self._custom:
                return None
            place = f" at {spell(hint)}{error.path}" if error.path else ""
            if isinstance(error.__cause__, Unresolved):
                raise UsageError(f"{spell(hint)}{error.path}: {error.problem}") from None
            raise UsageError(
                f"{error.problem}{place}. Use a supported type, or give the Codec hooks for it."
            ) from None

    def _encoder(self, hint: Any) -> Encoder:
        if hint is RawJson:
            return bytes
        form, custom = self._form(hint), self._custom
        encode = _labelling(_json_encoder(form), _label(form)) if form else None
        if custom is None:
            assert encode is not None
            return encode

        def encode_custom(value: Any) -> bytes:
            data = encode(value) if encode else None  # This checks the value against its type.
            try:
                return (custom.claim(value) or data) if data else custom.encode(value)
            except Exception as error:
                raise _refusal(error) from error

        return encode_custom

    def _decoder(self, hint: Any) -> Decoder:
        if hint is RawJson:
            return RawJson
        form, custom, exact = self._form(hint), self._custom, self.converter.exact
        own_label = form and _label(form)

        def decode_json(data: bytes) -> Any:
            assert form is not None
            try:
                plain = text.parse(data)
                if exact:
                    text.refuse_duplicates(data)
                return form.read(plain)
            except Exception as error:
                refusal = _refusal(error)
            raise refusal

        quick = None if exact or form is None else shortcut(hint, form)

        def decode(data: bytes) -> Any:
            if form is None or data.startswith(labels.WRAPPED):
                return _decode_payload(custom, data, hint)
            if not own_label and data[-1:] == b"\r":
                data = self._as_written(data, hint)
            if quick:
                try:
                    return quick(data)
                except Exception:
                    pass
            return decode_json(data)

        return decode

    def _as_written(self, data: bytes, hint: Any) -> bytes:
        """Bytes or a message that came alone, as `hint` writes them: in a union, with their tag."""
        json, label = labels.split_label(data)
        with contextlib.suppress(CodecError, Mismatch):
            if label == labels.BINARY:
                return self.encoder(hint)(SCALARS[bytes].read(text.parse(json)))
            for form in self.converter.form(hint).reachable():
                if label and _label(form) == label:
                    return self.encoder(hint)(self.decoder(*form.classes)(json))
        return json


def _label(form: Form) -> str | None:
    """The label of a type that Temporal has an encoding for, or of an optional one."""
    if not form.classes and form.native and len(form.parts) == 1:
        [form] = form.parts
    if form is SCALARS[bytes]:
        return labels.BINARY
    messages: list[Any] = [cls for cls in form.classes if derives(cls, "google", "Message")]
    return messages[0].DESCRIPTOR.full_name if messages and not form.unbounded else None


def _labelling(encode: Encoder, label: str | None) -> Encoder:
    if label is None:
        return encode
    suffix = labels.labelled(b"", label)
    return lambda value: encode(value) if value is None else encode(value) + suffix


def _decode_payload(custom: CustomPayloads | None, data: bytes, hint: Any) -> Any:
    if custom is None:
        raise CodecError(labels.unreadable(data))
    try:
        return custom.decode(data, hint)
    except Exception as error:
        raise _refusal(error) from error


def _refusal(error: Exception) -> CodecError:
    try:
        found = under("", error)
    except RecursionError:
        return CodecError(text.TOO_DEEP)
    # The error crosses boundaries itself, so it must not quote a lone surrogate.
    problem, path = (
        each.encode(errors="backslashreplace").decode() for each in (found.problem, found.path)
    )
    refusal = CodecError(problem, "$" + path)
    refusal.__cause__ = found.__cause__
    return refusal


def _json_encoder(form: Form) -> Encoder:
    write, dump = form.write, text.dump
    unbounded = any(each.unbounded for each in form.reachable())

    def encode(value: Any) -> bytes:
        try:
            plain = write(value)
            try:
                data = dump(plain)
            except ValueError:
                text.refuse_unwritable(plain)
                raise
            if unbounded and len(data) > 2 * text.MAX_DEPTH:
                text.refuse_deep(plain)
            if data.startswith(labels.WRAPPED):
                raise Mismatch("this key is reserved", f".{next(iter(plain))}")
            return data
        except Exception as error:
            refusal: Exception = _refusal(error)
        except StorageFailed as failed:
            refusal = failed.error
        raise refusal

    return encode
