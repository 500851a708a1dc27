"""Exceptions as data, and back. A `Failure` keeps its class and fields."""

import traceback
from collections.abc import Iterable
from typing import Any

import msgspec

from ..dsl.failures import (
    Cancelled,
    CodecError,
    Failure,
    LimitExceeded,
    UndoFailed,
    UnknownFailure,
    UsageError,
    failure_class,
)
from . import Codec
from .failure_attributes import decode_attributes, encode_attributes

# Together these keep a failure under Temporal's 2 MiB, and its nesting under any recursion limit.
_FIELDS_BYTES = 1_000_000
_ATTACHED_BYTES = 200_000
_TEXT_LENGTH = 4_000
_DEPTH = 5
# How many frames of a stack are kept, and how many stacks are remembered as text.
_FRAMES, _MOST_STACKS = 20, 256
_STACKS: dict[object, str] = {}


class FailureData(msgspec.Struct, frozen=True, omit_defaults=True):
    """An exception on the wire. `module` is set only if it was a `Failure`; `fields` is JSON."""

    type: str
    message: str = ""
    fields: str = "null"
    module: str | None = None
    stack: str = ""
    retryable: bool = False
    cause: FailureData | None = None
    others: tuple[FailureData, ...] = ()
    #: For an activity: how many attempts came before this one, none of them with a clear answer.
    earlier_attempts: int = 0
    #: The work that ended this way never began: an operation, or the handling of an update.
    unstarted: bool = False
    #: For an activity that a worker could not run: its id, which it keeps when it is offered again.
    activity_id: str = ""
    #: A program failed or replied with it, so it is not Temporal's answer to the request.
    passed_on: bool = False
    #: For a `Failure` that is declared inside a class: that one's qualified name.
    outer: str = ""

    def is_a(self, kind: Any) -> bool:
        """Whether this was an instance of exactly `kind`."""
        return bool(self.type == kind.__name__ and self.module == kind.__module__)


class _UndoFields(msgspec.Struct):
    failures: tuple[FailureData, ...]
    original: FailureData | None


CANCELLED = FailureData(Cancelled.__name__, module=Cancelled.__module__)
UNSTARTED = msgspec.structs.replace(CANCELLED, unstarted=True)


def encode_failure(codec: Codec, error: BaseException, depth: int = _DEPTH) -> FailureData:
    """`error` as data. A `Failure` whose fields do not encode is replaced by that error."""
    if isinstance(error, Cancelled):
        return CANCELLED
    name, outer = type(error).__name__, type(error).__qualname__.rpartition(".")[0]
    fields, module = "null", None
    if isinstance(error, UnknownFailure):
        return FailureData(
            error.name,
            _truncate(error.message),
            msgspec.json.encode(error.details).decode(),
            stack=_truncate(vars(error).get("_stack", "")),
            cause=_encode_cause(codec, error, depth),
        )
    if isinstance(error, Failure):
        try:
            fields, module = _encode_fields(codec, error, depth).decode(), type(error).__module__
        except CodecError as problem:
            return encode_failure(codec, problem, 0)
        except UsageError as problem:
            return encode_failure(codec, CodecError(str(problem), "$", f"failure {name}"), 0)
        most = _FIELDS_BYTES if depth == _DEPTH else _ATTACHED_BYTES // _DEPTH
        if len(fields) > most and not codec.has_storage:
            too_large = LimitExceeded(f"the fields of {name} take {len(fields):,} bytes")
            return encode_failure(codec, too_large, 0)
    return FailureData(
        name,
        _truncate(str(error)),
        fields,
        module,
        stack="" if module else _stack_of(error),
        retryable=module is None,
        outer=outer if module and "<locals>" not in outer else "",
        cause=_encode_cause(codec, error, depth),
        others=_encode_all(codec, vars(error).get("_others", ()), 1) if depth == _DEPTH else (),
    )


