"""Values and argument lists at a named crossing, so that an error says where it happened."""

from collections.abc import Callable, Sequence
from typing import Any

from ..dsl.failures import CodecError, UsageError
from ..dsl.signatures import Signature
from . import Codec
from .compiler import Encoder


def at(crossing: str, error: CodecError) -> CodecError:
    """The same refusal, saying where it happened."""
    return CodecError(error.problem, error.path, crossing)


def encode(codec: Codec, value: object, kind: Any, crossing: str) -> bytes:
    """`value` as JSON."""
    try:
        return codec.encoder(kind)(value)
    except CodecError as error:
        raise at(crossing, error) from None


def decode(codec: Codec, data: bytes, kind: Any, crossing: str) -> Any:
    """The value in `data`."""
    try:
        return codec.decoder(kind)(data)
    except CodecError as error:
        raise at(crossing, error) from None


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
    return convert(signature, encoders(codec, signature, len(args)), args)


def encoders(codec: Codec, signature: Signature, count: int) -> list[Encoder]:
    """What encodes each of `count` arguments, for a caller that will `convert` many such lists."""
    if (parameters := signature.takes(count)) is None:
        raise UsageError(signature.arity_error(count))
    return [codec.encoder(kind) for _, kind in parameters]


def decode_arguments(codec: Codec, signature: Signature, args: Sequence[bytes]) -> Sequence[Any]:
    """The values of a call's arguments."""
    if (parameters := signature.takes(len(args))) is None:
        raise CodecError(signature.arity_error(len(args)), "$", f"arguments of {signature.name}")
    return convert(signature, [codec.decoder(kind) for _, kind in parameters], args)


def convert[T](
    signature: Signature, converters: Sequence[Callable[[Any], T]], args: Sequence[Any]
) -> tuple[T, ...]:
    """Each argument through its converter."""
    converted: list[T] = []
    try:
        for each in args:
            converted.append(converters[len(converted)](each))
    except CodecError as error:
        name, _ = (signature.takes(len(args)) or ())[len(converted)]
        raise at(f"argument {name} of {signature.name}", error) from None
    return tuple(converted)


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
