"""Turning how an operation ended into a value or an exception."""

from typing import Any

from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.compiler import Decoder
from ...codecs.crossings import at
from ...codecs.failures import FailureData, decode_failure, encode_failure
from ...dsl import (
    AlreadyStarted,
    CodecError,
    RunCancelled,
    RunNotFound,
    RunTerminated,
    RunTimedOut,
    ServerUnavailable,
    Unanswered,
)
from .events import Outcome

# The failures that whoever makes a request acts on, by repeating it or sending it elsewhere.
_ABOUT_REQUESTS = {
    AlreadyStarted,
    RunCancelled,
    RunNotFound,
    RunTerminated,
    RunTimedOut,
    ServerUnavailable,
    Unanswered,
}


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
    """Whether a request failed with exactly one of these classes, which no program passed on."""
    return (
        isinstance(outcome, FailureData) and not outcome.passed_on and any(map(outcome.is_a, kinds))
    )


def encode_program_failure(codec: Codec, error: BaseException) -> FailureData:
    """What a program has failed or replied with, for whoever waits for it.

    A handler that meets `RunNotFound`, say, must not have its caller think that it never ran.
    """
    failure = encode_failure(codec, error)
    return replace(failure, passed_on=True) if type(error) in _ABOUT_REQUESTS else failure
