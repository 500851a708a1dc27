"""What a workflow must satisfy before any driver runs it."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import Any

from ...codecs import Codec
from ...codecs.crossings import check_signature, require_supported
from ...dsl import Dynamic, UsageError
from ...dsl.activities import Method
from ...dsl.workflows import WorkflowDefinition, workflow_definition
from ..determinism import check, find_dependencies, guarded
from ..introspection.self_test import require_readable_bytecode
from .actions import UNDO_PREFIX
from .names import ActivityNames

#: The library's own workflows that run on the user's task queue, by name.
BUILT_IN: dict[str, WorkflowDefinition] = {}
_ACTIVITIES: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def register(
    workflows: Iterable[Callable[..., Any]],
    codec: Codec,
    activities: Iterable[Callable[..., Any]] = (),
) -> dict[str, WorkflowDefinition]:
    """Workflows by name, once their annotations and their code have passed."""
    require_readable_bytecode()
    guarded(int)  # If the guard cannot start, that is said now and not at a run's first step.
    found: dict[str, WorkflowDefinition] = {}
    activities, methods = tuple(activities), ActivityNames()
    for fn in workflows:
        definition = workflow_definition(fn)
        if found.setdefault(definition.name, definition) is not definition:
            raise UsageError(f"two workflows are named {definition.name}; use @workflow(name=...)")
        if definition.dynamic:
            _check_dynamic(definition, found)
        check_signature(codec, definition.signature)
        for name, update in definition.updates.items():
            require_supported(codec, update.request, f"request of update {name}")
            require_supported(codec, update.reply, f"reply of update {name}")
        if findings := check(fn, activities=activities):
            lines = "".join(f"\n{finding}" for finding in findings)
            raise UsageError(f"workflow {definition.name} is refused:{lines}")
        for target in _activities_of(fn):
            methods.add(target, {"task_queue": definition.task_queue})
    return found


def find_workflow(
    registered: Mapping[str, WorkflowDefinition], name: str
) -> WorkflowDefinition | None:
    """The workflow that runs under a name: the one that has it, or else the dynamic one."""
    name = name.removeprefix(UNDO_PREFIX)
    named = registered.get(name) or BUILT_IN.get(name)
    return named or next((e for e in registered.values() if e.dynamic), None)


def _check_dynamic(definition: WorkflowDefinition, found: Mapping[str, WorkflowDefinition]) -> None:
    if [kind for _, kind in definition.signature.parameters] != [Dynamic]:
        raise UsageError(f"dynamic workflow {definition.name} must take one argument, a Dynamic")
    if len(names := [each.name for each in found.values() if each.dynamic]) > 1:
        raise UsageError(f"only one workflow can be dynamic, not {' and '.join(names)}")


def _activities_of(workflow: Callable[..., Any]) -> list[Any]:
    """The methods that a workflow's source names as activities on its own task queue."""
    if (kept := _ACTIVITIES.get(workflow)) is None:
        named = [
            each for each in find_dependencies(workflow) if each.is_activity and not each.routed
        ]
        own = ActivityNames()
        for each in named:
            own.add(each.target, {})
        methods = (each.target for each in named)
        kept = _ACTIVITIES[workflow] = [m for m in methods if isinstance(m, Method | MethodType)]
    return kept
