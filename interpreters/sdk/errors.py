"""Faults as Temporal failures, and whatever the SDK raises as faults."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import timedelta

import msgspec
from temporalio import exceptions
from temporalio.service import RPCError, RPCStatusCode

from ...codecs import Codec
from ...codecs.faults import CANCELLED, Fault, to_fault
from ...codecs.payloads import from_payload
from ...dsl import (
    AlreadyStarted,
    Failure,
    NexusFailed,
    RunCancelled,
    RunNotFound,
    RunTerminated,
    RunTimedOut,
    ServerRefused,
    ServerUnavailable,
)
from ..kernel.events import NOTHING
from .wire import raw

_CODEC = Codec()
_PASSING = {
    RPCStatusCode.ABORTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
}
# The server calls these failed preconditions, but they pass when a worker or a fix arrives.
_NOT_READY = ("Workflow Task in failed state", "no poller seen")


class _Envelope(msgspec.Struct):
    yieldwork: Fault


def own(failure: Failure) -> Fault:
    """One of the library's failures as a fault."""
    return to_fault(_CODEC, failure)


def to_error(
    fault: Fault, *, private: bool, retry_after: timedelta | None = None, benign: bool = False
) -> exceptions.ApplicationError:
    """An ordinary application failure: its first detail is the fields, its second all the rest.

    Payload codecs do not see a failure's message, so a `private` one holds no more than the type.
    """
    rest = msgspec.json.encode(_Envelope(msgspec.structs.replace(fault, fields="null")))
    category = exceptions.ApplicationErrorCategory
    return exceptions.ApplicationError(
        fault.type if private else fault.message or fault.type,
        raw(fault.fields.encode()),
        raw(rest),
        type=fault.type,
        non_retryable=not fault.retryable,
        next_retry_delay=retry_after,
        category=category.BENIGN if benign or fault.module is not None else category.UNSPECIFIED,
    )


def _application_fault(error: exceptions.ApplicationError) -> Fault:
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
    return Fault(
        error.type or "ApplicationError",
        error.message,
        (fields if details else NOTHING).decode(),
        stack=wire.stack_trace if wire else "",
        retryable=not error.non_retryable,
    )


def fault_of(error: BaseException) -> Fault:
    """The fault inside whatever wrappers the SDK has put round it."""
    while not isinstance(error, exceptions.ApplicationError):
        if isinstance(error, exceptions.TimeoutError):
            kind = error.type.name.lower().replace("_", " ") if error.type else "unknown"
            return Fault("Timeout", f"the {kind} timeout passed", retryable=True)
        if exceptions.is_cancelled_exception(error):
            return CANCELLED
        if isinstance(error, exceptions.WorkflowAlreadyStartedError):
            return own(AlreadyStarted(error.workflow_id))
        if error.__cause__ is None:
            return Fault(type(error).__name__, str(error), retryable=True)
        error = error.__cause__
    return _application_fault(error)


def run_fault(error: BaseException, id: str) -> Fault:
    """Why the run with this id gave no result."""
    for closing, failure in (
        (exceptions.CancelledError, RunCancelled),
        (exceptions.TerminatedError, RunTerminated),
        (exceptions.TimeoutError, RunTimedOut),
    ):
        if isinstance(error.__cause__, closing):
            return own(failure(id))
    fault = fault_of(error)  # A run can also fail because something inside it was cancelled.
    return own(RunCancelled(id)) if fault == CANCELLED else fault


def nexus_fault(error: BaseException) -> Fault:
    """Why a Nexus operation gave no result."""
    cause = error.__cause__
    if isinstance(cause, exceptions.ApplicationError):
        # The SDK wraps a failure that comes at the operation's start.
        return fault_of(cause.__cause__ or cause if cause.type == "OperationError" else cause)
    fault = fault_of(error)
    if fault == CANCELLED:
        return fault
    return own(NexusFailed(f"{fault.type}: {fault.message}"))


def external_fault(error: BaseException, id: str) -> Fault:
    """Why a workflow could not signal or cancel another run."""
    fault = fault_of(error)
    if fault == CANCELLED:
        return fault
    missing = fault.type == "ExternalWorkflowExecutionNotFound"
    return own(RunNotFound(id) if missing else ServerRefused(fault.message))


def rpc_failure(error: RPCError, id: str | None = None) -> Failure:
    """An error from the server as one of a few typed ones. `id` is the run that was addressed."""
    if error.status in _PASSING or any(each in error.message for each in _NOT_READY):
        return ServerUnavailable(error.message)
    missing = error.status == RPCStatusCode.NOT_FOUND and not error.message.startswith("Namespace")
    return RunNotFound(id) if missing and id else ServerRefused(error.message)


@contextlib.contextmanager
def typed_errors(id: str | None = None) -> Iterator[None]:
    """Raise what the server answers inside the block as `rpc_failure` gives it."""
    try:
        yield
    except RPCError as error:
        raise rpc_failure(error, id) from None
