"""The codec at both ends of an activity's call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.compiler import Decoder
from ...codecs.crossings import check_signature, decode_arguments, encode, encoders
from ...codecs.failures import FailureData, encode_failure
from ...dsl import Activity, UsageError
from ...dsl.activities import activity_definition
from ...dsl.signatures import Named, Signature
from .batches import without_results
from .events import Outcome
from .limits import Limits, no_room

#: The type of the failure that `not_runnable` gives.
NOT_RUNNABLE = "yieldwork.NotRunnable"


def not_runnable(problem: str, attempt: int, activity_id: str) -> FailureData:
    """The answer of a worker that cannot read a call, or lacks the activity. It did not run it."""
    fields = msgspec.json.encode(activity_id).decode()
    return FailureData(NOT_RUNNABLE, problem, fields, earlier_attempts=attempt - 1, unstarted=True)


def result_of(name: str) -> str:
    """What a refusal calls the crossing of an activity's result."""
    return f"result of {name}"


class Callee:
    """The caller's side of an activity: what is the same for every call with so many arguments."""

    def __init__(self, codec: Codec, command: Activity[Any]) -> None:
        self._codec = codec
        self.options: Mapping[str, Any] = {}
        if isinstance(command.fn, Named):
            self.signature = command.fn.signature(command.args)
        else:
            definition = activity_definition(command.fn)
            self.signature, self.options = definition.signature, definition.options
        self.crossing = result_of(self.signature.name)
        self.encoders = encoders(codec, self.signature, len(command.args))

    @functools.cached_property
    def decoder(self) -> Decoder:
        return self._codec.decoder(self.signature.returns)


class ServedActivity:
    """An activity's function with the codec at both its ends."""

    def __init__(
        self, fn: Callable[..., Any], signature: Signature, codec: Codec, limits: Limits
    ) -> None:
        self.fn, self.signature, self.codec, self.limits = fn, signature, codec, limits
        self._crossing = result_of(signature.name)

    def arguments(self, args: Sequence[bytes]) -> Sequence[Any]:
        """The values to call the function with."""
        return decode_arguments(self.codec, self.signature, args)

    def result(self, value: object) -> bytes:
        """What the function returned, encoded. Both refusals are `Failure`s, so it is not rerun."""
        data = encode(self.codec, value, self.signature.returns, self._crossing)
        if refusal := self.limits.oversize(len(data), f"the {self._crossing}"):
            raise refusal
        return data

    def refuse_result(self, name: str, data: bytes) -> Outcome:
        """What stands for the result of the activity `name` when history has no room for it."""
        if name == self.signature.name:
            return self.failure(no_room(f"the {self._crossing}"))
        return without_results(data)

    def failure(self, error: Exception) -> FailureData:
        """What the function raised. The SDK's `ApplicationError` keeps its type and its verdict."""
        failure = encode_failure(self.codec, error)
        if failure.module is not None or not hasattr(error, "non_retryable"):
            return failure
        details = list(getattr(error, "details", ())) or [None]
        return replace(
            failure,
            type=getattr(error, "type", None) or failure.type,
            message=getattr(error, "message", failure.message),
            fields=msgspec.json.encode(
                details[0] if len(details) == 1 else details, enc_hook=repr
            ).decode(),
            retryable=not error.non_retryable,
        )


def serve(
    activities: Iterable[Callable[..., Any]], codec: Codec, limits: Limits
) -> dict[str, ServedActivity]:
    """Activities by name, with their annotations checked."""
    served: dict[str, ServedActivity] = {}
    for fn in activities:
        signature = activity_definition(fn).signature
        check_signature(codec, signature)
        if served.setdefault(signature.name, ServedActivity(fn, signature, codec, limits)).fn != fn:
            raise UsageError(f"two activities are named {signature.name}; use @activity(name=...)")
    return served