def _stack_of(error: BaseException) -> str:
    """Formatting takes longer than a whole step, and in an outage every attempt has one stack."""
    links, link = [], error.__traceback__
    while link:
        code = link.tb_frame.f_code
        links.append((code.co_filename, code, link.tb_lasti, link.tb_lineno))
        link = link.tb_next
    key = tuple(links[-_FRAMES:])
    if (text := _STACKS.get(key)) is None:
        if len(_STACKS) >= _MOST_STACKS:
            _STACKS.clear()
        lines = traceback.format_tb(error.__traceback__, -_FRAMES)
        text = _STACKS[key] = _truncate("".join(lines))
    return text


def _encode_cause(codec: Codec, error: BaseException, depth: int) -> FailureData | None:
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return encode_failure(codec, cause, depth - 1) if cause and depth > 0 else None


def _truncate(text: str) -> str:
    return text[:_TEXT_LENGTH].encode(errors="backslashreplace").decode()


def _encode_all(
    codec: Codec, errors: Iterable[BaseException], depth: int
) -> tuple[FailureData, ...]:
    failures, room = [], _ATTACHED_BYTES
    remaining = iter(errors)
    for error in remaining:
        failures.append(encode_failure(codec, error, depth))
        room -= len(msgspec.json.encode(failures[-1]))
        if room < 0 and (left := sum(1 for _ in remaining)):
            omitted = LimitExceeded(f"{left} more failures did not fit")
            failures.append(encode_failure(codec, omitted))
    return tuple(failures)


def _encode_fields(codec: Codec, error: Failure, depth: int) -> bytes:
    crossing = f"failure {type(error).__name__}"
    if isinstance(error, UndoFailed):
        if depth < -_DEPTH:
            return msgspec.json.encode(_UndoFields((), None))
        inner = min(depth - 1, 1)
        original = encode_failure(codec, error.original, inner) if error.original else None
        return msgspec.json.encode(_UndoFields(_encode_all(codec, error.failures, inner), original))
    return encode_attributes(codec, error, crossing)


def decode_failure(codec: Codec, failure: FailureData) -> BaseException:
    """The exception that `failure` stands for.

    Raises `CodecError` if it was a `Failure` whose class is here but no longer fits its fields.
    """
    if failure.is_a(Cancelled):
        return Cancelled()
    kind = None if failure.retryable else failure_class(failure.type, failure.module, failure.outer)
    try:
        error = _unknown(failure) if kind is None else _decode_fields(codec, kind, failure)
    except CodecError:
        if failure.module is not None:
            raise
        error = _unknown(failure)  # It came from other code, and only shares the class's name.
    if failure.cause is not None:
        error.__cause__ = decode_cause(codec, failure.cause)
    if failure.others:
        error.others.extend(decode_cause(codec, each) for each in failure.others)
    return error


def decode_cause(codec: Codec, failure: FailureData) -> BaseException:
    """`decode_failure` for what is attached to another failure, and so must not itself fail."""
    try:
        return decode_failure(codec, failure)
    except CodecError:
        return _unknown(failure)


def _unknown(failure: FailureData) -> Failure:
    error = UnknownFailure(failure.type, failure.message, msgspec.json.decode(failure.fields))
    vars(error)["_stack"] = failure.stack  # It is passed on if this becomes another's cause.
    return error


def _decode_fields(codec: Codec, kind: type[Failure], failure: FailureData) -> Failure:
    data, crossing = failure.fields.encode(), f"failure {failure.type}"
    if kind is UndoFailed and failure.module is not None:
        undo = msgspec.json.decode(data, type=_UndoFields)
        original = decode_cause(codec, undo.original) if undo.original else None
        return UndoFailed([decode_cause(codec, each) for each in undo.failures], original)
    if kind in (UndoFailed, UnknownFailure):
        return _unknown(failure)
    return decode_attributes(codec, kind, data, crossing)
