"""The codec at both ends of an activity's call."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ...codecs import Codec
from ...codecs.compiler import Decoder
from ...codecs.crossings import check_signature, decode_arguments, encode, encoders
from ...codecs.failures import FailureData, encode_failure
from ...codecs.hints import Inferred
from ...dsl import Activity, CodecError, Failure, ServerUnavailable, UsageError
from ...dsl.activities import activity_definition
from ...dsl.signatures import Named, Signature
from .batches import shortened
from .events import Outcome
from .limits import Limits, no_room
from .map_batches import without_results

#: The type of the failure with which a worker answers a call of an activity that it lacks.
NOT_RUNNABLE = "yieldwork.NotRunnable"


def is_not_runnable(failure: FailureData) -> bool:
    """Whether a worker did not run a call, because it lacks the activity or cannot read it."""
    return failure.unstarted and (failure.type == NOT_RUNNABLE or failure.is_a(CodecError))


def of_attempt(failure: FailureData, attempt: int, activity_id: str) -> FailureData:
    """A failure with what its caller must know of the attempts before this one."""
    if failure.retryable or (attempt == 1 and not failure.unstarted):
        return failure
    id = activity_id.rpartition("/")[2] if failure.unstarted else ""
    return replace(failure, earlier_attempts=attempt - 1, activity_id=id)


def result_of(name: str) -> str:
    """What a refusal calls the crossing of an activity's result."""
    return f"result of {name}"


def failure_size(failure: FailureData) -> int:
    """About how many bytes a failure takes in a history, where its message is stored twice."""
    return len(msgspec.json.encode(failure)) + len(failure.message)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]


def _is_final(error: BaseException) -> bool:
    if isinstance(error, Failure):
        return not isinstance(error, ServerUnavailable)
    return bool(getattr(error, "non_retryable", False))


def _ungrouped(error: BaseException) -> BaseException:
    """The first of a `TaskGroup`'s errors, if none of them is to be retried.

    With a crash among them the group stays whole, because a `Failure` would claim a clear outcome.
    """
    first, *others = leaves = _leaves(error)
    if not all(map(_is_final, leaves)):
        return error
    if others and isinstance(first, Failure):
        first.others.extend(each for each in others if each is not first)
    return first


def _call_with_keywords(
    fn: Callable[..., Any], positional: int, names: list[str], *args: Any
) -> Any:
    return fn(*args[:positional], **dict(zip(names, args[positional:], strict=False)))


class _Unreadable(Exception):
    """Tells the `CodecError` of a call's arguments from one that the function itself raises."""


class Callee:
    """The caller's side of an activity: what is the same for every call with so many arguments."""

    def __init__(self, codec: Codec, command: Activity[Any]) -> None:
        self._codec = codec
        self.options: Mapping[str, Any] = {}
        #: Whether it is called by its function, and so may be given `Context` values.
        self.ours = not isinstance(command.fn, Named)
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
        self._returns = Inferred if signature.inferred else signature.returns

    def by_position(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn`, taking by position the parameters that the signature has as keyword-only."""
        if not self.signature.keywords:
            return fn
        names = [name for name, _ in self.signature.keywords]
        return functools.partial(_call_with_keywords, fn, self.signature.positional, names)

    @property
    def _code(self) -> Callable[..., Any]:
        return self.fn if hasattr(self.fn, "__name__") else type(self.fn).__call__

    @functools.cached_property
    def is_async(self) -> bool:
        """Whether it is an `async def`."""
        return inspect.iscoroutinefunction(self._code)

    @functools.cached_property
    def returns_awaitable(self) -> bool:
        """Whether it is that, wraps one, or is annotated as returning an awaitable."""
        wrapped = inspect.iscoroutinefunction(inspect.unwrap(self._code))
        return self.is_async or wrapped or self.signature.awaitable

    def arguments(self, args: Sequence[bytes]) -> Sequence[Any]:
        """The values to call the function with."""
        try:
            return decode_arguments(self.codec, self.signature, args)
        except CodecError as error:
            raise _Unreadable(error) from None

    def result(self, value: object) -> bytes:
        """What the function returned, encoded. Both refusals are `Failure`s, so it is not rerun."""
        data = encode(self.codec, value, self._returns, self._crossing)
        if refusal := self.limits.oversize(len(data), f"the {self._crossing}"):
            raise refusal
        return data

    def refuse_result(self, name: str, data: bytes) -> Outcome:
        """What stands for the result of the activity `name` when history has no room for it."""
        if name == self.signature.name:
            return self.failure(no_room(f"the {self._crossing}"))
        return without_results(data)

    def refuse_failure(self, failure: FailureData, last_attempt: bool) -> FailureData:
        """What stands for a failure when history has no room for it.

        A crash that is to be retried must stay one, or a full history would end an undo's retries.
        """
        if failure.retryable and not last_attempt:
            return shortened(failure)
        return self.failure(no_room(self._describe(failure)))

    def failure(self, error: BaseException) -> FailureData:
        """Whatever the function raised, as data. This never raises."""
        if isinstance(error, _Unreadable):
            return replace(self.failure(error.args[0]), unstarted=True)
        error = _ungrouped(error)
        try:
            failure = self._encode_error(error)
        except Exception as problem:  # Its `__str__` is the user's code too.
            message = f"it could not be described: {type(problem).__name__}"
            return FailureData(type(error).__name__, message, retryable=True)
        if refusal := self.limits.oversize(failure_size(failure), self._describe(failure)):
            return shortened(failure) if failure.retryable else encode_failure(self.codec, refusal)
        return failure

    def _describe(self, failure: FailureData) -> str:
        return f"the failure {failure.type} of {self.signature.name}"

    def _encode_error(self, error: BaseException) -> FailureData:
        """The SDK's `ApplicationError` keeps its type, and its word on retrying."""
        failure = encode_failure(self.codec, error)
        if isinstance(error, ServerUnavailable):  # It has called a client, and must do so again.
            return FailureData(failure.type, failure.message, cause=failure.cause, retryable=True)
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
