"""`sandbox=True`: the same host inside the SDK's sandbox, which reimports user modules each run."""

import dataclasses
import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from ...codecs import Codec
from ...dsl import UsageError
from ...dsl.workflows import WorkflowDefinition, workflow_definition
from .host import Host

_PACKAGE = __name__.partition(".")[0]
# The codec must see the same libraries as the classes that it encodes.
_PASSTHROUGH_MODULES = ("attr", "attrs", "cattrs", "msgspec", "typing_extensions")
_SILENT_IMPORT = workflow.SandboxImportNotificationPolicy.SILENT


def require_importable(definitions: Iterable[WorkflowDefinition]) -> None:
    """Refuse a workflow that the sandbox could not import by name."""
    for definition in definitions:
        if definition.fn.__module__ == "__main__" or "<locals>" in definition.fn.__qualname__:
            raise UsageError(
                f"sandbox=True imports {definition.name} anew for each run, so it must be at the "
                "top level of a module, and not of the script that is being run"
            )


def with_passthrough(runner: Any) -> SandboxedWorkflowRunner:
    """A worker's sandbox, with this library passed through."""
    if not isinstance(runner, SandboxedWorkflowRunner):
        raise UsageError("sandbox=True needs workflow_runner= to be a SandboxedWorkflowRunner")
    restrictions = runner.restrictions.with_passthrough_modules(_PACKAGE)
    return dataclasses.replace(runner, restrictions=restrictions)


@workflow.defn(dynamic=True)
class SandboxedHost(Host):
    """Runs the sandbox's own copy of a workflow."""

    @workflow.init
    def __init__(self, values: Sequence[RawValue]) -> None:
        super().__init__(values)

    @workflow.run
    async def run(self, values: Sequence[RawValue]) -> RawValue:
        return await super().run(values)

    def load(
        self, definition: WorkflowDefinition, codec: Codec
    ) -> tuple[WorkflowDefinition, Codec]:
        if definition.fn.__module__.partition(".")[0] == _PACKAGE:  # A built-in one, as of `Map`.
            return definition, codec
        with workflow.unsafe.imports_passed_through():
            for name in _PASSTHROUGH_MODULES:
                __import__(name)
        with workflow.unsafe.sandbox_import_notification_policy(_SILENT_IMPORT):
            __import__(definition.fn.__module__)
        module = sys.modules[definition.fn.__module__]
        copy = functools.reduce(getattr, definition.fn.__qualname__.split("."), module)
        # A shared codec would keep every run's classes for ever.
        return workflow_definition(copy), codec.copy()
