"""What a workflow must satisfy before any driver runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ...codecs import Codec
from ...codecs.crossings import check_signature, require_supported
from ...dsl import UsageError
from ...dsl.workflows import WorkflowDefinition, workflow_definition
from ..determinism import check
from ..introspection.self_test import require_readable_bytecode


def register(
    workflows: Iterable[Callable[..., Any]],
    codec: Codec,
    activities: Iterable[Callable[..., Any]] = (),
) -> dict[str, WorkflowDefinition]:
    """Workflows by name, once their annotations and their code have passed."""
    require_readable_bytecode()
    found: dict[str, WorkflowDefinition] = {}
    activities = tuple(activities)
    for fn in workflows:
        definition = workflow_definition(fn)
        if found.setdefault(definition.name, definition) is not definition:
            raise UsageError(f"two workflows are named {definition.name}; use @workflow(name=...)")
        check_signature(codec, definition.signature)
        for name, update in definition.updates.items():
            require_supported(codec, update.request, f"request of update {name}")
            require_supported(codec, update.reply, f"reply of update {name}")
        if findings := check(fn, activities=activities):
            lines = "".join(f"\n{finding}" for finding in findings)
            raise UsageError(f"workflow {definition.name} is refused:{lines}")
    return found
