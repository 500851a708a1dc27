"""Temporal's built-in queries, answered from the kernel only when someone asks."""

from __future__ import annotations

from typing import Any

from temporalio import worker, workflow
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter

from ..kernel.run import Run
from ..kernel.spelling import printable
from ..kernel.transcript import describe_waits, waiting

_SHOWN = 20


class Inspection(worker.WorkflowInboundInterceptor):
    """Shows where each branch waits, as the stack trace and as the run's details in the UI."""

    async def handle_query(self, input: worker.HandleQueryInput) -> Any:
        kernel = getattr(workflow.instance(), "kernel", None)
        if not isinstance(kernel, Run):
            return await self.next.handle_query(input)
        if input.query == "__stack_trace":
            return describe_waits(kernel)
        answer = await self.next.handle_query(input)
        return (
            _described(kernel, answer) if input.query == "__temporal_workflow_metadata" else answer
        )


def _described(kernel: Run, answer: RawValue) -> RawValue:
    metadata = PayloadConverter.default.from_payload(answer.payload, WorkflowMetadata)
    waits = waiting(kernel)
    # Indented lines are a Markdown code block, so whatever they hold stays text.
    lines = [f"    {branch}: {printable(command)[:200]}" for branch, command, _ in waits[:_SHOWN]]
    if len(waits) > _SHOWN:
        lines.append(f"    and {len(waits) - _SHOWN} more")
    metadata.current_details = "\n".join(["Waiting for:", "", *lines]) if lines else ""
    definition, mailbox = metadata.definition, kernel.mailbox
    for listed, names in (
        (definition.signal_definitions, mailbox.channels()),
        (definition.update_definitions, kernel.definition.updates),
        (definition.query_definitions, [*mailbox.states, *mailbox.queries]),
    ):
        named = [each.name for each in listed if each.name]
        del listed[:]
        for name in sorted({*named, *names}):
            listed.add(name=name)
    return RawValue(PayloadConverter.default.to_payload(metadata))
