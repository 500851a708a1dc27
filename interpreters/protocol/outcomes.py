"""Turning how an operation ended into a value or an exception."""

from typing import Any

from ...codecs import Codec
from ...codecs.compiler import Decoder
from ...codecs.crossings import at
from ...codecs.failures import FailureData, decode_failure
from ...dsl import (
    CodecError,
)
from .events import Outcome


class Bug(Exception):
    """Marks an error that the program must not catch, although its class would allow that."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def decode_result(decoder: Decoder, data: bytes, crossing: str) -> Any:
    """The value in a recorded result. One that does not decode is a `Bug`."""
    try:
        return decoder(data)
    except CodecError as error:
        raise Bug(at(crossing, error)) from None


def decode_or_raise(codec: Codec, outcome: Outcome, kind: Any, crossing: str) -> Any:
    """Answer an outcome's value, or raise its failure. One that does not decode is a `Bug`."""
    if isinstance(outcome, bytes):
        return decode_result(codec.decoder(kind), outcome, crossing)
    try:
        failure = decode_failure(codec, outcome)
    except CodecError as error:
        raise Bug(error) from None
    raise failure


def failed_with(outcome: Outcome, *kinds: type) -> bool:
    """Whether an outcome is a failure of exactly one of these classes."""
    return isinstance(outcome, FailureData) and any(map(outcome.is_a, kinds))
