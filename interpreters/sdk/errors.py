"""`FailureData` as a Temporal failure, and whatever the SDK raises as `FailureData`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta

import msgspec
from temporalio import exceptions
from temporalio.api.failure.v1 import Failure as FailureMessage
from temporalio.service import RPCError, RPCStatusCode

from ...codecs import Codec
from ...codecs.failures import CANCELLED, FailureData, encode_failure
from ...codecs.labels import WRAPPED
from ...codecs.payloads import from_payload, to_payload
from ...dsl import (
    AlreadyStarted,
    Failure,
    LimitExceeded,
    NexusFailed,
    NotHandled,
    RunCancelled,
    RunNotFound,
    RunTerminated,
    RunTimedOut,
    ServerRefused,
    ServerUnavailable,
    StoredValueError,
)
from ..protocol.events import NOTHING
from ..protocol.journal import lost_with
from .wire import raw

_CODEC = Codec()
# How much of another SDK's chain of causes is kept.
_CAUSES = 5
_TRANSIENT = {
    RPCStatusCode.ABORTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
}
#: The server drops the updates of a task that it refuses, as when a signal meets a run's end.
TASK_REFUSED = "unexpected workflow task failure"
# The server calls these failed preconditions, but they clear when a worker or a fix arrives.
_NOT_READY = (TASK_REFUSED, "Workflow Task in failed state", "no poller seen", "has not started")


class _Envelope(msgspec.Struct):
    yieldwork: FailureData


class _ErrorWithCause(exceptions.ApplicationError):
    # An ordinary attribute, which the SDK reads and `raise ... from None` does not clear.
    __cause__: BaseException | None = None


def builtin_failure(failure: Failure) -> FailureData:
    """One of the library's own failures as data. These need nothing from the user's codec."""
    return encode_failure(_CODEC, failure)


def to_error(
    failure: FailureData,
    *,
    private: bool,
    retry_after: timedelta | None = None,
    benign: bool = False,
) -> exceptions.ApplicationError:
    """An `ApplicationError` with two details: the failure's fields, and the rest of its data.

    Payload codecs do not see a failure's message, so a `private` one holds no more than the type.
    """
    rest = msgspec.json.encode(_Envelope(msgspec.structs.replace(failure, fields="null")))
    category = exceptions.ApplicationErrorCategory
    error = _ErrorWithCause(
        _message(failure, private),
        raw(failure.fields.encode()),
        raw(rest),
        type=failure.type,
        non_retryable=not failure.retryable,
        next_retry_delay=retry_after,
        category=category.BENIGN if benign or failure.module is not None else category.UNSPECIFIED,
    )
    if failure.cause is not None:
        cause = _as_cause(failure.cause, private)
        error.__cause__ = exceptions.FailureError(cause.message, failure=cause)
    return error


def _message(failure: FailureData, private: bool) -> str:
    return failure.type if private else failure.message or failure.type


def _as_cause(failure: FailureData, private: bool) -> FailureMessage:
    """A link in the chain of causes that any SDK and Temporal's UI show."""
    message = FailureMessage(
        message=_message(failure, private),
        stack_trace="" if private else failure.stack,
        cause=_as_cause(failure.cause, private) if failure.cause else None,
    )
    message.application_failure_info.type = failure.type
    if failure.fields != "null":
        details = message.application_failure_info.details
        details.payloads.append(to_payload(failure.fields.encode()))
    return message


def _application_cause(error: BaseException) -> exceptions.ApplicationError | None:
    if error.__cause__ is None or isinstance(error.__cause__, exceptions.ApplicationError):
        return error.__cause__
    return _application_cause(error.__cause__)


def _application_failure(error: exceptions.ApplicationError, depth: int = _CAUSES) -> FailureData:
    wire = error.failure
    payloads = wire.application_failure_info.details.payloads if wire else ()
    details = [from_payload(each) for each in payloads]
    if len(details) == 2 and details[1].startswith(b'{"yieldwork":'):
        rest = msgspec.json.decode(details[1], type=_Envelope).yieldwork
        return msgspec.structs.replace(rest, fields=details[0].decode())
    fields = details[0] if len(details) == 1 else b"[%b]" % b",".join(details)
    try:
        msgspec.json.decode(fields)
    except msgspec.DecodeError:
        details = []
    readable = details and not any(each.startswith(WRAPPED) for each in details)
    cause = _application_cause(error)
    return FailureData(
        error.type or "ApplicationError",
        error.message,
        (fields if readable else NOTHING).decode(),
        stack=wire.stack_trace if wire else "",
        retryable=not error.non_retryable,
        cause=_application_failure(cause, depth - 1) if cause and depth else None,
    )


