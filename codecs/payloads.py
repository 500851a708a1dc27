"""JSON bytes as Temporal payloads, and the codec as a data converter for plain SDK code."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import DataConverter, DefaultPayloadConverter, PayloadConverter

from .codec import Codec
from .hints import Inferred
from .text import UNREADABLE

# Parsing a prepared header is several times faster than filling the metadata map.
_HEADER = Payload(metadata={"encoding": b"json/plain"}).SerializeToString()
_parse_payload = Payload.FromString
_STOCK = DefaultPayloadConverter()
_encode_bytes = Codec().encoder(bytes)


def to_payload(data: bytes) -> Payload:
    """A `json/plain` payload that holds `data`."""
    payload = _parse_payload(_HEADER)
    payload.data = data
    return payload


def from_payload(payload: Payload) -> bytes:
    """The payload as JSON. Never raises: an unknown encoding is refused when it is decoded."""
    encoding = payload.metadata.get("encoding", b"")
    if encoding == b"json/plain" or encoding == b"json/protobuf":
        return payload.data
    if encoding == b"binary/null":
        return b"null"
    if encoding == b"binary/plain":
        return _encode_bytes(payload.data)
    name = encoding.decode(errors="replace")
    problem = f"the payload's encoding is {name!r}, not JSON (is a payload codec missing?)"
    return UNREADABLE + problem.encode()


def data_converter_for(codec: Codec) -> DataConverter:
    """The SDK's default converter, with `codec` in place of its JSON mapping."""

    class StrictPayloadConverter(PayloadConverter):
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
