"""JSON bytes as Temporal payloads, and the codec as a data converter for plain SDK code."""

import contextlib
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultPayloadConverter,
    PayloadConverter,
)

from . import labels
from .codec import Codec
from .hints import Inferred

# Parsing a prepared header is several times faster than filling the metadata map.
_HEADER = Payload(metadata={"encoding": b"json/plain"}).SerializeToString()
_NULL = Payload(metadata={"encoding": b"binary/null"}).SerializeToString()
_parse_payload = Payload.FromString
_STOCK = DefaultPayloadConverter()
_CODEC = Codec()
# A client's converter has no say in these: the codec's own JSON stands for each.
_STANDARD = (b"json/plain", b"binary/null", b"binary/plain", b"json/protobuf")


def to_payload(data: bytes) -> Payload:
    """The payload for an encoder's JSON, in the encoding that any SDK would give the value."""
    if data == b"null":
        return _parse_payload(_NULL)
    if data.startswith(labels.WRAPPED):
        return _parse_payload(labels.unwrapped(data))
    if data[-1:] == b"\r":
        data, label = labels.split_label(data)
        if label == labels.BINARY:
            return _STOCK.to_payload(_CODEC.decode(data, bytes))
        if label:
            metadata = {"encoding": b"json/protobuf", "messageType": label.encode()}
            return Payload(metadata=metadata, data=data)
    payload = _parse_payload(_HEADER)
    payload.data = data
    return payload


def from_payload(payload: Payload) -> bytes:
    """The payload as JSON. Never raises: an unknown encoding is refused when it is decoded."""
    encoding = payload.metadata.get("encoding", b"")
    if encoding == b"json/plain":
        data = payload.data.rstrip(labels.WHITESPACE)
        # Wrapped again, what only looks like a wrapped payload cannot pass for its content.
        return _wrapped(payload) if data.startswith(labels.WRAPPED) else data
    if encoding == b"json/protobuf":
        name = payload.metadata.get("messageType", b"").decode(errors="replace")
        return (
            labels.labelled(payload.data, name) if name and name != labels.BINARY else payload.data
        )
    if encoding == b"binary/null":
        return b"null"
    if encoding == b"binary/plain":
        return _CODEC.encoder(bytes)(payload.data)
    if encoding == b"binary/protobuf":
        with contextlib.suppress(Exception):  # Its class is not loaded, or it is damaged.
            return from_payload(_STOCK.to_payload(_STOCK.from_payload(payload)))
    return _wrapped(payload)


def _wrapped(payload: Payload) -> bytes:
    encoding = payload.metadata.get("encoding", b"").decode(errors="replace")
    return labels.wrapped(encoding, payload.SerializeToString(deterministic=True))


class _CustomPayloads:
    """A client's own payload converter, for its encodings and for types that the codec lacks."""

    def __init__(self, converter: PayloadConverter) -> None:
        self._converter = converter
        # One that only replaces the SDK's JSON mapping, as pydantic's does, is not worth asking.
        composite = isinstance(converter, CompositePayloadConverter)
        self._has_encodings = not composite or [*vars(converter)["converters"]] != [
            *_STOCK.converters
        ]

    def claim(self, value: Any) -> bytes | None:
        if not self._has_encodings:
            return None
        try:
            payload = self._converter.to_payload(value)
        except TypeError, RuntimeError:  # How the SDK's converters decline a value.
            return None
        return None if payload.metadata.get("encoding") in _STANDARD else _wrapped(payload)

    def encode(self, value: Any) -> bytes:
        payload = self._converter.to_payload(value)
        return (
            from_payload(payload)
            if payload.metadata.get("encoding") in _STANDARD
            else _wrapped(payload)
        )

    def decode(self, data: bytes, hint: Any) -> Any:
        return self._converter.from_payload(to_payload(data), hint)


class _OurConverter(PayloadConverter):
    """The base of what `data_converter_for` makes, which adds nothing to a codec."""


def codec_for(codec: Codec, converter: DataConverter) -> Codec:
    """`codec`, honouring the payload converter of an SDK client if that is a custom one."""
    cls = converter.payload_converter_class
    is_usual = cls is DefaultPayloadConverter or (
        isinstance(cls, type) and issubclass(cls, _OurConverter)
    )
    return codec if is_usual else codec.with_custom_payloads(_CustomPayloads(cls()))


def data_converter_for(codec: Codec) -> DataConverter:
    """The SDK's default converter, with `codec` in place of its JSON mapping."""

    class StrictPayloadConverter(_OurConverter):
        def __init__(self) -> None:
            # The SDK makes a converter for each run, and its sandbox makes new classes for each
            # run too. A shared cache would keep them all.
            self._codec = codec.copy()

        def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
            return [
                _STOCK.to_payload(value)
                if value is None or type(value) is bytes or isinstance(value, RawValue | Message)
                else to_payload(self._codec.encoder(Inferred)(value))
                for value in values
            ]

        def from_payloads(
            self, payloads: Sequence[Payload], type_hints: list[type] | None = None
        ) -> list[Any]:
            hints = chain(type_hints or (), repeat(None))
            return [
                _STOCK.from_payload(payload, hint)  # type: ignore[arg-type]
                if hint in (None, Any, RawValue)
                else self._codec.decoder(hint)(from_payload(payload))
                for payload, hint in zip(payloads, hints, strict=False)
            ]

    return DataConverter(payload_converter_class=StrictPayloadConverter)


data_converter = data_converter_for(Codec())
