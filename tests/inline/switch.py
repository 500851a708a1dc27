"""Running a workflow that was written without `inline=True` as if it had it."""

import contextlib

import attrs

from yieldwork.dsl.workflows import workflow_definition


@contextlib.contextmanager
def inlined(*workflows, inline=True):
    before = {each: workflow_definition(each) for each in workflows}
    for each, definition in before.items():
        each.__yieldwork_workflow__ = attrs.evolve(definition, inline=inline)
    try:
        yield
    finally:
        for each, definition in before.items():
            each.__yieldwork_workflow__ = definition
