"""Naming the program of an `Inline`, so that another process can find it."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from ...dsl import UsageError
from ...dsl.workflows import WorkflowDefinition


def program_definition(program: Callable[..., Any]) -> WorkflowDefinition:
    """A sub-program as a workflow, so that it has a signature and a run can be made of it."""
    if not inspect.isgeneratorfunction(inspect.unwrap(program)):
        name = getattr(program, "__name__", "its function")
        raise UsageError(
            f"Inline takes a generator function; for {name}, write Activity({name}, ...)"
        )
    return _cached(program) if has_a_name(program) else _definition(program)


def _definition(program: Callable[..., Any]) -> WorkflowDefinition:
    return WorkflowDefinition(
        program, getattr(program, "__name__", "program"), None, None, {}, (), None
    )


_cached = functools.lru_cache(maxsize=256)(_definition)


def has_a_name(program: Callable[..., Any]) -> bool:
    """Whether it is a plain function outside any other, and so holds no state of its own."""
    return inspect.isfunction(program) and "<" not in program.__qualname__


def find_program(module: str, name: str) -> WorkflowDefinition | None:
    """The program of this name, if its module has been imported. Nothing is imported for it."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    try:
        definition = program_definition(found) if has_a_name(found) else None
        return definition if definition and definition.signature else None
    except UsageError:  # It is not annotated as a program.
        return None
