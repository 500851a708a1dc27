"""`sandbox=True`: the same host inside the SDK's sandbox, which reimports user modules each run."""

import ast
import contextlib
import dataclasses
import functools
import importlib.util
import linecache
import sys
from collections.abc import Iterable, Sequence
from types import CodeType, ModuleType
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
# Inside the sandbox, `sys.modules` is the run's own.
_WORKERS_MODULES = sys.modules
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
    if sys.get_lazy_imports() == "all":
        raise UsageError(
            "the SDK's sandbox does not work under -X lazy_imports=all; drop one of them"
        )
    restrictions = runner.restrictions.with_passthrough_modules(_PACKAGE)
    return dataclasses.replace(runner, restrictions=restrictions)


def _import_lazy_names() -> None:
    """Runs the `lazy` imports of the sandbox's own modules again, as ordinary ones.

    Python answers `lazy from` with the worker's module if it has one, which would give a run two
    copies of a class. By now every module is complete, so imports in a circle do no harm.
    """
    done: set[str] = set()
    while found := [each for each in sys.modules.copy().items() if each[0] not in done]:
        for name, module in found:
            done.add(name)
            if type(module) is ModuleType and module is not _WORKERS_MODULES.get(name):
                names = vars(module)
                listed = tuple(names.get("__lazy_modules__", ()))
                for code in _lazy_statements(
                    names.get("__file__") or "", module.__package__, listed
                ):
                    with contextlib.suppress(ImportError):  # It is raised if the name is used.
                        exec(code, names)


@functools.cache
def _lazy_statements(file: str, package: str | None, listed: tuple[str, ...]) -> list[CodeType]:
    """A file's top-level lazy imports, compiled as ordinary ones."""
    with workflow.unsafe.sandbox_unrestricted():
        text = "".join(linecache.getlines(file)) if file.endswith(".py") else ""
    found = []
    for node in ast.parse(text).body if "lazy" in text else ():
        match node:
            case ast.Import():
                modules = [each.name for each in node.names]
            case ast.ImportFrom():
                modules = [
                    importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                ]
            case _:
                continue
        if node.is_lazy or any(each in listed for each in modules):
            statement = ast.unparse(node).removeprefix("lazy ")
            # An import inside `try` is not lazy, whatever `__lazy_modules__` lists.
            found.append(compile(f"try: {statement}\nfinally: pass", file, "exec"))
    return found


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
            _import_lazy_names()
        module = sys.modules[definition.fn.__module__]
        copy = functools.reduce(getattr, definition.fn.__qualname__.split("."), module)
        # A shared codec would keep every run's classes for ever.
        return workflow_definition(copy), codec.copy()