def timed_out(kind: str, unstarted: bool = False) -> FailureData:
    """How an activity ends when a timeout, such as `"start to close"`, passes."""
    return FailureData("Timeout", f"the {kind} timeout passed", retryable=True, unstarted=unstarted)


def hosting_failure(error: BaseException) -> FailureData:
    """Why an activity that writes checkpoints failed. After a timeout, the last is in `fields`."""
    timeout = error.__cause__
    if isinstance(timeout, exceptions.TimeoutError) and timeout.failure:
        for payload in timeout.failure.timeout_failure_info.last_heartbeat_details.payloads:
            return lost_with(from_payload(payload))
    return failure_of(error)


def failure_of(error: BaseException) -> FailureData:
    """The failure inside whatever wrappers the SDK has put round it."""
    while not isinstance(error, exceptions.ApplicationError):
        if isinstance(error, exceptions.TimeoutError):
            kind = error.type.name.lower().replace("_", " ") if error.type else "unknown"
            # After any attempt, the server gives that attempt's failure as the cause.
            unstarted = kind == "schedule to start" and error.__cause__ is None
            return timed_out(kind, unstarted)
        if exceptions.is_cancelled_exception(error):
            return CANCELLED
        if isinstance(error, exceptions.WorkflowAlreadyStartedError):
            return builtin_failure(AlreadyStarted(error.workflow_id))
        if error.__cause__ is None:
            return FailureData(type(error).__name__, str(error), retryable=True)
        error = error.__cause__
    return _application_failure(error)


def run_failure(error: BaseException, id: str) -> FailureData:
    """Why the run with this id gave no result."""
    for closing, kind in (
        (exceptions.CancelledError, RunCancelled),
        (exceptions.TerminatedError, RunTerminated),
        (exceptions.TimeoutError, RunTimedOut),
    ):
        if isinstance(error.__cause__, closing):
            return builtin_failure(kind(id))
    failure = failure_of(error)  # A run can also fail because something inside it was cancelled.
    return builtin_failure(RunCancelled(id)) if failure == CANCELLED else failure


def nexus_failure(error: BaseException) -> FailureData:
    """Why a Nexus operation gave no result."""
    cause = error.__cause__
    if isinstance(cause, exceptions.ApplicationError):
        # The SDK wraps a failure that comes at the operation's start.
        return failure_of(cause.__cause__ or cause if cause.type == "OperationError" else cause)
    failure = failure_of(error)
    if failure == CANCELLED:
        return failure
    return builtin_failure(NexusFailed(f"{failure.type}: {failure.message}"))


def external_failure(error: BaseException, id: str) -> FailureData:
    """Why a workflow could not signal or cancel another run."""
    failure = failure_of(error)
    if failure == CANCELLED:
        return failure
    missing = failure.type == "ExternalWorkflowExecutionNotFound"
    return builtin_failure(
        RunNotFound(id) if missing else _refusal(f"{failure.type}: {failure.message}")
    )


def rpc_failure(error: RPCError, id: str | None = None) -> Failure:
    """An error from the server as one of a few typed ones. `id` is the run that was addressed."""
    if error.status in _TRANSIENT or any(each in error.message for each in _NOT_READY):
        return ServerUnavailable(error.message)
    missing = error.status == RPCStatusCode.NOT_FOUND and not error.message.startswith("Namespace")
    return RunNotFound(id) if missing and id else _refusal(error.message)


def query_failure(message: str) -> Failure:
    """Why a worker gave a query no answer. Temporal passes on only this text."""
    outage = message.startswith("External storage")
    return ServerUnavailable(message) if outage else NotHandled(message)


def _refusal(message: str) -> Failure:
    return LimitExceeded(message) if "limit" in message.lower() else ServerRefused(message)


def storage_failure(error: BaseException) -> Failure | None:
    """What our storage driver raised, which the SDK may have wrapped in an error of its own."""
    found = error.__cause__ if isinstance(error, exceptions.TemporalError) else error
    return found if isinstance(found, ServerUnavailable | StoredValueError) else None


@contextlib.contextmanager
def typed_errors(id: str | None = None) -> Iterator[None]:
    """Turn an `RPCError` raised in the block into the `Failure` that `rpc_failure` gives."""
    try:
        yield
    except RPCError as error:
        raise rpc_failure(error, id) from None
    except exceptions.TemporalError as error:
        raise storage_failure(error) or error from None


async def with_retries[R](call: Callable[[], Awaitable[R]]) -> R:
    """Repeat a call until the server answers: giving up would leave a step's outcome unknown."""
    while True:
        try:
            return await call()
        except RPCError as error:
            if not isinstance(rpc_failure(error), ServerUnavailable):
                raise
            await asyncio.sleep(1)
