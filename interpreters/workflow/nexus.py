"""Workflows served as Nexus operations. A caller in any language sees ordinary ones."""

from collections.abc import Callable, Mapping
from typing import Any

import nexusrpc
from msgspec.structs import replace
from nexusrpc.handler import service_handler
from temporalio import nexus
from temporalio.common import RawValue
from temporalio.exceptions import WorkflowAlreadyStartedError

from ...codecs import Codec
from ...codecs.failures import encode_failure
from ...dsl import Failure, Operation, ServerUnavailable, UsageError
from ..protocol import starts
from ..protocol.effects import RunEffect, StartRun
from ..protocol.events import NOTHING, Outcome
from ..protocol.limits import Limits
from ..sdk import remote, wire
from ..sdk.errors import failure_of, to_error
from . import builtin


def service_handlers(
    operations: Mapping[Operation[Any, Any], Callable[..., Any]],
    codec: Codec,
    limits: Limits,
    private: bool,
) -> list[Any]:
    """The SDK's service handlers for `operations`, one for each service."""
    services: dict[str, dict[str, Any]] = {}
    for operation, workflow in operations.items():
        starts.check_operation(operation, workflow)
        methods = services.setdefault(operation.service, {})
        if operation.name in methods:
            raise UsageError(f"two operations are named {operation.service}/{operation.name}")
        methods[operation.name] = _method(workflow, codec, limits, private)
    return [_service(name, methods) for name, methods in services.items()]


def _service(name: str, methods: Mapping[str, Any]) -> object:
    members = {}
    for place, (operation, method) in enumerate(methods.items()):
        method.__name__ = f"operation{place}"  # An operation's name need not suit a method.
        members[method.__name__] = nexus.workflow_run_operation(name=operation)(method)
    service: Any = service_handler(name=name)(type("Service", (), members))
    return service()


def _method(workflow: Callable[..., Any], codec: Codec, limits: Limits, private: bool) -> Any:
    async def start(  # type: ignore[no-untyped-def]  # the SDK miscounts an annotated `self`
        self, context: nexus.WorkflowRunOperationContext, input: RawValue
    ) -> nexus.WorkflowHandle[RawValue]:
        try:
            return await _start(context, workflow, wire.data_of(input), codec, limits)
        except ServerUnavailable:
            raise  # The caller's server repeats the request.
        except Failure as failure:
            cause = to_error(encode_failure(codec, failure), private=private)
            failed = nexusrpc.OperationErrorState.FAILED
            raise nexusrpc.OperationError(cause.message, state=failed) from cause

    return start


async def _start(
    context: nexus.WorkflowRunOperationContext,
    workflow: Callable[..., Any],
    input: bytes,
    codec: Codec,
    limits: Limits,
) -> nexus.WorkflowHandle[RawValue]:
    """Start the run that backs the operation: it gives the result and takes the caller's cancel."""
    task_queue = nexus.info().task_queue
    handles: list[nexus.WorkflowHandle[RawValue]] = []

    async def perform(effect: RunEffect) -> Outcome:
        if not isinstance(effect, StartRun):
            return await remote.perform(nexus.client(), task_queue, effect)
        # A repeat of this request gets the same answer, since the server knows it by its id.
        try:
            options = wire.start_options(effect, task_queue)
            handles.append(await context.start_workflow(effect.name, **options))
        except WorkflowAlreadyStartedError as error:
            return failure_of(error)
        return NOTHING

    own_id = f"nexus-{context.request_id}"
    plan = starts.plan_operation(codec, workflow, input, own_id)
    await remote.drive(starts.start_or_attach(codec, plan), limits, perform)
    if not handles:
        options = {"task_queue": builtin.task_queue_for(task_queue)}
        attach = starts.plan(codec, builtin.attach, [plan.start.id], options).start
        await perform(replace(attach, id=f"{own_id}-attached", rerun="always"))
    return handles[0]
