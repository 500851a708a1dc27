"""Values and argument lists at a named crossing, so that an error says where it happened."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..dsl.failures import CodecError, UsageError
from ..dsl.signatures import Signature
from . import Codec


def encode(codec: Codec, value: object, kind: Any, crossing: str) -> bytes:
    """`value` as JSON."""
    try:
        return codec.encoder(kind)(value)
    except CodecError as error:
        raise CodecError(error.problem, error.path, crossing) from None


def decode(codec: Codec, data: bytes, kind: Any, crossing: str) -> Any:
    """The value in `data`."""
    try:
        return codec.decoder(kind)(data)
    except CodecError as error:
        raise CodecError(error.problem, error.path, crossing) from None


def encode_message(codec: Codec, value: object, kind: Any, crossing: str) -> tuple[bytes, ...]:
    """The arguments of a signal, update or query. One of type `None` has none, as in the SDKs."""
    data = encode(codec, value, kind, crossing)
    return () if kind is None or kind is type(None) else (data,)


def decode_message(codec: Codec, args: Sequence[bytes], kind: Any, crossing: str) -> Any:
    """The value in the arguments of a signal, update or query."""
    if len(args) > 1:
        raise CodecError(f"expected one argument, got {len(args)}", "$", crossing)
    return decode(codec, args[0] if args else b"null", kind, crossing)


def encode_arguments(codec: Codec, signature: Signature, args: Sequence[Any]) -> tuple[bytes, ...]:
    """One JSON document for each argument."""
    if (encoded := _convert(codec.encoder, signature, args)) is None:
        raise UsageError(signature.miscount(len(args)))
    return tuple(encoded)


def decode_arguments(codec: Codec, signature: Signature, args: Sequence[bytes]) -> list[Any]:
    """The values of a call's arguments."""
    if (values := _convert(codec.decoder, signature, args)) is None:
        raise CodecError(signature.miscount(len(args)), "$", f"arguments of {signature.name}")
    return values


def _convert(converter: Any, signature: Signature, args: Sequence[Any]) -> list[Any] | None:
    usual = len(args) == len(signature.parameters)
    parameters = signature.parameters if usual else signature.takes(len(args))
    if parameters is None:
        return None
    converted: list[Any] = []
    for name, kind in parameters:
        try:
            converted.append(converter(kind)(args[len(converted)]))
        except CodecError as error:
            crossing = f"argument {name} of {signature.name}"
            raise CodecError(error.problem, error.path, crossing) from None
    return converted


def require_supported(codec: Codec, kind: Any, crossing: str) -> None:
    """Refuse a type that cannot cross."""
    try:
        codec.encoder(kind)
        codec.decoder(kind)
    except UsageError as error:
        raise UsageError(f"{crossing}: {error}") from None


def check_signature(codec: Codec, signature: Signature) -> None:
    """Refuse a signature with a type that cannot cross, naming the parameter."""
    for name, kind in (*signature.parameters, *filter(None, [signature.rest])):
        require_supported(codec, kind, f"parameter {name} of {signature.name}")
    require_supported(codec, signature.returns, f"result of {signature.name}")
