"""What Temporal's UI shows of a run: where it waits, when someone asks, and where it failed."""

import textwrap
import traceback
from typing import Any

from temporalio import exceptions, worker, workflow
from temporalio.api.failure.v1 import Failure
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.common import RawValue
from temporalio.converter import FailureConverter, PayloadConverter

from ..introspection.formatting import printable
from ..introspection.frames import trim_traceback
from ..kernel import Run
from ..sdk.errors import failure_of
from ..transcript import describe_waits, waiting
from .host import EXTERN, WorkflowBug
from .monitoring import BUG_REPORTER, RECORD_BUG

_MAX_SHOWN = 20
# The UI clips a longer line of the details.
_WIDTH = 60


class Inspection(worker.WorkflowInboundInterceptor):
    """Shows where each branch waits, as the stack trace and as the run's details in the UI."""

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        try:
            return await self.next.execute_workflow(input)
        except exceptions.ApplicationError as error:
            kernel = getattr(workflow.instance(), "kernel", None)
            if not isinstance(kernel, Run) or kernel.main.error is None:
                raise
            private = workflow.extern_functions()[EXTERN]().private
            raise _with_stack_of(kernel.main.error, error, private) from None
        except WorkflowBug as bug:
            kernel, text = workflow.instance().kernel, failure_of(bug.__cause__ or bug).message
            about = type(kernel.bug).__name__, str(kernel.bug_place), text
            if reporter := workflow.extern_functions()[BUG_REPORTER]():
                reporter.report(workflow.info(), *about)
            raise

    async def handle_signal(self, input: worker.HandleSignalInput) -> None:
        if input.signal != RECORD_BUG:
            await self.next.handle_signal(input)

    async def handle_query(self, input: worker.HandleQueryInput) -> Any:
        kernel = getattr(workflow.instance(), "kernel", None)
        if not isinstance(kernel, Run):
            return await self.next.handle_query(input)
        if input.query == "__stack_trace":
            return describe_waits(kernel)
        answer = await self.next.handle_query(input)
        is_metadata = input.query == "__temporal_workflow_metadata"
        return _with_details(kernel, answer) if is_metadata else answer


def _with_stack_of(
    original: BaseException, error: exceptions.ApplicationError, private: bool
) -> BaseException:
    """The same failure with the user's frames. The SDK's would push its type out of sight.

    A `private` one has none, because they hold source lines and no payload codec sees them.
    """
    failure = Failure()
    FailureConverter.default.to_failure(error, PayloadConverter.default, failure)
    trim_traceback(original)
    frames = [] if private else traceback.format_tb(original.__traceback__, -_MAX_SHOWN)
    failure.stack_trace = "".join(frames)
    return FailureConverter.default.from_failure(failure, PayloadConverter.default)


def _with_details(kernel: Run, answer: RawValue) -> RawValue:
    metadata = PayloadConverter.default.from_payload(answer.payload, WorkflowMetadata)
    waits = waiting(kernel)
    # Indented lines are a Markdown code block, so whatever they hold stays text.
    wrapper = textwrap.TextWrapper(_WIDTH + 4, " " * 4, " " * 6, max_lines=4, placeholder=" ...")
    shown = waits[:_MAX_SHOWN]
    lines = [wrapper.fill(f"{name}: {printable(text[:1_000])}") for name, text, _ in shown]
    if len(waits) > _MAX_SHOWN:
        lines.append(f"    and {len(waits) - _MAX_SHOWN} more")
    metadata.current_details = "\n".join(["Waiting for:", "", *lines]) if lines else ""
    definition, mailbox = metadata.definition, kernel.mailbox
    for listed, names in (
        (definition.signal_definitions, mailbox.channels()),
        (definition.update_definitions, kernel.definition.updates),
        (definition.query_definitions, kernel.queries.names()),
    ):
        named = [each.name for each in listed if each.name]
        del listed[:]
        for name in sorted({*named, *names}):
            listed.add(name=name)
    return RawValue(PayloadConverter.default.to_payload(metadata))
